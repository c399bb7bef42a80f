"""Predict with the model in this folder. It needs only NumPy and onnxruntime.

    python predict.py INPUT --out FILE.csv [--keep COLUMN]

In Python, `predict(rows)` takes a dict, a list of dicts or an array, and gives a dict for each row.
The columns, their scaling and the thresholds are in manifest.json.
"""

import csv
import json
import re
import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.data.readers.tabular.spelling import folded, name_key, number, quantity, tidy

FOLDER = Path(__file__).resolve().parent
VALUES_AT_ONCE = 100_000
Row = dict[str, Any]


@cache
def loaded() -> tuple[Row, Any]:
    import onnxruntime

    manifest = json.loads((FOLDER / "manifest.json").read_text(encoding="utf-8"))
    graph = str(FOLDER / "model.onnx")
    return manifest, onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])


def predict(rows: Any, decimal: str = ".") -> list[Row]:
    """Raises ValueError for a row that cannot be read."""
    manifest, session = loaded()
    inputs = encoded(rows, manifest, decimal)
    results: list[Row] = []
    for start in range(0, len(inputs), size := manifest["batch_size"]):
        values = session.run(None, {"inputs": inputs[start : start + size]})
        columns = decided(dict(zip(manifest["outputs"], values, strict=True)), manifest)
        lists = [own if isinstance(own, list) else own.tolist() for own in columns.values()]
        for place, cells in enumerate(zip(*lists, strict=True), start):
            results.append({"input": place, **dict(zip(columns, cells, strict=True))})
    return results


def encoded(rows: Any, manifest: Row, decimal: str) -> np.ndarray:
    rows = rows.to_dict("records") if hasattr(rows, "columns") else rows
    rows = [rows] if isinstance(rows, Mapping) else rows
    are_dicts = not len(rows) or isinstance(rows[0], Mapping)
    if (table := manifest["table"]) is None:
        return from_array([list(row.values()) for row in rows] if are_dicts else rows, manifest)
    if not are_dicts:
        names = [column["name"] for column in table["columns"]]
        rows = [dict(zip(names, row, strict=True)) for row in np.atleast_2d(np.array(rows, object))]
    inputs = np.zeros((len(rows), *manifest["input_shape"]), np.float32)
    for row, into in zip(rows, inputs, strict=True):
        for column in table["columns"]:
            cell, start = find(row, column["name"]), column["start"]
            if "places" not in column:
                value = as_number(cell, column, table, decimal)
                into[start] = (
                    (column["fill"] if value is None else value) - column["mean"]
                ) / column["deviation"]
                into[start + 1 : start + 1 + column["marks_gaps"]] = value is None
                continue
            key = "" if is_empty(cell, table["missing"]) else tidy(str(cell))
            place = column["places"].get(key if table["keep_case"] else folded(key), column["rare"])
            if place is None:
                warnings.warn(f"Training never saw {key!r} in {column['name']}.", stacklevel=3)
            else:
                into[start + place] = 1
    return inputs


def find(row: Row, name: str) -> Any:
    if name in row:
        return row[name]
    for key, cell in row.items():
        if name_key(str(key)) == name_key(name):
            return cell
    raise ValueError(f"There is no column {name}, which the model needs.")


def is_empty(cell: Any, markers: Sequence[str]) -> bool:
    return cell is None or str(cell) in ("nan", "<NA>") or folded(str(cell)) in markers


def as_number(cell: Any, column: Row, table: Row, decimal: Any) -> float | None:
    """None for a gap."""
    if type(cell) in (int, float):
        value = float(cell)
    elif is_empty(cell, table["missing"] + table["no_number"]):
        return None
    else:
        digits, unit = quantity(str(cell)) or ("", None)
        text = digits if unit == column["unit"] else str(cell)
        if (read := number(text, decimal if isinstance(cell, str) else ".")) is None:
            raise ValueError(f"{cell!r} in the column {column['name']} is not a number.")
        value = read
    if abs(value) > 3e38:
        raise ValueError(f"{cell!r} in the column {column['name']} is infinite or too large.")
    if value in table["missing_numbers"] or not column["read"][0] <= value <= column["read"][1]:
        return None
    if not column["usual"][0] <= value <= column["usual"][1]:
        warnings.warn(f"{column['name']} lies far outside its training range.", stacklevel=4)
    return value


def from_array(rows: Any, manifest: Row) -> np.ndarray:
    given, shape = np.asarray(rows), tuple(manifest["input_shape"])
    values = given.astype(np.float32)
    layouts = [[*range(len(shape))], *manifest["other_layouts"]]
    for axes in layouts:  # each is the order in which an input's axes may be given
        own = tuple(shape[axis] for axis in axes)
        if own in (values.shape[1:], values.shape):
            values = values.reshape(-1, *own).transpose(0, *(1 + np.argsort(axes)))
            break
    else:
        raise ValueError(f"The inputs have the shape {given.shape}, but each must have {shape}.")
    if not np.isfinite(values).all():
        raise ValueError("The inputs have a NaN or infinite value.")
    if white := manifest["white"]:
        if values.min() < 0 or values.max() > 255:
            raise ValueError("Pixels must go from 0 to 1, or from 0 to 255.")
        values *= white / (1 if given.dtype.kind == "f" and values.max() <= 1 else 255)
    return np.ascontiguousarray(values.reshape(-1, *shape))


