"""Work out which folders above an image name its class, and which name its split."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from uqbench.runtime.image_files import decode_name
from uqbench.system.errors import UserError
from uqbench.system.wording import listed

ClassLevel = Literal["auto", 1, 2]  # how deep the class folders lie, below those of the splits
FolderPath = tuple[str, ...]  # the folders between the root and a file

_MIN_IMAGES_PER_CLASS = 3
_MAX_OTHER_FOLDERS = 2  # beside the splits, such as one of unlabelled images
_WORD_IN_ANY_CASE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPLIT_WORD = re.compile(
    r"(?:(train)(?:ing|val)?|(val)(?:id|idation)?|(test)(?:ing)?)(?:set|data)?"
)


class Placement(NamedTuple):
    """The split and the class that an image's folders give it."""

    split: str  # train, val or test
    class_name: str
    class_folder: Path


def place_images(
    files: Sequence[Path], root: Path, class_level: ClassLevel
) -> dict[Path, Placement]:
    """Return the split and the class of each image that lies in a class folder."""
    paths = {file: file.relative_to(root).parts[:-1] for file in files}
    paths = {file: path for file, path in paths.items() if path}
    splits = _top_level_splits(_children(paths.values()), root, class_level)
    if splits:
        class_depths = _class_depths(paths.values(), splits)
    else:
        class_depths = {path[0]: 0 for path in paths.values()}
    if class_level == 2:
        class_depths = {top: depth + 1 for top, depth in class_depths.items()}

    placements = {}
    for file, path in paths.items():
        depth = class_depths.get(path[0])
        if depth is not None and depth < len(path):
            name = unicodedata.normalize("NFC", decode_name(path[depth]))  # macOS splits accents
            folder = root.joinpath(*path[: depth + 1])
            placements[file] = Placement(splits.get(path[0], "train"), name, folder)
    return placements if splits else _with_splits_inside_classes(placements)


def require_unambiguous_classes(placements: Mapping[Path, Placement], root: Path) -> None:
    """Stop where every class has the same subfolders, since those may be the real classes."""
    subfolders: dict[str, set[str]] = defaultdict(set)
    for file, placement in placements.items():
        subfolders[placement.class_name].add(_subfolder(file, placement))
    n_subfolders = sum(map(len, subfolders.values()))
    if len(subfolders) < 2 or len(placements) < _MIN_IMAGES_PER_CLASS * n_subfolders:
        return
    in_every_class = set.intersection(*subfolders.values())
    in_any_class = set.union(*subfolders.values())
    all_images_are_in_one = "" not in in_any_class
    if all_images_are_in_one and len(in_every_class) > max(1, len(in_any_class) / 2):
        raise _ambiguous_classes(root, subfolders, in_every_class)


def _split_named_by(folder: str) -> str | None:
    """Return the split that one word of the name stands for, as in `seg_train` or `TestSet`."""
    splits: set[str] = set()
    for word in _WORD_IN_ANY_CASE.findall(folder):
        if match := _SPLIT_WORD.fullmatch(word.lower()):
            splits.update(filter(None, match.groups()))
    if splits == {"train", "val"}:
        return "train"
    return splits.pop() if len(splits) == 1 else None


def _children(paths: Iterable[FolderPath]) -> dict[str, set[str]]:
    """Return the folders directly inside each top folder."""
    children: dict[str, set[str]] = defaultdict(set)
    for top, *rest in paths:
        children[top].update(rest[:1])
    return children


def _top_level_splits(
    children: Mapping[str, set[str]], root: Path, class_level: ClassLevel
) -> dict[str, str]:
    """Return the split of each top folder that names one, or nothing if they are classes."""
    splits = {}
    for top in children:
        if split := _split_named_by(top):
            splits[top] = split
    training = [top for top, split in splits.items() if split == "train"]
    n_others = len(children) - len(splits)
    has_several_splits = len(set(splits.values())) > 1

    classes = {name for top in training for name in children[top]}
    if not classes:
        if training and has_several_splits and n_others < len(splits) and class_level == "auto":
            raise UserError(
                f"The folders {listed(splits)} in {root} need one folder per class inside. If they "
                "are classes themselves, add dataset.class_level=1."
            )
        return {}

    # Among many classes, some may well be called freight_train and test_tube.
    has_plain_name = any(top.lower() in ("train", "training") for top in training)
    look_like_splits = has_plain_name or n_others <= _MAX_OTHER_FOLDERS
    if has_several_splits:
        share_classes = any(children[top] & classes for top in splits if top not in training)
        return splits if look_like_splits or share_classes else {}
    if len(children) == 1:
        return splits
    if class_level == "auto" and len(training) == 1 and look_like_splits:
        raise _ambiguous_classes(root, children, classes)
    return {}


def _class_depths(paths: Collection[FolderPath], splits: Mapping[str, str]) -> dict[str, int]:
    """Return, for each split's folder, the index of the class in the paths that start with it.

    Archives often put one more folder around the classes, as in seg_train/seg_train/ or
    train/images/.
    """
    children = _children(paths)
    has_grandchildren = {path[0] for path in paths if len(path) > 2}
    wrappers = set()
    for top, split in splits.items():
        if split == "train" and len(children[top]) == 1:
            wrappers |= children[top]

    depths = {}
    for top in splits:
        is_wrapped = len(children[top]) == 1 and children[top] <= {top, *wrappers}
        depths[top] = 2 if is_wrapped and top in has_grandchildren else 1
    return depths


def _with_splits_inside_classes(placements: dict[Path, Placement]) -> dict[Path, Placement]:
    """Read CLASS/train/ and CLASS/test/ as splits, if every image lies in such a folder."""
    nested = {}
    for file, placement in placements.items():
        subfolder = _subfolder(file, placement)
        split = _split_named_by(subfolder)
        if split is None:
            return placements
        nested[file] = Placement(split, placement.class_name, placement.class_folder / subfolder)
    has_training = any(placement.split == "train" for placement in nested.values())
    return nested if has_training else placements


def _subfolder(file: Path, placement: Placement) -> str:
    """Return the folder below the class folder that holds the file, or else an empty text."""
    first, *rest = file.relative_to(placement.class_folder).parts
    return first if rest else ""


def _ambiguous_classes(root: Path, outer: Iterable[str], inner: Iterable[str]) -> UserError:
    return UserError(
        f"The classes in {root} may be the folders {listed(sorted(outer), 4)}, or the folders "
        f"{listed(sorted(inner), 4)} inside. Add dataset.class_level=1 for the outer ones, or "
        "dataset.class_level=2 for the inner ones. Splits are read from folders named train, val "
        "and test."
    )
