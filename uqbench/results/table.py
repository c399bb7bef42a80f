"""results.csv: one row per finished run, derived from the run.json files."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from uqbench.results.record import Finished
from uqbench.runtime.writing import FORMULA, as_text_cell
from uqbench.system.errors import UserError

_IDENTITY = ("dataset", "backbone", "method", "config_id", "seed")
_TRAILER = (
    "train_seconds", "fit_seconds", "predict_seconds", "latency_ms", "parameters",
    "ood_score", "evaluate", "overrides", "data_fingerprint", "path",
)  # fmt: skip


def _from_text_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def row_of(record: Finished, path: str) -> dict[str, Any]:
    return {
        **asdict(record.key),
        **({} if record.fold is None else {"fold": record.fold}),
        **({"parts": "+".join(record.parts)} if record.parts else {}),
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
    first = [*_IDENTITY, *(name for name in ("fold", "parts") if name in names)]
    return [*first, *(name for name in names if name not in (*first, *_TRAILER)), *_TRAILER]


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    header = header_of(rows)
    return csv_text(header, ([row.get(name) for name in header] for row in rows))


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """With no cell that a spreadsheet would run."""
    csv.writer(text := io.StringIO()).writerows(
        [as_text_cell(value) if isinstance(value, str) else value for value in row]
        for row in [header, *rows]
    )
    return text.getvalue()
