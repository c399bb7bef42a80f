"""Cross-conformal prediction (Vovk, 2015), which measures coverage on the rows of cal itself.

Rows that were predicted out of fold serve both to set the thresholds and to state their coverage,
which would then be the level whatever the model does. So each part of them gets its thresholds
from other parts.
"""

from collections.abc import Callable, Iterator

import numpy as np

from uqbench.core.splitting import make_folds
from uqbench.metrics.dependence import split_into_periods
from uqbench.metrics.outputs import Outputs, OutputsT, take_rows

Rows = np.ndarray | slice
_FOLDS = 8


def cross_conformal(
    split: OutputsT, cal: OutputsT, predict: Callable[[Rows, OutputsT], np.ndarray]
) -> np.ndarray:
    """Return `predict(rows, cal)` for all rows of the split, and keep each row out of its own cal.

    If the split has other examples than `cal`, that is one call.
    """
    if not _are_the_same_examples(split, cal):
        return predict(slice(None), cal)
    parts = list(_parts(cal))
    results = [predict(rows, take_rows(cal, cal_rows)) for rows, cal_rows in parts]
    original_order = np.concatenate([rows for rows, _ in parts]).argsort()
    return np.concatenate(results)[original_order]


def _are_the_same_examples(split: Outputs, cal: Outputs) -> bool:
    # A test set from another file may have the same ids, but it has other predictions.
    return np.array_equal(split.ids, cal.ids) and np.array_equal(split.confidence, cal.confidence)


def _parts(cal: Outputs) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows of each period or fold, with the rows that set its thresholds.

    A period is calibrated on the earlier periods, and the first one on the second. A fold has
    whole groups, and is calibrated on the other folds.
    """
    periods = None if cal.dates is None else split_into_periods(cal.dates, min_periods=2)
    if periods is not None and periods.max() > 0:
        yield np.flatnonzero(periods == 0), np.flatnonzero(periods == 1)
        for period in range(1, periods.max() + 1):
            yield np.flatnonzero(periods == period), np.flatnonzero(periods < period)
        return
    has_groups = cal.groups is not None and len(np.unique(cal.groups)) > 1
    for fold in make_folds(len(cal), _FOLDS, groups=cal.groups if has_groups else cal.ids):
        if len(fold.scored):
            yield fold.scored, fold.train
