"""Which row of a grid of text names the columns, if any does."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_high
from typing import Literal

import numpy as np

from uqbench.runtime.spelling import folded, is_number, name_key, tidy

Header = bool | Literal["auto"]
HEADER_WITHIN = 50  # rows from the top
_EVIDENCE = 1000  # rows below a possible header that it is compared with
ROWS_JUDGED = HEADER_WITHIN + _EVIDENCE
_TYPE_SAMPLE = 30
_MOST_COLUMNS = 200
_GAPS = ("", "?", "na", "n/a", "null", "none", ".", "-")


def count_named(row: Sequence[str], wanted: Sequence[str]) -> int:
    return len(set(map(name_key, row)) & set(map(name_key, wanted)))


def find_header(
    grid: np.ndarray, filled: np.ndarray, wanted: Sequence[str], header: Header, is_quoted: bool
) -> tuple[int, list[str]] | None:
    """Its place and its names. Those in `wanted` help, but a data row may hold them by chance."""
    if header is False:
        return None
    for names in (wanted, ()):
        top = _likeliest_place(grid[:HEADER_WITHIN].tolist(), filled, names)
        below = grid[top + 1 : top + 1 + _EVIDENCE]
        below = below[(below != grid[top]).any(axis=1)]  # joined files repeat their header
        row = _over_its_columns([tidy(cell) for cell in grid[top]], below, is_quoted)
        is_named = top == 0 and count_named(row, [name for name in wanted if not is_number(name)])
        if is_named or _names_columns(row, below, wanted) or (header is True and not names):
            return top, row
    return None


def first_data_row(grid: np.ndarray, filled: np.ndarray) -> int:
    """Return where a table without a header begins. A title is a lone text above wider rows."""
    widths = filled[: 2 * HEADER_WITHIN].sum(axis=1).tolist()
    if _usual(widths) > 2:
        for row, width in enumerate(widths):
            if width > 1 or is_number(grid[row, filled[row].argmax()]):
                return row
    return 0


def _usual(widths: list[int]) -> int:
    return max(median_high(widths), Counter(widths).most_common(1)[0][0])


def _likeliest_place(rows: list[list[str]], filled: np.ndarray, wanted: Sequence[str]) -> int:
    """Of the rows with the most wanted names, the first that is about as wide as the table."""
    named = [count_named(row, wanted) for row in rows]
    candidates = [place for place, count in enumerate(named) if count == max(named)]
    widths = filled[: 2 * HEADER_WITHIN].sum(axis=1).tolist()
    usual = _usual(widths)
    # An index column has no name, so a header may be one short.
    wide = (place for place in candidates if widths[place] >= max(usual - 1, min(usual, 2)))
    return next(wide, max(candidates, key=widths.__getitem__))


def _over_its_columns(row: list[str], below: np.ndarray, is_quoted: bool) -> list[str]:
    """R leaves out the name of its row names, and NumPy puts # before the first name.

    R quotes every text. Without quotes, a cell too many may be a separator inside a text.
    """
    is_used = (below != "").mean(axis=0) > 0.5 if len(below) else np.zeros(1, bool)
    if not (is_used.any() and row[0]):
        return row
    surplus = max(place for place, name in enumerate(row) if name) - np.flatnonzero(is_used)[-1]
    if row[0] == "#" and surplus == 1:
        return [*row[1:], ""]
    names = below[:, 0].tolist()
    has_fractions = any("." in name and is_number(name) for name in names[:_TYPE_SAMPLE])
    if is_quoted and surplus == -1 and len(set(names)) == len(names) and not has_fractions:
        return ["", *row[:-1]]
    return row


def _names_columns(row: list[str], below: np.ndarray, wanted: Sequence[str]) -> bool:
    def recurs(place: int) -> bool:
        return folded(row[place]) in map(folded, set(below[:, place]))

    keys = set(map(name_key, wanted))
    if len(keys) > 1 and count_named(row, wanted) == len(keys):
        return True
    for place, name in enumerate(row):
        could_be_a_place = name.isdecimal() and len(name) < 9 and int(name) < len(row)
        if name_key(name) in keys and not could_be_a_place and not recurs(place):
            return True
    if not len(below):
        return False
    places = [place for place, name in enumerate(row) if folded(name) not in _GAPS]
    if _is_series([row[place] for place in places]):  # as pandas, or years, name columns
        counts_from_0 = [row[place] for place in places[:2]] == ["0", "1"]
        if counts_from_0 and len(places) > 3:
            return True
        # Where no name is looked for, 1, 2, 3 is a row to answer.
        if (counts_from_0 or wanted) and not all(map(recurs, places)):
            return True

    votes = 0
    for place in places[:_MOST_COLUMNS]:
        values = [cell for cell in below[:, place] if cell.strip().lower() not in _GAPS]
        sample = values[:_TYPE_SAMPLE]
        if sum(map(is_number, sample)) > len(sample) / 2:
            votes += -1 if is_number(row[place]) else 1
        elif recurs(place):
            votes -= 1
        else:
            votes += 0 < len(set(values)) <= len(values) / 2  # not one of its few categories
    return votes > 0 or (votes == 0 and bool(wanted))


def _is_series(cells: list[str]) -> bool:
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 9 for cell in cells):
        return False
    steps = np.diff(list(map(int, cells)))
    is_long_enough = len(cells) > 2 or cells == ["0", "1"]
    return bool(is_long_enough and steps[0] > 0 and (steps == steps[0]).all())
