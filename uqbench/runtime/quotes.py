"""Split lines of text into rows of cells, so that a stray quote never swallows other rows."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice, tee
from typing import Any

SPACES = " "  # stands for any run of spaces and tabs
WHOLE_LINES = "\x1f"  # stands for no delimiter, in a file of one column
# Programs that write these often quote nothing, so a cell may well begin with a quote.
_OFTEN_UNQUOTED = ("\t", "|", WHOLE_LINES)
_ID = re.compile(r"[A-Za-z_-]*\d+")


class UnclosedQuote(list[str]):
    """The cells of a line that cannot be trusted, since it is unclear where one of them ends."""


def split_rows(
    lines: Iterable[str], delimiter: str, has_stray_quotes: bool = False
) -> Iterator[list[str]]:
    """Yield each row's cells. A quoted cell may span lines if it is closed as RFC 4180 asks.

    In a file that `has_stray_quotes`, two quotes that enclose whole rows are stray ones too.
    """
    if delimiter == SPACES:
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    width = 0
    while True:
        # The reader runs ahead on a copy, so that a bad quote costs only its own line.
        lines, ahead = tee(lines)
        reader = _strict_reader(ahead, delimiter)
        lines_done, is_doubtful = 0, False
        try:
            for row in reader:
                first_line = next(lines)
                lines_done += 1
                if reader.line_num > lines_done:
                    lines, further = tee(lines)
                    spanned = [first_line, *islice(further, reader.line_num - lines_done)]
                    del further  # or it would keep every later line in memory
                    if is_doubtful := _are_whole_rows(spanned, delimiter, width):
                        break
                    deque(islice(lines, len(spanned) - 1), maxlen=0)
                    lines_done = reader.line_num
                width = len(row) or width
                yield row
            else:
                return
        except csv.Error:
            first_line = next(lines)
        row = _split_line(first_line, delimiter)
        width = len(row)
        yield UnclosedQuote(row) if is_doubtful and not has_stray_quotes else row


def shows_stray_quotes(sample: str, delimiter: str) -> bool:
    """Say whether the start of a file proves that its writer does not quote cells."""
    if delimiter not in _OFTEN_UNQUOTED or '"' not in sample:
        return False
    try:
        next_rows(_strict_reader(io.StringIO(sample), delimiter), len(sample))
    except csv.Error as error:
        return "end of data" not in str(error)  # a sample may well end within a quoted cell
    return False


def next_rows(rows: Iterator[list[str]], count: int) -> list[list[str]]:
    """Take rows with cells of any length. The limit is the whole process's, so it is put back."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        return list(islice(rows, count))
    finally:
        csv.field_size_limit(limit)


def _strict_reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _are_whole_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Say whether each line of a quoted cell would also make a row of the table."""
    if width < 2:
        return False
    rows = [line.split(delimiter) for line in lines if line.strip()]
    if delimiter not in _OFTEN_UNQUOTED:  # texts are full of commas, so each line needs its id too
        return len(rows) > 1 and all(len(row) == width and _ID.fullmatch(row[0]) for row in rows)
    whole = sum(len(row) == width and bool(row[0]) for row in rows)
    return whole >= 2 and whole >= 0.75 * len(rows)


def _split_line(line: str, delimiter: str) -> list[str]:
    """Split one line, in which quotes count only where they enclose a whole cell."""
    mark = re.escape(delimiter)
    cell = rf' *(?:"((?:[^"]|"")*+)" *|([^{mark}]*))(?:{mark}|\Z)'
    pairs = re.findall(cell, line.removesuffix("\n") + delimiter)[:-1]
    cells = [quoted.replace('""', '"') or bare for quoted, bare in pairs]
    strays = [bare for _, bare in pairs if bare.startswith('"')]
    if delimiter not in _OFTEN_UNQUOTED and any(text.count('"') % 2 for text in strays):
        return UnclosedQuote(cells)
    return cells
