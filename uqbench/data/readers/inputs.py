"""Further inputs for a data set or a saved model, read as its training inputs were."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.core.data import Preprocessing, Task
from uqbench.data.readers import images
from uqbench.data.readers.npz import as_inputs, as_series, read_rows
from uqbench.data.readers.pixels import BYTE_WHITE, from_bytes, read_image_files, takes_pictures
from uqbench.runtime.given import Inputs
from uqbench.runtime.text import CELLS_AT_ONCE
from uqbench.system.errors import UserError, cause
from uqbench.system.memory import require_memory
from uqbench.system.wording import abridged

DIM_PIXEL = 64  # a set of images with none brighter is not on the scale from 0 to 255
_VALUES_PER_CELL = 20  # a table's cell costs more than a pixel
_ARRAY_SUFFIXES = (".npz", ".npy")


def existing(path: str | PathLike[str]) -> Path:
    if not (found := Path(path).expanduser()).exists():
        raise UserError(f"{found.absolute()} does not exist.")
    return found


def read_inputs(
    source: Any, task: Task, preprocessing: Preprocessing, marks: bool = False
) -> Inputs:
    """From a file, a folder of images, an array, a DataFrame or dicts.

    With `marks`, an input that cannot be read is noted among the faults, and not refused.
    """
    (inputs,) = _parts(source, task, preprocessing.reading, marks, None)
    return inputs


def read_in_parts(
    source: Any, task: Task, preprocessing: Preprocessing, marks: bool = False
) -> Iterator[Inputs]:
    """The same, in parts where its form allows, so that a file may be larger than memory."""
    return _parts(source, task, preprocessing.reading, marks, CELLS_AT_ONCE)


def _parts(
    source: Any, task: Task, reading: dict[str, Any], marks: bool, size: int | None
) -> Iterator[Inputs]:
    if (
        task.modality == "text"
        and isinstance(source, str)
        and not os.path.lexists(Path(source).expanduser())
    ):
        raise UserError(
            f"There is no file {abridged(source)}. To predict on one text, put it in a list."
        )
    if not isinstance(source, str | PathLike):
        yield _from_object(source, task, reading, marks)
        return
    path, first = existing(source), 0
    rows = size and max(_VALUES_PER_CELL * size // max(math.prod(task.input_shape), 1), 1)
    if path.is_dir() or images.is_image(path):
        yield from _from_image_folder(path, task, reading, marks, rows)
    elif path.suffix.lower() in _ARRAY_SUFFIXES:
        for array in read_rows(path, rows):
            inputs = _from_values(array, str(path), task, reading, marks)
            yield replace(inputs, names=first + np.arange(len(inputs.values)))
            first += len(inputs.values)
    else:
        yield from _tabular().read_file(path, task, reading, marks, size)


def _tabular() -> Any:
    from uqbench.data.readers.tabular import inputs  # pandas takes a while to import

    return inputs


def _from_object(source: Any, task: Task, reading: dict[str, Any], marks: bool) -> Inputs:
    if "table" in reading and hasattr(source, "to_frame") and not hasattr(source, "columns"):
        is_texts = task.modality == "text" and not reading["table"]["columns"]
        is_texts = is_texts and reading["table"]["text"] not in source.index
        # Any other Series is one row, whose order must not matter.
        source = source.to_frame(reading["table"]["text"]) if is_texts else source.to_frame().T
    if hasattr(source, "columns"):
        return _tabular().read_frame(source, task, reading, marks)
    first = source[0] if isinstance(source, list | tuple) and source else source
    if isinstance(first, Mapping):
        return _tabular().read_dicts(source, task, reading, marks)
    return _from_values(_as_array(source, "table" in reading), "The array", task, reading, marks)


def _from_values(
    array: np.ndarray, name: str, task: Task, reading: dict[str, Any], marks: bool
) -> Inputs:
    if "table" in reading:
        return _tabular().read_array(array, name, task, reading, marks)
    if marks and array.dtype.kind == "f" and not np.isfinite(array).all():
        inputs = _from_values(np.nan_to_num(array, posinf=0, neginf=0), name, task, reading, False)
        is_bad = ~np.isfinite(array).reshape(len(inputs.values), -1).all(axis=1)
        faults = dict.fromkeys(np.flatnonzero(is_bad).tolist(), "It has a NaN or infinite value.")
        return replace(inputs, faults=faults)
    white = reading.get("white", BYTE_WHITE)
    if task.modality == "series":
        values = as_series(array, name, task.input_shape, reading["is_time_first"])
        return Inputs(values, np.arange(len(values)))
    values = _from_array(array, name, task, white)
    notes = []
    if (
        task.modality == "image"
        and white
        and not reading.get("is_dim")
        and 1 < array.max() < DIM_PIXEL
    ):
        notes.append(
            f"{name} has no pixel above {array.max():g}, but is read on a scale from 0 to 255. "
            "Unless its images are that dark, divide them by the value of white."
        )
    return Inputs(values, np.arange(len(values)), notes)


def _as_array(source: Any, may_hold_text: bool) -> np.ndarray:
    try:
        return np.asarray(source, object if may_hold_text and isinstance(source, list) else None)
    except ValueError as error:
        raise UserError(f"The inputs do not form an array ({cause(error)}).") from error


def _from_image_folder(
    path: Path, task: Task, reading: dict[str, Any], marks: bool, at_once: int | None
) -> Iterator[Inputs]:
    root, found = (path, images.find_files(path)) if path.is_dir() else (path.parent, [path])
    _require_pictures(path, task, reading)
    if not (files := [file for file in found if images.is_image(file)]):
        raise UserError(f"{path} holds no images.")
    strays = [file for file in found if not images.is_image(file)]
    for start in range(0, len(files), at_once := at_once or len(files)):
        part = files[start : start + at_once]
        values, notes, faults = read_image_files(part, task.input_shape, reading, marks)
        notes += [images.describe_strays(strays, root)] if strays else []
        names = [images.as_text(file.relative_to(root).as_posix()) for file in part]
        yield Inputs(values, names, notes, faults)


def _require_pictures(path: Path, task: Task, reading: dict[str, Any]) -> None:
    if not takes_pictures(task, reading):
        raise UserError(
            f"{path} is a folder or an image, but the training inputs were not plain images. "
            "Give a table or an .npz file like the training data."
        )


def _from_array(array: np.ndarray, name: str, task: Task, white: float | None) -> np.ndarray:
    given, shape, is_image = array.shape, task.input_shape, task.modality == "image"
    is_grey = is_image and shape[0] == 1
    if given == shape or (is_image and given == (shape[1:] if is_grey else (*shape[1:], shape[0]))):
        array = array[None]  # a single input
    elif is_grey and given[1:] == (math.prod(shape),):
        array = array.reshape(len(array), *shape)
    values = as_inputs(array, name)
    if is_image and values.ndim == 4 and white is not None:
        values = _as_pixels(values, name, shape, white)
    if values.shape[1:] != shape:
        raise UserError(
            f"{name} has the shape {given}, but each input must have the shape {shape}."
        )
    return values.astype(np.float32) if white is None else values


def _as_pixels(values: np.ndarray, name: str, shape: tuple[int, ...], white: float) -> np.ndarray:
    """At the training images' size and on their scale, whether given up to 1 or up to 255."""
    if values.dtype != np.uint8:
        low, high = values.min(), values.max()
        if low < 0 or high > BYTE_WHITE:
            raise UserError(
                f"{name} has values from {low:g} to {high:g}, but pixels must go from 0 to 1 or "
                "from 0 to 255. Give the images before any normalisation."
            )
        own_white = 1.0 if high <= 1 else BYTE_WHITE
        if values.shape[1:] == shape:
            return values * np.float32(white / own_white)
        values = (values * (BYTE_WHITE / own_white)).round().astype(np.uint8)
    if {values.shape[1], shape[0]} <= {1, 3}:
        require_memory(len(values) * math.prod(shape), f"Resizing {name}", "Give it in parts.")
        values = images.conform(values, shape)
    return from_bytes(values, white)
