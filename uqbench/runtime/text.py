"""Delimited text, from its bytes to its sheets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from uqbench.runtime.delimiters import find_delimiter
from uqbench.runtime.grid import TOO_MANY_CELLS, Grid, sheet_of
from uqbench.runtime.header import Header
from uqbench.runtime.quotes import (
    WHOLE_LINES,
    UnclosedQuote,
    next_rows,
    shows_stray_quotes,
    split_rows,
)
from uqbench.runtime.sheet import Sheet
from uqbench.system.errors import UserError
from uqbench.system.wording import listed

CELLS_AT_ONCE = 1_000_000
LEAST_ROWS = 1100  # of a part: all that the search for the header looks at
SAMPLE_BYTES = 2**20
_ENCODINGS = (
    "utf-16 utf-16-le utf-16-be utf-32 cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp932 "
    "gb18030 cp949 big5"
)
_WESTERN_ODDS = 1.5  # without it, chardet misreads one in six small Western European tables
_UNCLOSED = (
    "it has an unclosed quote, or one that may enclose the following rows. Remove the quote, or "
    "write it twice within a quoted cell."
)


@contextmanager
def decoded(file: Path, source: str, encoding: str | None, usual: str | None) -> Iterator[TextIO]:
    """Open as text. `encoding` is obeyed, while `usual` is for a file that is not Unicode."""
    with file.open("rb") as stream:
        head = stream.read(SAMPLE_BYTES)
        # An encoding shows only from the first byte beyond ASCII on.
        blocks = chain([head], iter(lambda: stream.read(SAMPLE_BYTES), b""))
        telling = next((block for block in blocks if b"\0" in block or not block.isascii()), b"")
    encoding = encoding or _encoding_of(telling, source, usual)
    try:
        sample = head.decode(encoding, errors="ignore")
    except LookupError as error:
        raise UserError(f"dataset.encoding={encoding} is not an encoding. Try cp1252.") from error
    if sample.count("\0") > len(sample) / 100 or sample.startswith(("PK\3\4", "PAR1")):
        raise UserError(f"{source} is not text. Save it as .csv, .xlsx or .parquet.")
    if not sample.strip():
        raise UserError(f"{source} is empty.")
    with file.open(encoding=encoding, errors="replace") as lines:  # which evens out the line ends
        yield lines


def _encoding_of(content: bytes, source: str, usual: str | None) -> str:
    """Recognise Unicode, which a shipped script must read with no library, or else ask chardet."""
    if content[:2] in (b"\xff\xfe", b"\xfe\xff") and content[2:4] != b"\0\0":
        return "utf-16"
    text = content.decode(errors="replace")
    strays, beyond_ascii = text.count("\ufffd"), len(text) - len(text.encode("ascii", "ignore"))
    if 2 * strays <= beyond_ascii and 100 * text.count("\0") <= len(text):
        return "utf-8-sig"
    if usual and not usual.startswith("utf") and b"\0" not in content:
        return usual
    try:
        from chardet import detect_all
    except ImportError as error:
        raise UserError(f"{source} is not UTF-8. Save it so, or pip install chardet.") from error
    found = detect_all(
        content, ignore_threshold=True, max_bytes=len(content), include_encodings=_ENCODINGS.split()
    )
    odds = {str(guess["encoding"] or "utf-8").lower(): guess["confidence"] for guess in found}
    return max(odds, key=lambda name: odds[name] * (_WESTERN_ODDS if "1252" in name else 1))


class _Part(NamedTuple):
    texts: np.ndarray  # [R, width]
    has_cells: np.ndarray  # [R] see `Grid`
    problems: dict[int, str]  # by row number


def read_delimited(
    lines: TextIO,
    source: str,
    wanted: Sequence[str],
    header: Header = "auto",
    marks: bool = False,
    cells_at_once: int | None = CELLS_AT_ONCE,
) -> Iterator[Sheet]:
    """Read in parts of about so many cells, or whole. The `wanted` names help find the header."""
    sample = lines.read(SAMPLE_BYTES)
    lines.seek(0)
    delimiter, width = find_delimiter(sample, wanted)
    width = max(width, 1)
    count = max((cells_at_once or CELLS_AT_ONCE) // width, LEAST_ROWS)
    rows = split_rows(lines, delimiter, shows_stray_quotes(sample, delimiter))
    padding: list[int] = []
    parts = _parts(rows, count, width, padding)
    if cells_at_once is None:
        parts = _joined_parts(list(parts))
    top, first = np.empty((0, width), object), 0
    for part, following in pairwise(chain(parts, [None])):
        assert part
        # Each later part is read below the file's first rows, and so under the same header.
        grid = Grid(
            np.concatenate([top, part.texts]) if first else part.texts,
            np.r_[: len(top), first : first + len(part.texts)],
            list(range(width)),
            np.r_[np.zeros(len(top), bool), part.has_cells],
            is_quoted=sample.startswith('"'),
        )
        sheet = sheet_of(grid, wanted, source, header, marks)
        for row, problem in part.problems.items():
            sheet.refuse([row], problem)
        if padding and not following:
            sheet.notes.append(
                f"Skipped the empty rows that end {source}: row {listed(padding, 3)}."
            )
        if len(sheet := sheet.take(np.s_[(sheet.rows <= first).sum() :])):
            yield replace(sheet, delimiter="," if delimiter == WHOLE_LINES else delimiter)
        top, first = grid.texts[:LEAST_ROWS], first + len(part.texts)
    if not first:
        raise UserError(f"{source} is empty.")


def _parts(
    rows: Iterator[list[str]], count: int, width: int, padding: list[int]
) -> Iterator[_Part]:
    """Bring the rows to one width. The empty rows that end a spreadsheet go to `padding`."""
    done, waiting = 0, list[list[str]]()
    while part := next_rows(rows, count):
        end = len(part)
        while end and _is_padding(part[end - 1], width):
            end -= 1
        if not end:
            waiting += part
            continue
        part, waiting = waiting + part[:end], part[end:]
        has_cells, problems = np.ones(len(part), bool), {}
        for place, row in enumerate(part):
            if type(row) is UnclosedQuote:
                problems[done + place + 1] = _UNCLOSED
            if len(row) != width:
                if any(map(str.strip, row[width:])):
                    problems.setdefault(done + place + 1, TOO_MANY_CELLS)
                has_cells[place] = len(row) > 1
                part[place] = row[:width] + [""] * (width - len(row))
        yield _Part(np.array(part, object), has_cells, problems)
        done += len(part)
    padding += [number for number, row in enumerate(waiting, done + 1) if len(row) > 1]


def _is_padding(row: list[str], width: int) -> bool:
    """In a file of one column, only a pair of quotes gives an empty cell, and that is meant."""
    return not row or (width > 1 and not any(map(str.strip, row)))


def _joined_parts(parts: list[_Part]) -> Iterator[_Part]:
    if parts:
        texts, has_cells, problems = zip(*parts, strict=True)
        merged = dict(chain.from_iterable(map(dict.items, problems)))
        yield _Part(np.concatenate(texts), np.concatenate(has_cells), merged)


def about_encoding(lines: TextIO, source: str) -> list[str]:
    note = f"Read {source} as {lines.encoding}. If its text looks wrong, save it as UTF-8."
    return [] if lines.encoding.lower().startswith("utf") else [note]
