"""What a leaderboard measures for classes, and for a numeric target.

Each module has the columns as `LINEUP`. Its `evaluated` measures all but OOD detection, and its
`shifted` the few that a corrupted copy or a further test set gets.
"""
