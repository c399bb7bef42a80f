"""Opening a file as text, in the encoding that it was saved in."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

SAMPLE_BYTES = 2**20
_CODE_PAGES = "cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp932 gb18030 cp949 big5"
# Without this prior, chardet misreads up to a quarter of small Western European tables.
_PRIOR = {"Windows-1252": 1.5}


@contextmanager
def open_text(
    file: Path, source: str, encoding: str | None = None, training_encoding: str | None = None
) -> Iterator[TextIO]:
    """Open a file as text, and refuse one that is empty or binary.

    Args:
        file: The file to open.
        source: Its name in messages.
        encoding: The encoding that the user named, if any.
        training_encoding: The training file's encoding, which a file that is not Unicode gets.
    """
    encoding = encoding or _detect_encoding(file, source, training_encoding)
    try:
        lines = file.open(encoding=encoding, errors="replace")
    except LookupError as error:
        raise UserError(f"dataset.encoding={encoding} is not an encoding. Try cp1252.") from error
    with lines:
        start = lines.read(SAMPLE_BYTES)
        if start.count("\0") > len(start) / 100 or start.startswith(("PK\3\4", "PAR1")):
            raise UserError(f"{source} is not text. Save it as .csv, .xlsx or .parquet.")
        if not start.strip():
            raise UserError(f"{source} is empty.")
        lines.seek(0)
        yield lines


def encoding_notes(lines: TextIO, source: str) -> list[Notice]:
    """Return a note for a file that was read in a code page, since that may be a wrong guess."""
    if lines.encoding.lower().startswith("utf"):
        return []
    template = "Read {source} as {encoding}. If its text looks wrong, save it as UTF-8."
    return [Notice("code_page", template, source=source, encoding=lines.encoding)]


def _detect_encoding(file: Path, source: str, training_encoding: str | None) -> str:
    with file.open("rb") as stream:
        unicode = json.detect_encoding(stream.peek())  # UTF-8, 16 or 32, with or without a BOM
        blocks = iter(partial(stream.read, SAMPLE_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii()), b"")
    if not unicode.startswith("utf-8"):
        return unicode
    # One damaged byte must not turn all of a UTF-8 file's other accents into those of a code page.
    text = sample.decode(errors="replace")
    n_non_ascii = len(text) - len(text.encode("ascii", "ignore"))
    n_damaged = text.count("\ufffd")
    if n_damaged <= n_non_ascii / 2:
        return "utf-8-sig"
    if training_encoding and not training_encoding.startswith("utf"):
        return training_encoding
    try:
        from chardet import detect_all
    except ImportError as error:  # beside a shipped model
        raise UserError(f"{source} is not UTF-8. Save it so, or pip install chardet.") from error
    guesses = detect_all(
        sample, ignore_threshold=True, max_bytes=len(sample), include_encodings=_CODE_PAGES.split()
    )
    best = max(
        guesses, key=lambda guess: guess["confidence"] * _PRIOR.get(str(guess["encoding"]), 1)
    )
    return (best["encoding"] or "utf-8").lower()
