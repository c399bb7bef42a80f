"""Finding the table in a grid of text: its header, if it has one, and its rows below any titles."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_high
from typing import Literal, NamedTuple

import numpy as np

from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import folded, is_number, name_key, tidy
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

Header = bool | Literal["auto"]

HEADER_WITHIN = 50  # rows from the top
TOO_MANY_CELLS = (
    "it has more cells than the table has columns. Name every column, and put quotes around "
    "values that hold the separator."
)
_ROWS_COMPARED = 1000  # below a possible header
_CELLS_SAMPLED = 30  # of a column, to tell whether it holds numbers
_MAX_VOTING_COLUMNS = 200
_GAPS = ("", "?", "na", "n/a", "null", "none", ".", "-")


class Grid(NamedTuple):
    """The cells of a file or a worksheet as text. Empty rows and columns may be left out."""

    texts: np.ndarray  # [R, C] of objects
    rows: np.ndarray  # [R] where each row is in the file, from 0
    columns: list[int]  # [C] where each column is in the file, from 0
    has_cells: np.ndarray | None = None  # [R] false for a blank line, true for a row of gaps
    is_quoted: bool = False  # whether its writer puts quotes around texts


def sheet_from_grid(
    grid: Grid, wanted: Sequence[str], source: str, header: Header, marks_bad_rows: bool = False
) -> Sheet:
    """Return the rows below a grid's header as a sheet, with notes on any that are skipped.

    The `wanted` names help to find the header. Without a header, columns are named by position.
    """
    texts, row_numbers = grid.texts, grid.rows + 1
    is_filled = np.frompyfunc(str.strip, 1, 1)(texts).astype(bool)  # [R, C]
    has_text = is_filled.any(axis=1)
    top = np.flatnonzero(has_text)[: HEADER_WITHIN + _ROWS_COMPARED]
    if not len(top):
        raise UserError(f"{source} is empty.")
    is_data = has_text.copy() if grid.has_cells is None else has_text | grid.has_cells

    index, names = _find_header(texts[top], is_filled[top], wanted, header, grid.is_quoted)
    if index is None:
        header_row = None
        is_data[: top[_first_data_row(texts[top], is_filled[top])]] = False
    else:
        header_row = top[index]
        is_data[: header_row + 1] = False
        is_data[_repeated_headers(texts, header_row)] = False
        # A row with nothing below the header's names, but a text to their right, is a remark.
        is_data &= is_filled[:, : _header_width(names)].any(axis=1) | ~has_text
        if not is_data.any():
            raise UserError(f"{source} has no rows below its header.")

    used = np.flatnonzero(is_filled[is_data].any(axis=0) | [bool(name) for name in names])
    columns = [texts[is_data, k] for k in used]
    rows = row_numbers[is_data]
    faults: dict[int, str] | None = {} if marks_bad_rows else None
    if header_row is None:
        positions = [str(grid.columns[k]) for k in used]
        sheet = Sheet(source, positions, columns, rows, width=grid.columns[-1] + 1, faults=faults)
    else:
        headings = [names[k] or f"column {grid.columns[k] + 1}" for k in used]
        sheet = Sheet(source, headings, columns, rows, faults=faults)
        # A value to the right of the header means that its row's cells have moved.
        sheet.reject(rows[is_filled[is_data, _header_width(names) :].any(axis=1)], TOO_MANY_CELLS)
        if not names[0] and is_filled[header_row, 0]:
            template = "{source} has a name too few, so its first column names the rows."
            sheet.notes.append(Notice("row_names", template, source=source))

    skipped = [int(row_numbers[r]) for r in np.flatnonzero(has_text & ~is_data) if r != header_row]
    if skipped:
        template = "Skipped as titles, remarks or repeated headers in {source}: row {rows:listed}."
        sheet.notes.append(Notice("skipped_titles", template, source=source, rows=skipped))
    return sheet


def count_wanted(row: Sequence[str], wanted: Sequence[str]) -> int:
    """Count the wanted names that a row holds, in any spelling."""
    return len(set(map(name_key, row)) & set(map(name_key, wanted)))


def _header_width(names: list[str]) -> int:
    return max((index + 1 for index, name in enumerate(names) if name), default=0)


def _repeated_headers(texts: np.ndarray, header_row: int) -> np.ndarray:
    """Return the rows that equal the header, as those of files that were joined do."""
    if texts.shape[1] == 1:  # a lone word may be a value
        return np.empty(0, int)
    candidates = np.flatnonzero(texts[:, -1] == texts[header_row, -1])
    return candidates[(texts[candidates] == texts[header_row]).all(axis=1)]


def _find_header(
    texts: np.ndarray, is_filled: np.ndarray, wanted: Sequence[str], header: Header, is_quoted: bool
) -> tuple[int | None, list[str]]:
    """Return the header's row and its names, or None and empty names if there is no header."""
    if header is not False:
        words = [name for name in wanted if not is_number(name)]
        # A row of data may hold a wanted name by chance, so a second try goes without them.
        for hints in (wanted, ()):
            row = _likeliest_header_row(texts[:HEADER_WITHIN].tolist(), is_filled, hints)
            below = texts[row + 1 : row + 1 + _ROWS_COMPARED]
            below = below[(below != texts[row]).any(axis=1)]  # joined files repeat their header
            names = _aligned_with_columns([tidy(cell) for cell in texts[row]], below, is_quoted)
            if row == 0 and count_wanted(names, words):
                return row, names
            if _looks_like_header(names, below, wanted) or (header is True and not hints):
                return row, names
    return None, [""] * texts.shape[1]