def decided(outputs: dict[str, np.ndarray], manifest: Row) -> dict[str, Any]:
    limits = {name: np.array(value, float) for name, value in manifest["thresholds"].items()}
    scores = {name: values for name, values in outputs.items() if name.startswith("score_")}
    flags = {
        column: scores[f"score_{manifest[score]}"] > limits[name]
        for column, name, score in (
            ("is_ood", "ood", "ood_score"),
            ("defer", "defer", "error_score"),
        )
        if name in limits
    }
    columns = (
        (about_target if "mean" in outputs else about_classes)(outputs, manifest, limits)
        | flags
        | scores
    )
    if np.isnan(outputs[manifest["outputs"][0]]).any():
        raise ValueError("The model overflows on these inputs. Check the scale of their values.")
    return {name: columns[name] for name in manifest["columns"]}


def about_classes(outputs: dict[str, np.ndarray], manifest: Row, limits: Row) -> dict[str, Any]:
    probs, names = np.exp(outputs["log_probs"]), manifest["class_names"]
    columns: dict[str, Any] = {"class": [names[k] for k in probs.argmax(axis=1)]}
    if "lac" in limits:
        sets, members = 1 - probs <= limits["lac"], np.array(manifest["set_members"], object)
        if not limits.get("empty_sets", True):
            sets[range(len(sets)), probs.argmax(axis=1)] |= ~sets.any(axis=1)
        columns["conformal_set"] = ["|".join(members[row]) for row in sets]
    for prefix, values in (("prob", probs), ("std", outputs.get("probs_std"))):
        if values is not None:
            columns |= {f"{prefix}_{name}": values[:, k] for k, name in enumerate(names)}
    return columns


def about_target(outputs: dict[str, np.ndarray], manifest: Row, limits: Row) -> dict[str, Any]:
    low = high = outputs["mean"]
    reach = np.inf if limits["reach"] > 1e300 else limits["reach"]
    if manifest["band"]:
        low, high = np.array(manifest["band"]) @ outputs["quantiles"].T
        reach = np.maximum(reach, (low - high) / 2)
    else:
        reach = reach * outputs["score_spread"]
    return {"mean": outputs["mean"], "low": low - reach, "high": high + reach}


def predict_file(file: Path, keep: Sequence[str]) -> Iterator[Row]:
    """Of an .npy or .npz file, or of a CSV file in UTF-8, which is read in parts."""
    if file.suffix.lower() in (".npy", ".npz"):
        content = np.load(file)
        yield from predict(content["x"] if file.suffix.lower() == ".npz" else content)
        return
    table = loaded()[0]["table"] or {}
    with file.open(encoding="utf-8-sig", newline="") as stream:
        delimiter = max(",;\t|", key=stream.readline().count)
        decimal = table.get("decimal") if delimiter == table.get("delimiter") else None
        stream.seek(0)
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        lines = ((line, cells) for line, cells in enumerate(reader, 1) if any(cells))
        header = table.get("header") or next(lines, (0, []))[1]
        while part := list(islice(lines, VALUES_AT_ONCE // max(len(header), 1) + 1)):
            rows = [named(header, *each, table.get("label_place")) for each in part]
            results = predict(rows, decimal or ".")
            for (line, _), row, result in zip(part, rows, results, strict=True):
                kept = {f"input_{n}" if n in result else n: find(row, n) for n in keep}
                yield {"input": line, **kept, **result} | {"input": line}


def named(header: list[str], line: int, cells: list[str], label_place: int | None) -> Row:
    if label_place is not None and len(cells) == len(header) - 1:
        cells.insert(label_place, "")
    if len(cells) != len(header):
        raise ValueError(f"Row {line} has {len(cells)} cells, and not {len(header)}.")
    return dict(zip(header, cells, strict=True))


def as_cell(value: Any) -> Any:
    """Keep a spreadsheet from running a text as a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(r"'*[=+\-@\t\r]", value) else value


def main() -> None:
    parser = ArgumentParser(description="Predict with the model in this folder.")
    parser.add_argument("input", type=Path, help="a CSV, .npy or .npz file")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.csv")
    parser.add_argument("--keep", action="append", default=[], metavar="COLUMN")
    args = parser.parse_args()
    partial = args.out.with_name(f".{args.out.name}.partial")
    try:
        if args.out.resolve() == args.input.resolve():
            raise ValueError("--out names the input itself.")
        with partial.open("w", encoding="utf-8", newline="") as stream:
            writer = csv.writer(stream)
            for place, row in enumerate(predict_file(args.input, args.keep)):
                writer.writerows(map(as_cell, own) for own in [row, row.values()][place > 0 :])
        partial.replace(args.out)
    except (ValueError, OSError, KeyError, csv.Error) as error:
        partial.unlink(missing_ok=True)
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
