"""Coverage that is stated on the rows of cal itself, each under the thresholds of other rows."""

from collections.abc import Callable, Iterator

import numpy as np

from uqbench.metrics.dependence import periods_of
from uqbench.metrics.outputs import AnyOutputs, Outputs, taken

Rows = np.ndarray | slice
_FOLDS = 8


def with_unseen_thresholds(
    split: AnyOutputs, cal: AnyOutputs, apply: Callable[[Rows, AnyOutputs], np.ndarray]
) -> np.ndarray:
    """Return `apply(rows, cal)` for all rows of the split, and keep each row out of its own cal.

    Rows out of fold serve both to set the thresholds and to state their coverage, which would then
    be the level whatever the model does. So each part of them gets its thresholds from the others.
    """
    if not _are_the_same_examples(split, cal):
        return apply(slice(None), cal)
    parts = list(_parts(cal))
    results = [apply(rows, taken(cal, others)) for rows, others in parts]
    order = np.concatenate([rows for rows, _ in parts]).argsort()
    return np.concatenate(results)[order]


def _are_the_same_examples(split: Outputs, cal: Outputs) -> bool:
    """A test set from another file may have the same ids, but it has other predictions."""
    return np.array_equal(split.ids, cal.ids) and np.array_equal(split.confidence, cal.confidence)


def _parts(cal: Outputs) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each period or fold, with the rows that set its thresholds.

    A period gets the earlier ones. The first has none, and gets the second. A fold has whole
    groups, and gets the other folds.
    """
    if cal.dates is not None and (periods := periods_of(cal.dates, fewest=2)).max() > 0:
        for period in range(periods.max() + 1):
            earlier = periods < period if period else periods == 1
            yield np.flatnonzero(periods == period), np.flatnonzero(earlier)
        return
    has_groups = cal.groups is not None and len(np.unique(cal.groups)) > 1
    units = np.unique(np.asarray(cal.groups if has_groups else cal.ids), return_inverse=True)[1]
    folds = (np.random.default_rng(0).permutation(units.max() + 1) % _FOLDS)[units]
    for fold in range(folds.max() + 1):
        yield np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
