"""Work out which folders above an image name its class, and which name its split."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from uqbench.data.readers.images import as_text
from uqbench.system.errors import UserError
from uqbench.system.wording import listed

ClassLevel = Literal["auto", 1, 2]
_LEAST_IMAGES_IN_A_CLASS = 3
_MOST_OTHER_FOLDERS = 2  # beside the splits, such as one of unlabelled images
_SPLIT_WORD = re.compile(
    r"(?:(train)(?:ing|val)?|(val)(?:id|idation)?|(test)(?:ing)?)(?:set|data)?"
)


class Placement(NamedTuple):
    split: str  # train, val or test
    class_name: str
    class_folder: Path


def place_images(
    files: Sequence[Path], root: Path, class_level: ClassLevel
) -> dict[Path, Placement]:
    """Return the split and the class of each image that lies in a class folder."""
    folders = {file: file.relative_to(root).parts[:-1] for file in files}
    folders = {file: parts for file, parts in folders.items() if parts}
    splits = _top_level_splits(folders.values(), root, class_level)
    levels = _class_levels(folders.values(), splits) or {parts[0]: 0 for parts in folders.values()}
    if class_level == 2:
        levels = {top: level + 1 for top, level in levels.items()}

    placements = {}
    for file, parts in folders.items():
        level = levels.get(parts[0])
        if level is not None and level < len(parts):
            name = unicodedata.normalize("NFC", as_text(parts[level]))  # macOS decomposes accents
            folder = root.joinpath(*parts[: level + 1])
            placements[file] = Placement(splits.get(parts[0], "train"), name, folder)
    return placements if splits else _with_splits_inside_classes(placements)


def split_named_by(folder: str) -> str | None:
    """Return the split that one word of the name stands for, as in `seg_train` or `TestSet`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", folder)
    matches = filter(None, (_SPLIT_WORD.fullmatch(word.lower()) for word in words))
    splits = {match[match.lastindex or 0] for match in matches}
    if splits == {"train", "val"}:
        return "train"
    return splits.pop() if len(splits) == 1 else None


def _top_level_splits(
    folders: Iterable[tuple[str, ...]], root: Path, class_level: ClassLevel
) -> dict[str, str]:
    """Return the split of each top folder that names one, or nothing if they are classes."""
    children: dict[str, set[str]] = defaultdict(set)
    for top, *rest in folders:
        children[top].update(rest[:1])
    named = {top: split for top in children if (split := split_named_by(top))}
    training = [top for top, split in named.items() if split == "train"]
    others = [top for top in children if top not in named]
    has_several_splits = len(set(named.values())) > 1

    if not any(children[top] for top in training):
        if training and has_several_splits and len(others) < len(named) and class_level == "auto":
            raise UserError(
                f"The folders {listed(named)} in {root} need one folder per class inside. If they "
                "are classes themselves, add dataset.class_level=1."
            )
        return {}
    classes = set().union(*(children[top] for top in training))
    is_plain = any(top.lower() in ("train", "training") for top in training)
    # Among many classes, some may well be called freight_train and test_tube.
    is_among_few = len(others) <= _MOST_OTHER_FOLDERS
    if has_several_splits:
        shares_classes = any(children[top] & classes for top in named if top not in training)
        return named if is_plain or is_among_few or shares_classes else {}
    if len(children) == 1:
        return named
    if class_level == "auto" and len(training) == 1 and (is_plain or is_among_few):
        raise _ambiguous(root, children, classes)
    return {}


def _class_levels(folders: Iterable[tuple[str, ...]], splits: dict[str, str]) -> dict[str, int]:
    """Return how deep the classes lie in each split's folder.

    Archives often put one more folder around them, as in seg_train/seg_train/ or train/images/.
    """
    children: dict[str, set[str]] = defaultdict(set)
    has_grandchildren = set()
    for top, *rest in folders:
        children[top].update(rest[:1])
        if len(rest) > 1:
            has_grandchildren.add(top)
    wrappers = set()
    for top, split in splits.items():
        if split == "train" and len(children[top]) == 1:
            wrappers |= children[top]

    levels = {}
    for top in splits:
        is_wrapped = len(children[top]) == 1 and children[top] <= {top, *wrappers}
        levels[top] = 2 if is_wrapped and top in has_grandchildren else 1
    return levels


def _with_splits_inside_classes(placements: dict[Path, Placement]) -> dict[Path, Placement]:
    """Read CLASS/train/ and CLASS/test/ as splits, if every image lies in such a folder."""
    splits = {file: split_named_by(_subfolder(file, at)) for file, at in placements.items()}
    if None in splits.values() or "train" not in splits.values():
        return placements
    return {
        file: Placement(str(splits[file]), at.class_name, at.class_folder / _subfolder(file, at))
        for file, at in placements.items()
    }


def _subfolder(file: Path, placement: Placement) -> str:
    """Return the name of the folder below the class folder that holds the file, if there is one."""
    first, *rest = file.relative_to(placement.class_folder).parts
    return first if rest else ""


def require_one_reading(placements: dict[Path, Placement], root: Path) -> None:
    """Stop where every class has the same subfolders, since those may be the real classes."""
    subfolders: dict[str, set[str]] = defaultdict(set)
    for file, placement in placements.items():
        subfolders[placement.class_name].add(_subfolder(file, placement))
    count = sum(map(len, subfolders.values()))
    if len(subfolders) < 2 or len(placements) < _LEAST_IMAGES_IN_A_CLASS * count:
        return
    shared, every = set.intersection(*subfolders.values()), set.union(*subfolders.values())
    if "" not in every and len(shared) > max(1, len(every) / 2):
        raise _ambiguous(root, subfolders, shared)


def _ambiguous(root: Path, outer: Iterable[str], inner: Iterable[str]) -> UserError:
    return UserError(
        f"The classes in {root} may be the folders {listed(sorted(outer), 4)}, or the folders "
        f"{listed(sorted(inner), 4)} inside. Add dataset.class_level=1 for the outer ones, or "
        "dataset.class_level=2 for the inner ones. Splits are read from folders named train, val "
        "and test."
    )