def _first_data_row(texts: np.ndarray, is_filled: np.ndarray) -> int:
    """Return where a table without a header begins. A title is a lone text above wider rows."""
    widths = is_filled[: 2 * HEADER_WITHIN].sum(axis=1).tolist()
    if _typical_width(widths) > 2:
        for row, width in enumerate(widths):
            if width > 1 or is_number(texts[row, is_filled[row].argmax()]):
                return row
    return 0


def _typical_width(widths: list[int]) -> int:
    mode, _ = Counter(widths).most_common(1)[0]
    return max(median_high(widths), mode)


def _likeliest_header_row(
    rows: list[list[str]], is_filled: np.ndarray, wanted: Sequence[str]
) -> int:
    """Return the first of the rows with the most wanted names that is as wide as the table."""
    counts = [count_wanted(row, wanted) for row in rows]
    candidates = [index for index, count in enumerate(counts) if count == max(counts)]
    widths = is_filled[: 2 * HEADER_WITHIN].sum(axis=1).tolist()
    typical = _typical_width(widths)
    # An index column has no name, so a header may be one short.
    min_width = typical - 1 if typical > 2 else typical
    for index in candidates:
        if widths[index] >= min_width:
            return index
    return max(candidates, key=widths.__getitem__)


def _aligned_with_columns(names: list[str], below: np.ndarray, is_quoted: bool) -> list[str]:
    """Shift a header that is off by one cell, as R and NumPy write it.

    NumPy puts # before the first name. R leaves out the name of its row names, and quotes every
    text. Without quotes, a cell too many may be a separator inside a text.
    """
    if not len(below) or not names[0]:
        return names
    used = np.flatnonzero((below != "").mean(axis=0) > 0.5)
    if not len(used):
        return names
    n_surplus_names = _header_width(names) - (used[-1] + 1)
    if names[0] == "#" and n_surplus_names == 1:
        return [*names[1:], ""]
    if is_quoted and n_surplus_names == -1 and _could_be_row_names(below[:, 0].tolist()):
        return ["", *names[:-1]]
    return names


def _could_be_row_names(cells: list[str]) -> bool:
    has_fractions = any("." in cell and is_number(cell) for cell in cells[:_CELLS_SAMPLED])
    return len(set(cells)) == len(cells) and not has_fractions


def _looks_like_header(row: list[str], below: np.ndarray, wanted: Sequence[str]) -> bool:
    """Say whether a row names the columns of the rows below it, and is not one of them."""
    keys = set(map(name_key, wanted))
    if len(keys) > 1 and count_wanted(row, wanted) == len(keys):
        return True  # it has all of several wanted names
    # One wanted name is enough, unless it could be a value or stand for a column's position.
    for index, cell in enumerate(row):
        could_be_a_position = _is_small_integer(cell) and int(cell) < len(row)
        if (
            name_key(cell) in keys
            and not could_be_a_position
            and not _recurs(cell, below[:, index])
        ):
            return True
    if not len(below):
        return False  # a lone row with no wanted name is a row to answer

    filled = [index for index, cell in enumerate(row) if folded(cell) not in _GAPS]
    cells = [row[index] for index in filled]
    if _is_arithmetic_series(cells):  # as pandas, or years, name columns
        counts_from_0 = cells[:2] == ["0", "1"]
        if counts_from_0 and len(cells) > 3:
            return True
        # Where no name is looked for, 1, 2, 3 is a row to answer.
        if (counts_from_0 or wanted) and not all(_recurs(row[k], below[:, k]) for k in filled):
            return True

    # A tie goes to the header only where names are looked for.
    votes = sum(_header_vote(row[k], below[:, k]) for k in filled[:_MAX_VOTING_COLUMNS])
    return votes > 0 or (votes == 0 and bool(wanted))


def _header_vote(cell: str, column: np.ndarray) -> int:
    """Return 1 if a cell is unlike the column below it, -1 if it is like it, and 0 if unclear."""
    values = [value for value in column if value.strip().lower() not in _GAPS]
    sample = values[:_CELLS_SAMPLED]
    if sum(map(is_number, sample)) > len(sample) / 2:
        return -1 if is_number(cell) else 1
    if _recurs(cell, column):
        return -1
    has_few_categories = 0 < len(set(values)) <= len(values) / 2
    return 1 if has_few_categories else 0


def _recurs(cell: str, column: np.ndarray) -> bool:
    return folded(cell) in map(folded, set(column))


def _is_small_integer(cell: str) -> bool:
    return cell.isdecimal() and len(cell) < 9


def _is_arithmetic_series(cells: list[str]) -> bool:
    if len(cells) < 3:
        return cells == ["0", "1"]
    if not all(map(_is_small_integer, cells)):
        return False
    steps = np.diff(list(map(int, cells)))
    return bool(steps[0] > 0 and (steps == steps[0]).all())
