"""Pixels of more than eight bits. A file does not say how many of its bits are in use."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image, ImageOps

Depth = tuple[float, float]  # the values of black and white; None is 0 to 65535, or 0.0 to 1.0
_USUAL_WHITE = 2**16 - 1
_LEAST_SHARE = 1 / 8  # of its range that a set of images must fill
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def deep_values(picture: Image.Image) -> np.ndarray | None:
    """Upright, as [H, W] or [H, W, 3]. None for eight bits. The picture must not be loaded yet."""
    if picture.mode.startswith(("I", "F")):
        values = np.asarray(ImageOps.exif_transpose(picture))
        if not np.isfinite(values).all():
            raise ValueError("some of its pixels are NaN or infinite")
        return values
    unloaded: Any = picture
    if (
        picture.mode not in ("RGB", "RGBA")
        or not getattr(unloaded, "filename", "")
        or not unloaded.tile
        or ";16" not in _raw_mode(unloaded.tile[0])
    ):
        return None
    # Pillow keeps only the high byte of a colour. In the other byte order, it keeps the low one.
    again: Any
    with Image.open(unloaded.filename) as again:
        again.tile = list(map(_other_order, again.tile))
        low, high = (np.asarray(ImageOps.exif_transpose(p), np.uint16) for p in (again, picture))
    return (256 * high + low)[:, :, :3]


def depth_of(images: Iterable[np.ndarray]) -> Depth | None:
    """The least even number of bits that holds them, or else just the range that they fill."""
    ranges = [(float(each.min()), float(each.max()), each.dtype.kind == "f") for each in images]
    if not ranges:
        return None
    lows, highs, are_floats = zip(*ranges, strict=True)
    low, high = min(lows), max(highs)
    if low >= 0 and high <= 1 and all(are_floats):
        return None
    white = next((4.0**k - 1 for k in range(4, 17) if high < 4**k), high)
    if low < 0 or 0 < high - low < _LEAST_SHARE * white:
        return low, max(high, np.nextafter(low, np.inf).item())
    return None if white == _USUAL_WHITE and not any(are_floats) else (0.0, white)


def as_bytes(values: np.ndarray, depth: Depth | None) -> tuple[np.ndarray, bool]:
    """And whether the values seem to be of that depth."""
    black, white = depth or (0, 1 if values.dtype.kind == "f" else _USUAL_WHITE)
    scaled = (values - float(black)) / (white - black)
    if depth is None and not 0 <= scaled.min() <= scaled.max() <= 1:
        raise ValueError("unlike the training images, it has neither 16 bits nor floats up to 1")
    fits = _LEAST_SHARE / 2 < scaled.max() < 1.5
    return (255 * scaled.clip(0, 1)).round().astype(np.uint8), bool(fits)


def _raw_mode(tile: Any) -> str:
    arguments = tile[3]
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _other_order(tile: Any) -> Any:
    mode = _raw_mode(tile)
    mode = mode[:-1] + _OTHER_ORDER.get(mode[-1], mode[-1])
    arguments = (mode, *tile[3][1:]) if isinstance(tile[3], tuple) else mode
    return tile._replace(args=arguments) if hasattr(tile, "_replace") else (*tile[:3], arguments)
