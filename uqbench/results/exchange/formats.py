"""Read another library's NPZ or CSV file into arrays, and remember where each row came from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uqbench.results.survey import DAMAGE
from uqbench.runtime.delimited import read_delimited_file
from uqbench.runtime.sheet import Sheet
from uqbench.system.errors import UserError

Arrays = dict[str, np.ndarray]  # by their names in an NPZ file

# The forms that predictions can take. For classes it is one array of shape [N, C].
_CLASS_ARRAYS = ("probs", "logits", "log_probs")
_FORECAST_FORMS = (("quantiles", "levels"), ("mean", "std"))
_QUANTILE_COLUMN = re.compile(r"quantile_(0?\.\d+)")
_SCORE = "score_"


@dataclass(frozen=True, eq=False)
class PredictionFile:
    """The predictions on one split, in the file's order."""

    path: Path
    ids: np.ndarray  # [N]
    outputs: Arrays  # one of probs, logits, log_probs and quantiles, or else mean and std
    levels: np.ndarray  # of the quantiles
    scores: Arrays  # each [N], without the prefix score_
    lines: Sequence[int] | None  # of each row, in a CSV file

    def location(self, row: int) -> str:
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"

    def refuse(self, is_bad: np.ndarray, problem: str) -> None:
        """Raise `UserError` for the first bad row, if there is one."""
        if not is_bad.any():
            return
        row = int(is_bad.argmax())
        message = f"{self.path}, {self.location(row)} (id {self.ids[row]:.15g}): {problem}"
        others = int(is_bad.sum()) - 1
        if others:
            message += f" The same holds for {others} more."
        raise UserError(message)


def read_prediction_file(path: Path, class_names: Sequence[str]) -> PredictionFile:
    """Read a file, and check the shapes of its arrays. With no classes, the target is a number."""
    lines = None
    if path.suffix == ".csv":
        arrays, lines = _read_csv(path, class_names)
    else:
        arrays = _read_npz(path, class_names)
    ids = arrays.pop("ids")
    levels = np.ravel(arrays.pop("levels", ()))

    widths = dict.fromkeys(_CLASS_ARRAYS, len(class_names)) | {"quantiles": len(levels)}
    for name, array in {"ids": ids, **arrays}.items():
        shape = (ids.size, widths[name]) if name in widths else (ids.size,)
        if array.shape != shape or array.dtype.kind not in "fiub":
            raise UserError(
                f"{path}: {name} should be numbers of shape {shape}, but is {array.dtype} of "
                f"shape {array.shape}."
            )

    outputs, scores = {}, {}
    for name, array in arrays.items():
        if name.startswith(_SCORE):
            scores[name.removeprefix(_SCORE)] = array.astype(np.float64)
        else:
            outputs[name] = array.astype(np.float64)
    return PredictionFile(path, ids, outputs, levels, scores, lines)


def _read_npz(path: Path, class_names: Sequence[str]) -> Arrays:
    try:
        with path.open("rb") as stream, np.load(stream) as file:
            present = list(file)
            form = _npz_form(present, bool(class_names))
            if form:
                scores = [name for name in present if name.startswith(_SCORE)]
                return {name: file[name] for name in ("ids", *form, *scores)}
    except DAMAGE as error:
        raise UserError(
            f"{path} is not an NPZ file of numeric arrays. Write it with numpy.savez."
        ) from error
    if class_names:
        wanted = "one of probs, logits and log_probs"
    else:
        wanted = "mean and std or else quantiles and levels"
    raise UserError(f"{path} needs the array ids, and {wanted}. It has: {', '.join(present)}.")


def _npz_form(present: Sequence[str], has_classes: bool) -> Sequence[str] | None:
    """Return the names of the arrays that hold a file's predictions, or None if that is unclear."""
    if "ids" not in present:
        return None
    if has_classes:
        names = [name for name in _CLASS_ARRAYS if name in present]
        return names if len(names) == 1 else None
    return next((form for form in _FORECAST_FORMS if set(form) <= set(present)), None)


def _read_csv(path: Path, class_names: Sequence[str]) -> tuple[Arrays, list[int]]:
    """Return the arrays that an NPZ file would hold, and the line of each row."""
    (sheet,) = read_delimited_file(path, ["id"], header=True)
    if class_names:
        form, columns = _class_columns(path, sheet.names, class_names)
    else:
        form, columns = _forecast_columns(path, sheet.names)

    arrays = {"ids": _numbers(sheet, "id")}
    if form == "mean and std":
        arrays |= {name: _numbers(sheet, name) for name in columns}
    else:
        arrays[form] = np.column_stack([_numbers(sheet, name) for name in columns])
    if form == "quantiles":
        arrays["levels"] = np.array([float(name.removeprefix("quantile_")) for name in columns])
    arrays |= {name: _numbers(sheet, name) for name in sheet.names if name.startswith(_SCORE)}
    return arrays, sheet.rows.tolist()


def _class_columns(
    path: Path, header: Sequence[str], class_names: Sequence[str]
) -> tuple[str, list[str]]:
    """Return whether a header has probs or logits, and their columns in the order of the classes.

    A column ends in its class's name or index. Names are tried first, since they may be 2, 1 and 0.
    """
    present = {name for name in header if name.startswith(("prob_", "logit_"))}
    for prefix in ("prob", "logit"):
        for endings in (class_names, range(len(class_names))):
            columns = [f"{prefix}_{ending}" for ending in endings]
            if "id" in header and present == set(columns):
                return f"{prefix}s", columns
    raise UserError(
        f"{path}, line 1: the header needs id, and prob_0 to prob_{len(class_names) - 1} (or "
        "logit_0 and so on, or class names for the numbers), separated by commas."
    )


def _forecast_columns(path: Path, header: Sequence[str]) -> tuple[str, list[str]]:
    """Return whether a header has quantiles or else a mean and std, and their columns."""
    if "id" in header:
        quantiles = [name for name in header if _QUANTILE_COLUMN.fullmatch(name)]
        if quantiles:
            return "quantiles", quantiles
        if "mean" in header and "std" in header:
            return "mean and std", ["mean", "std"]
    raise UserError(
        f"{path}, line 1: the header needs id, and mean and std or else quantiles, as in "
        "quantile_0.05."
    )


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
