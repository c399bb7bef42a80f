"""Errors, files, memory, the terminal and fingerprints. Nothing here knows of a model."""
