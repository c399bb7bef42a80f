"""Decoded photos that stay on the disk, so that memory does not grow with their number."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from uqbench.system.errors import UserError

HOW_TO_MAKE_ROOM = "Lower dataset.size, or set data_dir to a folder with room."
_MIN_STORED_BYTES = 2**25
_MIN_STORED_IMAGE_BYTES = 2**14  # smaller images would spend most of their time being opened
_MIN_MAPPED_BYTES = 2**28


class StoredImages(NDArrayOperatorsMixin):
    """A stand-in for a uint8 array [N, C, H, W], each of whose rows is the end of a file.

    Splits and folds take rows of it, and a frozen encoder reads a few at a time. Neither loads the
    others. Any other use, such as training a network, turns it into a real array once.
    """

    dtype = np.dtype(np.uint8)
    ndim = 4

    def __init__(self, files: Sequence[Path], image_shape: tuple[int, ...]) -> None:
        self._files = np.array(files, object)
        self.shape = (len(files), *image_shape)
        self.size = self.nbytes = math.prod(self.shape)
        self._image_bytes = math.prod(image_shape)

    @classmethod
    def of(cls, files: Sequence[Path], image_shape: tuple[int, ...]) -> np.ndarray:
        """Return the stand-in for many large images, and else a real array."""
        images = cls(files, image_shape)
        if images.nbytes < _MIN_STORED_BYTES or images._image_bytes < _MIN_STORED_IMAGE_BYTES:
            return images._array
        return cast(np.ndarray, images)

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self._read, self._files)

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, int | np.integer):
            return self._read(self._files[rows])
        if isinstance(rows, slice) or (not isinstance(rows, tuple) and np.ndim(rows) == 1):
            return self.of(self._files[rows].tolist(), self.shape[1:])
        return self._array[rows]

    def __array__(self, dtype: type | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self._array, name)

    def __reduce__(self) -> tuple[type["StoredImages"], tuple[object, ...]]:
        return StoredImages, (self._files.tolist(), self.shape[1:])

    def _read(self, file: Path) -> np.ndarray:
        image = np.empty(self.shape[1:], np.uint8)
        with file.open("rb") as stream:
            stream.seek(-self._image_bytes, os.SEEK_END)
            stream.readinto(image.data)
        return image

    @cached_property
    def _array(self) -> np.ndarray:
        """All images. Many are mapped from one file, so that they may exceed memory."""
        if self.nbytes < _MIN_MAPPED_BYTES:
            return np.fromiter(self, (np.uint8, self.shape[1:]), len(self))
        folder = self._files[0].parent
        require_disk_space(self.nbytes, len(self), folder)
        with tempfile.TemporaryFile(dir=folder) as stream:  # which lasts as long as its map
            stream.writelines(image.data for image in self)
            stream.flush()
            # Copy-on-write, since torch would copy a read-only array into memory.
            return np.asarray(np.memmap(stream, np.uint8, "c", shape=self.shape))


def require_disk_space(n_bytes: int, n_images: int, folder: Path) -> None:
    """Refuse to decode images that the folder has no room for."""
    free = shutil.disk_usage(folder).free
    if n_bytes > free:
        raise UserError(
            f"{n_images:,} decoded images need {n_bytes / 1e9:,.1f} GB, and {folder} has "
            f"{free / 1e9:,.1f} GB free. {HOW_TO_MAKE_ROOM}"
        )
