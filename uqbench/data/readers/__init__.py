"""From users' files and objects to arrays."""
