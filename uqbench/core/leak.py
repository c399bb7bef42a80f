"""The warning that a table's reader gives about target leakage, and that a verdict repeats."""


class Leak(str):
    """A warning that names columns which give the answer away."""
