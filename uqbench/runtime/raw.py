"""A table's columns before they are encoded."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqbench.runtime.layout import Layout
from uqbench.runtime.sheet import Sheet


@dataclass(frozen=True, eq=False)
class RawColumns:
    """The columns that a model reads, row for row beside their encoding.

    Nothing here is filled in, scaled, pooled or respelled. The keys are the layout's names.
    """

    cells: Mapping[str, np.ndarray]  # each [N], as it was given, in the table's order
    numbers: Mapping[str, np.ndarray]  # each column of numbers as [N] float64, with NaN for a gap
    # If the table was a DataFrame: each column's original label and dtype.
    frame_types: Mapping[str, tuple[Any, Any]] | None = None

    @classmethod
    def of(cls, layout: Layout, sheet: Sheet, numbers: Mapping[str, np.ndarray]) -> "RawColumns":
        """Take the layout's columns from a sheet, whose numbers have been parsed already."""
        places = {name: sheet.find(name, "the model needs") for name in layout.names}
        return cls.at(sheet, places, numbers)

    @classmethod
    def at(
        cls, sheet: Sheet, places: Mapping[str, int], numbers: Mapping[str, np.ndarray]
    ) -> "RawColumns":
        """Take the columns at these places of a sheet."""
        names = sorted(places, key=places.__getitem__)
        cells = {name: sheet.columns[places[name]] for name in names}
        types = sheet.frame_types
        if types is None:
            return cls(cells, numbers)
        return cls(cells, numbers, {name: types[sheet.names[places[name]]] for name in names})

    def take(self, rows: np.ndarray | slice) -> "RawColumns":
        return replace(
            self,
            cells={name: column[rows] for name, column in self.cells.items()},
            numbers={name: column[rows] for name, column in self.numbers.items()},
        )

    def followed_by(self, other: "RawColumns") -> "RawColumns":
        """Append further rows of the same table."""
        return replace(
            self,
            cells=_concatenated(self.cells, other.cells),
            numbers=_concatenated(self.numbers, other.numbers),
        )


def _concatenated(
    first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    return {name: np.concatenate([column, second[name]]) for name, column in first.items()}
