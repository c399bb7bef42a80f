"""results.csv, which has a row for each finished run and is derived from the run.json files."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from uqbench.results.record import Finished
from uqbench.runtime.predictions_file import FORMULA, as_text_cell
from uqbench.system.errors import UserError

Value = str | float | None  # of a cell
Row = Mapping[str, Value]

_FIRST_COLUMNS = ("dataset", "backbone", "method", "config_id", "seed")
_OPTIONAL_COLUMNS = ("fold", "parts")  # they follow the first ones, if any row has them
_LAST_COLUMNS = (
    "train_seconds", "fit_seconds", "predict_seconds", "latency_ms", "parameters",
    "ood_score", "evaluate", "overrides", "data_fingerprint", "path",
)  # fmt: skip


def results_row(record: Finished, path: str) -> dict[str, Value]:
    """Return a run's row of results.csv. `path` is its folder, relative to the output folder."""
    row: dict[str, Value] = asdict(record.key)
    if record.fold is not None:
        row["fold"] = record.fold
    if record.parts:
        row["parts"] = "+".join(record.parts)
    return {
        **row,
        "ood_score": record.ood_score,
        "evaluate": record.evaluate,
        **record.metrics,
        **cost_columns(record),
        "overrides": " ".join(record.overrides),
        "data_fingerprint": record.splits[record.evaluate],
        "path": path,
    }


def cost_columns(record: Finished) -> dict[str, float | None]:
    """Return a run's times and size, by their columns. An imported run has none of them."""
    seconds = {f"{step}_seconds": value for step, value in record.seconds.items()}
    return {**seconds, "latency_ms": record.latency_ms, "parameters": record.parameters}


def results_header(rows: Sequence[Row]) -> list[str]:
    """Return the columns of these rows: what identifies a run, its metrics, and then the rest."""
    names = dict.fromkeys(name for row in rows for name in row)
    first = [*_FIRST_COLUMNS, *(name for name in _OPTIONAL_COLUMNS if name in names)]
    metrics = [name for name in names if name not in first and name not in _LAST_COLUMNS]
    return [*first, *metrics, *_LAST_COLUMNS]


def as_csv(rows: Sequence[Row]) -> str:
    """Return the text of results.csv."""
    header = results_header(rows)
    return csv_text(header, ([row.get(name) for name in header] for row in rows))


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table as CSV, with no cell that a spreadsheet would run as a formula."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in [header, *rows]:
        writer.writerow([as_text_cell(cell) if isinstance(cell, str) else cell for cell in row])
    return text.getvalue()


def read_rows(file: Path, required: Sequence[str]) -> list[dict[str, str]]:
    """Read a results.csv, leaving out empty cells.

    A malformed row is an error, since one that was dropped would be a run that is never checked.
    """
    rows = []
    try:
        with file.open(newline="", encoding="utf-8-sig") as stream:
            reader = csv.DictReader(stream)
            for row in reader:
                if problem := _row_problem(row, required):
                    raise UserError(
                        f"{file}, line {reader.line_num}: {problem}. Use the results.csv of an "
                        "output folder as it was written."
                    )
                rows.append({name: _unescaped(cell) for name, cell in row.items() if cell})
    except (UnicodeError, csv.Error) as error:
        raise UserError(f"{file} is not a CSV file. Name a results.csv or its folder.") from error
    return rows


def _row_problem(row: Mapping[str | None, str | None], required: Sequence[str]) -> str | None:
    for column in required:
        if not row.get(column):
            return f"it has no {column}"
    has_extra_cells = None in row
    if has_extra_cells or not (row.get("seed") or "").isdecimal():
        return "its cells are out of place"
    return None


def _unescaped(cell: str) -> str:
    """Undo `as_text_cell`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
