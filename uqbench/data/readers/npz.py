"""Arrays from NumPy's files, which are never unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from uqbench.system.errors import UserError, cause
from uqbench.system.memory import require_memory
from uqbench.system.wording import listed

_COPIES = 3  # as read, as float32, and split
_FORMAT_ERRORS = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, IsADirectoryError)
_LARGEST_SIDE = 1024  # fewer rows may be those of a single input


def read_arrays(
    file: Path, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> dict[str, np.ndarray]:
    """By their names in lower case."""
    with _streams(file, required, optional) as streams:
        size = 0
        for name, stream in streams.items():
            shape, _, dtype = _header(stream, f"{name} in {file}")
            is_pixels = dtype == np.uint8 and len(shape) > 2
            size += math.prod(shape) * (1 if is_pixels else max(dtype.itemsize, 4))
            stream.seek(0)
        require_memory(_COPIES * size, f"Reading {file}", "Give it fewer examples.")
        return {name: npy.read_array(stream) for name, stream in streams.items()}


def read_rows(file: Path, at_once: int | None) -> Iterator[np.ndarray]:
    """The array x, in parts of so many rows if it is larger and its layout allows."""
    with _streams(file, ("x",)) as streams:
        shape, is_by_column, dtype = _header(streams["x"], str(file))
        is_large = at_once and len(shape) > 1 and shape[0] > max(at_once, _LARGEST_SIDE)
        is_mapped = file.suffix.lower() == ".npy"
        if not (at_once and is_large) or (is_by_column and not is_mapped):
            yield read_arrays(file, ("x",))["x"]
            return
        for start in range(0, shape[0], at_once):
            if is_mapped:
                yield np.array(npy.open_memmap(file, "r")[start : start + at_once])
            else:
                part = (min(at_once, shape[0] - start), *shape[1:])
                content = streams["x"].read(math.prod(part) * dtype.itemsize)
                yield np.frombuffer(bytearray(content), dtype).reshape(part)


@contextmanager
def _streams(
    file: Path, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> Iterator[dict[str, IO[bytes]]]:
    """A .npy file, or an archive of one array, holds x alone."""
    try:
        with ExitStack() as stack:
            if file.suffix.lower() == ".npy" and required == ("x",):
                yield {"x": stack.enter_context(file.open("rb"))}
                return
            archive = stack.enter_context(zipfile.ZipFile(file))
            members = {_key(name): name for name in archive.namelist()}
            if required == ("x",) and len(members) == 1:
                members = {"x": archive.namelist()[0]}
            if absent := [name for name in required if name not in members]:
                raise UserError(
                    f"{file} has no array {absent[0]}, only: {listed(members)}. Save it with "
                    f"np.savez(FILE, {', '.join(f'{name}=...' for name in required)})."
                )
            used = [name for name in (*required, *optional) if name in members]
            yield {name: stack.enter_context(archive.open(members[name])) for name in used}
    except _FORMAT_ERRORS as error:
        raise UserError(
            f"{file} cannot be read as NumPy arrays ({cause(error)}). Save it with np.savez."
        ) from error


def _key(member: str) -> str:
    """Keras and scikit-learn users write x_train and X."""
    return member.removesuffix(".npy").lower().removesuffix("_train")


def _header(stream: IO[bytes], source: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether it is in Fortran order, and the type."""
    is_first_version = npy.read_magic(stream) == (1, 0)
    header = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(stream)
    if header[2].hasobject:
        raise UserError(
            f"{source} holds Python objects, which uqbench never unpickles. Convert it first, "
            "with .astype(str) for labels or .astype(float) for inputs."
        )
    return header
