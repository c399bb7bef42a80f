"""A table's rows under their column names, without the titles and footers around them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import median_high

import numpy as np
import pandas as pd

from uqbench.data.readers.tabular.spelling import is_number, name_key, tidy
from uqbench.system.errors import UserError
from uqbench.system.memory import require_memory
from uqbench.system.wording import listed

HEADER_WITHIN = 50  # rows from the top
_BYTES_PER_CELL = 150  # at the peak of reading, if every cell differs
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


@dataclass
class Sheet:
    source: str  # as messages name it
    names: list[str]
    cells: pd.DataFrame  # columns by position; the index is the row number that the user sees
    delimiter: str = ","  # a comma also stands for formats whose numbers are not text
    encoding: str | None = None
    notes: list[str] = field(default_factory=list)

    def find(self, name: str, purpose: str) -> int:
        """The position of a column, named exactly or else in another spelling."""
        exact, alike = self._places
        places = exact.get(tidy(name)) or alike.get(name_key(name))
        if not places:
            raise UserError(
                f"{self.source} has no column {name}, which {purpose}. "
                f"Its columns are: {listed(self.names, 40)}."
            )
        if len(places) > 1:
            numbers = listed(place + 1 for place in places)
            raise UserError(f"{self.source}: columns {numbers} are all named {name}. Rename them.")
        return places[0]

    @cached_property
    def _places(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        exact, alike = defaultdict(list), defaultdict(list)
        for place, name in enumerate(self.names):
            exact[name].append(place)
            alike[name_key(name)].append(place)
        return exact, alike


def require_room(file: Path, n_cells: float, n_bytes: float = 0) -> None:
    require_memory(
        _BYTES_PER_CELL * n_cells + n_bytes,
        f"Reading {file}, with about {n_cells:,.0f} cells,",
        "Give it fewer rows or columns.",
    )


def count_named(row: Sequence[str], wanted: Sequence[str]) -> int:
    return len(set(map(name_key, row)) & set(map(name_key, wanted)))


def sheet_of(frame: pd.DataFrame, wanted: Sequence[str], source: str) -> Sheet:
    """Find the table in a grid of text. The names in `wanted` help to find its header."""
    grid = frame.to_numpy(object, na_value="")
    filled = np.frompyfunc(str.strip, 1, 1)(grid).astype(bool)
    if not len(in_use := np.flatnonzero(filled.any(axis=1))):
        raise UserError(f"{source} is empty.")
    grid, filled, row_numbers = grid[in_use], filled[in_use], in_use + 1
    top = _header_place(grid[:HEADER_WITHIN].tolist(), filled, wanted)
    header = [tidy(cell) for cell in grid[top]]
    if not wanted and all(is_number(cell) for cell in header if cell):
        header, top = [f"column {place + 1}" if c else "" for place, c in enumerate(header)], -1

    end = len(grid)
    while end > top + 2 and _is_footer(grid, end - 1, filled[end - 1], header):
        end -= 1
    is_data = np.zeros(len(grid), bool)
    is_data[top + 1 : end] = True
    if top >= 0:
        is_data &= (grid != grid[top]).any(axis=1)  # joined files repeat their header
    if not is_data.any():
        raise UserError(f"{source} has no rows below its header.")

    _require_headings(row_numbers[is_data], filled[is_data], header, source)
    used = np.flatnonzero(filled[is_data].any(axis=0) | [bool(name) for name in header])
    cells = pd.DataFrame(grid[np.ix_(is_data, used)], row_numbers[is_data], dtype=object)
    sheet = Sheet(source, [header[place] or f"column {place + 1}" for place in used], cells)
    if skipped := [row_numbers[row] for row in np.flatnonzero(~is_data) if row != top]:
        sheet.notes.append(
            f"Skipped as titles, footers or repeated headers in {source}: row {listed(skipped)}."
        )
    return sheet


def _header_place(rows: list[list[str]], filled: np.ndarray, wanted: Sequence[str]) -> int:
    """Of the rows with the most wanted names, the first that is about as wide as the table."""
    named = [count_named(row, wanted) for row in rows]
    candidates = [place for place, count in enumerate(named) if count == max(named)]
    widths = filled[: 2 * HEADER_WITHIN].sum(axis=1).tolist()
    usual = max(median_high(widths), Counter(widths).most_common(1)[0][0])
    # An index column has no name, so a header may be one short.
    wide = (place for place in candidates if widths[place] >= max(usual - 1, min(usual, 2)))
    return next(wide, max(candidates, key=widths.__getitem__))


def _is_footer(grid: np.ndarray, row: int, filled: np.ndarray, header: list[str]) -> bool:
    """A total or a lone remark, unless its text is also a value elsewhere in the column."""
    column = grid[:, filled.argmax()]
    text = column[row]
    is_remark = filled.sum() == 1 and sum(map(bool, header)) > 2 and not is_number(text)
    return bool((is_remark or _TOTAL.fullmatch(text.strip())) and (column == text).sum() == 1)


def _require_headings(
    row_numbers: np.ndarray, filled: np.ndarray, header: list[str], source: str
) -> None:
    """A value to the right of the header means that its row's cells have moved."""
    width = max(place for place, name in enumerate(header) if name) + 1 if any(header) else 0
    if len(beyond := row_numbers[filled[:, width:].any(axis=1)]):
        raise UserError(
            f"{source}, row {beyond[0]}: it has more cells than the header has "
            "names. Name every column, and put quotes around values that hold the separator."
        )
