"""How the values of one quantity are distributed, as counts that later values can be added to."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

_PARTS = 20


class Variable(NamedTuple):
    """One quantity of each example: a number (NaN for a gap), or a place among `keys`."""

    name: str
    values: np.ndarray
    keys: list[str] | None = None


@dataclass(frozen=True)
class Histogram:
    """Numbers are counted below, at and between the edges, above them, and last as gaps."""

    name: str
    counts: list[int]
    keys: list[str] | None = None
    edges: list[float] | None = None  # from the least value to the greatest
    total: float = 0.0  # of the numbers
    margin: int = 0  # how many more examples the last key may have had, but for luck

    @classmethod
    def of(cls, variable: Variable, extremes: tuple[float, float] | None = None) -> "Histogram":
        """`extremes` are those of all examples, if the variable has only a sample."""
        if variable.keys is not None:
            return cls(variable.name, [0] * len(variable.keys), variable.keys).plus(variable.values)
        known = variable.values[~np.isnan(variable.values)]
        levels = np.linspace(0, 1, _PARTS + 1)
        quantiles = np.quantile(known, levels, method="nearest") if len(known) else []
        edges = np.unique([*quantiles, *(extremes or ())]).tolist() or [0.0]
        return cls(variable.name, [0] * (2 * len(edges) + 2), edges=edges).plus(variable.values)

    def emptied(self) -> "Histogram":
        return replace(self, counts=[0] * len(self.counts), total=0.0)

    def plus(self, values: np.ndarray) -> "Histogram":
        cells, total = values, self.total
        if self.edges is not None:
            cells = np.searchsorted(self.edges, values) + np.searchsorted(
                self.edges, values, "right"
            )
            cells[np.isnan(values)] = len(self.counts) - 1
            total += float(np.nansum(values, dtype=np.float64))
        counts = self.counts + np.bincount(cells, minlength=len(self.counts))
        return replace(self, counts=counts.tolist(), total=total)

    @property
    def size(self) -> int:
        return sum(self.counts)

    @property
    def mean(self) -> float:
        known = self.size - self.counts[-1]
        return self.total / known if self.edges is not None and known else math.nan

    @property
    def far_limits(self) -> tuple[float, float]:
        """Values beyond these lie further outside the training range than that is wide."""
        low, high = (self.edges[0], self.edges[-1]) if self.edges else (-math.inf, math.inf)
        return low - (high - low), high + (high - low)
