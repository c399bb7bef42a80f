"""Delimited text: its encoding, its delimiter and its cells."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from uqbench.data.readers.tabular.sheet import HEADER_WITHIN, count_named, require_room
from uqbench.system.errors import UserError, cause

_DELIMITERS = ",;\t|"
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
    file: Path, wanted: Sequence[str], encoding: str | None, usual_encoding: str | None
) -> tuple[pd.DataFrame, str, str]:
    """Every cell as text, with the delimiter and the encoding that were used."""
    size = file.stat().st_size
    with file.open("rb") as stream:
        head = stream.read(_SAMPLE_BYTES)
    require_room(file, size / max(len(head), 1) * sum(map(head.count, b",;\t|\n")), size)
    encoding = encoding or _encoding(file, head, usual_encoding)
    try:
        sample = head.decode(encoding, errors="ignore")
        if sample.count("\0") > len(sample) / 100 or sample.startswith(("PK\3\4", "PAR1")):
            raise UserError(f"{file} is not text. Save it as .csv, .xlsx or .parquet.")
        rows = {delimiter: _first_rows(sample, delimiter) for delimiter in _DELIMITERS}
        delimiter = max(rows, key=lambda choice: _plausibility(rows[choice], wanted))
        width = max(map(len, rows[delimiter]), default=0)
        if not sample.strip():
            raise UserError(f"{file} is empty.")
        with file.open(encoding=encoding) as lines:  # which evens out the line ends
            cells = pd.read_csv(
                lines,
                sep=delimiter,
                header=None,
                names=range(width),
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except (UnicodeError, LookupError) as error:
        raise UserError(
            f"{file} cannot be read as {encoding} ({cause(error)}). Save it as UTF-8, or set "
            "dataset.encoding."
        ) from error
    except (pd.errors.ParserError, csv.Error) as error:
        problem = cause(error).removeprefix("Error tokenizing data. C error: ")
        raise UserError(
            f"{file} is not a regular table ({problem}). Look there for an unclosed quote, or "
            "for a separator inside a value that has no quotes."
        ) from error
    return cells, delimiter, encoding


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


def _first_rows(sample: str, delimiter: str) -> list[list[str]]:
    lines = io.StringIO(sample, newline=None)
    try:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return list(islice(reader, 2 * HEADER_WITHIN))
    except csv.Error:  # with the wrong delimiter, one cell can be longer than the module allows
        return [[""]]


def _plausibility(rows: list[list[str]], wanted: Sequence[str]) -> tuple[int, int, int]:
    """Best is a delimiter that shows the wanted names, then one that cuts rows evenly."""
    cut = [row for row in rows if len(row) > 1]
    named = max((count_named(row, wanted) for row in rows[:HEADER_WITHIN]), default=0)
    width, alike = Counter(map(len, cut)).most_common(1)[0] if cut else (1, 0)
    return named, alike, width
