"""The groups of `metrics.by`: a column's categories, or the quarters of its numbers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from uqbench.data.user.table_columns import Column
from uqbench.runtime.columns import Categories, Numbers

_RANGES, _FEW_VALUES = 4, 8
_LEAST_ROWS, _MOST_CATEGORIES = 30, 50  # the other categories are pooled


class Groups(NamedTuple):
    encoder: Numbers | Categories
    edges: list[float] | None
    names: list[str]


def groups_of(column: Column, train: np.ndarray) -> Groups:
    name = column.cells.name
    if not column.is_numeric:
        codes, keys = column.values
        counts = np.bincount(codes[train], minlength=len(keys))
        commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES])
        kept = [keys[code] for code in commonest if counts[code] >= _LEAST_ROWS]
        names = [*(key or "(missing)" for key in kept), "(others)"]
        categories = Categories(name, kept, pools_rare=True, are_codes=column.cells.are_codes)
        return Groups(categories, None, names)
    known = column.values[train][~column.is_gap[train]]
    if len(values := np.unique(known)) <= _FEW_VALUES:
        edges, names = values[1:].tolist(), [f"{value:,.10g}" for value in values] or ["any"]
    else:
        quarters = np.quantile(known, np.arange(1, _RANGES) / _RANGES, method="higher")
        edges = np.unique(np.maximum(quarters, values[1])).tolist()
        names = _ranges([f"{edge:,.6g}" for edge in edges])
    cells = column.cells
    encoder = Numbers(name, 0, 0, 1, marks_gaps=True, unit=cells.unit, currency=cells.currency)
    encoder = replace(encoder, has_truths=cells.has_truths)
    return Groups(encoder, edges, [*names, "(missing)"])


def _ranges(edges: Sequence[str]) -> list[str]:
    between = (f"{low} to under {high}" for low, high in pairwise(edges))
    return [f"under {edges[0]}", *between, f"{edges[-1]} or more"]
