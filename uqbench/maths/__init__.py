"""Maths that methods share, or that is tested alone. It knows nothing of runs or data sets."""
