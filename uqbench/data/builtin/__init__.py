"""The public and the generated data sets."""
