"""What a leaderboard measures for classes, and for a numeric target.

Each module has the same three names. `METRICS` has the task's first columns. `measure` measures
the evaluated split, apart from OOD detection. `measure_shifted` measures the few metrics that a
corrupted copy or a further test set gets.
"""
