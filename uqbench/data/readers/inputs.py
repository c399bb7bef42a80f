"""Further inputs for a data set or a saved model, read as its training inputs were."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.core.data import Preprocessing, Task
from uqbench.data.readers import images
from uqbench.data.readers.npz import as_inputs, as_series, read_arrays
from uqbench.data.readers.pixels import BYTE_WHITE, from_bytes, read_image_files, takes_pictures
from uqbench.system.errors import UserError, cause
from uqbench.system.memory import require_memory

DIM_PIXEL = 64  # a set of images with none brighter is not on the scale from 0 to 255
_ARRAY_SUFFIXES = (".npz", ".npy")


@dataclass(frozen=True)
class Inputs:
    values: np.ndarray  # as a `Split` holds them
    names: Sequence[Any] | np.ndarray  # each one's row number, file name or index
    notes: Sequence[str] = ()


def existing(path: str | PathLike[str]) -> Path:
    if not (found := Path(path).expanduser()).exists():
        raise UserError(f"{found.absolute()} does not exist.")
    return found


def read_inputs(source: Any, task: Task, preprocessing: Preprocessing) -> Inputs:
    """From a file, a folder of images, an array or a DataFrame."""
    reading = preprocessing.reading
    white = reading.get("white", BYTE_WHITE)
    if "table" in reading and hasattr(source, "to_frame") and not hasattr(source, "columns"):
        source = source.to_frame().T  # a Series is one row, and its order must not matter
    if hasattr(source, "columns"):
        from uqbench.data.readers.tabular import inputs as tabular  # pandas takes a while to import

        return Inputs(*tabular.read_frame(source, task, reading))
    if isinstance(source, str | PathLike):
        path = existing(source)
        if path.is_dir() or images.is_image(path):
            return _from_image_folder(path, task, reading)
        if path.suffix.lower() not in _ARRAY_SUFFIXES:
            from uqbench.data.readers.tabular import inputs as tabular

            return Inputs(*tabular.read_file(path, task, reading))
        array, name = read_arrays(path, ("x",))["x"], str(path)
    else:
        array, name = _as_array(source, "table" in reading), "The array"
    if "table" in reading:
        from uqbench.data.readers.tabular import inputs as tabular

        return Inputs(*tabular.read_array(array, name, task, reading))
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


def _from_image_folder(path: Path, task: Task, reading: dict[str, Any]) -> Inputs:
    root, found = (path, images.find_files(path)) if path.is_dir() else (path.parent, [path])
    _require_pictures(path, task, reading)
    if not (files := [file for file in found if images.is_image(file)]):
        raise UserError(f"{path} holds no images.")
    values, notes = read_image_files(files, task.input_shape, reading)
    if strays := [file for file in found if not images.is_image(file)]:
        notes.append(images.describe_strays(strays, root))
    return Inputs(values, [images.as_text(f.relative_to(root).as_posix()) for f in files], notes)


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
