"""Mondrian conformal prediction: the groups of `metrics.by`, each with a threshold of its own."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqbench.runtime.layout import Layout
from uqbench.runtime.sheet import Sheet

SetThreshold = float | list[float]  # one for all classes, or one for each


@dataclass(frozen=True)
class Grouping:
    """How each column of `metrics.by` divides a table's rows into groups.

    A column of categories has a group for each category. A column of numbers has a group for each
    range, and a last one for its gaps.
    """

    layout: Layout  # reads those columns; it leaves numbers unscaled, and marks their gaps
    edges: list[list[float] | None]  # for numbers, where each range but the first begins

    @classmethod
    def restore(cls, saved: Mapping[str, Any]) -> "Grouping":
        return cls(Layout.restore(saved["layout"]), saved["edges"])

    def as_plain_data(self) -> dict[str, object]:
        return {"layout": self.layout.as_plain_data(), "edges": self.edges}

    def hashed(self, salt: str) -> "Grouping":
        """Return a grouping that finds the same groups, but names no category."""
        return replace(self, layout=self.layout.hashed(salt))

    def group_indices(self, sheet: Sheet) -> np.ndarray:
        """Return the index of each row's group in each column, as [N, columns]."""
        inputs = self.layout.read(sheet).inputs
        indices = []
        for (start, end), edges in zip(self.layout.spans, self.edges, strict=True):
            if edges is None:
                indices.append(inputs[:, start:end].argmax(axis=1))
            else:
                values, is_gap = inputs[:, start], inputs[:, start + 1]
                ranges = np.searchsorted(np.array(edges, np.float32), values, side="right")
                indices.append(np.where(is_gap, len(edges) + 1, ranges))
        return np.column_stack(indices)


def group_key(memberships: Iterable[tuple[int, int]]) -> str:
    """Return the name under which a group, or an intersection of groups, has its threshold.

    >>> group_key([(0, 2), (1, 0)])  # group 2 of the first column, and group 0 of the second
    '0=2,1=0'
    """
    return ",".join(f"{column}={group}" for column, group in memberships)


def unique_rows(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of non-negative integers in order, and each row's index among them.

    This is `np.unique(indices, axis=0, return_inverse=True)`, which is slow since it sorts the rows
    as records.
    """
    inverse = np.zeros(len(indices), np.int64)
    for column in indices.T:
        codes = inverse * (int(column.max(initial=0)) + 1) + column
        inverse = np.unique(codes, return_inverse=True)[1]
    representatives = np.empty(inverse.max(initial=-1) + 1, np.int64)
    representatives[inverse] = np.arange(len(indices))
    return indices[representatives], inverse


def thresholds_by_row(
    overall: SetThreshold, by_group: Mapping[str, SetThreshold], groups: np.ndarray | None
) -> np.ndarray:
    """Return each row's threshold as [N, 1] or [N, C], or `overall` if there are no groups.

    A row takes the threshold of its combination of groups if that has one, and otherwise the
    largest among its groups.
    """
    if not by_group or groups is None:
        return np.asarray(overall)
    combinations, inverse = unique_rows(groups)
    thresholds = []
    for combination in combinations.tolist():
        memberships = list(enumerate(combination))
        single_groups = [by_group.get(group_key([member]), overall) for member in memberships]
        thresholds.append(by_group.get(group_key(memberships), np.max(single_groups, axis=0)))
    return np.reshape(thresholds, (len(thresholds), -1))[inverse]
