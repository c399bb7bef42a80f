"""A column's values as codes or ranks, and the pairs of rows that are adjacent in it."""

from typing import NamedTuple

import numpy as np

Pairs = tuple[np.ndarray, np.ndarray]  # the first row of each pair, and the second
_N_QUANTILE_BINS = 4  # that numbers are cut into for a contingency table


class ColumnValues(NamedTuple):
    """The values of one column, which are numbers or the codes of categories."""

    values: np.ndarray  # [N]; among numbers, NaN is a gap
    is_category: bool

    @classmethod
    def of_labels(cls, labels: np.ndarray) -> "ColumnValues":
        """Return labels as a column: integers are classes, and floats are targets."""
        return cls(labels, labels.dtype.kind != "f")

    def take(self, rows: np.ndarray) -> "ColumnValues":
        return self._replace(values=self.values[rows])

    def codes(self) -> np.ndarray:
        """Return each row's index among the sorted distinct values."""
        return np.unique(self.values, return_inverse=True)[1]

    def ranks(self) -> np.ndarray:
        """Return each row's rank from 0 to 1. Ties share their middle rank, and gaps come last."""
        return mid_ranks(self.codes())

    def association(self, categories: np.ndarray) -> tuple[float, float]:
        """Test whether the values depend on the rows' categories.

        Returns:
            The p-value of the chi-squared test of independence, and Cramér's V.
        """
        from scipy.stats import contingency  # slow to import

        levels = self.values if self.is_category else (_N_QUANTILE_BINS * self.ranks()).astype(int)
        table = contingency.crosstab(categories, levels).count
        if min(table.shape) == 1:
            return 1.0, 0.0
        test = contingency.chi2_contingency(table, correction=False)
        return float(test.pvalue), float(contingency.association(table))


def mid_ranks(codes: np.ndarray) -> np.ndarray:
    """Return the rank of each code, from 0 to 1. Ties share their middle rank."""
    counts = np.bincount(codes)
    return ((counts.cumsum() - counts / 2) / len(codes))[codes]


def adjacent_pairs(keys: np.ndarray) -> Pairs:
    """Pair each row with the next one in the order of the keys. Ties come in a random order."""
    order = _argsort_with_random_ties(keys)
    return order[:-1], order[1:]


def tied_pairs(keys: np.ndarray) -> Pairs:
    """Pair each row with another one of the same key, as long as one is left."""
    first, second = adjacent_pairs(keys)
    return select_pairs((first, second), keys[first] == keys[second])


def next_value_pairs(keys: np.ndarray) -> Pairs:
    """Pair the rows of each key, one to one and at random, with rows of the next larger key."""
    order = _argsort_with_random_ties(keys)
    _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    partners = np.arange(len(order)) + np.repeat(counts, counts)
    ends_of_next_key = np.repeat(np.append(starts[1:] + counts[1:], 0), counts)
    has_partner = partners < ends_of_next_key
    return order[has_partner], order[partners[has_partner]]


def select_pairs(pairs: Pairs, mask: np.ndarray) -> Pairs:
    first, second = pairs
    return first[mask], second[mask]


def _argsort_with_random_ties(keys: np.ndarray) -> np.ndarray:
    shuffled = np.random.default_rng(0).permutation(len(keys))
    return shuffled[np.argsort(keys[shuffled], kind="stable")]
