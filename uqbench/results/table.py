"""results.csv, which has a row for each finished run and is derived from the run.json files."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import cast

from uqbench.results.configured_run import ConfiguredRun
from uqbench.results.labels import as_text, row_labels, varying_options
from uqbench.results.record import Finished
from uqbench.runtime.predictions_file import FORMULA, as_text_cell
from uqbench.system.errors import UserError

Value = str | float | None  # of a cell
Row = Mapping[str, Value]

CUSTOM_METRICS = "custom_metrics"  # the column that says which way the user's own are better
_FIRST_COLUMNS = ("dataset", "backbone", "method", "config_id", "seed")
_OPTIONAL_COLUMNS = ("fold", "parts", "label")  # they follow the first ones, if any row has them
# The options in these groups shape a result, and so get a column if they are swept.
_OPTION_GROUPS = (
    "experiment", "dataset", "backbone", "method", "score", "calibrator", "trainer", "tune",
    "active", "metrics", "shift",
)  # fmt: skip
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
    if record.custom_metrics:  # `compare` may have nothing but this table
        row[CUSTOM_METRICS] = " ".join(
            f"{metric.name}:{'higher' if metric.larger_is_better else 'lower'}"
            for metric in record.custom_metrics
        )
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


def distinguishing_cells(runs: Sequence[ConfiguredRun]) -> list[dict[str, Value]]:
    """Return each run's label, and its value of each option that is swept on its data set."""
    cells: dict[ConfiguredRun, dict[str, Value]] = {}
    by_dataset: dict[str, list[ConfiguredRun]] = {}
    for run in runs:
        by_dataset.setdefault(run.record.dataset, []).append(run)
    for peers in by_dataset.values():
        labels, overrides = _labels(peers), [_overrides(run) for run in peers]
        swept = list(filter(_is_option_column, varying_options(overrides)))
        for run, given in zip(peers, overrides, strict=True):
            values = {name: _option_value(run, name, given) for name in swept}
            cells[run] = {"label": labels[run], **values}
    return [cells[run] for run in runs]


def _labels(runs: Sequence[ConfiguredRun]) -> dict[ConfiguredRun, str]:
    """Label each run as a leaderboard does, among the rows that saw the same examples."""
    boards: dict[str, dict[str, list[ConfiguredRun]]] = {}  # the seeds, by examples and by row
    for run in runs:
        rows = boards.setdefault(repr((sorted(run.record.splits.items()), run.budget)), {})
        rows.setdefault(repr(run.row_key), []).append(run)
    labels: dict[ConfiguredRun, str] = {}
    for rows in boards.values():
        firsts = [seeds[0] for seeds in rows.values()]
        for seeds, label in zip(rows.values(), row_labels(firsts), strict=True):
            labels |= dict.fromkeys(seeds, str(label))
    return labels


def _overrides(run: ConfiguredRun) -> dict[str, str]:
    parts = (word.partition("=") for word in run.record.overrides)
    return {key.lstrip("+~"): value for key, _, value in parts}


def _is_option_column(name: str) -> bool:
    has_other_column = name in (*_FIRST_COLUMNS, "dataset.fold")
    return name.partition(".")[0] in _OPTION_GROUPS and not has_other_column


def _option_value(run: ConfiguredRun, name: str, overrides: Mapping[str, str]) -> Value:
    """Return an option's value, also if it is a default, or the name of a group's chosen file."""
    options = run.options if name in run.options else run.flat_config
    if name not in options:
        is_group = "." not in name or any(key.startswith(f"{name}.") for key in options)
        return overrides.get(name) if is_group else None
    value = options[name]
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return cast(float, value) if is_number else as_text(value)


def cost_columns(record: Finished) -> dict[str, float | None]:
    """Return a run's times and size, by their columns. An imported run has none of them."""
    seconds = {f"{step}_seconds": value for step, value in record.seconds.items()}
    return {**seconds, "latency_ms": record.latency_ms, "parameters": record.parameters}


def results_header(rows: Sequence[Row]) -> list[str]:
    """Return the columns of these rows: what identifies a run, its metrics, and then the rest."""
    names = dict.fromkeys(name for row in rows for name in row)
    first = [*_FIRST_COLUMNS, *(name for name in _OPTIONAL_COLUMNS if name in names)]
    first += sorted(filter(_is_option_column, names))
    metrics = [name for name in names if name not in first and name not in _LAST_COLUMNS]
    metrics.sort(key=lambda name: name == CUSTOM_METRICS)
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
