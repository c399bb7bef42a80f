"""Predict with the model in this folder. It needs only NumPy and onnxruntime.

    python predict.py INPUT --out FILE.csv [--keep COLUMN] [--bad-rows mark]

In Python, `predict(rows)` takes a dict, a list of dicts or an array, and gives a dict for each row.
The columns, their scaling and the thresholds are in manifest.json. `uqbench ship` joined this file
from the modules that `uqbench predict` runs, and its own part comes last.
"""

import json
import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.runtime.given import Inputs, table_of
from uqbench.runtime.layout import Layout, read_by_position
from uqbench.runtime.rules import Rules
from uqbench.runtime.sheet import Sheet, sheet_of_array, sheet_of_dicts
from uqbench.runtime.text import about_encoding, decoded, read_delimited
from uqbench.runtime.writing import (
    add_file_options,
    merged_notes,
    require_room_for_predictions,
    write_predictions,
)
from uqbench.system.errors import UserError

FOLDER = Path(__file__).resolve().parent
ENDLESS = sys.float_info.max  # stands for infinity, which JSON lacks
_OTHER_TABLES = (".arff", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".xlsx", ".xlsm")


class Model:
    def __init__(self, folder: Path) -> None:
        import onnxruntime

        text = (folder / "manifest.json").read_text(encoding="utf-8")
        self.manifest = manifest = json.loads(text, parse_float=_with_infinity)
        self.layout = Layout.restore(manifest["table"]) if manifest["table"] else None
        self.rules = Rules(manifest["thresholds"], manifest["ood_score"], manifest["error_score"])
        self.session = onnxruntime.InferenceSession(
            str(folder / "model.onnx"), providers=["CPUExecutionProvider"]
        )

    def answer(self, read: Inputs, keep: Sequence[str] = (), marks: bool = False) -> dict[str, Any]:
        manifest, size = self.manifest, self.manifest["batch_size"]
        kept = {name: read.column(name) for name in keep}
        batches = [
            self.session.run(None, {"inputs": read.values[start : start + size]})
            for start in range(0, len(read.values), size)
        ]
        arrays = map(np.concatenate, zip(*batches, strict=True))
        outputs = dict(zip(manifest["outputs"], arrays, strict=True))
        outputs |= {"levels": manifest["levels"]} if "quantiles" in outputs else {}
        errors = read.errors(outputs, marks)
        answers = self.rules.answers(outputs, errors != "", read.is_stray)
        columns = answers.columns(manifest["class_names"])
        return table_of(np.asarray(read.names), kept, columns, errors if marks else None)

    def read(self, rows: Any, source: str, marks: bool = False) -> Inputs:
        rows = rows.to_dict("list") if hasattr(rows, "columns") else rows
        if isinstance(rows, Mapping) or isinstance(rows[0], Mapping):
            sheet = sheet_of_dicts(rows, source)
        elif self.layout:
            array = np.asarray(rows, object if isinstance(rows, list) else None)
            sheet = sheet_of_array(array, self.layout.names, source)
        else:
            return self._of_array(np.asarray(rows), source, marks)
        return self._of_sheet(replace(sheet, faults={} if marks else None))

    def read_file(self, file: Path, marks: bool) -> Iterator[Inputs]:
        source, suffix, layout = str(file), file.suffix.lower(), self.layout
        if suffix in (".npy", ".npz"):
            content = np.load(file)
            yield self.read(content["x"] if suffix == ".npz" else content, source, marks)
            return
        if suffix in _OTHER_TABLES:
            raise UserError(f"This script reads no {suffix} file. Save {source} as CSV.")
        with decoded(file, source, None, layout.encoding if layout else None) as lines:
            notes = about_encoding(lines, source)
            for sheet in read_delimited(
                lines, source, layout.wanted if layout else (), marks=marks
            ):
                yield self._of_sheet(replace(sheet, notes=sheet.notes + notes))

    def _of_sheet(self, sheet: Sheet) -> Inputs:
        if self.layout:
            return Inputs.of_sheet(sheet, *self.layout.read(sheet))
        if len(shape := self.manifest["input_shape"]) > 1:
            raise UserError(f"{sheet.source} is a table, but the model takes arrays of {shape}.")
        return Inputs.of_sheet(sheet, read_by_position(sheet, shape[0]), None, [])

    def _of_array(self, given: np.ndarray, source: str, marks: bool) -> Inputs:
        values, shape = given.astype(np.float32), tuple(self.manifest["input_shape"])
        for axes in [[*range(len(shape))], *self.manifest["other_layouts"]]:  # as they may be given
            if (own := tuple(shape[axis] for axis in axes)) in (values.shape[1:], values.shape):
                values = values.reshape(-1, *own).transpose(0, *(1 + np.argsort(axes)))
                break
        else:
            raise UserError(
                f"{source} has the shape {given.shape}, but each input must have the shape {shape}."
            )
        values = np.ascontiguousarray(values.reshape(-1, *shape))
        bad = np.flatnonzero(~np.isfinite(values).reshape(len(values), -1).all(axis=1))
        if len(bad) and not marks:
            raise UserError(f"{source} has a NaN or infinite value in input {bad[0]}.")
        values[bad] = 0
        if white := self.manifest["white"]:
            if values.min() < 0 or values.max() > 255:
                raise UserError("Pixels must go from 0 to 1, or from 0 to 255.")
            values *= white / (1 if given.dtype.kind == "f" and values.max() <= 1 else 255)
        faults = dict.fromkeys(bad.tolist(), "It has a NaN or infinite value.")
        return Inputs(values, np.arange(len(values)), faults=faults)


def _with_infinity(text: str) -> float:
    return value * np.inf if abs(value := float(text)) == ENDLESS else value


@cache
def loaded() -> Model:
    return Model(FOLDER)


def predict(rows: Any) -> list[dict[str, Any]]:
    """Raises ValueError for a row that cannot be read."""
    if not (len(rows) or isinstance(rows, Mapping)):
        return []
    table = loaded().answer(read := loaded().read(rows, "The input"))
    for note in read.notes:
        warnings.warn(note, stacklevel=2)
    cells = zip(*(column.tolist() for column in table.values()), strict=True)
    return [dict(zip(table, row, strict=True)) for row in cells]


def main() -> None:
    parser = ArgumentParser(description="Predict with the model in this folder.")
    parser.add_argument("input", type=Path, help="a CSV, .npy or .npz file")
    add_file_options(parser)
    args, notes = parser.parse_args(), list[str]()
    marks = args.bad_rows == "mark"

    def parts() -> Iterator[dict[str, Any]]:
        for read in loaded().read_file(args.input, marks):
            notes.extend(read.notes)
            yield loaded().answer(read, args.keep, marks)

    try:
        require_room_for_predictions(args.out, args.input)
        summary = write_predictions(args.out, parts(), marks)
    except (UserError, OSError, KeyError) as error:
        sys.exit(f"Error: {error}")
    sys.stderr.writelines(f"Warning: {note}\n" for note in merged_notes(notes))
    sys.stdout.write(f"{summary}\n")


if __name__ == "__main__":
    main()
