"""A user's images in one folder per class, with or without folders for the splits above them."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from uqbench.core.data import Augmentation, Data, Evaluated
from uqbench.core.options import Size
from uqbench.data.readers.inputs import existing_path
from uqbench.data.user.base import ExampleIndex, UserData, with_file_names
from uqbench.data.user.dependence.from_images import dependence_in_images
from uqbench.data.user.dependence.search import RowDependence
from uqbench.data.user.folder_layout import (
    ClassLevel,
    Placement,
    place_images,
    require_unambiguous_classes,
)
from uqbench.data.user.image_format import ImageFormat, read_descriptors
from uqbench.runtime.image_files import (
    describe_skipped,
    find_files,
    images_among,
    is_image,
    relative_name,
)
from uqbench.runtime.masks import describe_masks, find_masks
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

_ANNOTATION_SUFFIXES = (".csv", ".json", ".md", ".py", ".txt", ".xml", ".yaml", ".yml")
_MIN_CLASS_SIZE = 5  # files, for a folder to look like a class


class _Listing(NamedTuple):
    """The images of a folder, before any is decoded."""

    files: list[Path]  # in the order of their ids
    example_index: ExampleIndex
    notes: list[Notice]


@dataclass(frozen=True, kw_only=True)
class ImageFolder(UserData):
    """A folder of class folders. conf/dataset/image_folder.yaml explains the options."""

    size: Size | Literal["auto"]
    flip: bool
    class_level: ClassLevel = "auto"
    group: str | None = "auto"  # or a regular expression over each file's path

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        root = self.location
        files, example_index, notes = self._list_images(root)
        dependence = self._find_groups(files, example_index, root, data_dir)
        example_index = replace(example_index, dependence=dependence)
        splits, class_names = self.split_ids(example_index, evaluate)
        splits = with_file_names(splits, _relative_names(files, root))

        image_format = ImageFormat.fit([files[row] for row in splits["train"].ids], self.size)
        data = image_format.as_data(files, splits, class_names, data_dir)
        summary = Notice(
            "read_images",
            "Read {count:counted image} from {root}, as {form}.",
            count=len(files),
            root=str(root),
            form=str(image_format),
        )
        data = replace(
            self.with_split_details(data, example_index),
            augmentation=Augmentation(flip=self.flip),
            notes=(summary, *notes, *dependence.notes),
        )
        if evaluate == "test":
            for name, path in self.test_files.items():
                data = self._with_test_folder(data, name, path, image_format, data_dir)
        return data

    def _with_test_folder(
        self, data: Data, name: str, path: str, image_format: ImageFormat, data_dir: Path
    ) -> Data:
        """Add a folder of classes as the split `name`. Any splits within it count as one."""
        root = existing_path(path)
        placements, notes = self._place_images(root)
        files = list(placements)
        classes = np.array([placement.class_name for placement in placements.values()])
        split, note = self.index_test_set(str(root), classes, data.class_names)
        splits = with_file_names({name: split}, _relative_names(files, root))
        decoded = image_format.as_data(files, splits, data.class_names, data_dir)
        return replace(
            data,
            splits=data.splits | decoded.splits,
            notes=(*data.notes, note, *notes),
            warnings=(*data.warnings, *decoded.warnings),
        )

    @property
    def _group_pattern(self) -> str | None:
        return None if self.group == "auto" else self.group

    def _find_files(self, root: Path) -> list[Path]:
        """Return the files in a folder, but for those of a further test set that lies within it."""
        if not root.is_dir():
            raise UserError(f"{root} is a file. dataset=image_folder needs a folder of classes.")
        files = find_files(root)
        for path in self.test_files.values():
            folder = Path(path).expanduser().resolve()
            if root.resolve() in folder.parents:
                inside = root / folder.relative_to(root.resolve())
                files = [file for file in files if not file.is_relative_to(inside)]
        return files

    def _place_images(self, root: Path) -> tuple[dict[Path, Placement], list[Notice]]:
        """Find each image's class and split, and leave out masks and other files."""
        all_files = self._find_files(root)
        placements = place_images(images_among(all_files), root, self.class_level)
        if not placements:
            raise UserError(f"{root} has no class folders with images, such as {root}/cat/1.jpg.")
        notes = []
        if skipped := [file for file in all_files if file not in placements]:
            _require_no_lost_class(skipped, placements)
            notes.append(describe_skipped(skipped, root))
        classes = {file: (split, name) for file, (split, name, _) in placements.items()}
        if masks := find_masks(classes, root):
            placements = {file: placements[file] for file in placements if file not in masks}
            notes.append(describe_masks(masks, root))
        return placements, notes

    def _list_images(self, root: Path) -> _Listing:
        """List the images of the main folder, with the splits that its subfolders give."""
        placements, notes = self._place_images(root)
        if self.class_level == "auto" and not self._group_pattern:
            require_unambiguous_classes(placements, root)

        splits = np.array([placement.split for placement in placements.values()])
        predefined = {
            name: np.flatnonzero(splits == name) for name in ("test", "val") if name in splits
        }
        if list(predefined) == ["val"] and not self.test_path:
            predefined = {"test": predefined["val"]}
            text = "No test folder has classes, so the validation folder serves as the test set."
            notes.append(Notice("val_folder_is_test", text))
        class_of_file = [placement.class_name for placement in placements.values()]
        class_names, labels = np.unique(class_of_file, return_inverse=True)
        example_index = ExampleIndex(labels, tuple(class_names.tolist()), predefined)
        return _Listing(list(placements), example_index, notes)

    def _find_groups(
        self, files: Sequence[Path], example_index: ExampleIndex, root: Path, data_dir: Path
    ) -> RowDependence:
        """Group the files by the pattern in their paths, or with group=auto, as near-copies."""
        if self._group_pattern:
            groups = groups_in_paths(_relative_names(files, root).tolist(), self._group_pattern)
            return RowDependence(groups, group_name="their paths")
        if not self.group:
            return RowDependence()
        descriptors = read_descriptors(files, data_dir, self.size)
        test_ids = example_index.predefined.get("test")
        return dependence_in_images(descriptors, example_index.labels, test_ids)


