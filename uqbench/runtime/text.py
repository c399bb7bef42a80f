"""Delimited text, from its bytes to its sheets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np

from uqbench.runtime.delimiters import find_delimiter, next_rows, split_rows
from uqbench.runtime.grid import TOO_MANY_CELLS, Grid, sheet_of
from uqbench.runtime.header import Header
from uqbench.runtime.sheet import Sheet
from uqbench.system.errors import UserError

CELLS_AT_ONCE = 1_000_000
LEAST_ROWS = 1100  # of a part: all that the search for the header looks at
SAMPLE_BYTES = 2**20
_ENCODINGS = (
    "utf-16 utf-16-le utf-16-be utf-32 cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp932 "
    "gb18030 cp949 big5"
)
_WESTERN_ODDS = 1.5  # a few accents fit several code pages about equally well
_END = "\0end\0"  # a last line of our own, which an unclosed quote swallows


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
    """A shipped script reads Unicode with no library. None takes a stray byte for UTF-8."""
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


def read_delimited(
    lines: TextIO,
    source: str,
    wanted: Sequence[str],
    header: Header = "auto",
    marks: bool = False,
    cells_at_once: int | None = CELLS_AT_ONCE,
) -> Iterator[Sheet]:
    """In parts of about so many cells, or whole. The names in `wanted` help to find the header."""
    delimiter, width = find_delimiter(lines.read(SAMPLE_BYTES), wanted)
    lines.seek(0)
    width = max(width, 1)
    count = max((cells_at_once or CELLS_AT_ONCE) // width, LEAST_ROWS)
    parts = _parts(split_rows(chain(lines, [_END]), delimiter), source, count, width)
    if cells_at_once is None:
        texts, overlong = zip(*parts, strict=True)
        parts = iter([(np.concatenate(texts), np.concatenate(overlong))])
    top, first, following = np.empty((0, width), object), 0, next(parts, None)
    while following:
        (part, is_overlong), following = following, next(parts, None)
        # Each later part is read below the file's first rows, and so under the same header.
        rows = np.r_[: len(top), first : first + len(part)]
        grid = Grid(np.concatenate([top, part]) if first else part, rows, list(range(width)))
        sheet = sheet_of(grid, wanted, source, header, marks, has_end=not following)
        sheet.refuse((first + 1 + np.flatnonzero(is_overlong)).tolist(), TOO_MANY_CELLS)
        if len(sheet := sheet.take(np.s_[(sheet.rows <= first).sum() :])):
            yield replace(sheet, delimiter=delimiter)
        top, first = grid.texts[:LEAST_ROWS], first + len(part)


def _parts(
    rows: Iterator[list[str]], source: str, count: int, width: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The texts [R, width], and which rows had values beyond them."""
    done = 0
    while part := next_rows(rows, count):
        if part[-1] == [_END]:
            part.pop()
        elif part[-1] and part[-1][-1].rstrip().endswith(_END):
            raise UserError(f"{source}, row {done + len(part)}: it has an unclosed quote.")
        is_overlong = np.zeros(len(part), bool)
        for place, row in enumerate(part):
            if len(row) != width:
                is_overlong[place] = any(map(str.strip, row[width:]))
                part[place] = row[:width] + [""] * (width - len(row))
        if part:
            yield np.array(part, object), is_overlong
        done += len(part)


def about_encoding(lines: TextIO, source: str) -> list[str]:
    note = f"Read {source} as {lines.encoding}. If its text looks wrong, save it as UTF-8."
    return [] if lines.encoding.lower().startswith("utf") else [note]
