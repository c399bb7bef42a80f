"""The public and the synthetic data sets."""
