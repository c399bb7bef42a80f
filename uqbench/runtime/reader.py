"""Arrays, dicts and tables as a model's inputs, read as its training inputs were."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from uqbench.runtime.cells import LARGEST_FLOAT
from uqbench.runtime.given import Inputs
from uqbench.runtime.layout import Layout, read_by_position
from uqbench.runtime.sheet import Sheet, sheet_of_array, sheet_of_dicts
from uqbench.system.errors import UserError

BYTE_WHITE = 255.0
DIM_PIXEL = 64  # a set of images with none brighter is not on the scale from 0 to 255
_MOST_CHANNELS = 4


@dataclass(frozen=True)
class Reader:
    modality: str
    shape: tuple[int, ...]  # of one input
    reading: Mapping[str, Any]  # what training noted about the form of its inputs
    marks: bool = False  # whether an input that cannot be read is a fault, and not refused

    @cached_property
    def layout(self) -> Layout | None:
        return Layout.restore(table) if (table := self.reading.get("table")) else None

    @property
    def white(self) -> float | None:
        """What a white pixel is worth, if the inputs are plain pixels."""
        return self.reading.get("white", BYTE_WHITE) if self.modality == "image" else None

    def of_object(self, given: Any) -> Inputs:
        """Dicts, or whatever forms an array."""
        first = given[0] if isinstance(given, list | tuple) and given else given
        if isinstance(first, Mapping):
            return self.of_sheet(sheet_of_dicts(given, "The input"))
        dtype = object if self.layout and isinstance(given, list) else None
        return self.of_array(as_array(given, "The input", dtype), "The array")

    def of_sheet(self, sheet: Sheet, keeps_strays: bool = True) -> Inputs:
        """By column name if training read a table, and else by position."""
        sheet = replace(sheet, faults=sheet.faults or {}) if self.marks else sheet
        if layout := self.layout:
            return Inputs.of_table(layout, sheet, keeps_strays)
        if self.modality != "vector":
            raise UserError(
                f"{sheet.source} is a table, but the training inputs were arrays of the shape "
                f"{self.shape}. Give an .npz file."
            )
        return Inputs.of_sheet(sheet, read_by_position(sheet, self.shape[0]), None, [])

    def of_array(self, array: np.ndarray, name: str) -> Inputs:
        """For a table, its columns are the raw ones that the model uses, in their order."""
        if self.layout:
            return self.of_sheet(sheet_of_array(array, self.layout.names, name))
        if self.marks and array.dtype.kind == "f" and not np.isfinite(array).all():
            inputs = self.of_array(np.nan_to_num(array, posinf=0, neginf=0), name)
            bad = np.flatnonzero(~np.isfinite(array).reshape(len(inputs.values), -1).all(axis=1))
            faults = dict.fromkeys(bad.tolist(), "It has a NaN or infinite value.")
            return replace(inputs, faults=faults)
        values, notes = self._shaped(array, name), []
        if self.white and not self.reading.get("is_dim") and 1 < array.max() < DIM_PIXEL:
            notes.append(
                f"{name} has no pixel above {array.max():g}, but is read on a scale from 0 to 255. "
                "Unless its images are that dark, divide them by the value of white."
            )
        return Inputs(values, np.arange(len(values)), notes)

    def resized(self, pixels: np.ndarray, name: str) -> np.ndarray:
        """NumPy alone cannot, so images of another size are refused."""
        return pixels

    def _shaped(self, array: np.ndarray, name: str) -> np.ndarray:
        given, shape, is_image = array.shape, self.shape, self.modality == "image"
        if self.modality == "series":
            return as_series(array, name, shape, self.reading["is_time_first"])
        is_grey = is_image and shape[0] == 1
        as_viewed = shape[1:] if is_grey else (*shape[1:], shape[0])
        if given == shape or (is_image and given == as_viewed):
            array = array[None]  # a single input
        elif is_grey and given[1:] == (math.prod(shape),):
            array = array.reshape(len(array), *shape)
        values = as_inputs(array, name)
        if self.white and values.ndim == 4:
            values = self._as_pixels(values, name, self.white)
        if values.shape[1:] != shape:
            raise UserError(
                f"{name} has the shape {given}, but each input must have the shape {shape}."
            )
        return values if self.white else values.astype(np.float32, copy=False)

    def _as_pixels(self, values: np.ndarray, name: str, white: float) -> np.ndarray:
        """At the training images' size and on their scale, whether given up to 1 or up to 255."""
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
        return from_bytes(self.resized(values, name), white)


def as_array(given: Any, name: str, dtype: type | None = None) -> np.ndarray:
    """Also of a sparse matrix, and of a torch tensor on any device and in any precision."""
    if hasattr(given, "is_floating_point"):
        given = (given.float() if given.is_floating_point() else given).numpy(force=True)
    try:
        return np.asarray(given.toarray() if hasattr(given, "toarray") else given, dtype)
    except ValueError as error:
        raise UserError(f"{name} does not form an array ({error}).") from error


def from_bytes(pixels: np.ndarray, white: float) -> np.ndarray:
    return pixels if white == BYTE_WHITE else pixels / np.float32(BYTE_WHITE / white)


def as_inputs(array: np.ndarray, source: str) -> np.ndarray:
    """Finite values as [N, D] or [N, C, H, W]. Pixels from 0 to 255 are uint8, all else float32."""
    if array.dtype.kind not in "biuf" or not 1 <= array.ndim <= 4:
        raise UserError(
            f"{source} must hold numbers, with one vector, series or image per row, but it has the "
            f"type {array.dtype} and the shape {array.shape}."
        )
    if not array.size:
        raise UserError(f"{source} is empty.")
    low, high = float(array.min()), float(array.max())
    if not -LARGEST_FLOAT <= low <= high <= LARGEST_FLOAT:
        row = (np.abs(array.reshape(len(array), -1)).astype(float) <= LARGEST_FLOAT).all(1).argmin()
        raise UserError(f"{source} has a NaN or infinite value in row {row}. Fill it or remove it.")
    if array.ndim <= 2:
        return array.reshape(len(array), -1).astype(np.float32, copy=False)
    if array.ndim == 3:
        array = array[:, None]
    elif array.shape[3] <= _MOST_CHANNELS < array.shape[1]:
        array = array.transpose(0, 3, 1, 2)
    is_bytes = array.dtype == np.uint8 or (array.dtype.kind in "iu" and low >= 0 and high <= 255)
    return np.ascontiguousarray(array, np.uint8 if is_bytes else np.float32)


def as_series(
    array: np.ndarray, source: str, shape: tuple[int, ...], is_time_first: bool
) -> np.ndarray:
    """As float32 [N, channels, time], from series that are laid out as the training ones were."""
    given, laid_out = array.shape, shape[::-1] if is_time_first else shape
    if given == laid_out or (len(given) == 2 and shape[0] == 1 and given[1] == shape[1]):
        array = array.reshape(-1, *laid_out)  # a single series, or some of a single channel
    if array.shape[1:] != laid_out:
        raise UserError(
            f"{source} has the shape {given}, but each input must have the shape {laid_out}."
        )
    values = as_inputs(array, source)[:, 0]
    return np.ascontiguousarray(values.swapaxes(1, 2) if is_time_first else values, np.float32)
