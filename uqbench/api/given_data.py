"""Turns a caller's DataFrame or arrays into a data set."""

from collections.abc import Hashable, Mapping, Sequence
from os import PathLike

import numpy as np
import pandas as pd

from uqbench.config.composer import quoted
from uqbench.config.overrides import key_of
from uqbench.data.user.arrays import OPTIONAL_ARRAYS
from uqbench.runtime.input_reader import as_array
from uqbench.system.errors import UserError


def data_overrides(
    data: object, label: object, target: object, overrides: Sequence[str]
) -> tuple[pd.DataFrame | dict[str, np.ndarray] | None, list[str]]:
    """Return the data as `dataset=table` or `dataset=arrays` reads them, and overrides to say so.

    `label` or `target` is a column's name or an array. The caller's own `overrides` stand.
    """
    if label is not None and target is not None:
        raise UserError("Give either label=, for classes, or target=, for a number.")
    key, answers = ("label", label) if target is None else ("target", target)
    if data is None:
        if answers is not None:
            raise UserError(f"{key}= goes with data=. For a file, add 'dataset.{key}=COLUMN'.")
        return None, []
    if isinstance(data, tuple) and len(data) == 2 and answers is None:
        data, answers = data

    keys = set(map(key_of, overrides))
    if hasattr(data, "columns"):
        in_memory, column = labelled_frame(data, answers)
        words = ["dataset=table", "dataset.path='the DataFrame'"]
        if column is not None:
            words.append(f"dataset.{key}={quoted(str(column))}")
        elif not keys & {"dataset.label", "dataset.target"}:
            raise UserError("Name the DataFrame's column that holds the class, as in label='y'.")
    else:
        in_memory = _named_arrays(data, answers)
        words = ["dataset=arrays", "dataset.path='the arrays'"]
        if target is not None:
            words.append("dataset.target=y")
    for override in overrides:
        if override.startswith(("dataset=", "dataset.path=")) and override != words[0]:
            raise UserError(f"data= is the data set, so leave out {override}.")
    return in_memory, [word for word in (*words, "dataset.name=data") if key_of(word) not in keys]


def labelled_frame(frame: pd.DataFrame, label: object) -> tuple[pd.DataFrame, Hashable]:
    """Return the frame with the labels as a column, and that column's name.

    `label` is such a name already, or else holds a label for each row.
    """
    if hasattr(frame, "to_pandas"):
        frame = frame.to_pandas()
    if isinstance(label, str | int | None):
        return frame, label
    labels = _checked_array(label, "label")
    if labels.shape != (len(frame),):
        raise UserError(f"label= has the shape {labels.shape}, but data= has {len(frame)} rows.")
    series: pd.Series | None = label if isinstance(label, pd.Series) else None
    if series is not None and not series.index.equals(frame.index):
        raise UserError("label= and data= have different indexes, so their rows may not match.")
    # Labels that were taken from the frame are that column, which must not stay an input.
    values = pd.Series(labels).astype(object)
    for name, column in frame.items():
        if column.reset_index(drop=True).astype(object).equals(values):
            return frame, name
    name = "label"
    while name in frame:
        name += "_"
    return frame.assign(**{name: labels if series is None else series}), name


def _named_arrays(data: object, answers: object) -> dict[str, np.ndarray]:
    if isinstance(data, str | PathLike):
        raise UserError("data= takes a DataFrame or arrays. For a file, add 'dataset.path=FILE'.")
    named = dict(data) if isinstance(data, Mapping) else {"x": data}
    if answers is not None:
        named["y"] = answers
    for name in named:
        if name not in ("x", "y", *OPTIONAL_ARRAYS):
            raise UserError(
                f"data= has the array {name}, but takes only x, y, {', '.join(OPTIONAL_ARRAYS)}."
            )
    if "y" not in named or isinstance(named["y"], str):
        raise UserError("Arrays need their labels, one per example, as in data=x, label=y.")
    return {name: _checked_array(values, name) for name, values in named.items()}


def _checked_array(values: object, name: str) -> np.ndarray:
    array = as_array(values, name)
    if array.dtype == object and name.startswith("y"):
        for row, value in enumerate(array.ravel()):
            if not isinstance(value, str | int | np.integer):
                raise UserError(f"{name} has {value} in row {row}, which is not a class.")
    return array
