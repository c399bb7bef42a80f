"""Read arrays from NumPy's files, without ever unpickling."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from uqbench.system.errors import UserError, cause
from uqbench.system.memory import require_memory
from uqbench.system.wording import listed

_COPIES_IN_MEMORY = 3  # as read, as float32, and split
_FORMAT_ERRORS = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, IsADirectoryError)
_MAX_ROWS_OF_ONE_INPUT = 1024  # an array with no more rows may be a single image or series


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran_order: bool
    dtype: np.dtype


def read_arrays(
    file: Path, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> dict[str, np.ndarray]:
    """Return the required arrays of a file, and those optional ones that it has.

    A name matches in any case, and with `_train` at its end.
    """
    with _open_arrays(file, required, optional) as streams:
        n_bytes = 0
        for name, stream in streams.items():
            shape, _, dtype = _read_header(stream, f"{name} in {file}")
            stays_bytes = dtype == np.uint8 and len(shape) > 2  # all else becomes float32
            n_bytes += math.prod(shape) * (1 if stays_bytes else max(dtype.itemsize, 4))
            stream.seek(0)
        require_memory(_COPIES_IN_MEMORY * n_bytes, f"Reading {file}", "Give it fewer examples.")
        return {name: npy.read_array(stream) for name, stream in streams.items()}


def read_rows(file: Path, rows_at_once: int | None) -> Iterator[np.ndarray]:
    """Yield the array x in parts of so many rows, or whole if it is small or its layout says so."""
    with _open_arrays(file, ("x",)) as streams:
        shape, is_fortran_order, dtype = _read_header(streams["x"], str(file))
        is_npy = file.suffix.lower() == ".npy"
        can_be_cut = len(shape) > 1 and (is_npy or not is_fortran_order)
        if (
            not rows_at_once
            or not can_be_cut
            or shape[0] <= max(rows_at_once, _MAX_ROWS_OF_ONE_INPUT)
        ):
            yield read_arrays(file, ("x",))["x"]
            return
        for start in range(0, shape[0], rows_at_once):
            if is_npy:
                yield np.array(npy.open_memmap(file, "r")[start : start + rows_at_once])
            else:
                part_shape = (min(rows_at_once, shape[0] - start), *shape[1:])
                content = streams["x"].read(math.prod(part_shape) * dtype.itemsize)
                yield np.frombuffer(bytearray(content), dtype).reshape(part_shape)


@contextmanager
def _open_arrays(
    file: Path, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> Iterator[dict[str, IO[bytes]]]:
    """Open a stream for each array. A .npy file, or an archive of one array, may stand for x."""
    needs_only_x = required == ("x",)
    try:
        with ExitStack() as stack:
            if needs_only_x and file.suffix.lower() == ".npy":
                yield {"x": stack.enter_context(file.open("rb"))}
                return
            archive = stack.enter_context(zipfile.ZipFile(file))
            members = {_array_name(member): member for member in archive.namelist()}
            if needs_only_x and len(members) == 1:
                members = {"x": archive.namelist()[0]}
            if absent := [name for name in required if name not in members]:
                raise UserError(
                    f"{file} has no array {absent[0]}, only: {listed(members)}. Save it with "
                    f"np.savez(FILE, {', '.join(f'{name}=...' for name in required)})."
                )
            names = [name for name in (*required, *optional) if name in members]
            yield {name: stack.enter_context(archive.open(members[name])) for name in names}
    except _FORMAT_ERRORS as error:
        raise UserError(
            f"{file} cannot be read as NumPy arrays ({cause(error)}). Save it with np.savez."
        ) from error


def _array_name(member: str) -> str:
    """Return the name that an archive's member goes by, which is x for X and x_train too."""
    return member.removesuffix(".npy").lower().removesuffix("_train")


def _read_header(stream: IO[bytes], source: str) -> _Header:
    if npy.read_magic(stream) == (1, 0):
        header = _Header(*npy.read_array_header_1_0(stream))
    else:
        header = _Header(*npy.read_array_header_2_0(stream))
    if header.dtype.hasobject:
        raise UserError(
            f"{source} holds Python objects, which uqbench never unpickles. Convert it first, "
            "with .astype(str) for labels or .astype(float) for inputs."
        )
    return header
