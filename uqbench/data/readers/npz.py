"""Arrays from NumPy's files, never unpickled, and brought to the shapes that networks take."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import numpy as np

from uqbench.system.errors import UserError, cause, readable
from uqbench.system.memory import require_memory
from uqbench.system.wording import listed

_COPIES = 3  # as read, as float32, and split
_FORMAT_ERRORS = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, IsADirectoryError)
_LARGEST_SIDE = 1024  # fewer rows may be those of a single input
_MOST_CHANNELS = 4
_FLOAT_LIMIT = float(np.finfo(np.float32).max)

Rows = Callable[[int, int], np.ndarray]  # from this row on, so many


def read_arrays(
    file: Path, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> dict[str, np.ndarray]:
    """By their names in lower case. A .npy file holds x alone."""
    try:
        if file.suffix.lower() == ".npy" and required == ("x",):
            with file.open("rb") as stream:
                _require_room(file, _bytes_needed(stream, str(file)))
            return {"x": np.load(file)}
        with zipfile.ZipFile(file) as archive:
            members = {_key(name): name for name in archive.namelist()}
            if required == ("x",) and len(members) == 1:
                members = {"x": archive.namelist()[0]}
            if absent := [name for name in required if name not in members]:
                raise UserError(
                    f"{file} has no array {absent[0]}, only: {listed(members)}. Save it with "
                    f"np.savez(FILE, {', '.join(f'{name}=...' for name in required)})."
                )
            used = {name: members[name] for name in (*required, *optional) if name in members}
            sizes = (
                _bytes_needed(archive.open(m), f"{name} in {file}") for name, m in used.items()
            )
            _require_room(file, sum(sizes))
            return {name: np.lib.format.read_array(archive.open(m)) for name, m in used.items()}
    except _FORMAT_ERRORS as error:
        raise UserError(
            f"{file} cannot be read as NumPy arrays ({cause(error)}). Save it with np.savez."
        ) from error


def read_rows(file: Path, at_once: int | None) -> Iterator[np.ndarray]:
    """The array x, in parts of so many rows if it is larger and its layout allows."""
    with ExitStack() as stack:
        shape, rows = tuple[int, ...](), None
        with suppress(*_FORMAT_ERRORS, KeyError):  # which reading it whole will explain
            shape, rows = _mapped(file) if file.suffix.lower() == ".npy" else _streamed(file, stack)
        if not (rows and at_once and len(shape) > 1 and shape[0] > max(at_once, _LARGEST_SIDE)):
            yield read_arrays(file, ("x",))["x"]
            return
        for start in range(0, shape[0], at_once):
            with readable(file, "NumPy arrays"):
                part = rows(start, min(at_once, shape[0] - start))
            yield part


def _mapped(file: Path) -> tuple[tuple[int, ...], Rows | None]:
    array = np.lib.format.open_memmap(file, "r")
    return array.shape, lambda start, count: np.array(array[start : start + count])


def _streamed(file: Path, stack: ExitStack) -> tuple[tuple[int, ...], Rows | None]:
    archive = stack.enter_context(zipfile.ZipFile(file))
    names = archive.namelist()
    member = names[0] if len(names) == 1 else {_key(name): name for name in names}["x"]
    shape, is_by_column, dtype = _header(stream := stack.enter_context(archive.open(member)))

    def rows(_: int, count: int) -> np.ndarray:
        content = bytearray(stream.read(count * math.prod(shape[1:]) * dtype.itemsize))
        return np.frombuffer(content, dtype).reshape(count, *shape[1:])

    return shape, None if is_by_column else rows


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
    if not -_FLOAT_LIMIT <= low <= high <= _FLOAT_LIMIT:
        row = (np.abs(array.reshape(len(array), -1)).astype(float) <= _FLOAT_LIMIT).all(1).argmin()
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
    given, own = array.shape, shape[::-1] if is_time_first else shape
    if given == own or (len(given) == 2 and shape[0] == 1 and given[1] == shape[1]):
        array = array.reshape(-1, *own)  # a single series, or some of a single channel
    if array.shape[1:] != own:
        raise UserError(
            f"{source} has the shape {given}, but each input must have the shape {own}."
        )
    values = as_inputs(array, source)[:, 0]
    return np.ascontiguousarray(values.swapaxes(1, 2) if is_time_first else values, np.float32)


def _key(member: str) -> str:
    """Keras and scikit-learn users write x_train and X."""
    return member.removesuffix(".npy").lower().removesuffix("_train")


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    formats = np.lib.format
    read = formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
    return read(stream)


def _bytes_needed(stream: IO[bytes], source: str) -> int:
    shape, _, dtype = _header(stream)
    if dtype.hasobject:
        raise UserError(
            f"{source} holds Python objects, which uqbench never unpickles. Convert it first, "
            "with .astype(str) for labels or .astype(float) for inputs."
        )
    is_pixels = dtype == np.uint8 and len(shape) > 2
    return math.prod(shape) * (1 if is_pixels else max(dtype.itemsize, 4))


def _require_room(file: Path, n_bytes: int) -> None:
    require_memory(_COPIES * n_bytes, f"Reading {file}", "Give it fewer examples.")
