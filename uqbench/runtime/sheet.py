"""A table as it was read, before any column has a type: its cells under their column names."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.runtime.spelling import name_key, tidy
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.wording import listed

# A list of rows, one row, or a dict of columns.
Dicts = Sequence[Mapping[str, object]] | Mapping[str, object]


@dataclass
class Sheet:
    """The cells of a file, a DataFrame or dicts by column, and what is known of their origin."""

    source: str  # its name in messages
    names: list[str]
    columns: list[np.ndarray]  # each [N], of numbers or of objects
    rows: np.ndarray  # [N] the row numbers that the user sees
    delimiter: str = ","  # a comma also stands for formats whose numbers are not text
    encoding: str | None = None
    notes: list[Notice] = field(default_factory=list)
    width: int | None = None  # only if it has no header: its columns, with the empty ones
    declared_categorical: frozenset[int] = frozenset()  # the columns that its format calls so
    folder: Path = Path()  # where the paths in it start
    # What is wrong with each bad row, by row number. With None, a bad row is refused instead.
    faults: dict[int, str] | None = None
    is_in_memory: bool = False  # then no file's conventions bear on its texts
    # If it came from a DataFrame: each column's original label and dtype, by its name here.
    frame_types: dict[str, tuple[Hashable, object]] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def has_header(self) -> bool:
        """Whether the columns came with names. Otherwise they are named by position, from 0."""
        return self.width is None

    def take(self, kept: np.ndarray | slice) -> "Sheet":
        """Return a sheet of some rows, which keep their numbers."""
        columns = [column[kept] for column in self.columns]
        return replace(self, columns=columns, rows=self.rows[kept])

    def reject(self, rows: Iterable[int], problem: str, column: str | None = None) -> None:
        """Raise for the first of these row numbers, or note them all if bad rows are marked."""
        for row in rows:
            if self.faults is None:
                where = "" if column is None else f", column {column}"
                raise UserError(f"{self.source}, row {row}{where}: {problem}")
            self.faults.setdefault(row, problem if column is None else f"{column}: {problem}")

    def has(self, name: str) -> bool:
        """Say whether a column has this name, in any spelling."""
        return name_key(name) in self._indices_by_key

    def find(self, name: str, purpose: str) -> int:
        """Return the index of the column with this name, in this spelling or else in another.

        The `purpose` completes the message "has no column NAME, which ...".
        """
        indices = self._indices_by_name.get(tidy(name)) or self._indices_by_key.get(name_key(name))
        if not indices:
            raise UserError(
                f"{self.source} has no column {name}, which {purpose}. {self._describe_columns()}"
            )
        if len(indices) > 1:
            numbers = listed(index + 1 for index in indices)
            raise UserError(f"{self.source}: columns {numbers} are all named {name}. Rename them.")
        return indices[0]

    def named_as_in_training(self, width: int, label: int) -> "Sheet":
        """Name the columns of a sheet without a header as those of the training file were named.

        That file had `width` columns, with its label at the index `label`. This sheet may lack the
        label's column.
        """
        cells_by_position = dict(zip(map(int, self.names), self.columns, strict=True))
        # Empty columns at its right end may or may not be meant.
        possible_widths = range(int(self.names[-1]) + 1, (self.width or 0) + 1)
        names = [str(position) for position in range(width)]
        if width not in possible_widths:
            if width - 1 not in possible_widths:
                raise UserError(
                    f"{self.source} has {possible_widths.start} columns and no header. It needs "
                    f"the {width} of the training file, or those without the label."
                )
            del names[label]
        empty = np.full(len(self), "", object)
        columns = [cells_by_position.get(position, empty) for position in range(len(names))]
        return replace(self, names=names, columns=columns)

    def _describe_columns(self) -> str:
        if self.has_header:
            return f"Its columns are: {listed(self.names, 40)}."
        first_row = listed((column[0] for column in self.columns), 6)
        return (
            f"It has no header, since its first row ({first_row}) looks like data. So its "
            f"columns are named {self.names[0]} to {self.names[-1]}. Add a header, name a "
            "column by its number, or set dataset.header=true."
        )

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        return _indices(self.names)

    @cached_property
    def _indices_by_key(self) -> dict[str, list[int]]:
        return _indices(map(name_key, self.names))


def sheet_from_dicts(dicts: Dicts, source: str) -> Sheet:
    """Return the sheet for a list of rows, for one row, or for a dict of columns."""
    if not isinstance(dicts, Mapping):
        if not all(isinstance(row, Mapping) for row in dicts):
            raise UserError(f"{source} mixes dicts with other rows.")
        keys = dict.fromkeys(name for row in dicts for name in row)
        dicts = {name: [row.get(name) for row in dicts] for name in keys}
    lengths = set(map(_column_length, dicts.values())) - {None}
    if len(lengths) > 1:
        raise UserError(f"The columns of {source.lower()} differ in their length.")
    n_rows = lengths.pop() if lengths else 1
    if not dicts or not n_rows:
        raise UserError(f"{source} has no rows.")
    columns = [_as_column(cells, n_rows) for cells in dicts.values()]
    names = [tidy(str(name)) for name in dicts]
    return Sheet(source, names, columns, np.arange(n_rows), is_in_memory=True)


def sheet_from_array(array: np.ndarray, names: Sequence[str], source: str) -> Sheet:
    """Return the sheet for an array of one or more rows, whose columns get these names."""
    rows = array.reshape(-1, 1) if len(names) == 1 and array.ndim < 2 else np.atleast_2d(array)
    if rows.shape[1:] != (len(names),):
        raise UserError(
            f"{source} has the shape {array.shape}, but the model needs {len(names)} columns: "
            f"{listed(names, 40)}."
        )
    return sheet_from_dicts(dict(zip(names, rows.T, strict=True)), source)


def _indices(names: Iterable[str]) -> dict[str, list[int]]:
    indices = defaultdict(list)
    for index, name in enumerate(names):
        indices[name].append(index)
    return indices


def _column_length(cells: object) -> int | None:
    """Return the length of a column of cells, or None for a single cell."""
    if isinstance(cells, str | float | int | bytes) or not isinstance(cells, Sized):
        return None
    return len(cells)


def _as_column(cells: Any, n_rows: int) -> np.ndarray:
    """Return cells, or one cell for every row, as an array.

    Numbers stay numbers, since as text their decimal mark could be misread.
    """
    if type(cells) in (float, int, str):  # the cells of a single row, which must be quick
        return np.array([cells] * n_rows, float if type(cells) is float else object)
    if _column_length(cells) is None:
        cells = [cells] * n_rows
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf" and cells.ndim == 1:
        return cells
    values = list(cells.values() if isinstance(cells, Mapping) else cells)
    types = set(map(type, values))
    are_numbers = all(issubclass(kind, int | float | np.floating | None) for kind in types)
    has_floats = any(issubclass(kind, float | np.floating) for kind in types)
    if are_numbers and has_floats and bool not in types:
        return np.array(values, float)
    return np.fromiter(values, object, len(values))
