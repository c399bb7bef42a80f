"""Read another library's NPZ or CSV file into arrays, remembering where each row came from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uqbench.runtime.sheet import Sheet
from uqbench.runtime.text import decoded, read_delimited
from uqbench.system.errors import UserError

_OF_CLASSES = (["probs"], ["logits"], ["log_probs"])
_OF_FORECASTS = (["quantiles", "levels"], ["mean", "std"])
_QUANTILE = re.compile(r"quantile_(0?\.\d+)")
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class PredictionFile:
    path: Path
    ids: np.ndarray  # [N]
    outputs: Arrays  # those of one form, by their names in an NPZ file
    scores: Arrays  # each [N]
    lines: Sequence[int] | None  # of a CSV file

    def place(self, row: int) -> str:
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"

    def refuse(self, is_bad: np.ndarray, problem: str) -> None:
        """Raise for the first bad row, if there is one."""
        if is_bad.any():
            row, more = int(is_bad.argmax()), int(is_bad.sum()) - 1
            count = f" The same holds for {more} more." if more else ""
            where = f"{self.path}, {self.place(row)} (id {self.ids[row]:.15g})"
            raise UserError(f"{where}: {problem}{count}")


def read_prediction_file(path: Path, class_names: Sequence[str]) -> PredictionFile:
    is_csv = path.suffix == ".csv"
    arrays, lines = _read_csv(path, class_names) if is_csv else (_read_npz(path, class_names), None)
    ids, levels = arrays.pop("ids"), np.ravel(arrays.pop("levels", ()))
    widths = {"quantiles": len(levels)} | {name: len(class_names) for (name,) in _OF_CLASSES}
    for name, array in {"ids": ids, **arrays}.items():
        shape = (ids.size, widths[name]) if name in widths else (ids.size,)
        if array.shape != shape or array.dtype.kind not in "fiub":
            raise UserError(
                f"{path}: {name} should be numbers of shape {shape}, but is {array.dtype} of "
                f"shape {array.shape}."
            )
    outputs = {name: array.astype(np.float64) for name, array in arrays.items()}
    scores = {n.removeprefix("score_"): outputs.pop(n) for n in arrays if n.startswith("score_")}
    return PredictionFile(path, ids, outputs | {"levels": levels}, scores, lines)


def _read_npz(path: Path, class_names: Sequence[str]) -> Arrays:
    try:
        with path.open("rb") as stream, np.load(stream) as file:
            present, forms = list(file), _OF_CLASSES if class_names else _OF_FORECASTS
            found = [names for names in forms if {"ids", *names} <= {*present}]
            if found and not (class_names and len(found) > 1):
                scores = [name for name in present if name.startswith("score_")]
                return {name: file[name] for name in ("ids", *found[0], *scores)}
    except Exception as error:  # a broken archive can raise nearly anything
        raise UserError(
            f"{path} is not an NPZ file of numeric arrays. Write it with numpy.savez."
        ) from error
    wanted = "mean and std or else quantiles and levels"
    wanted = "one of probs, logits and log_probs" if class_names else wanted
    raise UserError(f"{path} needs the array ids, and {wanted}. It has: {', '.join(present)}.")


def _read_csv(path: Path, class_names: Sequence[str]) -> tuple[Arrays, list[int]]:
    """The arrays that an NPZ file would hold, and the line of each row."""
    with decoded(path, str(path), None, None) as lines:
        (sheet,) = read_delimited(lines, str(path), ["id"], header=True, cells_at_once=None)
    outputs, form = _output_columns(path, sheet.names, class_names)
    names = ["id", *outputs, *(name for name in sheet.names if name.startswith("score_"))]
    columns = {name: _numbers(sheet, name) for name in names}
    arrays = {form: np.column_stack([columns.pop(name) for name in outputs])} if form else {}
    arrays["levels"] = np.array(
        [float(m[1]) for name in outputs if (m := _QUANTILE.fullmatch(name))]
    )
    return {"ids": columns.pop("id"), **arrays, **columns}, sheet.rows.tolist()


def _numbers(sheet: Sheet, name: str) -> np.ndarray:
    """Read a column as programs write numbers. A logit may be -inf, which no table's cell may."""
    values = np.empty(len(sheet))
    for row, text in enumerate(sheet.columns[sheet.find(name, "holds predictions")]):
        try:
            values[row] = float(text)
        except ValueError as error:
            raise UserError(
                f"{sheet.source}, line {sheet.rows[row]}: {name} is {text!r}, not a number."
            ) from error
    return values


def _output_columns(
    path: Path, header: Sequence[str], class_names: Sequence[str]
) -> tuple[list[str], str | None]:
    """With the name of their matrix. Class names go before numbers: they may be 2, 1 and 0."""
    if not class_names:
        columns = [name for name in header if _QUANTILE.fullmatch(name)] or ["mean", "std"]
        if not {"id", *columns} <= set(header):
            raise UserError(
                f"{path}, line 1: the header needs id, and mean and std or else quantiles, as in "
                "quantile_0.05."
            )
        return columns, None if "mean" in columns else "quantiles"
    given = {name for name in header if name.startswith(("prob_", "logit_"))}
    for prefix in ("prob", "logit"):
        for endings in (class_names, range(len(class_names))):
            columns = [f"{prefix}_{ending}" for ending in endings]
            if "id" in header and given == set(columns):
                return columns, f"{prefix}s"
    raise UserError(
        f"{path}, line 1: the header needs id, and prob_0 to prob_{len(class_names) - 1} (or "
        "logit_0 and so on, or class names for the numbers), separated by commas."
    )
