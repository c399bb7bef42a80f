"""The maths that methods share, which knows nothing of runs or data sets."""
