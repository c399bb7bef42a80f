"""The one reader of CSV and other delimited text, as people and programs really save it.

It finds the delimiter, splits lines into cells so that a stray quote never swallows other rows, and
hands chunks of rows to `header_search.py`, which finds the table among them.
"""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TextIO

import numpy as np

from uqbench.runtime.decoding import SAMPLE_BYTES, encoding_notes, open_text
from uqbench.runtime.header_search import (
    HEADER_WITHIN,
    TOO_MANY_CELLS,
    Grid,
    Header,
    count_wanted,
    sheet_from_grid,
)
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import is_number
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.wording import listed

if TYPE_CHECKING:
    from _csv import Reader

CELLS_AT_ONCE = 1_000_000
MIN_CHUNK_ROWS = 1100  # so that the first chunk has all that the search for the header looks at

_SEPARATORS = ",;\t|"
_SPACES = " "  # stands for any run of spaces and tabs
_NO_DELIMITER = "\x1f"  # for a file of one column, whose lines are its cells
# Programs that write these often quote nothing, so a cell may well begin with a quote.
_OFTEN_UNQUOTED = ("\t", "|", _NO_DELIMITER)
_MIN_EVEN_SHARE = 0.8  # of the rows, which spaces must cut to one width
_SPACES_DISCOUNT = 0.6  # spaces also part the words and units within cells
_CELLS_SAMPLED = 300
_ID = re.compile(r"[A-Za-z_-]*\d+")
_UNCLOSED_QUOTE = (
    "it has an unclosed quote, or one that may enclose the following rows. Remove the quote, or "
    "write it twice within a quoted cell."
)


def read_delimited_file(
    file: Path,
    wanted: Sequence[str],
    *,
    source: str | None = None,
    header: Header = "auto",
    encoding: str | None = None,
    training_encoding: str | None = None,
    marks_bad_rows: bool = False,
    cells_at_once: int | None = None,
) -> Iterator[Sheet]:
    """Yield the table in a file of delimited text, whole or in chunks.

    Args:
        file: The file to read.
        wanted: Names of columns that it should have, which help to find its delimiter and header.
        source: Its name in messages, if that is not its path.
        header: Whether it has a header.
        encoding: The encoding that the user named, if any.
        training_encoding: The training file's encoding, which a file that is not Unicode gets.
        marks_bad_rows: Whether a bad row is noted in `Sheet.faults`. Otherwise it is refused.
        cells_at_once: About how many cells a chunk has. With None, one sheet has all rows.
    """
    source = source or str(file)
    with open_text(file, source, encoding, training_encoding) as lines:
        for sheet in _read_sheets(lines, source, wanted, header, marks_bad_rows, cells_at_once):
            notes = [*sheet.notes, *encoding_notes(lines, source)]
            yield replace(sheet, encoding=lines.encoding, notes=notes, folder=file.parent)


