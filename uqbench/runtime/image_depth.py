"""Read deep images, whose pixels have more than eight bits, and scale them to bytes.

A file does not say how many of its bits are in use, so the training images decide what is white.
"""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from uqbench.runtime.image_orientation import upright

Depth = tuple[float, float]  # the values of black and of white

_UINT16_WHITE = 2**16 - 1
_MIN_FILLED_SHARE = 1 / 8  # of a range of values, for images to be taken as being on that scale
_MAX_OVERSHOOT = 1.5  # of the brightest pixel over white, for an image to fit a depth
_SWAPPED_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def has_deep_grey_mode(picture: Image.Image) -> bool:
    """Return whether Pillow holds the picture as integers of 16 or 32 bits, or as floats."""
    return picture.mode.startswith(("I", "F"))


def is_deep(picture: Image.Image) -> bool:
    """Return whether a picture that has not been loaded yet has more than eight bits."""
    return has_deep_grey_mode(picture) or _has_16_bit_colours(picture)


def deep_values(picture: Image.Image) -> np.ndarray | None:
    """Return a deep image's upright pixels as [H, W] or [H, W, 3], or None for eight bits.

    The picture must not have been loaded yet.
    """
    if has_deep_grey_mode(picture):
        values = np.asarray(upright(picture))
        if not np.isfinite(values).all():
            raise ValueError("some of its pixels are NaN or infinite")
        return values
    if not isinstance(picture, ImageFile.ImageFile) or not _has_16_bit_colours(picture):
        return None
    # Pillow keeps only the high byte of a colour. In the other byte order, it keeps the low one.
    assert picture.fp
    with Image.open(picture.fp) as swapped:
        swapped.tile = [_with_swapped_bytes(tile) for tile in swapped.tile]
        low_bytes = np.asarray(upright(swapped), np.uint16)
    high_bytes = np.asarray(upright(picture), np.uint16)
    return (256 * high_bytes + low_bytes)[:, :, :3]


def infer_depth(images: Iterable[np.ndarray]) -> Depth | None:
    """Return the range of the least even number of bits that holds these deep images.

    If they go below zero, or fill only a narrow band of it, return just the range that they fill.
    None stands for the default, which is 0 to 65535, or 0.0 to 1.0 for floats.
    """
    lows, highs, are_floats = [], [], []
    for image in images:
        lows.append(float(image.min()))
        highs.append(float(image.max()))
        are_floats.append(image.dtype.kind == "f")
    if not lows:
        return None
    low, high = min(lows), max(highs)
    if low >= 0 and high <= 1 and all(are_floats):
        return None
    white = next((2.0**bits - 1 for bits in range(8, 33, 2) if high < 2**bits), high)
    if low < 0 or 0 < high - low < _MIN_FILLED_SHARE * white:
        return low, max(high, np.nextafter(low, np.inf).item())
    if white == _UINT16_WHITE and not any(are_floats):
        return None
    return 0.0, white


def scale_to_bytes(values: np.ndarray, depth: Depth | None) -> tuple[np.ndarray, bool]:
    """Return deep pixels as uint8, and whether they seem to be of that depth."""
    if depth:
        black, white = depth
    elif values.dtype.kind == "f":
        black, white = 0, 1
    else:
        black, white = 0, _UINT16_WHITE
    scaled = (values - float(black)) / (white - black)
    if depth is None and not 0 <= scaled.min() <= scaled.max() <= 1:
        raise ValueError("unlike the training images, it has neither 16 bits nor floats up to 1")
    fits = _MIN_FILLED_SHARE / 2 < scaled.max() < _MAX_OVERSHOOT
    return (255 * scaled.clip(0, 1)).round().astype(np.uint8), bool(fits)


def _has_16_bit_colours(picture: Image.Image) -> bool:
    if not isinstance(picture, ImageFile.ImageFile):
        return False
    if picture.mode not in ("RGB", "RGBA") or not picture.fp or not picture.tile:
        return False
    return ";16" in _raw_mode(picture.tile[0])


def _raw_mode(tile: Sequence[object]) -> str:
    """Return how a tile's pixels are stored in the file, such as `RGB;16B`."""
    arguments = tile[3]  # of the decoder
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _with_swapped_bytes(tile: Any) -> Any:
    """Return a tile that is read in the other byte order. Its type depends on Pillow's version."""
    mode = _raw_mode(tile)
    mode = mode[:-1] + _SWAPPED_BYTE_ORDER.get(mode[-1], mode[-1])
    arguments = (mode, *tile[3][1:]) if isinstance(tile[3], tuple) else mode
    return tile._replace(args=arguments) if hasattr(tile, "_replace") else (*tile[:3], arguments)
