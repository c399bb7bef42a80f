"""Find the segmentation masks that many data sets keep beside their photos.

A mask is known by its content and by its partner. It has only a few levels, and an ordinary image
of the same size has the same name, apart from words that many names share, such as `png` or `gt`.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np

from uqbench.data.readers import images
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed

Item = TypeVar("Item")
Kind = frozenset[str]  # the suffix of a path, and those of its words that many paths share
_WORD = re.compile(r"[^\W\d_]+")
_LEAST_COMMON_COUNT, _LEAST_COMMON_SHARE = 3, 0.05
_SAMPLE = 9
_MOST_LEVELS = 12
_MARGIN = 0.1  # of the range of values; JPEG and antialiasing blur a mask's two levels
_LEAST_EXTREME_SHARE = 0.9


def find_masks(classes: Mapping[Path, Hashable], root: Path) -> set[Path]:
    """Given the class of each image under `root`, return the masks of others of their class."""
    files_by_class = defaultdict(list)
    for file, label in classes.items():
        files_by_class[label].append(file)
    return {mask for files in files_by_class.values() for mask in _masks_among(files, root)}


def _masks_among(files: Sequence[Path], root: Path) -> set[Path]:
    names = {file: file.relative_to(root).with_suffix("").as_posix().lower() for file in files}
    counts = Counter(word for name in names.values() for word in set(_WORD.findall(name)))
    least = max(_LEAST_COMMON_COUNT, _LEAST_COMMON_SHARE * len(names))
    common = {word for word, count in counts.items() if count >= least}

    files_by_kind: dict[Kind, list[Path]] = defaultdict(list)
    namesakes: dict[tuple[str, ...], dict[Kind, Path]] = defaultdict(dict)
    for file, name in names.items():
        kind = frozenset({file.suffix.lower(), *common.intersection(_WORD.findall(name))})
        rest = tuple(part for part in re.findall(r"[^\W\d_]+|\d+", name) if part not in common)
        files_by_kind[kind].append(file)
        namesakes[rest][kind] = file

    pairs: dict[tuple[Kind, Kind], list[tuple[Path, Path]]] = defaultdict(list)
    for family in namesakes.values():
        for kind, file in family.items():
            for other_kind, other in family.items():
                if other_kind != kind:
                    pairs[kind, other_kind].append((file, other))

    @cache
    def is_flat(kind: Kind) -> bool:
        return _holds_for_most(_has_few_levels, files_by_kind[kind])

    masks: set[Path] = set()
    for (kind, other_kind), candidates in pairs.items():
        if (
            2 * len(candidates) > len(files_by_kind[kind])
            and is_flat(kind)
            and not is_flat(other_kind)
            and _holds_for_most(_have_one_size, candidates)
        ):
            masks.update(file for file, _ in candidates)
            # One without a partner may be a photo in the masks' format, or a further mask.
            alone = [file for file in files_by_kind[kind] if file not in masks]
            masks.update(filter(_has_few_levels, alone))
    return masks


def describe_masks(masks: Sequence[Path], root: Path) -> str:
    names = listed((images.as_text(str(file.relative_to(root))) for file in masks), 3)
    return f"Left out {counted(len(masks), 'mask')} of other images in {root}: {names}"


def _holds_for_most(test: Callable[[Item], bool], items: Sequence[Item]) -> bool:
    """Judge by a sample, since each test opens files."""
    sample = items[:: math.ceil(len(items) / _SAMPLE)]
    return 2 * sum(map(test, sample)) > len(sample)


def _have_one_size(pair: tuple[Path, Path]) -> bool:
    try:
        first, second = (sorted(images.upright_size(file)) for file in pair)
    except UserError:  # decoding reports a damaged file, or marks it
        return False
    return first == second


def _has_few_levels(file: Path) -> bool:
    try:
        with images.opened(file) as picture:
            values = np.asarray(picture.convert("F"))
    except UserError:
        return False
    if len(np.unique(values)) <= _MOST_LEVELS:
        return True
    low, high = values.min(), values.max()
    is_extreme = np.minimum(values - low, high - values) <= _MARGIN * (high - low)
    return bool(is_extreme.mean() >= _LEAST_EXTREME_SHARE)
