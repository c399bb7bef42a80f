"""Reading arrays, dicts and tables as a model's inputs, just as its training inputs were."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from uqbench.runtime.cells import LARGEST_FLOAT
from uqbench.runtime.layout import Layout, StoredLayout, read_by_position
from uqbench.runtime.model_inputs import Inputs
from uqbench.runtime.sheet import Sheet, sheet_from_array, sheet_from_dicts
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

BYTE_WHITE = 255.0
DIM_PIXEL = 64  # a set of images with none brighter is not on the scale from 0 to 255
_MAX_CHANNELS = 4
_NEEDS_PILLOW = "Reading image files needs Pillow: run pip install pillow."


class Reading(TypedDict, total=False):
    """What training noted about the form of its inputs, so that later ones are read alike."""

    table: StoredLayout
    images: str  # the column of a table that lists the image files
    depth: tuple[float, float]  # the values of black and white, in images of over eight bits
    aspect: float  # the width over the height that images are padded to; without it, they stretch
    crops: bool  # whether they are cropped to it instead
    white: float | None  # the value of a white pixel, or None if the arrays are not plain pixels
    is_dim: bool  # whether the training images had no bright pixel
    is_time_first: bool  # whether series were given as [time, channels]


@dataclass(frozen=True)
class Reader:
    """A reader of new inputs for one model, in the forms that need only NumPy.

    `ImageReader` adds images, and `FileReader` (data/readers/) DataFrames and all other files.
    """

    modality: str
    shape: tuple[int, ...]  # of one input
    reading: Reading
    marks_bad_rows: bool = False  # whether an unreadable input is noted in `faults`, or refused

    @cached_property
    def layout(self) -> Layout | None:
        """The encoders of the columns, if training read a table."""
        stored = self.reading.get("table")
        return Layout.restore(stored) if stored else None

    @property
    def white(self) -> float | None:
        """The value of a white pixel, if the inputs are plain pixels."""
        return self.reading.get("white", BYTE_WHITE) if self.modality == "image" else None

    @property
    def takes_images(self) -> bool:
        """Whether the training inputs were plain grey or colour pixels, as an image file has."""
        return bool(self.white) and self.shape[0] in (1, 3)

    def read_object(self, given: Any) -> Inputs:
        """Read a dict, a list of dicts, or whatever forms an array."""
        first = given[0] if isinstance(given, list | tuple) and given else given
        if self.takes_images and isinstance(first, str | bytes | PathLike):
            raise UserError(_NEEDS_PILLOW)
        if isinstance(first, Mapping):
            return self.read_sheet(sheet_from_dicts(given, "The input"))
        # A table's rows may mix numbers and texts, all of which NumPy would turn into texts.
        dtype = object if self.layout and isinstance(given, list) else None
        return self.read_array(as_array(given, "The input", dtype), "The array")

    def read_sheet(self, sheet: Sheet, keeps_outliers: bool = True) -> Inputs:
        """Read a sheet by its column names if training read a table, and else by position.

        A set to be tested on keeps no outliers, but has them read as gaps, as training had.
        """
        if self.marks_bad_rows:
            sheet = replace(sheet, faults=sheet.faults or {})
        if self.layout:
            return Inputs.from_table(self.layout, sheet, keeps_outliers)
        if self.modality != "vector":
            raise UserError(
                f"{sheet.source} is a table, but the training inputs were arrays of the shape "
                f"{self.shape}. Give an .npz file."
            )
        return Inputs.from_sheet(sheet, read_by_position(sheet, self.shape[0]), None, [])

    def read_array(self, array: np.ndarray, name: str) -> Inputs:
        """Read an array. For a model of a table, it has the raw columns in their training order."""
        if self.layout:
            return self.read_sheet(sheet_from_array(array, self.layout.names, name))
        if self.marks_bad_rows and array.dtype.kind == "f" and not np.isfinite(array).all():
            inputs = self.read_array(np.nan_to_num(array, posinf=0, neginf=0), name)
            is_finite = np.isfinite(array).reshape(len(inputs.values), -1).all(axis=1)
            bad = np.flatnonzero(~is_finite).tolist()
            return replace(inputs, faults=dict.fromkeys(bad, "It has a NaN or infinite value."))
        values = self._as_batch(array, name)
        inputs = Inputs(values, np.arange(len(values)))
        if self.white and not self.reading.get("is_dim") and 1 < array.max() < DIM_PIXEL:
            template = (
                "{source} has no pixel above {brightest:g}, but is read on a scale from 0 to 255. "
                "Unless its images are that dark, divide them by the value of white."
            )
            brightest = float(array.max())
            inputs.notes.append(Notice("dim_images", template, source=name, brightest=brightest))
        return inputs

    def read_folder(self, path: Path, files_at_once: int | None = None) -> Iterator[Inputs]:
        """Yield the images of a folder or a file. NumPy alone cannot, so here they are refused."""
        if self.takes_images:
            raise UserError(_NEEDS_PILLOW)
        raise UserError(
            f"{path} is a folder or an image, but the training inputs were not plain images. "
            "Give a table or an .npz file like the training data."
        )

    def resized(self, pixels: np.ndarray, name: str) -> np.ndarray:
        """Bring images to the training size. NumPy alone cannot, so here they stay as they are."""
        return pixels

    def _as_batch(self, array: np.ndarray, name: str) -> np.ndarray:
        """Return one or more inputs as [N, *shape], or refuse an array of another shape."""
        if self.modality == "series":
            return as_series(array, name, self.shape, self.reading["is_time_first"])
        given_shape = array.shape
        channels, *sides = self.shape
        is_image = self.modality == "image"
        channels_last = (*sides,) if channels == 1 else (*sides, channels)
        if given_shape == self.shape or (is_image and given_shape == channels_last):
            array = array[None]  # a single input
        elif is_image and channels == 1 and given_shape[1:] == (math.prod(self.shape),):
            array = array.reshape(len(array), *self.shape)  # grey images as flat rows
        values = as_inputs(array, name)
        if self.white and values.ndim == 4:
            values = self._as_pixels(values, name, self.white)
        if values.shape[1:] != self.shape:
            raise UserError(
                f"{name} has the shape {given_shape}, but each input must have the shape "
                f"{self.shape}."
            )
        return values if self.white else values.astype(np.float32, copy=False)

    def _as_pixels(self, values: np.ndarray, name: str, white: float) -> np.ndarray:
        """Bring images that go up to 1 or up to 255 to the training images' size and scale."""
        if values.dtype != np.uint8:
            low, high = values.min(), values.max()
            if low < 0 or high > BYTE_WHITE:
                raise UserError(
                    f"{name} has values from {low:g} to {high:g}, but pixels must go from 0 to 1 "
                    "or from 0 to 255. Give the images before any normalisation."
                )
            given_white = 1.0 if high <= 1 else BYTE_WHITE
            if values.shape[1:] == self.shape:
                return values * np.float32(white / given_white)
            values = (values * (BYTE_WHITE / given_white)).round().astype(np.uint8)
        return rescale_byte_pixels(self.resized(values, name), white)


