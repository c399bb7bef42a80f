"""The CSV file of predictions, and the command-line options that ask for one."""

import csv
import math
import re
from argparse import ArgumentParser
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from uqbench.runtime.cells import cell_text
from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path
from uqbench.system.notice import Notice
from uqbench.system.wording import counted

FORMULA = re.compile(r"'*[=+\-@\t\r]")  # what a spreadsheet would run, also if it is escaped
_NUMBER_OR_SIGN = r"([+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-])"
_HARMLESS = re.compile(rf"{_NUMBER_OR_SIGN}(\|{_NUMBER_OR_SIGN})*")  # and conformal sets of them
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_ESTIMATE_COLUMN = re.compile("(prob|std|score)_.*")
_TEN_DIGITS = "%#.10g"
_FLAG_TITLES = {"is_ood": "Flagged as OOD", "defer": "Deferred", "error": "Bad rows"}
_SUBJECT_FIELDS = ("column", "columns", "categories", "text")  # which say what a notice is about
_ROWS_PER_WRITE = 10_000
_LONGEST_HEADER = 2**17


def add_file_options(parser: ArgumentParser) -> None:
    """Add the options that `uqbench predict` and a shipped predict.py share."""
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


def _is_header_of_predictions(names: list[str]) -> bool:
    if names[:1] != ["input"] or not {"class", "mean"} & set(names):
        return False
    return bool(re.fullmatch("score_.*|error", names[-1]))


def refuse_to_overwrite(
    out: Path,
    source: Path,
    kind: str = "a file of predictions",
    is_our_header: Callable[[list[str]], bool] = _is_header_of_predictions,
) -> None:
    """Refuse to overwrite anything but an empty file, or an earlier one of the same kind."""
    if not out.exists():
        return
    if not out.is_file() or (source.exists() and out.samefile(source)):
        raise UserError(f"--out {out} is a folder or the input itself. Name a new .csv file.")
    with out.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
        names = next(csv.reader(iter(lambda: stream.readline(_LONGEST_HEADER), "")), None)
    if names is not None and not is_our_header(names):
        raise UserError(
            f"--out {out} exists, and is not {kind} as it was written. Name a new .csv file."
        )


def write_predictions(
    out: Path, chunks: Iterable[Mapping[str, np.ndarray]], marks_bad_rows: bool
) -> str:
    """Write all chunks of columns to one file, or nothing if one fails. Return a summary."""
    n_rows = 0
    n_flagged: Counter[str] = Counter()
    with (
        atomic_path(out) as file,
        file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        for columns in chunks:
            if not n_rows:
                stream.write(",".join(map(_quoted, columns)) + "\n")
            for start in range(0, len(columns["input"]), _ROWS_PER_WRITE):
                stream.write(_csv_lines(columns, slice(start, start + _ROWS_PER_WRITE)))
            for name in _FLAG_TITLES:
                if name in columns and (marks_bad_rows or name != "error"):
                    n_flagged[name] += int(columns[name].astype(bool).sum())
            n_rows += len(columns["input"])
    flags = "".join(f" {_FLAG_TITLES[name]}: {count:,}." for name, count in n_flagged.items())
    return f"Wrote {counted(n_rows, 'prediction')} to {out}.{flags}"


def merged_notes(notes: Iterable[Notice | str]) -> list[str]:
    """Return one sentence for all the notes on a file's chunks that share a code and a subject."""
    alike = defaultdict(list)
    for notice in dict.fromkeys(map(Notice.of, notes)):
        subject = [str(notice.fields.get(name)) for name in _SUBJECT_FIELDS]
        alike[notice.code, *subject].append(notice)
    return [
        f"{first} Later parts of the file have more of these." if later else str(first)
        for first, *later in alike.values()
    ]


def as_text_cell(text: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    return f"'{text}" if FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text


def _csv_lines(columns: Mapping[str, np.ndarray], rows: slice) -> str:
    """Format rows with one % template for a whole line, which is four times as fast as `csv`."""
    formatted = [_format_and_cells(name, column[rows]) for name, column in columns.items()]
    formats, cells = zip(*formatted, strict=True)
    template = ",".join(formats) + "\n"
    return "".join([template % row for row in zip(*cells, strict=True)])


def _format_and_cells(name: str, column: np.ndarray) -> tuple[str, Iterable[object]]:
    """Return a column's % format, and the values to fill it with."""
    if column.dtype.kind in "biu":
        return "%s", column.tolist()
    if column.dtype.kind == "f":
        number_format = _TEN_DIGITS if _ESTIMATE_COLUMN.fullmatch(name) else "%s"
        if column.dtype != np.float64:
            column = column.astype(str).astype(float)  # so that 0.1 does not become 0.1000000015
        values = column.tolist()
        if np.isnan(column).any():
            return "%s", ["" if math.isnan(value) else number_format % value for value in values]
        return number_format, values
    texts = column.tolist()
    if set(map(type, texts)) != {str}:
        texts = list(map(cell_text, texts))
    quoted = {text: _quoted(text) for text in set(texts)}
    return "%s", list(map(quoted.get, texts))


def _quoted(text: str) -> str:
    text = as_text_cell(text)
    if _NEEDS_QUOTES.search(text):
        return '"' + text.replace('"', '""') + '"'
    return text
