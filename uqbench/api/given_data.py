"""A caller's DataFrame or arrays as a data set."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from uqbench.config.composer import quoted
from uqbench.data.user.arrays import OPTIONAL_ARRAYS
from uqbench.runtime.reader import as_array
from uqbench.system.errors import UserError


def data_overrides(
    data: Any, label: Any, target: Any, overrides: Sequence[str]
) -> tuple[Any, list[str]]:
    """The data as `dataset=table` or `dataset=arrays` reads them, and the overrides to say so."""
    if label is not None and target is not None:
        raise UserError("Give either label=, for classes, or target=, for a number.")
    key, label = ("label", label) if target is None else ("target", target)
    if data is None:
        if label is not None:
            raise UserError(f"{key}= goes with data=. For a file, add 'dataset.{key}=COLUMN'.")
        return None, []
    if isinstance(data, tuple) and len(data) == 2 and label is None:
        data, label = data
    if hasattr(data, "columns"):
        data, label = labelled_frame(data, label)
        words = ["dataset=table", "dataset.path='the DataFrame'"]
        if label is not None:
            words.append(f"dataset.{key}={quoted(str(label))}")
        elif not any(word.startswith(("dataset.label=", "dataset.target=")) for word in overrides):
            raise UserError("Name the DataFrame's column that holds the class, as in label='y'.")
    else:
        data, words = _arrays(data, label), ["dataset=arrays", "dataset.path='the arrays'"]
        words += ["dataset.target=y"] * (target is not None)
    for override in overrides:
        if override.startswith(("dataset=", "dataset.path=")) and override != words[0]:
            raise UserError(f"data= is the data set, so leave out {override}.")
    given = {override.partition("=")[0] for override in overrides}
    return data, [word for word in (*words, "dataset.name=data") if word.split("=")[0] not in given]


def labelled_frame(frame: Any, label: Any) -> tuple[Any, Any]:
    """With the labels as a column, and that column's name."""
    frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame
    if isinstance(label, str | int | None):
        return frame, label
    labels = _array(label, "label")
    if labels.shape != (len(frame),):
        raise UserError(f"label= has the shape {labels.shape}, but data= has {len(frame)} rows.")
    if hasattr(label, "iloc") and not label.index.equals(frame.index):
        raise UserError("label= and data= have different indexes, so their rows may not match.")
    # Labels that were taken from the frame are that column, which must not stay an input.
    values = pd.Series(labels).astype(object)
    for name, column in frame.items():
        if column.reset_index(drop=True).astype(object).equals(values):
            return frame, name
    name = "label"
    while name in frame:
        name += "_"
    return frame.assign(**{name: label if hasattr(label, "iloc") else labels}), name


def _arrays(data: Any, label: Any) -> dict[str, np.ndarray]:
    if isinstance(data, str) or hasattr(data, "__fspath__"):
        raise UserError("data= takes a DataFrame or arrays. For a file, add 'dataset.path=FILE'.")
    named = dict(data) if isinstance(data, Mapping) else {"x": data}
    if label is not None:
        named["y"] = label
    if unknown := [name for name in named if name not in ("x", "y", *OPTIONAL_ARRAYS)]:
        raise UserError(
            f"data= has the array {unknown[0]}, but takes only x, y, {', '.join(OPTIONAL_ARRAYS)}."
        )
    if "y" not in named or isinstance(named["y"], str):
        raise UserError("Arrays need their labels, one per example, as in data=x, label=y.")
    return {name: _array(values, name) for name, values in named.items()}


def _array(values: Any, name: str) -> np.ndarray:
    array = as_array(values, name)
    if array.dtype == object and name.startswith("y"):
        for row, value in enumerate(array.ravel()):
            if not isinstance(value, str | int | np.integer):
                raise UserError(f"{name} has {value} in row {row}, which is not a class.")
    return array
