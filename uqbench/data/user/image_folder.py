"""Images in one folder per class, with or without folders for the splits above them."""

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

from uqbench.core.data import Augmentation, Data, Evaluated, Preprocessing
from uqbench.core.options import Size
from uqbench.data.readers import images
from uqbench.data.user.base import Catalogue, UserData
from uqbench.system.code.marks import code_marks
from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path
from uqbench.system.fingerprint import digest
from uqbench.system.memory import require_memory
from uqbench.system.wording import counted, listed

_SPLIT_FOLDERS = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
_LARGEST_AUTO_SIDE = 224
_SIZE_SAMPLE = 200
_MAPPED_FROM_BYTES = 2**28


@dataclass(frozen=True, kw_only=True)
class ImageFolder(UserData):
    size: Size | Literal["auto"]
    flip: bool

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        root = self.location
        if not root.is_dir():
            raise UserError(f"{root} is a file. dataset=image_folder needs a folder of classes.")
        files, catalogue, notes = _survey(root)
        splits, names = self.plan(catalogue, evaluate)
        shape = self._shape([files[row] for row in splits["train"].ids])
        for name, split in splits.items():
            pixels = _decoded([files[row] for row in split.ids], shape, data_dir / "decoded")
            splits[name] = replace(split, inputs=pixels)
        form = f"{shape[2]}x{shape[1]} {'grey' if shape[0] == 1 else 'colour'} pixels"
        return Data(
            splits,
            names,
            "image",
            Preprocessing(scale=(255.0,)),
            Augmentation(flip=self.flip),
            notes=(f"Read {counted(len(files), 'image')} from {root}, as {form}.", *notes),
        )

    def _shape(self, training: Sequence[Path]) -> tuple[int, int, int]:
        channels = 1 if all(map(_is_grey, training)) else 3
        if self.size != "auto":
            return channels, self.size, self.size
        sample = training[:: math.ceil(len(training) / _SIZE_SAMPLE)]
        width, height = np.median([images.upright_size(file) for file in sample], axis=0)
        shrink = min(1, _LARGEST_AUTO_SIDE / max(width, height))
        return channels, max(1, round(height * shrink)), max(1, round(width * shrink))


def _survey(root: Path) -> tuple[list[Path], Catalogue, list[str]]:
    """The images in the order of their ids, their classes and splits, and notes on the rest."""
    found = images.find_files(root)
    paths = {file: file.relative_to(root).parts for file in found if images.is_image(file)}
    tops = {parts[0] for parts in paths.values() if len(parts) > 2}
    split_of = {top: _SPLIT_FOLDERS[top.lower()] for top in tops if top.lower() in _SPLIT_FOLDERS}
    notes = []
    if "train" not in split_of.values():
        split_of = {}
    elif "val" in split_of.values() and "test" not in split_of.values():
        split_of = {top: "test" if name == "val" else name for top, name in split_of.items()}
        notes.append("No test folder has classes, so the validation folder serves as the test set.")
    depth = 1 if split_of else 0  # of the class folders
    files = [
        file
        for file, parts in paths.items()
        if len(parts) > depth + 1 and (not split_of or parts[0] in split_of)
    ]
    if not files:
        raise UserError(f"{root} has no class folders with images, such as {root}/cat/1.jpg.")
    if strays := sorted(set(found) - set(files)):
        notes.append(images.describe_strays(strays, root))

    names, labels = np.unique([paths[file][depth] for file in files], return_inverse=True)
    if not split_of and {"train", "test"} <= {_SPLIT_FOLDERS.get(name.lower()) for name in names}:
        raise UserError(f"The folders {listed(names)} in {root} need one folder per class inside.")
    homes = np.array([split_of.get(paths[file][0], "train") for file in files])
    given = {name: np.flatnonzero(homes == name) for name in ("test", "val") if name in homes}
    return files, Catalogue(labels, tuple(names.tolist()), given), notes


def _is_grey(file: Path) -> bool:
    with images.opened(file) as picture:
        return picture.mode != "P" and Image.getmodebase(picture.mode) == "L"


def _decoded(files: Sequence[Path], shape: tuple[int, ...], store: Path) -> np.ndarray:
    """Decoded on first use and kept in `store`, until a file changes."""
    shape = (len(files), *shape)
    size, fix = math.prod(shape), "Lower dataset.size, or set data_dir to a folder with room."
    writable = os.access(next(p for p in (store, *store.absolute().parents) if p.exists()), os.W_OK)
    if not files or not writable:
        require_memory(size, f"Decoding {len(files):,} images without a writable data_dir", fix)
        return images.decode(files, np.empty(shape, np.uint8))

    stamps = [(str(f.absolute()), (stat := f.stat()).st_size, stat.st_mtime_ns) for f in files]
    target = store / f"{digest(stamps, shape, code_marks(images.__name__))}.npy"
    store.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not (target.is_file() and target.stat().st_size > size):
            if size > (free := shutil.disk_usage(store).free):
                raise UserError(
                    f"{len(files):,} decoded images need {size / 1e9:,.1f} GB, and {store} has "
                    f"{free / 1e9:,.1f} GB free. {fix}"
                )
            with atomic_path(target) as partial:
                images.decode(files, np.lib.format.open_memmap(partial, "w+", np.uint8, shape))
    # Copy-on-write, since torch would copy a read-only array into memory.
    return np.load(target, mmap_mode="c" if size >= _MAPPED_FROM_BYTES else None)
