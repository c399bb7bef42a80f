"""Delimited text: its encoding and its cells."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pandas as pd

from uqbench.data.readers.tabular.delimiters import SPACES, find_delimiter
from uqbench.data.readers.tabular.sheet import require_room
from uqbench.system.errors import UserError, cause

LEAST_ROWS = 1100  # of a part: all that the search for the header looks at
_SAMPLE_BYTES = 2**20
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WINDOWS = ["cp1250", "cp1251", "cp1252", "cp1253", "cp1255", "cp932", "gb18030", "cp949", "cp950"]
_KANA = re.compile(r"[\u3041-\u30fc]{3}")
_NON_LATIN_WORD = re.compile(rb"[\x80-\xff]{4}|(?:[\x81-\x9f].){3}")


def read_text(
    lines: TextIO, source: str, wanted: Sequence[str], cells_at_once: int | None, marks: bool
) -> Iterator[tuple[pd.DataFrame, str]]:
    """Every cell as text, with the delimiter. With `marks`, an overlong row is cut, not refused."""
    delimiter, width = find_delimiter(lines.read(_SAMPLE_BYTES), wanted)
    lines.seek(0)
    lenient = {"engine": "python", "on_bad_lines": lambda row: [*row[:width], "..."]}
    try:
        for cells in pd.read_csv(
            lines,
            sep=r"\s+" if delimiter == SPACES else delimiter,
            header=None,
            names=range(width + marks),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            iterator=True,
            chunksize=cells_at_once and max(cells_at_once // max(width, 1), LEAST_ROWS),
            **(lenient if marks else {}),
        ):
            yield cells, delimiter
    except (pd.errors.ParserError, csv.Error) as error:
        problem = cause(error).rpartition("C error: ")[2]
        raise UserError(
            f"{source} is not a regular table ({problem}). Look there for an unclosed quote, "
            "or for a separator inside a value that has no quotes."
        ) from error


@contextmanager
def decoded(
    file: Path, source: str, encoding: str | None, usual: str | None, is_whole: bool = True
) -> Iterator[TextIO]:
    """Open as text. `encoding` is obeyed, while `usual` is for a file that is not Unicode."""
    size = file.stat().st_size
    with file.open("rb") as stream:
        head = stream.read(_SAMPLE_BYTES)
    if is_whole:
        breaks = max(sum(map(head.count, b",;\t|\n")), len(head.split()) // 2)
        require_room(source, size / max(len(head), 1) * breaks, size)
    encoding = encoding or _encoding(file, head, usual)
    try:
        sample = head.decode(encoding, errors="ignore")
    except LookupError as error:
        raise UserError(f"dataset.encoding={encoding} is not an encoding. Try cp1252.") from error
    if sample.count("\0") > len(sample) / 100 or sample.startswith(("PK\3\4", "PAR1")):
        raise UserError(f"{source} is not text. Save it as .csv, .xlsx or .parquet.")
    if not sample.strip():
        raise UserError(f"{source} is empty.")
    try:
        with file.open(encoding=encoding) as lines:  # which evens out the line ends
            yield lines
    except UnicodeError as error:
        raise UserError(
            f"{source} cannot be read as {encoding} ({cause(error)}). Save it as UTF-8, or set "
            "dataset.encoding."
        ) from error


def _encoding(file: Path, head: bytes, usual: str | None) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 > 10 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    if (stretch := _not_utf8(file)) is None:
        return "utf-8-sig"
    if usual and not usual.startswith("utf"):
        return usual
    # Detectors are unsure of the few accents in Western text, which is also the likeliest.
    if not _NON_LATIN_WORD.search(stretch):
        return "cp1252"
    # Shift JIS decodes as Korean too, but no other encoding decodes as kana in Shift JIS.
    if _KANA.search(stretch.decode("cp932", errors="replace")):
        return "cp932"
    from charset_normalizer import from_bytes

    words = b" ".join(re.findall(rb"[^,;\t\r\n]*[\x80-\xff][^,;\t\r\n]*", stretch[:50_000]))
    guess = from_bytes(words, cp_isolation=_WINDOWS).best()
    return guess.encoding if guess else "cp1252"


def _not_utf8(file: Path) -> bytes | None:
    """Some bytes from the first line that is not UTF-8."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    with file.open("rb") as stream:
        while block := stream.read(_SAMPLE_BYTES):
            try:
                decoder.decode(block)
            except UnicodeDecodeError as error:
                return block[block.rfind(b"\n", 0, error.start) + 1 :]
    return None
