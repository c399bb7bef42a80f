"""What separates the cells of a text file."""

import io
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from uqbench.runtime.header import HEADER_WITHIN, count_named
from uqbench.runtime.quotes import SPACES, WHOLE_LINES, next_rows, split_rows
from uqbench.runtime.spelling import is_number

_SEPARATORS = ",;\t|"
_MOSTLY = 0.8
_CELLS_JUDGED = 300
_SPACES_DOUBT = 0.6  # spaces also part the words and units within cells


class _Cut(NamedTuple):
    """How well a delimiter cuts the first rows. The fields are in the order of their weight."""

    named: int  # the wanted names that it shows
    even: int  # the rows of the usual width
    numbers: float  # the share of cells that are, where no name helps
    width: int


def find_delimiter(sample: str, wanted: Sequence[str]) -> tuple[str, int]:
    """Return the delimiter, and the most cells that it gives any of the first rows."""
    words = [name for name in wanted if not is_number(name)]  # a number turns up anywhere
    rows = {
        delimiter: next_rows(split_rows(io.StringIO(sample), delimiter), 2 * HEADER_WITHIN)
        for delimiter in _SEPARATORS + SPACES
    }
    if len(wanted) == 1 and _is_one_column(sample, rows, wanted[0]):
        return WHOLE_LINES, 1
    cuts = {delimiter: _cut(split, words) for delimiter, split in rows.items()}
    best = max(_SEPARATORS, key=cuts.__getitem__)
    marked, spaced = cuts[best], cuts[SPACES]
    is_even = spaced.even >= _MOSTLY * max(
        sum(map(bool, rows[SPACES][-HEADER_WITHIN:])), marked.even
    )
    has_stray_tabs = best == "\t" and spaced.width == marked.width and spaced.even > marked.even
    cuts_better = marked.even < spaced.even / 2 or _SPACES_DOUBT * spaced.numbers > marked.numbers
    if (
        spaced.named > marked.named
        or has_stray_tabs
        or (not marked.named and is_even and cuts_better)
    ):
        best = SPACES
    return best, max(map(len, rows[best]), default=0)


def _is_one_column(sample: str, rows: dict[str, list[list[str]]], name: str) -> bool:
    """Say whether the header is this name alone, so that a comma below it is part of a cell."""
    lines = [line.strip('" ') for line in sample.split("\n", HEADER_WITHIN)[:-1] if line.strip()]
    if lines[:1] == [name]:
        return True
    # A title may read like the name, as long as a wider header follows.
    wider = (row for split in rows.values() for row in split[:HEADER_WITHIN] if len(row) > 1)
    has_name = count_named(lines, [name]) > 0
    return has_name and not is_number(name) and not any(count_named(row, [name]) for row in wider)


def _cut(rows: list[list[str]], wanted: Sequence[str]) -> _Cut:
    named = max((count_named(row, wanted) for row in rows[:HEADER_WITHIN]), default=0)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    width, even = widths.most_common(1)[0] if widths else (1, 0)
    cells = [cell for row in rows if len(row) == width and not named for cell in row]
    cells = [cell for cell in cells[-_CELLS_JUDGED:] if cell.strip()]
    return _Cut(named, even, sum(map(is_number, cells)) / max(len(cells), 1), width)
