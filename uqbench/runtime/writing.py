"""The file of predictions, and the arguments that ask for one."""

import csv
import re
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.runtime.cells import cell_text
from uqbench.runtime.rules import Arrays
from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path
from uqbench.system.wording import counted, without_figures

FORMULA = re.compile(r"'*[=+\-@\t\r]")
_PLAIN = r"([+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-])"
_HARMLESS = re.compile(rf"{_PLAIN}(\|{_PLAIN})*")  # numbers and lone signs, and sets of them
_COUNTED = {"is_ood": "Flagged as OOD", "defer": "Deferred", "error": "Bad rows"}
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_ESTIMATE, _TEN_DIGITS = re.compile("(prob|std|score)_.*"), "%#.10g"
_ROWS_PER_WRITE = 10_000


def as_text_cell(text: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    return f"'{text}" if FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text


def add_file_options(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FILE.csv", type=Path, required=True)
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="COLUMN",
        help="copy this column of the input, such as an id; may be repeated",
    )
    parser.add_argument(
        "--bad-rows",
        choices=("refuse", "mark"),
        default="refuse",
        help="stop at a row that cannot be read (the default), or give its reason in the column "
        "error and go on",
    )


def require_room_for_predictions(out: Path, source: Path) -> None:
    """They replace only earlier predictions or an empty file."""
    if not out.exists():
        return
    if not out.is_file() or (source.exists() and out.samefile(source)):
        raise UserError(f"--out {out} is a folder or the input itself. Name a new .csv file.")
    with out.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
        names = next(csv.reader(iter(lambda: stream.readline(2**17), "")), None)
    if names is not None and not (
        names[:1] == ["input"]
        and {"class", "mean"} & set(names)
        and re.fullmatch("score_.*|error", names[-1])
    ):
        raise UserError(
            f"--out {out} exists, and is not a file of predictions as they were written. Name a "
            "new .csv file."
        )


def write_predictions(out: Path, parts: Iterable[Arrays], marks: bool) -> str:
    """Returns a summary. Nothing is written unless every part is."""
    size, counts = 0, Counter[str]()
    with (
        atomic_path(out) as file,
        file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        for part in parts:
            stream.write("" if size else ",".join(map(_quoted, part)) + "\n")
            for start in range(0, len(part["input"]), _ROWS_PER_WRITE):
                rows = slice(start, start + _ROWS_PER_WRITE)
                forms, cells = zip(*(_cells(n, c[rows]) for n, c in part.items()), strict=True)
                line = ",".join(forms) + "\n"
                stream.write("".join(map(line.__mod__, zip(*cells, strict=True))))
            flags = [name for name in _COUNTED if name in part and (marks or name != "error")]
            counts.update({name: int(part[name].astype(bool).sum()) for name in flags})
            size += len(part["input"])
    remarks = (f" {_COUNTED[name]}: {count:,}." for name, count in counts.items())
    return f"Wrote {counted(size, 'prediction')} to {out}.{''.join(remarks)}"


def merged_notes(notes: Iterable[str]) -> list[str]:
    """Each part of a file has its own, which differ only in their figures."""
    alike: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        alike.setdefault(without_figures(note), []).append(note)
    more = " Later parts of the file have more of these."
    return [first + more * bool(later) for first, *later in alike.values()]


def _cells(name: str, column: np.ndarray) -> tuple[str, list[Any]]:
    """With their format. A line in one format takes a quarter of the time of `csv.writer`."""
    if column.dtype.kind in "biu":
        return "%s", column.tolist()
    if column.dtype.kind == "f":
        form = _TEN_DIGITS if _ESTIMATE.fullmatch(name) else "%s"
        values = (column if column.itemsize == 8 else column.astype(str).astype(float)).tolist()
        if np.isnan(column).any():
            return "%s", [form % value if value == value else "" for value in values]
        return form, values
    texts = column.tolist()
    texts = texts if set(map(type, texts)) == {str} else list(map(cell_text, texts))
    return "%s", list(map({text: _quoted(text) for text in set(texts)}.get, texts))


def _quoted(text: str) -> str:
    text = as_text_cell(text)
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text