def _read_sheets(
    lines: TextIO,
    source: str,
    wanted: Sequence[str],
    header: Header,
    marks_bad_rows: bool,
    cells_at_once: int | None,
) -> Iterator[Sheet]:
    sample = lines.read(SAMPLE_BYTES)
    lines.seek(0)
    delimiter, width = _find_delimiter(sample, wanted)
    width = max(width, 1)
    rows = _split_rows(lines, delimiter, _has_stray_quotes(sample, delimiter))
    rows_at_once = max((cells_at_once or CELLS_AT_ONCE) // width, MIN_CHUNK_ROWS)
    trailing_empty_rows: list[int] = []
    chunks = _chunks(rows, rows_at_once, width, trailing_empty_rows)
    if cells_at_once is None:
        chunks = _concatenated(list(chunks))

    first_rows = np.empty((0, width), object)
    n_read = 0
    for chunk, next_chunk in pairwise(chain(chunks, [None])):
        assert chunk
        # Each later chunk is read below the file's first rows, and so under the same header.
        n_above, n_new = len(first_rows), len(chunk.texts)
        grid = Grid(
            texts=np.concatenate([first_rows, chunk.texts]) if n_read else chunk.texts,
            rows=np.concatenate([np.arange(n_above), n_read + np.arange(n_new)]),
            columns=list(range(width)),
            has_cells=np.concatenate([np.zeros(n_above, bool), chunk.has_cells]),
            is_quoted=sample.startswith('"'),
        )
        sheet = sheet_from_grid(grid, wanted, source, header, marks_bad_rows)
        for row, problem in chunk.problems.items():
            sheet.reject([row], problem)
        if trailing_empty_rows and next_chunk is None:
            template = "Skipped the empty rows that end {source}: row {rows}."
            numbers = listed(trailing_empty_rows, 3)
            sheet.notes.append(Notice("trailing_empty_rows", template, source=source, rows=numbers))
        n_repeated = (sheet.rows <= n_read).sum()
        sheet = sheet.take(slice(n_repeated, None))
        if len(sheet):
            yield replace(sheet, delimiter="," if delimiter == _NO_DELIMITER else delimiter)
        first_rows = grid.texts[:MIN_CHUNK_ROWS]
        n_read += n_new
    if not n_read:
        raise UserError(f"{source} is empty.")


# --- Chunks of rows of one width


class _Chunk(NamedTuple):
    texts: np.ndarray  # [rows, width]
    has_cells: np.ndarray  # [rows] see `Grid`
    problems: dict[int, str]  # by row number


def _chunks(
    rows: Iterator[list[str]], size: int, width: int, trailing_empty_rows: list[int]
) -> Iterator[_Chunk]:
    """Yield the rows in chunks, without the empty rows with which a spreadsheet may end.

    The numbers of those are appended to `trailing_empty_rows` once the last chunk is taken.
    """
    n_yielded = 0
    held_back: list[list[str]] = []  # empty rows, which count only if a filled one follows
    while batch := take_rows(rows, size):
        end = len(batch)
        while end and _is_empty(batch[end - 1], width):
            end -= 1
        if end:
            chunk = _padded(held_back + batch[:end], width, first_row=n_yielded + 1)
            yield chunk
            n_yielded += len(chunk.texts)
            held_back = []
        held_back += batch[end:]
    numbered = enumerate(held_back, n_yielded + 1)
    trailing_empty_rows.extend(number for number, row in numbered if len(row) > 1)


def _padded(rows: list[list[str]], width: int, first_row: int) -> _Chunk:
    """Bring rows to one width, and note those whose cells cannot be trusted."""
    has_cells = np.ones(len(rows), bool)
    problems = {}
    for index, row in enumerate(rows):
        if type(row) is _UnclosedQuoteRow:
            problems[first_row + index] = _UNCLOSED_QUOTE
        if len(row) != width:
            if any(map(str.strip, row[width:])):
                problems.setdefault(first_row + index, TOO_MANY_CELLS)
            has_cells[index] = len(row) > 1
            rows[index] = row[:width] + [""] * (width - len(row))
    return _Chunk(np.array(rows, object), has_cells, problems)


def _is_empty(row: list[str], width: int) -> bool:
    """Say whether a row holds nothing. In a file of one column, `""` is a cell that is meant."""
    return not row or (width > 1 and not any(map(str.strip, row)))


def _concatenated(chunks: list[_Chunk]) -> Iterator[_Chunk]:
    if chunks:
        yield _Chunk(
            np.concatenate([chunk.texts for chunk in chunks]),
            np.concatenate([chunk.has_cells for chunk in chunks]),
            {row: problem for chunk in chunks for row, problem in chunk.problems.items()},
        )


# --- The delimiter


class _DelimiterScore(NamedTuple):
    """How well a delimiter cuts the first rows. The fields are in the order of their weight."""

    n_wanted: int  # the wanted names that it brings out
    n_even: int  # the rows that it gives the commonest width
    numeric_share: float  # of the cells, which counts only where no name helps
    width: int


def _find_delimiter(sample: str, wanted: Sequence[str]) -> tuple[str, int]:
    """Return the delimiter, and the most cells that it gives any of the first rows."""
    rows = {
        delimiter: take_rows(_split_rows(io.StringIO(sample), delimiter), 2 * HEADER_WITHIN)
        for delimiter in _SEPARATORS + _SPACES
    }
    if len(wanted) == 1 and _is_one_column(sample, rows.values(), wanted[0]):
        return _NO_DELIMITER, 1
    words = [name for name in wanted if not is_number(name)]  # a number turns up anywhere
    scores = {delimiter: _score_delimiter(split, words) for delimiter, split in rows.items()}
    best = max(_SEPARATORS, key=scores.__getitem__)
    n_lines = sum(map(bool, rows[_SPACES][-HEADER_WITHIN:]))
    if _spaces_cut_better(scores[_SPACES], scores[best], best, n_lines):
        best = _SPACES
    return best, max(map(len, rows[best]), default=0)


def _spaces_cut_better(
    spaces: _DelimiterScore, other: _DelimiterScore, separator: str, n_lines: int
) -> bool:
    if spaces.n_wanted > other.n_wanted:
        return True
    if separator == "\t" and spaces.width == other.width and spaces.n_even > other.n_even:
        return True  # some rows have a tab too many
    if other.n_wanted or spaces.n_even < _MIN_EVEN_SHARE * max(n_lines, other.n_even):
        return False
    gives_more_numbers = _SPACES_DISCOUNT * spaces.numeric_share > other.numeric_share
    return gives_more_numbers or other.n_even < spaces.n_even / 2


def _is_one_column(sample: str, splits: Iterable[list[list[str]]], name: str) -> bool:
    """Say whether the header is this name alone, so that a comma below it is part of a cell."""
    lines = [line.strip('" ') for line in sample.split("\n", HEADER_WITHIN)[:-1] if line.strip()]
    if lines[:1] == [name]:
        return True
    if is_number(name) or not count_wanted(lines, [name]):
        return False
    # A title may read like the name, as long as a wider header follows.
    wider_rows = (row for rows in splits for row in rows[:HEADER_WITHIN] if len(row) > 1)
    return not any(count_wanted(row, [name]) for row in wider_rows)


def _score_delimiter(rows: list[list[str]], wanted: Sequence[str]) -> _DelimiterScore:
    n_wanted = max((count_wanted(row, wanted) for row in rows[:HEADER_WITHIN]), default=0)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    width, n_even = widths.most_common(1)[0] if widths else (1, 0)
    if n_wanted:
        return _DelimiterScore(n_wanted, n_even, 0, width)
    cells = [cell for row in rows if len(row) == width for cell in row]
    filled = [cell for cell in cells[-_CELLS_SAMPLED:] if cell.strip()]
    return _DelimiterScore(0, n_even, sum(map(is_number, filled)) / max(len(filled), 1), width)


# --- Quotes


class _UnclosedQuoteRow(list[str]):
    """The cells of a line that cannot be trusted, since it is unclear where one of them ends."""


class _RewindableLines:
    """Lines for a `csv.reader`, which remember those that it took so that they can be reread."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.taken: list[str] = []
        self._lines = iter(lines)
        self._to_reread: deque[str] = deque()

    def __iter__(self) -> Iterator[str]:
        while self._to_reread:
            self.taken.append(self._to_reread.popleft())
            yield self.taken[-1]
        for line in self._lines:
            self.taken.append(line)
            yield line

    def rewind_to_second(self) -> str:
        """Return the first of the lines taken. The next iteration starts from the second."""
        first, *others = self.taken
        self._to_reread.extendleft(reversed(others))
        self.taken.clear()
        return first


def _split_rows(
    lines: Iterable[str], delimiter: str, has_stray_quotes: bool = False
) -> Iterator[list[str]]:
    """Yield each row's cells. A quoted cell may span lines if it is closed as RFC 4180 asks.

    A bad quote costs only its own line, which is split alone before a new reader takes the rest.
    So does a pair of quotes that encloses whole rows. Unless the file `has_stray_quotes` anyway,
    that line is then not to be trusted.
    """
    if delimiter == _SPACES:
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    source = _RewindableLines(lines)
    width = 0
    while True:
        encloses_rows = False
        with suppress(csv.Error):
            for row in _strict_reader(source, delimiter):
                if len(source.taken) > 1 and _are_whole_rows(source.taken, delimiter, width):
                    encloses_rows = True
                    break
                source.taken.clear()
                width = len(row) or width
                yield row
        if not source.taken:  # the reader has reached the end
            return
        row = _split_line(source.rewind_to_second(), delimiter)
        width = len(row)
        yield _UnclosedQuoteRow(row) if encloses_rows and not has_stray_quotes else row


def _has_stray_quotes(sample: str, delimiter: str) -> bool:
    """Say whether the start of a file proves that its writer does not quote cells."""
    if delimiter not in _OFTEN_UNQUOTED or '"' not in sample:
        return False
    try:
        take_rows(_strict_reader(io.StringIO(sample), delimiter), len(sample))
    except csv.Error as error:
        return "end of data" not in str(error)  # a sample may well end within a quoted cell
    return False


def take_rows(rows: Iterator[list[str]], count: int | None = None) -> list[list[str]]:
    """Return the next `count` rows, or all, while `csv`'s limit on a cell's size is lifted."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        return list(islice(rows, count))
    finally:
        csv.field_size_limit(limit)


def _strict_reader(lines: Iterable[str], delimiter: str) -> "Reader":
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _are_whole_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Say whether each line of a quoted cell would also make a row of the table."""
    if width < 2:
        return False
    rows = [line.split(delimiter) for line in lines if line.strip()]
    if delimiter not in _OFTEN_UNQUOTED:  # texts are full of commas, so each line needs its id too
        return len(rows) > 1 and all(len(row) == width and _ID.fullmatch(row[0]) for row in rows)
    n_whole = sum(len(row) == width and row[0] != "" for row in rows)
    return n_whole >= 2 and n_whole >= 0.75 * len(rows)


def _split_line(line: str, delimiter: str) -> list[str]:
    """Split one line, in which quotes count only where they enclose a whole cell."""
    separator = re.escape(delimiter)
    quoted_or_bare = rf' *(?:"((?:[^"]|"")*+)" *|([^{separator}]*))(?:{separator}|\Z)'
    matches = re.findall(quoted_or_bare, line.removesuffix("\n") + delimiter)[:-1]
    cells = [quoted.replace('""', '"') or bare for quoted, bare in matches]
    is_unclosed = any(bare.startswith('"') and bare.count('"') % 2 for _, bare in matches)
    if is_unclosed and delimiter not in _OFTEN_UNQUOTED:
        return _UnclosedQuoteRow(cells)
    return cells
