"""Histograms of one quantity, whose bins are fixed in training and filled again by later values."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

_N_QUANTILES = 20


class Variable(NamedTuple):
    """One named quantity of each example, which is numeric or categorical."""

    name: str
    values: np.ndarray  # [N] numbers with NaN for a gap, or indices into `keys`
    keys: list[str] | None = None  # the categories, or None if it is numeric


@dataclass(frozen=True)
class Histogram:
    """The counts of a variable's values. Runs are stored with these fields.

    A categorical variable has a count for each key. A numeric one with E edges has 2E + 2 counts:
    below the first edge, at it, between it and the next, and so on to above the last edge, and then
    the gaps. Values at an edge are counted apart, since a column may be mostly one value.
    """

    name: str
    counts: list[int]
    keys: list[str] | None = None
    edges: list[float] | None = None  # quantiles, from the least value to the greatest
    total: float = 0.0  # the sum of the numbers
    margin: int = 0  # see `with_margin_for_rare_keys`

    @classmethod
    def of(cls, variable: Variable, extremes: tuple[float, float] | None = None) -> "Histogram":
        """Count a variable. If it is only a sample, `extremes` are those of all examples."""
        if variable.keys is not None:
            empty = cls(variable.name, [0] * len(variable.keys), variable.keys)
            return empty.plus(variable.values)
        known = variable.values[~np.isnan(variable.values)]
        levels = np.linspace(0, 1, _N_QUANTILES + 1)
        quantiles = np.quantile(known, levels, method="nearest") if len(known) else []
        edges = np.unique([*quantiles, *(extremes or ())]).tolist()
        if not edges:  # every value is missing
            edges = [0.0]
        empty = cls(variable.name, [0] * (2 * len(edges) + 2), edges=edges)
        return empty.plus(variable.values)

    def emptied(self) -> "Histogram":
        """Return a histogram with the same bins, and nothing in them."""
        return replace(self, counts=[0] * len(self.counts), total=0.0)

    def plus(self, values: np.ndarray) -> "Histogram":
        """Return a histogram that counts these values too."""
        bins, total = values, self.total
        if self.edges is not None:
            edges_below = np.searchsorted(self.edges, values, "left")
            edges_up_to = np.searchsorted(self.edges, values, "right")
            bins = edges_below + edges_up_to
            bins[np.isnan(values)] = len(self.counts) - 1
            total += float(np.nansum(values, dtype=np.float64))
        counts = self.counts + np.bincount(bins, minlength=len(self.counts))
        return replace(self, counts=counts.tolist(), total=total)

    def with_margin_for_rare_keys(self) -> "Histogram":
        """Return the histogram with a margin: how many more examples its last key may deserve.

        The last key stands for all categories that were not kept. Those that were kept happened to
        be frequent, so later rows fall outside them more often. As in Good and Turing's estimate,
        the excess is about the number of rows whose category would have been left out without them.
        """
        if not self.keys:
            return self
        *kept, others = self.counts
        fewest_kept = min(kept) if others else 0
        return replace(self, margin=sum(count for count in kept if count <= fewest_kept + 1))

    @property
    def size(self) -> int:
        return sum(self.counts)

    @property
    def mean(self) -> float:
        """The mean of the numbers, or NaN if there are none."""
        n_known = self.size - self.counts[-1]
        if self.edges is None or not n_known:
            return math.nan
        return self.total / n_known
