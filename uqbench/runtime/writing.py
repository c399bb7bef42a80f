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
        writer = csv.writer(stream, lineterminator="\n")
        for part in parts:
            writer.writerows([] if size else [map(as_text_cell, part)])
            for start in range(0, len(part["input"]), _ROWS_PER_WRITE):
                cells = (
                    _cells(column[start : start + _ROWS_PER_WRITE]) for column in part.values()
                )
                writer.writerows(zip(*cells, strict=True))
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


def _cells(column: np.ndarray) -> list[Any]:
    if column.dtype.kind in "biu":
        return column.tolist()
    if column.dtype.kind == "f":
        values = column if column.itemsize == 8 else column.astype(str)
        is_gap = np.isnan(column)
        return (np.where(is_gap, "", values.astype(object)) if is_gap.any() else values).tolist()
    texts = [cell if isinstance(cell, str) else cell_text(cell) for cell in column.tolist()]
    guarded = {text: as_text_cell(text) for text in set(texts)}
    return [guarded[text] for text in texts]
