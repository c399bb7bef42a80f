"""The groups of `metrics.by`, and the conformal threshold that each row gets from its own."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqbench.runtime.layout import Layout
from uqbench.runtime.sheet import Sheet


@dataclass(frozen=True)
class Grouping:
    """Each column divides the rows: by category, or by range with the gaps last."""

    layout: Layout  # which leaves numbers as they are, and marks their gaps
    edges: list[list[float] | None]  # where each range but the first begins

    @classmethod
    def restore(cls, saved: Mapping[str, Any]) -> "Grouping":
        return cls(Layout.restore(saved["layout"]), saved["edges"])

    def as_plain_data(self) -> dict[str, Any]:
        return {"layout": self.layout.as_plain_data(), "edges": self.edges}

    def hashed(self, salt: str) -> "Grouping":
        return replace(self, layout=self.layout.hashed(salt))

    def places(self, sheet: Sheet) -> np.ndarray:
        """[N, columns]"""
        inputs, found = self.layout.read(sheet).inputs, []
        for span, edges in zip(self.layout.spans, self.edges, strict=True):
            values = inputs[:, slice(*span)]
            if edges is None:
                found.append(values.argmax(axis=1))
            else:
                ranges = np.searchsorted(np.array(edges, np.float32), values[:, 0], side="right")
                found.append(np.where(values[:, 1], len(edges) + 1, ranges))
        return np.column_stack(found)


def group_key(places: Iterable[tuple[int, int]]) -> str:
    """Of the rows that have these places in these columns."""
    return ",".join(f"{column}={place}" for column, place in places)


def limits_by_row(overall: Any, within: Mapping[str, Any] | None, by: np.ndarray | None) -> Any:
    """[N, 1] or [N, C]: that of a row's combination of groups, or else its groups' widest."""
    if not within or by is None:
        return overall
    combinations, rows = np.unique(by, axis=0, return_inverse=True)
    limits = []
    for places in map(list, map(enumerate, combinations.tolist())):
        widest = np.max([within.get(group_key([place]), overall) for place in places], axis=0)
        limits.append(within.get(group_key(places), widest))
    return np.reshape(limits, (len(limits), -1))[rows.ravel()]
