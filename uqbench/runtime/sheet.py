"""A table's rows under their column names."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.runtime.spelling import name_key, tidy
from uqbench.system.errors import UserError
from uqbench.system.wording import listed


@dataclass
class Sheet:
    source: str  # as messages name it
    names: list[str]
    columns: list[np.ndarray]  # each [N], of numbers or of objects
    rows: np.ndarray  # [N] the row numbers that the user sees
    delimiter: str = ","  # a comma also stands for formats whose numbers are not text
    encoding: str | None = None
    notes: list[str] = field(default_factory=list)
    width: int | None = None  # with its empty columns, if it has no header
    categories: frozenset[int] = frozenset()  # the columns that its format declares as such
    folder: Path = Path()  # where the paths in it start
    faults: dict[int, str] | None = None  # by row number, where bad rows are marked and not refused
    is_in_memory: bool = False  # then no file's conventions bear on its texts
    # If it came from a DataFrame: each column's original label and dtype, by its name here.
    frame_types: dict[str, tuple[Any, Any]] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, kept: np.ndarray | slice) -> "Sheet":
        return replace(
            self, columns=[column[kept] for column in self.columns], rows=self.rows[kept]
        )

    def refuse(self, rows: Iterable[int], problem: str, column: str | None = None) -> None:
        for row in rows:
            if self.faults is None:
                where = "" if column is None else f", column {column}"
                raise UserError(f"{self.source}, row {row}{where}: {problem}")
            self.faults.setdefault(row, problem if column is None else f"{column}: {problem}")

    def has(self, name: str) -> bool:
        return name_key(name) in self._places[1]

    def find(self, name: str, purpose: str) -> int:
        """The position of a column, named exactly or else in another spelling."""
        exact, alike = self._places
        places = exact.get(tidy(name)) or alike.get(name_key(name))
        if not places:
            known = f"Its columns are: {listed(self.names, 40)}."
            if self.width:
                first = listed((column[0] for column in self.columns), 6)
                known = (
                    f"It has no header, since its first row ({first}) looks like data. So its "
                    f"columns are named {self.names[0]} to {self.names[-1]}. Add a header, name a "
                    "column by its number, or set dataset.header=true."
                )
            raise UserError(f"{self.source} has no column {name}, which {purpose}. {known}")
        if len(places) > 1:
            numbers = listed(place + 1 for place in places)
            raise UserError(f"{self.source}: columns {numbers} are all named {name}. Rename them.")
        return places[0]

    def in_place_of(self, width: int, label: int) -> "Sheet":
        """Named as in a training file without a header, whose label this one may lack."""
        places, names = list(map(int, self.names)), list(map(str, range(width)))
        if not places[-1] < width <= (self.width or 0):
            if not places[-1] < width - 1 <= (self.width or 0):
                raise UserError(
                    f"{self.source} has {places[-1] + 1} columns and no header. It needs the "
                    f"{width} of the training file, or those without the label."
                )
            del names[label]
        known, empty = dict(zip(places, self.columns, strict=True)), np.full(len(self), "", object)
        return replace(self, names=names, columns=[known.get(k, empty) for k in range(len(names))])

    @cached_property
    def _places(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        exact, alike = defaultdict(list), defaultdict(list)
        for place, name in enumerate(self.names):
            exact[name].append(place)
            alike[name_key(name)].append(place)
        return exact, alike


def sheet_of_dicts(given: Any, source: str) -> Sheet:
    """From a list of rows, one row, or a dict of columns."""
    if not isinstance(given, Mapping):
        if not all(isinstance(row, Mapping) for row in given):
            raise UserError(f"{source} mixes dicts with other rows.")
        keys = dict.fromkeys(name for row in given for name in row)
        given = {name: [row.get(name) for row in given] for name in keys}
    sizes = {len(cells) for cells in given.values() if _is_column(cells)} or {1}
    if len(sizes) > 1:
        raise UserError(f"The columns of {source.lower()} differ in their length.")
    if not (given and (size := sizes.pop())):
        raise UserError(f"{source} has no rows.")
    columns = [_column(cells, size) for cells in given.values()]
    names = [tidy(str(name)) for name in given]
    return Sheet(source, names, columns, np.arange(size), is_in_memory=True)


def sheet_of_array(array: np.ndarray, names: Sequence[str], source: str) -> Sheet:
    rows = array.reshape(-1, 1) if len(names) == 1 and array.ndim < 2 else np.atleast_2d(array)
    if rows.shape[1:] != (len(names),):
        raise UserError(
            f"{source} has the shape {array.shape}, but the model needs {len(names)} columns: "
            f"{listed(names, 40)}."
        )
    return sheet_of_dicts(dict(zip(names, rows.T, strict=True)), source)


def _is_column(given: Any) -> bool:
    return hasattr(given, "__len__") and not isinstance(given, str | bytes)


def _column(cells: Any, size: int) -> np.ndarray:
    """Numbers stay numbers, since as text their decimal mark could be misread."""
    if type(cells) in (float, int, str):  # the cells of a single row, which must be quick
        return np.array([cells] * size, float if type(cells) is float else object)
    cells = cells if _is_column(cells) else [cells] * size
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf" and cells.ndim == 1:
        return cells
    values = list(cells.values() if isinstance(cells, Mapping) else cells)
    kinds = set(map(type, values))
    are_numbers = all(issubclass(kind, int | float | np.floating | None) for kind in kinds)
    are_numbers = are_numbers and bool not in kinds
    is_fractional = are_numbers and any(issubclass(kind, float | np.floating) for kind in kinds)
    return np.array(values, float) if is_fractional else np.fromiter(values, object, len(values))
