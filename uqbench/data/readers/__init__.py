"""The readers that turn users' files and objects into arrays."""
