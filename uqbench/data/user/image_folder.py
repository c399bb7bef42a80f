"""Images in one folder per class, with or without folders for the splits above them."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from uqbench.core.data import Augmentation, Data, Evaluated
from uqbench.core.options import Size
from uqbench.data.readers import images
from uqbench.data.readers.masks import describe_masks, find_masks
from uqbench.data.user.base import Catalogue, UserData
from uqbench.data.user.dependence.rows import Rows
from uqbench.data.user.dependence.search import RowDependence, find_dependence
from uqbench.data.user.folder_layout import ClassLevel, Placement, place_images, require_one_reading
from uqbench.data.user.pictures import Pictures, thumbnails_of
from uqbench.system.errors import UserError
from uqbench.system.wording import counted

_ANNOTATIONS = (".csv", ".json", ".md", ".py", ".txt", ".xml", ".yaml", ".yml")
_LEAST_CLASS_SIZE = 5


@dataclass(frozen=True, kw_only=True)
class ImageFolder(UserData):
    size: Size | Literal["auto"]
    flip: bool
    class_level: ClassLevel = "auto"
    group: str | None = "auto"  # or a regular expression over each file's path

    @property
    def _pattern(self) -> str | None:
        return None if self.group == "auto" else self.group

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        root = self.location
        if not root.is_dir():
            raise UserError(f"{root} is a file. dataset=image_folder needs a folder of classes.")
        files, catalogue, notes = _survey(root, self.class_level, has_groups=bool(self._pattern))
        if self._pattern:
            paths = [images.as_text(file.relative_to(root).as_posix()) for file in files]
            groups = groups_in_paths(paths, self._pattern)
            catalogue = replace(
                catalogue, dependence=RowDependence(groups, group_name="their paths")
            )
        elif self.group:
            rows = Rows(catalogue.labels, signals=thumbnails_of(files, data_dir))
            dependence = find_dependence(rows, RowDependence(), seeks_times=False)
            catalogue = replace(catalogue, dependence=dependence)
            notes += dependence.notes
        splits, names = self.plan(catalogue, evaluate)
        pictures = Pictures.fit([files[row] for row in splits["train"].ids], self.size)
        note = f"Read {counted(len(files), 'image')} from {root}, as {pictures}."
        data = catalogue.describe(pictures.as_data(files, splits, names, data_dir))
        return replace(data, augmentation=Augmentation(flip=self.flip), notes=(note, *notes))


def groups_in_paths(paths: list[str], pattern: str) -> np.ndarray:
    """Number the files by what the pattern captures in their paths, or else by all it matches."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UserError(f"dataset.group={pattern} is no regular expression: {error}.") from error
    numbers: dict[object, int] = {}
    groups = []
    for path in paths:
        if not (match := expression.search(path)):
            raise UserError(
                f"dataset.group={pattern} does not match {path}. For a folder, it is a regular "
                "expression that finds the group's name in each image's path."
            )
        groups.append(numbers.setdefault(match.groups() or match[0], len(numbers)))
    return np.array(groups)


def _survey(
    root: Path, class_level: ClassLevel, has_groups: bool
) -> tuple[list[Path], Catalogue, list[str]]:
    """Return the images in the order of their ids, their classes and splits, and any notes."""
    all_files = images.find_files(root)
    placements = place_images(images.images_among(all_files), root, class_level)
    if not placements:
        raise UserError(f"{root} has no class folders with images, such as {root}/cat/1.jpg.")
    notes = []
    if strays := [file for file in all_files if file not in placements]:
        _require_no_lost_class(strays, placements)
        notes.append(images.describe_strays(strays, root))
    classes = {file: (at.split, at.class_name) for file, at in placements.items()}
    if masks := find_masks(classes, root):
        placements = {file: at for file, at in placements.items() if file not in masks}
        notes.append(describe_masks(sorted(masks), root))
    if class_level == "auto" and not has_groups:
        require_one_reading(placements, root)

    names, labels = np.unique([at.class_name for at in placements.values()], return_inverse=True)
    splits = np.array([at.split for at in placements.values()])
    given = {name: np.flatnonzero(splits == name) for name in ("test", "val") if name in splits}
    if list(given) == ["val"]:
        given = {"test": given["val"]}
        notes.append("No test folder has classes, so the validation folder serves as the test set.")
    return list(placements), Catalogue(labels, tuple(names.tolist()), given), notes


def _require_no_lost_class(strays: list[Path], placements: dict[Path, Placement]) -> None:
    """Stop at a folder that looks like a class, but holds only files of an unknown format."""
    sizes = Counter(at.class_folder for at in placements.values())
    parents = {folder.parent for folder in sizes}
    counts = Counter(
        (folder, file.suffix)
        for file in strays
        if not images.is_image(file) and file.suffix.lower() not in _ANNOTATIONS
        for folder in file.parents
        if folder.parent in parents and folder not in sizes
    )
    for (folder, suffix), count in counts.items():
        if count >= max(_LEAST_CLASS_SIZE, min(sizes.values()) / 2):
            raise UserError(
                f"{folder} looks like a class, but its {count:,} {suffix} files cannot be read as "
                "images. Convert them to PNG or JPEG, or move the folder away."
            )
