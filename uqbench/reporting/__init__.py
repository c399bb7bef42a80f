"""Leaderboards of runs: their statistics, their rendering, and the gate for CI.

A `Board` ranks runs that were scored on the same examples. Its rows are `Entry`s, each one
configuration over its seeds and splits, and its columns are `Metric`s. A `Cell` has a row's mean
and interval in one column, and its standing beside the best row: tied if its gap is shown to be
within the column's margin, which is the largest gap that does not matter in practice.

A run is first measured, example by example. Runs are then grouped into entries, an entry's runs
are pooled into a `Sample` of each metric, and tests between samples give the standings. A board
collects those, and a `Decision` reads off it which row to use. `render` formats all of that.
"""
