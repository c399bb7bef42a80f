"""results.csv: one row per finished run, derived from the run.json files."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from uqbench.results.record import Finished
from uqbench.runtime.writing import FORMULA, as_text_cell
from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path

_IDENTITY = ("dataset", "backbone", "method", "config_id", "seed")
_TRAILER = (
    "train_seconds", "fit_seconds", "predict_seconds", "latency_ms", "parameters",
    "ood_score", "evaluate", "overrides", "data_fingerprint", "path",
)  # fmt: skip
_TEXT_COLUMNS = ("dataset", "backbone", "method", "ood_score", "overrides")


def _from_text_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def row_of(record: Finished, path: str) -> dict[str, Any]:
    return {
        **asdict(record.key),
        **({} if record.fold is None else {"fold": record.fold}),
        "ood_score": record.ood_score,
        "evaluate": record.evaluate,
        **record.metrics,
        **{f"{step}_seconds": seconds for step, seconds in record.seconds.items()},
        "latency_ms": record.latency_ms,
        "parameters": record.parameters,
        "overrides": " ".join(record.overrides),
        "data_fingerprint": record.splits[record.evaluate],
        "path": path,
    }


def read_rows(file: Path, required: Sequence[str]) -> list[dict[str, str]]:
    """Without empty cells. Strictly: a row dropped in silence is a run that is never checked."""
    rows = []
    try:
        with file.open(newline="", encoding="utf-8-sig") as stream:
            reader = csv.DictReader(stream)
            for row in reader:
                lacking = [column for column in required if not row.get(column)]
                if lacking or None in row or not (row.get("seed") or "").isdecimal():
                    raise UserError(
                        f"{file}, line {reader.line_num}: "
                        + (f"it has no {lacking[0]}" if lacking else "its cells are out of place")
                        + ". Use the results.csv of an output folder as it was written."
                    )
                rows.append({name: _from_text_cell(cell) for name, cell in row.items() if cell})
    except (UnicodeError, csv.Error) as error:
        raise UserError(f"{file} is not a CSV file. Name a results.csv or its folder.") from error
    return rows


def header_of(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for row in rows for name in row)
    first = [*_IDENTITY, *(["fold"] if "fold" in names else [])]
    return [*first, *(name for name in names if name not in (*first, *_TRAILER)), *_TRAILER]


def write_rows(file: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    with (
        atomic_path(file, is_locked=True) as path,
        path.open("w", newline="", encoding="utf-8") as stream,
    ):
        writer = csv.DictWriter(stream, header_of(rows))
        writer.writeheader()
        for row in rows:
            texts = {name: as_text_cell(row[name]) for name in _TEXT_COLUMNS if name in row}
            writer.writerow({**row, **texts})
