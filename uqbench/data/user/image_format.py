"""Decode a user's image files at the size, colours and depth of the training images, just once."""

import math
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import FileLock
from PIL import Image

from uqbench.core.data import Data, Preprocessing, Split
from uqbench.data.readers import images
from uqbench.data.readers.depth import Depth, deep_values, infer_depth
from uqbench.data.user.dependence.signals import THUMBNAIL_SHAPE, to_signals
from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path
from uqbench.system.fingerprint import digest
from uqbench.system.memory import require_memory
from uqbench.system.revisions import code_versions

_MAX_AUTO_SIDE = 224
_SAMPLE_SIZE = 200
_MIN_MAPPED_BYTES = 2**28
_HOW_TO_MAKE_ROOM = "Lower dataset.size, or set data_dir to a folder with room."


@dataclass(frozen=True)
class ImageFormat:
    """The form that all images of a data set are decoded to."""

    shape: tuple[int, int, int]  # channels, height and width
    depth: Depth | None

    @classmethod
    def fit(cls, training: Sequence[Path], size: int | Literal["auto"]) -> "ImageFormat":
        """Take the form from the training images. With size="auto", it has their median sides."""
        channels = 1 if all(map(_is_grey, training)) else 3
        sample = _sample(training)
        depth = infer_depth(_deep_images(sample))
        if size != "auto":
            return cls((channels, size, size), depth)
        width, height = np.median([images.upright_size(file) for file in sample], axis=0)
        shrink = min(1, _MAX_AUTO_SIDE / max(width, height))
        return cls((channels, max(1, round(height * shrink)), max(1, round(width * shrink))), depth)

    def __str__(self) -> str:
        channels, height, width = self.shape
        description = f"{width}x{height} {'grey' if channels == 1 else 'colour'} pixels"
        if self.depth is None:
            return description
        black, white = self.depth
        return f"{description} from {black:g} (black) to {white:g} (white)"

    def as_data(
        self,
        files: Sequence[Path],
        splits: dict[str, Split],
        class_names: tuple[str, ...],
        data_dir: Path,
    ) -> Data:
        """Decode the images of each split, whose ids are indices into `files`."""
        decoded = {
            name: replace(split, inputs=self.decode([files[row] for row in split.ids], data_dir))
            for name, split in splits.items()
        }
        preprocessing = Preprocessing(scale=(255.0,))
        if self.depth:
            preprocessing = replace(preprocessing, reading={"depth": self.depth})
        warnings = tuple(images.describe_pages(files))
        return Data(decoded, class_names, "image", preprocessing, warnings=warnings)

    def decode(self, files: Sequence[Path], data_dir: Path) -> np.ndarray:
        """Return the images as uint8 [N, *shape]. data_dir keeps them until a file changes."""
        shape = (len(files), *self.shape)
        n_bytes = math.prod(shape)
        folder = data_dir / "decoded"
        if not files or not _is_writable(folder):
            action = f"Decoding {len(files):,} images without a writable data_dir"
            require_memory(n_bytes, action, _HOW_TO_MAKE_ROOM)
            pixels = np.empty(shape, np.uint8)
            images.decode(files, pixels, self.depth)
            return pixels

        key = digest(list(map(_stamp, files)), shape, self.depth, code_versions(images.__name__))
        cached = folder / f"{key}.npy"
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(cached.with_suffix(".lock")):
            if not (cached.is_file() and cached.stat().st_size > n_bytes):
                _require_disk_space(n_bytes, len(files), folder)
                with atomic_path(cached) as partial:
                    pixels = np.lib.format.open_memmap(partial, "w+", np.uint8, shape)
                    images.decode(files, pixels, self.depth)
                    del pixels  # which closes the file before it is moved
        # Copy-on-write, since torch would copy a read-only array into memory.
        return np.load(cached, mmap_mode="c" if n_bytes >= _MIN_MAPPED_BYTES else None)


def read_thumbnails(files: Sequence[Path], data_dir: Path) -> np.ndarray:
    """Return the vectors that the search for near-copies compares, one for each file."""
    depth = infer_depth(_deep_images(_sample(files)))
    return to_signals(ImageFormat(THUMBNAIL_SHAPE, depth).decode(files, data_dir))


def _sample(files: Sequence[Path]) -> Sequence[Path]:
    return files[:: math.ceil(len(files) / _SAMPLE_SIZE)]


def _deep_images(files: Sequence[Path]) -> Iterator[np.ndarray]:
    """Yield the pixels of those images that have more than eight bits."""
    for file in files:
        with images.open_image(file) as picture:
            values = deep_values(picture)
        if values is not None:
            yield values


def _is_grey(file: Path) -> bool:
    with images.open_image(file) as picture:
        return picture.mode != "P" and Image.getmodebase(picture.mode) == "L"


def _stamp(file: Path) -> tuple[str, int, int]:
    """Return what changes when a file does: its path, its size and the time of its last edit."""
    stat = file.stat()
    return str(file.absolute()), stat.st_size, stat.st_mtime_ns


def _is_writable(folder: Path) -> bool:
    """Return whether a folder can be written to, or made if it does not exist."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return os.access(nearest, os.W_OK)


def _require_disk_space(n_bytes: int, n_images: int, folder: Path) -> None:
    free = shutil.disk_usage(folder).free
    if n_bytes > free:
        raise UserError(
            f"{n_images:,} decoded images need {n_bytes / 1e9:,.1f} GB, and {folder} has "
            f"{free / 1e9:,.1f} GB free. {_HOW_TO_MAKE_ROOM}"
        )
