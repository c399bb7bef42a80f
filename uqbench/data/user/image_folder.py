"""Images in one folder per class, with or without folders for the splits above them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from uqbench.core.data import Augmentation, Data, Evaluated
from uqbench.core.options import Size
from uqbench.data.readers import images
from uqbench.data.user.base import Catalogue, UserData
from uqbench.data.user.copies import copies_of_files
from uqbench.data.user.pictures import Pictures
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed

_SPLIT_FOLDERS = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class ImageFolder(UserData):
    size: Size | Literal["auto"]
    flip: bool

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        root = self.location
        if not root.is_dir():
            raise UserError(f"{root} is a file. dataset=image_folder needs a folder of classes.")
        files, catalogue, notes = _survey(root)
        catalogue = catalogue.tied_by(copies_of_files(files))
        splits, names = self.plan(catalogue, evaluate)
        pictures = Pictures.fit([files[row] for row in splits["train"].ids], self.size)
        note = f"Read {counted(len(files), 'image')} from {root}, as {pictures}."
        data = catalogue.describe(pictures.as_data(files, splits, names, data_dir))
        return replace(data, augmentation=Augmentation(flip=self.flip), notes=(note, *notes))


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

    names, labels = np.unique(
        [images.as_text(paths[file][depth]) for file in files], return_inverse=True
    )
    if not split_of and {"train", "test"} <= {_SPLIT_FOLDERS.get(name.lower()) for name in names}:
        raise UserError(f"The folders {listed(names)} in {root} need one folder per class inside.")
    homes = np.array([split_of.get(paths[file][0], "train") for file in files])
    given = {name: np.flatnonzero(homes == name) for name in ("test", "val") if name in homes}
    return files, Catalogue(labels, tuple(names.tolist()), given), notes
