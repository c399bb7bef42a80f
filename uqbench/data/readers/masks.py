"""Find the segmentation masks that many data sets keep beside their photos.

A mask is known by its content and by its partner. It has only a few levels, and an ordinary image
of the same size has the same name, apart from words that many names share, such as `png` or `gt`.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from uqbench.data.readers import images
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed

Kind = frozenset[str]  # the suffix of a path, and those of its words that many paths share
_WORD = re.compile(r"[^\W\d_]+")
_LEAST_COMMON_COUNT, _LEAST_COMMON_SHARE = 3, 0.05
_SAMPLED_PAIRS = 9
_MOST_LEVELS = 12
_MARGIN = 0.1  # of the range of values; JPEG and antialiasing blur a mask's two levels
_LEAST_EXTREME_SHARE = 0.9


def find_masks(class_folders: Mapping[Path, Path]) -> set[Path]:
    """Given each image's class folder, return the images that are masks of others in it."""
    files_by_folder = defaultdict(list)
    for file, folder in class_folders.items():
        files_by_folder[folder].append(file)
    return {mask for folder, files in files_by_folder.items() for mask in _masks_in(folder, files)}


def _masks_in(class_folder: Path, files: Sequence[Path]) -> set[Path]:
    names = {
        file: file.relative_to(class_folder).with_suffix("").as_posix().lower() for file in files
    }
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

    masks: set[Path] = set()
    for (kind, _), candidates in pairs.items():
        if 2 * len(candidates) > len(files_by_kind[kind]) and _are_masks(candidates):
            masks.update(file for file, _ in candidates)
            # One without a partner may be a photo in the masks' format, or a further mask.
            alone = [file for file in files_by_kind[kind] if file not in masks]
            masks.update(filter(_has_few_levels, alone))
    return masks


def describe_masks(masks: Sequence[Path], root: Path) -> str:
    names = listed((images.as_text(str(file.relative_to(root))) for file in masks), 3)
    return f"Left out {counted(len(masks), 'mask')} of other images in {root}: {names}"


def _are_masks(pairs: Sequence[tuple[Path, Path]]) -> bool:
    """Tell whether the first file is the mask of the second, in most of a sample of the pairs."""
    sample = pairs[:: math.ceil(len(pairs) / _SAMPLED_PAIRS)]
    return 2 * sum(_is_mask_of(*pair) for pair in sample) > len(sample)


def _is_mask_of(mask: Path, photo: Path) -> bool:
    try:
        if sorted(images.upright_size(mask)) != sorted(images.upright_size(photo)):
            return False
        return _has_few_levels(mask) and not _has_few_levels(photo)
    except UserError:  # decoding reports a damaged file, or marks it
        return False


def _has_few_levels(file: Path) -> bool:
    with images.opened(file) as picture:
        values = np.asarray(picture.convert("F"))
    if len(np.unique(values)) <= _MOST_LEVELS:
        return True
    low, high = values.min(), values.max()
    is_extreme = np.minimum(values - low, high - values) <= _MARGIN * (high - low)
    return bool(is_extreme.mean() >= _LEAST_EXTREME_SHARE)