def as_array(given: Any, name: str, dtype: type | None = None) -> np.ndarray:
    """Convert to an array, also a sparse matrix or a torch tensor of any device and precision."""
    if hasattr(given, "is_floating_point"):  # a tensor, whose bfloat16 NumPy lacks
        tensor = given.float() if given.is_floating_point() else given
        given = tensor.numpy(force=True)
    try:
        return np.asarray(given.toarray() if hasattr(given, "toarray") else given, dtype)
    except ValueError as error:
        raise UserError(f"{name} does not form an array ({error}).") from error


def rescale_byte_pixels(pixels: np.ndarray, white: float) -> np.ndarray:
    """Rescale pixels that go from 0 to 255, so that they go from 0 to `white`."""
    return pixels if white == BYTE_WHITE else pixels / np.float32(BYTE_WHITE / white)


def as_inputs(array: np.ndarray, source: str) -> np.ndarray:
    """Check that an array holds finite numbers, and return it as [N, D] or [N, C, H, W].

    Pixels from 0 to 255 become uint8, and all else float32.
    """
    if array.dtype.kind not in "biuf" or not 1 <= array.ndim <= 4:
        raise UserError(
            f"{source} must hold numbers, with one vector, series or image per row, but it has the "
            f"type {array.dtype} and the shape {array.shape}."
        )
    if not array.size:
        raise UserError(f"{source} is empty.")
    low, high = float(array.min()), float(array.max())
    if not -LARGEST_FLOAT <= low <= high <= LARGEST_FLOAT:
        fits = np.abs(array.reshape(len(array), -1)).astype(float) <= LARGEST_FLOAT
        row = fits.all(axis=1).argmin()
        raise UserError(f"{source} has a NaN or infinite value in row {row}. Fill it or remove it.")
    if array.ndim <= 2:
        return array.reshape(len(array), -1).astype(np.float32, copy=False)
    if array.ndim == 3:
        array = array[:, None]
    elif array.shape[3] <= _MAX_CHANNELS < array.shape[1]:  # channels last
        array = array.transpose(0, 3, 1, 2)
    fits_bytes = array.dtype.kind in "iu" and low >= 0 and high <= 255
    return np.ascontiguousarray(array, np.uint8 if fits_bytes else np.float32)


def as_series(
    array: np.ndarray, source: str, shape: tuple[int, ...], is_time_first: bool
) -> np.ndarray:
    """Return float32 [N, channels, time] for series that are laid out as the training ones were."""
    given_shape = array.shape
    expected = shape[::-1] if is_time_first else shape
    lacks_channel_axis = array.ndim == 2 and shape == (1, given_shape[1])
    if given_shape == expected or lacks_channel_axis:
        array = array.reshape(-1, *expected)
    if array.shape[1:] != expected:
        raise UserError(
            f"{source} has the shape {given_shape}, but each input must have the shape {expected}."
        )
    values = as_inputs(array, source)[:, 0]
    return np.ascontiguousarray(values.swapaxes(1, 2) if is_time_first else values, np.float32)
