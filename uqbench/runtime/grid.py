"""Find the table in a grid of text, among the titles and footers around it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uqbench.runtime.header import Header, find_header, first_data_row
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import is_number
from uqbench.system.errors import UserError
from uqbench.system.wording import listed

TOO_MANY_CELLS = (
    "it has more cells than the table has columns. Name every column, and put quotes around "
    "values that hold the separator."
)
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class Grid(NamedTuple):
    """Rows and columns are counted from 0, and empty ones may be left out."""

    texts: np.ndarray  # [R, C] of objects
    rows: np.ndarray
    places: list[int]


def sheet_of(
    given: Grid,
    wanted: Sequence[str],
    source: str,
    header: Header,
    marks: bool = False,
    has_end: bool = True,
) -> Sheet:
    """With `marks`, bad rows are noted and not refused. Only a file's end can be a footer."""
    grid = given.texts
    filled = np.frompyfunc(str.strip, 1, 1)(grid).astype(bool)
    if not len(in_use := np.flatnonzero(filled.any(axis=1))):
        raise UserError(f"{source} is empty.")
    if len(in_use) < len(grid):  # a copy would visit every text
        grid, filled = grid[in_use], filled[in_use]
    row_numbers = given.rows[in_use] + 1
    found = find_header(grid, filled, wanted, header)
    top, names = found or (None, [""] * grid.shape[1])
    start = first_data_row(filled) if top is None else top + 1

    end, width = len(grid), sum(map(bool, names)) or filled[start].sum()
    while has_end and end > start + 1 and _is_footer(grid, end - 1, filled[end - 1], width):
        end -= 1
    is_data = np.zeros(len(grid), bool)
    is_data[start:end] = True
    if top is not None:
        alike = np.flatnonzero(grid[:, -1] == grid[top, -1])
        is_data[alike] &= (grid[alike] != grid[top]).any(axis=1)  # joined files repeat their header
        if not is_data.any():
            raise UserError(f"{source} has no rows below its header.")

    used = np.flatnonzero(filled[is_data].any(axis=0) | [bool(name) for name in names])
    cells = [grid[is_data, k] for k in used], row_numbers[is_data]
    places, faults = [given.places[k] for k in used], dict[int, str]() if marks else None
    if top is None:
        width = given.places[-1] + 1
        sheet = Sheet(source, list(map(str, places)), *cells, width=width, faults=faults)
    else:
        headings = (
            names[k] or f"column {place + 1}" for k, place in zip(used, places, strict=True)
        )
        sheet = Sheet(source, list(headings), *cells, faults=faults)
        _require_headings(sheet, filled[is_data], names)
        if not names[0] and filled[top, 0]:
            sheet.notes.append(f"{source} has a name too few, so its first column names the rows.")
    if skipped := [row_numbers[row] for row in np.flatnonzero(~is_data) if row != top]:
        sheet.notes.append(
            f"Skipped as titles, footers or repeated headers in {source}: row {listed(skipped)}."
        )
    return sheet


def _is_footer(grid: np.ndarray, row: int, filled: np.ndarray, width: int) -> bool:
    """A total or a lone remark, unless its text is also a value elsewhere in the column."""
    column = grid[:, filled.argmax()]
    text = column[row]
    is_remark = filled.sum() == 1 and width > 2 and not is_number(text)
    return bool((is_remark or _TOTAL.fullmatch(text.strip())) and (column == text).sum() == 1)


def _require_headings(sheet: Sheet, filled: np.ndarray, header: list[str]) -> None:
    """A value to the right of the header means that its row's cells have moved."""
    width = max(place for place, name in enumerate(header) if name) + 1 if any(header) else 0
    sheet.refuse(sheet.rows[filled[:, width:].any(axis=1)], TOO_MANY_CELLS)
