"""Find the segmentation masks that many data sets keep beside their photos.

A mask is known by its content and by its partner. It has only a few levels, and an ordinary image
of the same size has the same name, apart from words that many names share, such as `png` or `gt`.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import TypeVar

import numpy as np

from uqbench.runtime.image_decoding import open_image, read_header
from uqbench.runtime.image_files import name_first_files
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

Item = TypeVar("Item")
NamePattern = frozenset[str]  # the suffix of a path, and those of its words that many paths share

_WORD = re.compile(r"[^\W\d_]+")
_WORD_OR_NUMBER = re.compile(r"[^\W\d_]+|\d+")
_MIN_COMMON_COUNT = 3  # of the paths that a common word is in
_MIN_COMMON_SHARE = 0.05
_SAMPLE_SIZE = 9
_MAX_LEVELS = 12
_BLUR = 0.1  # of the range of values; JPEG and antialiasing blur a mask's two levels
_MIN_EXTREME_SHARE = 0.9  # of the pixels of a blurred mask


def find_masks(classes: Mapping[Path, Hashable], root: Path) -> set[Path]:
    """Given the class of each image under `root`, return the masks of others of their class."""
    files_by_class = defaultdict(list)
    for file, label in classes.items():
        files_by_class[label].append(file)
    return {mask for files in files_by_class.values() for mask in _masks_among(files, root)}


def describe_masks(masks: set[Path], root: Path) -> Notice:
    """Return the note that these masks were left out."""
    return Notice(
        "skipped_masks",
        "Left out {count:counted mask} of other images in {root}",
        quoting=": {files}",
        count=len(masks),
        root=str(root),
        files=name_first_files(sorted(masks), root),
    )


def _masks_among(files: Sequence[Path], root: Path) -> set[Path]:
    """Return the masks among the images of one class."""
    files_by_pattern: dict[NamePattern, list[Path]] = defaultdict(list)
    namesakes: dict[tuple[str, ...], dict[NamePattern, Path]] = defaultdict(dict)
    for file, (pattern, identifier) in _split_names(files, root).items():
        files_by_pattern[pattern].append(file)
        namesakes[identifier][pattern] = file

    partners: dict[tuple[NamePattern, NamePattern], list[tuple[Path, Path]]] = defaultdict(list)
    for file_by_pattern in namesakes.values():
        for first, second in permutations(file_by_pattern, 2):
            partners[first, second].append((file_by_pattern[first], file_by_pattern[second]))

    @cache
    def look_like_masks(pattern: NamePattern) -> bool:
        return _holds_for_most(_has_few_levels, files_by_pattern[pattern])

    masks: set[Path] = set()
    for (mask_pattern, photo_pattern), pairs in partners.items():
        most_have_a_partner = 2 * len(pairs) > len(files_by_pattern[mask_pattern])
        if (
            most_have_a_partner
            and look_like_masks(mask_pattern)
            and not look_like_masks(photo_pattern)
            and _holds_for_most(_have_same_size, pairs)
        ):
            masks.update(mask for mask, _ in pairs)
            # One without a partner may be a photo in the masks' format, or a further mask.
            unpaired = [file for file in files_by_pattern[mask_pattern] if file not in masks]
            masks.update(filter(_has_few_levels, unpaired))
    return masks


def _split_names(
    files: Sequence[Path], root: Path
) -> dict[Path, tuple[NamePattern, tuple[str, ...]]]:
    """Split each path into its pattern, and the other words and numbers, which identify it."""
    names = {file: file.relative_to(root).with_suffix("").as_posix().lower() for file in files}
    counts = Counter(word for name in names.values() for word in set(_WORD.findall(name)))
    min_count = max(_MIN_COMMON_COUNT, _MIN_COMMON_SHARE * len(names))
    common = {word for word, count in counts.items() if count >= min_count}
    split_names = {}
    for file, name in names.items():
        tokens = _WORD_OR_NUMBER.findall(name)
        pattern = frozenset({file.suffix.lower(), *common.intersection(tokens)})
        split_names[file] = pattern, tuple(token for token in tokens if token not in common)
    return split_names


def _holds_for_most(test: Callable[[Item], bool], items: Sequence[Item]) -> bool:
    """Return whether most items pass. It tries only a sample, since each test opens files."""
    sample = items[:: math.ceil(len(items) / _SAMPLE_SIZE)]
    return 2 * sum(map(test, sample)) > len(sample)


def _have_same_size(pair: tuple[Path, Path]) -> bool:
    """Return whether two images have the same sides, though one of them may be turned."""
    try:
        first, second = (sorted(read_header(file).size) for file in pair)
    except UserError:  # a damaged file is reported when it is decoded
        return False
    return first == second


def _has_few_levels(file: Path) -> bool:
    """Return whether an image has few shades, or nearly only its darkest and its brightest."""
    try:
        with open_image(file) as picture:
            values = np.asarray(picture.convert("F"))
    except UserError:
        return False
    if len(np.unique(values)) <= _MAX_LEVELS:
        return True
    low, high = values.min(), values.max()
    is_extreme = np.minimum(values - low, high - values) <= _BLUR * (high - low)
    return bool(is_extreme.mean() >= _MIN_EXTREME_SHARE)
