"""What a leaderboard measures for classes, and for a numeric target.

Each module has the same four names. `METRICS` has the task's first columns. `measure` measures
the evaluated split, and `measure_with_ood` that split together with each OOD set, apart from the
AUROC. `measure_shifted` measures the few metrics that a corrupted copy or a further test set gets.
"""
