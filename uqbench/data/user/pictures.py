"""A user's image files as inputs, at the size, colours and depth of the training images."""

import math
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import FileLock
from PIL import Image

from uqbench.core.data import Data, Preprocessing, Split
from uqbench.data.readers import images
from uqbench.data.readers.depth import Depth, deep_values, depth_of
from uqbench.data.user.dependence.signals import THUMBNAIL, signals_of
from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path
from uqbench.system.fingerprint import digest
from uqbench.system.memory import require_memory
from uqbench.system.revisions import code_versions

_LARGEST_AUTO_SIDE = 224
_SAMPLE = 200
_MAPPED_FROM_BYTES = 2**28


@dataclass(frozen=True)
class Pictures:
    shape: tuple[int, int, int]
    depth: Depth | None

    @classmethod
    def fit(cls, training: Sequence[Path], size: int | Literal["auto"]) -> "Pictures":
        channels = 1 if all(map(_is_grey, training)) else 3
        sample = _sample(training)
        depth = _depth(sample)
        if size != "auto":
            return cls((channels, size, size), depth)
        width, height = np.median([images.upright_size(file) for file in sample], axis=0)
        shrink = min(1, _LARGEST_AUTO_SIDE / max(width, height))
        return cls((channels, max(1, round(height * shrink)), max(1, round(width * shrink))), depth)

    def __str__(self) -> str:
        channels, height, width = self.shape
        depth = " from {:g} (black) to {:g} (white)".format(*self.depth) if self.depth else ""
        return f"{width}x{height} {'grey' if channels == 1 else 'colour'} pixels{depth}"

    def as_data(
        self,
        files: Sequence[Path],
        splits: dict[str, Split],
        class_names: tuple[str, ...],
        data_dir: Path,
    ) -> Data:
        """Of splits whose ids are places among `files`."""
        store, decoded = data_dir / "decoded", {}
        for name, split in splits.items():
            pixels = _decoded([files[row] for row in split.ids], self.shape, self.depth, store)
            decoded[name] = replace(split, inputs=pixels)
        reading = {"depth": self.depth} if self.depth else {}
        preprocessing = Preprocessing(scale=(255.0,), reading=reading)
        warnings = tuple(images.describe_pages(files))
        return Data(decoded, class_names, "image", preprocessing, warnings=warnings)


def thumbnails_of(files: Sequence[Path], data_dir: Path) -> np.ndarray:
    """Return the vectors that the search for near-copies compares, one for each file."""
    return signals_of(_decoded(files, THUMBNAIL, _depth(_sample(files)), data_dir / "decoded"))


def _sample(files: Sequence[Path]) -> Sequence[Path]:
    return files[:: math.ceil(len(files) / _SAMPLE)]


def _depth(files: Sequence[Path]) -> Depth | None:
    return depth_of(values for values in map(_deep, files) if values is not None)


def _deep(file: Path) -> np.ndarray | None:
    with images.opened(file) as picture:
        return deep_values(picture)


def _is_grey(file: Path) -> bool:
    with images.opened(file) as picture:
        return picture.mode != "P" and Image.getmodebase(picture.mode) == "L"


def _decoded(
    files: Sequence[Path], shape: tuple[int, ...], depth: Depth | None, store: Path
) -> np.ndarray:
    """Decoded on first use and kept in `store`, until a file changes."""
    shape = (len(files), *shape)
    size, fix = math.prod(shape), "Lower dataset.size, or set data_dir to a folder with room."
    writable = os.access(next(p for p in (store, *store.absolute().parents) if p.exists()), os.W_OK)
    if not files or not writable:
        require_memory(size, f"Decoding {len(files):,} images without a writable data_dir", fix)
        images.decode(files, pixels := np.empty(shape, np.uint8), depth)
        return pixels

    stamps = [(str(f.absolute()), (stat := f.stat()).st_size, stat.st_mtime_ns) for f in files]
    target = store / f"{digest(stamps, shape, depth, code_versions(images.__name__))}.npy"
    store.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not (target.is_file() and target.stat().st_size > size):
            if size > (free := shutil.disk_usage(store).free):
                raise UserError(
                    f"{len(files):,} decoded images need {size / 1e9:,.1f} GB, and {store} has "
                    f"{free / 1e9:,.1f} GB free. {fix}"
                )
            with atomic_path(target) as partial:
                images.decode(
                    files, np.lib.format.open_memmap(partial, "w+", np.uint8, shape), depth
                )
    # Copy-on-write, since torch would copy a read-only array into memory.
    return np.load(target, mmap_mode="c" if size >= _MAPPED_FROM_BYTES else None)
