"""Read another library's NPZ or CSV file into arrays, remembering where each row came from."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uqbench.system.errors import UserError

_ARRAYS = {"probs": False, "logits": True, "log_probs": True}  # name -> is on the log scale
_QUANTILE = re.compile(r"quantile_(0?\.\d+)")
_OF_FORECASTS = ("mean", "std", "quantiles", "levels")
_PREFIXES = {"prob_": False, "logit_": True}


@dataclass(frozen=True, eq=False)
class PredictionFile:
    path: Path
    ids: np.ndarray  # [N]
    outputs: np.ndarray  # [N, C]
    are_logits: bool
    scores: dict[str, np.ndarray]  # each [N]
    lines: Sequence[int] | None = None  # of a CSV file
    levels: Sequence[float] = ()  # of a forecast's quantiles; without any, it has a mean and a std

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
    return _read_csv(path, class_names) if path.suffix == ".csv" else _read_npz(path, class_names)


def _read_npz(path: Path, class_names: Sequence[str]) -> PredictionFile:
    try:
        with path.open("rb") as stream, np.load(stream) as file:
            wanted = [
                k for k in file if k in ("ids", *_ARRAYS, *_OF_FORECASTS) or k.startswith("score_")
            ]
            present, arrays = list(file), {name: file[name] for name in wanted}
    except Exception as error:  # a broken archive can raise nearly anything
        raise UserError(
            f"{path} is not an NPZ file of numeric arrays. Write it with numpy.savez."
        ) from error
    if not class_names:
        return _forecasts(path, arrays, present)
    arrays = {name: array for name, array in arrays.items() if name not in _OF_FORECASTS}
    kinds = [name for name in _ARRAYS if name in arrays]
    if "ids" not in arrays or len(kinds) != 1:
        raise UserError(
            f"{path} needs the array ids, and one of probs, logits and log_probs. It has: "
            f"{', '.join(present)}."
        )
    _require_shapes(path, arrays, {kinds[0]: len(class_names)})
    outputs = arrays[kinds[0]].astype(np.float64)
    return PredictionFile(path, arrays["ids"], outputs, _ARRAYS[kinds[0]], _scores(arrays))


def _forecasts(path: Path, arrays: dict[str, np.ndarray], present: list[str]) -> PredictionFile:
    has_quantiles = {"quantiles", "levels"} <= arrays.keys()
    if "ids" not in arrays or not (has_quantiles or {"mean", "std"} <= arrays.keys()):
        raise UserError(
            f"{path} needs the array ids, and mean and std or else quantiles and levels. It has: "
            f"{', '.join(present)}."
        )
    levels = arrays.pop("levels", np.empty(0)).ravel().tolist() if has_quantiles else []
    _require_shapes(path, arrays, {"quantiles": len(levels)})
    outputs = arrays["quantiles"] if levels else np.stack([arrays["mean"], arrays["std"]], axis=1)
    return PredictionFile(
        path, arrays["ids"], outputs.astype(float), False, _scores(arrays), None, levels
    )


def _require_shapes(path: Path, arrays: dict[str, np.ndarray], widths: Mapping[str, int]) -> None:
    count = arrays["ids"].size
    for name, array in arrays.items():
        shape = (count, widths[name]) if name in widths else (count,)
        if array.shape != shape or array.dtype.kind not in "fiub":
            raise UserError(
                f"{path}: {name} should be numbers of shape {shape}, but is {array.dtype} of "
                f"shape {array.shape}."
            )


def _read_csv(path: Path, class_names: Sequence[str]) -> PredictionFile:
    try:
        with path.open(newline="", encoding="utf-8-sig") as stream:
            reader = csv.reader(stream)
            header = [name.strip() for name in next(reader, [])]
            rows = [(reader.line_num, row) for row in reader if row]
    except (UnicodeError, csv.Error) as error:
        raise UserError(f"{path} is not a CSV file in UTF-8 ({error}).") from error
    outputs, are_logits = _output_columns(path, header, class_names)
    names = ["id", *outputs, *(name for name in header if name.startswith("score_"))]
    if repeated := [name for name in names if header.count(name) > 1]:
        raise UserError(f"{path}, line 1: there are two columns {repeated[0]}. Keep one.")
    places = [header.index(name) for name in names]
    values = np.empty((len(rows), len(names)))
    for row, (line, cells) in enumerate(rows):
        if len(cells) != len(header):
            raise UserError(
                f"{path}, line {line}: it has {len(cells)} cells, and the header has {len(header)}."
            )
        for column, place in enumerate(places):
            try:
                values[row, column] = float(cells[place])
            except ValueError as error:
                raise UserError(
                    f"{path}, line {line}: {header[place]} is {cells[place]!r}, not a number."
                ) from error
    scores = _scores(dict(zip(names, values.T, strict=True)))
    matrix = values[:, 1 : 1 + len(outputs)]
    levels = [float(found[1]) for name in outputs if (found := _QUANTILE.fullmatch(name))]
    lines = [line for line, _ in rows]
    return PredictionFile(path, values[:, 0], matrix, are_logits, scores, lines, levels)


def _output_columns(
    path: Path, header: Sequence[str], class_names: Sequence[str]
) -> tuple[list[str], bool]:
    """In the order of the classes. Names go before numbers, since classes may be named 2, 1, 0."""
    if not class_names:
        columns = [name for name in header if _QUANTILE.fullmatch(name)] or ["mean", "std"]
        if not {"id", *columns} <= set(header):
            raise UserError(
                f"{path}, line 1: the header needs id, and mean and std or else quantiles, as in "
                "quantile_0.05."
            )
        return columns, False
    given = {name for name in header if name.startswith(tuple(_PREFIXES))}
    for prefix, are_logits in _PREFIXES.items():
        for endings in (class_names, range(len(class_names))):
            columns = [f"{prefix}{ending}" for ending in endings]
            if "id" in header and given == set(columns):
                return columns, are_logits
    raise UserError(
        f"{path}, line 1: the header needs id, and prob_0 to prob_{len(class_names) - 1} (or "
        "logit_0 and so on, or class names for the numbers), separated by commas."
    )


def _scores(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {
        name.removeprefix("score_"): values.astype(np.float64)
        for name, values in columns.items()
        if name.startswith("score_")
    }
