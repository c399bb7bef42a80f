"""A table's rows under their column names."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from uqbench.data.readers.tabular.spelling import name_key, tidy
from uqbench.system.errors import UserError
from uqbench.system.memory import require_memory
from uqbench.system.wording import listed

_BYTES_PER_CELL = 150  # at the peak of reading, if every cell differs


@dataclass
class Sheet:
    source: str  # as messages name it
    names: list[str]
    cells: pd.DataFrame  # columns by position; the index is the row number that the user sees
    delimiter: str = ","  # a comma also stands for formats whose numbers are not text
    encoding: str | None = None
    notes: list[str] = field(default_factory=list)
    width: int | None = None  # with its empty columns, if it has no header
    categories: frozenset[int] = frozenset()  # the columns that its format declares as such
    folder: Path = Path()  # where the paths in it start
    faults: dict[int, str] | None = None  # by row number, where bad rows are marked and not refused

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
                first = listed(self.cells.iloc[0], 6)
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
        cells = self.cells.set_axis(places, axis=1).reindex(
            columns=range(len(names)), fill_value=""
        )
        return replace(self, names=names, cells=cells)

    @cached_property
    def _places(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        exact, alike = defaultdict(list), defaultdict(list)
        for place, name in enumerate(self.names):
            exact[name].append(place)
            alike[name_key(name)].append(place)
        return exact, alike


def require_room(file: Path | str, n_cells: float, n_bytes: float = 0) -> None:
    require_memory(
        _BYTES_PER_CELL * n_cells + n_bytes,
        f"Reading {file}, with about {n_cells:,.0f} cells,",
        "Give it fewer rows or columns.",
    )
