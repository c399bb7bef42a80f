"""Raters' votes and true probabilities, which have a column for each class and are no inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from uqbench.core.data import Split
from uqbench.core.roles import Role
from uqbench.runtime.cells import Cells
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

_SUM_TOLERANCE = 0.01  # of a row of probabilities


def with_soft_labels(
    split: Split, rows: np.ndarray, values: np.ndarray, is_kept_class: np.ndarray, source: str
) -> Split:
    """Give a split its `rows` of an array of probabilities or of counts, less held-out classes."""
    if values.shape[1:] != is_kept_class.shape or values.dtype.kind not in "iuf":
        raise UserError(
            f"{source} needs a column of numbers for each of the {len(is_kept_class)} classes, but "
            f"its shape is {values.shape}."
        )
    kept = values[rows][:, is_kept_class].astype(np.float64)
    are_probs = (values >= 0).all(axis=1) & (abs(values.sum(axis=1) - 1) <= _SUM_TOLERANCE)
    if are_probs.all():
        if not kept.any(axis=1).all():
            raise UserError(
                "Some soft labels give all of their weight to classes in dataset.holdout."
            )
        return replace(split, soft_labels=kept / kept.sum(axis=1, keepdims=True))
    are_counts = _is_count(values).all(axis=1)
    if are_counts.all():
        return replace(split, votes=kept.astype(np.int64))
    is_valid = are_probs if are_probs.sum() >= are_counts.sum() else are_counts
    raise UserError(
        f"Row {is_valid.argmin()} of {source} must hold probabilities that sum to 1, unless all "
        "rows hold whole counts of votes."
    )


def read_votes(columns: Sequence[Cells]) -> np.ndarray:
    """Return a table's counts of votes [N, columns]. An empty cell is no vote."""
    counts = []
    for cells in columns:
        fix = "dataset.votes takes whole counts of raters."
        numbers = cells.numbers(cells.proven_mark, fix)
        numbers = np.where(np.isnan(numbers), 0, numbers)
        cells.reject_rows(~_is_count(numbers), f"is no count. {fix}")
        counts.append(numbers.astype(np.int64))
    return np.column_stack(counts)


def with_votes(
    splits: Mapping[str, Split], votes: np.ndarray, columns: Sequence[str], classes: Sequence[str]
) -> tuple[dict[str, Split], Notice]:
    """Give each labelled split the rows of `votes` at its ids, and say which column is which class.

    The columns are matched so that the rows of each class vote for it as much as possible.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    labelled = {name: split for name, split in splits.items() if split.role is not Role.OOD}
    totals = np.zeros((len(classes), len(columns)))
    for split in labelled.values():
        np.add.at(totals, split.labels, votes[split.ids])
    shares = totals / totals.sum(axis=1, keepdims=True).clip(min=1)
    _, order = linear_sum_assignment(shares, maximize=True)
    for name, split in labelled.items():
        labelled[name] = replace(split, votes=votes[split.ids][:, order])
    pairs = [f"{columns[index]} for {name}" for index, name in zip(order, classes, strict=True)]
    note = Notice("votes_read", "Raters' votes: {pairs:listed}", pairs=pairs)
    return {**splits, **labelled}, note


def _is_count(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (values >= 0) & (values == values.round())
