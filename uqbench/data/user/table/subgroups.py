"""The subgroups of `metrics.by`: a column's categories, or the quarters of its numbers."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from uqbench.data.user.table.columns import Column
from uqbench.runtime.columns import Categories, Encoder, Numbers

_N_RANGES = 4
_FEW_VALUES = 8  # up to which each number is a subgroup by itself
# Categories with fewer training rows, or beyond so many, are pooled.
_FEWEST_ROWS = 30
_MOST_CATEGORIES = 50


class Subgroups(NamedTuple):
    """How one column divides the rows."""

    encoder: Encoder  # which leaves numbers as they are
    edges: list[float] | None  # where each range but the first begins, for a numeric column
    names: list[str]


def fit_subgroups(column: Column, train: np.ndarray) -> Subgroups:
    """Divide a column by its values in the `train` rows."""
    if column.keys is None:
        return _by_range(column, train)
    counts = np.bincount(column.values[train], minlength=len(column.keys))
    commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES])
    keys = [column.keys[code] for code in commonest if counts[code] >= _FEWEST_ROWS]
    encoder = Categories(column.name, keys, pools_rare=True, are_codes=column.cells.are_codes)
    return Subgroups(encoder, None, [*(key or "(missing)" for key in keys), "(others)"])


def _by_range(column: Column, train: np.ndarray) -> Subgroups:
    """Divide a numeric column by its values if it has few, and otherwise at its quartiles."""
    known = column.values[train][~column.is_gap[train]]
    distinct = np.unique(known)
    if len(distinct) <= _FEW_VALUES:
        edges = distinct[1:].tolist()
        names = [f"{value:,.10g}" for value in distinct] or ["any"]
    else:
        quartiles = np.quantile(known, np.arange(1, _N_RANGES) / _N_RANGES, method="higher")
        edges = np.unique(np.maximum(quartiles, distinct[1])).tolist()  # so no range is empty
        names = _name_ranges(edges)
    encoder = Numbers(
        column.name,
        fill=0,
        mean=0,
        deviation=1,
        marks_gaps=True,
        unit=column.cells.unit,
        currency=column.cells.currency,
        has_truths=column.cells.has_truths,
    )
    return Subgroups(encoder, edges, [*names, "(missing)"])


def _name_ranges(edges: list[float]) -> list[str]:
    texts = [f"{edge:,.6g}" for edge in edges]
    between = [f"{low} to under {high}" for low, high in pairwise(texts)]
    return [f"under {texts[0]}", *between, f"{texts[-1]} or more"]
