"""A user's raw columns, typed, as they are kept beside the matrix that encodes them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from uqbench.runtime.layout import Layout
from uqbench.runtime.sheet import Sheet


@dataclass(frozen=True, eq=False)
class Table:
    """The columns that a model reads, by name, and row for row beside their encoding.

    A `Sheet` is all that a file holds, untyped. A `Layout` picks the model's columns from it, and
    gives the matrix that networks get. The table keeps what that matrix loses: nothing here is
    imputed, scaled, pooled or respelled. Reasons and drift tests read it, and a `Schema`
    (core/frames.py) turns it into the DataFrame that a user's estimator gets.

    It is not `uqbench.data.Table`, the data set that reads a user's file and makes these.
    """

    cells: Mapping[str, np.ndarray]  # every column [N] as it was given, in the user's order
    numbers: Mapping[str, np.ndarray]  # the numeric columns [N] as float64, with NaN for a gap
    # If the rows came as a DataFrame: each column's original label and dtype.
    frame_types: Mapping[str, tuple[Hashable, object]] | None = None
    row_names: np.ndarray | None = None  # [N] each row's number in its file, or its index

    @classmethod
    def of(cls, layout: Layout, sheet: Sheet, numbers: Mapping[str, np.ndarray]) -> "Table":
        """Take a layout's columns from a sheet, whose numeric columns have been parsed already."""
        positions = {name: sheet.find(name, "the model needs") for name in layout.names}
        return cls.at(sheet, positions, numbers)

    @classmethod
    def at(
        cls, sheet: Sheet, positions: Mapping[str, int], numbers: Mapping[str, np.ndarray]
    ) -> "Table":
        """Take the columns at these positions of a sheet, under the names that a model uses."""
        names = sorted(positions, key=positions.__getitem__)
        cells = {name: sheet.columns[positions[name]] for name in names}
        if sheet.frame_types is None:
            return cls(cells, numbers, row_names=sheet.rows)
        frame_types = {name: sheet.frame_types[sheet.names[positions[name]]] for name in names}
        return cls(cells, numbers, frame_types, sheet.rows)

    def take(self, rows: np.ndarray | slice) -> "Table":
        return replace(
            self,
            cells={name: column[rows] for name, column in self.cells.items()},
            numbers={name: column[rows] for name, column in self.numbers.items()},
            row_names=None if self.row_names is None else self.row_names[rows],
        )

    def followed_by(self, other: "Table") -> "Table":
        """Return these rows and then those of another table with the same columns."""
        row_names = None
        if self.row_names is not None and other.row_names is not None:
            row_names = np.concatenate([self.row_names, other.row_names])
        return replace(
            self,
            cells=_concatenated(self.cells, other.cells),
            numbers=_concatenated(self.numbers, other.numbers),
            row_names=row_names,
        )


def _concatenated(
    first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    return {name: np.concatenate([column, second[name]]) for name, column in first.items()}
