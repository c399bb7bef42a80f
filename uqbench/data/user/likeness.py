"""A column as codes or ranks, and the pairs of rows that are neighbours in it."""

from typing import NamedTuple

import numpy as np

_PARTS = 4  # that numbers are cut into for a contingency table


class Variable(NamedTuple):
    values: np.ndarray  # [N] numbers with NaN for a gap, or codes of categories
    is_category: bool

    @classmethod
    def of_labels(cls, labels: np.ndarray) -> "Variable":
        return cls(labels, labels.dtype.kind != "f")

    def take(self, rows: np.ndarray) -> "Variable":
        return self._replace(values=self.values[rows])

    def codes(self) -> np.ndarray:
        return np.unique(self.values, return_inverse=True)[1]

    def ranks(self) -> np.ndarray:
        """From 0 to 1. Ties share their middle one, and gaps come last."""
        counts = np.bincount(codes := self.codes())
        return (counts.cumsum() - counts / 2)[codes] / len(codes)

    def association(self, kinds: np.ndarray) -> tuple[float, float]:
        """With the rows' kinds: the p-value of the chi-squared test, and Cramér's V."""
        from scipy.stats import contingency  # slow to import

        cells = self.values if self.is_category else (_PARTS * self.ranks()).astype(int)
        if min((table := contingency.crosstab(kinds, cells).count).shape) == 1:
            return 1.0, 0.0
        test = contingency.chi2_contingency(table, correction=False)
        return float(test.pvalue), float(contingency.association(table))


def neighbours(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row and the next, in the order of the keys. Ties are shuffled."""
    shuffled = np.random.default_rng(0).permutation(len(keys))
    order = shuffled[np.argsort(keys[shuffled], kind="stable")]
    return order[:-1], order[1:]


def twins(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The neighbours that share their key."""
    first, second = neighbours(keys)
    is_tied = keys[first] == keys[second]
    return first[is_tied], second[is_tied]
