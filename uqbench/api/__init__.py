"""The public functions. The command is a thin caller of the same code."""