def _relative_names(files: Sequence[Path], root: Path) -> np.ndarray:
    return np.array([relative_name(file, root) for file in files])


def groups_in_paths(paths: Sequence[str], pattern: str) -> np.ndarray:
    """Group the files by what the pattern captures in their paths, or else by all it matches."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UserError(f"dataset.group={pattern} is no regular expression: {error}.") from error
    numbers: dict[Hashable, int] = {}
    groups = []
    for path in paths:
        match = expression.search(path)
        if match is None:
            raise UserError(
                f"dataset.group={pattern} does not match {path}. For a folder, it is a regular "
                "expression that finds the group's name in each image's path."
            )
        name = match.groups() or match[0]
        groups.append(numbers.setdefault(name, len(numbers)))
    return np.array(groups)


def _require_no_lost_class(skipped: Sequence[Path], placements: Mapping[Path, Placement]) -> None:
    """Stop at a folder that looks like a class, but holds only files of an unknown format."""
    class_sizes = Counter(placement.class_folder for placement in placements.values())
    parents_of_classes = {folder.parent for folder in class_sizes}
    counts: Counter[tuple[Path, str]] = Counter()
    for file in skipped:
        if is_image(file) or file.suffix.lower() in _ANNOTATION_SUFFIXES:
            continue
        for folder in file.parents:
            if folder.parent in parents_of_classes and folder not in class_sizes:
                counts[folder, file.suffix] += 1
    for (folder, suffix), count in counts.items():
        if count >= max(_MIN_CLASS_SIZE, min(class_sizes.values()) / 2):
            raise UserError(
                f"{folder} looks like a class, but its {count:,} {suffix} files cannot be read as "
                "images. Convert them to PNG or JPEG, or move the folder away."
            )
