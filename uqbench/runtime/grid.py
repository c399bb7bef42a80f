"""Find the table in a grid of text, below any titles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uqbench.runtime.header import ROWS_JUDGED, Header, find_header, first_data_row
from uqbench.runtime.sheet import Sheet
from uqbench.system.errors import UserError
from uqbench.system.wording import listed

TOO_MANY_CELLS = (
    "it has more cells than the table has columns. Name every column, and put quotes around "
    "values that hold the separator."
)


class Grid(NamedTuple):
    """Rows and columns are counted from 0, and empty ones may be left out."""

    texts: np.ndarray  # [R, C] of objects
    rows: np.ndarray
    places: list[int]
    has_cells: np.ndarray | None = None  # [R] false for a blank line, true for a row of gaps
    is_quoted: bool = False  # whether its writer puts quotes around texts


def sheet_of(
    given: Grid, wanted: Sequence[str], source: str, header: Header, marks: bool = False
) -> Sheet:
    """Take every row below the header as data. With `marks`, bad rows are noted, not refused."""
    grid, row_numbers = given.texts, given.rows + 1
    filled = np.frompyfunc(str.strip, 1, 1)(grid).astype(bool)
    has_text = filled.any(axis=1)
    if not len(first_rows := np.flatnonzero(has_text)[:ROWS_JUDGED]):
        raise UserError(f"{source} is empty.")
    head = grid[first_rows], filled[first_rows]
    is_data = has_text.copy() if given.has_cells is None else has_text | given.has_cells
    if found := find_header(*head, wanted, header, given.is_quoted):
        top, names = first_rows[found[0]], found[1]
        is_data[: top + 1] = False
        if grid.shape[1] > 1:  # joined files repeat their header, but a lone word may be a value
            alike = np.flatnonzero(grid[:, -1] == grid[top, -1])
            is_data[alike] &= (grid[alike] != grid[top]).any(axis=1)
        # A row with nothing below the header's names, but a text to their right, is a remark.
        is_data &= filled[:, : _width_of(names)].any(axis=1) | ~has_text
        if not is_data.any():
            raise UserError(f"{source} has no rows below its header.")
    else:
        top, names = None, [""] * grid.shape[1]
        is_data[: first_rows[first_data_row(*head)]] = False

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
    if skipped := [row_numbers[row] for row in np.flatnonzero(has_text & ~is_data) if row != top]:
        sheet.notes.append(
            f"Skipped as titles, remarks or repeated headers in {source}: row {listed(skipped)}."
        )
    return sheet


def _require_headings(sheet: Sheet, filled: np.ndarray, header: list[str]) -> None:
    """A value to the right of the header means that its row's cells have moved."""
    sheet.refuse(sheet.rows[filled[:, _width_of(header) :].any(axis=1)], TOO_MANY_CELLS)


def _width_of(header: list[str]) -> int:
    return max((place + 1 for place, name in enumerate(header) if name), default=0)
