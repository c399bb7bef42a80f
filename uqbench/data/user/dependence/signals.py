"""Images and series as short vectors, which are near where one is a second shot of the other."""

import numpy as np

THUMBNAIL = (1, 24, 24)
_MOST_VALUES = 576
_AT_ONCE = 2000  # examples


def signals_of(inputs: np.ndarray) -> np.ndarray:
    """Turn images [N, C, H, W] or series [N, C, T] into vectors [N, D]."""
    parts = (inputs[start : start + _AT_ONCE] for start in range(0, len(inputs), _AT_ONCE))
    if inputs.ndim == 4:
        return np.concatenate([_thumbnails(part) for part in parts])
    steps = max(_MOST_VALUES // inputs.shape[1], 1)
    series = np.concatenate([_pooled(part, 2, steps) for part in parts])
    spreads = series.std(axis=(0, 2), keepdims=True)
    return (series / np.where(spreads > 0, spreads, 1)).reshape(len(inputs), -1)


def _thumbnails(images: np.ndarray) -> np.ndarray:
    """Return grey thumbnails that neither another exposure nor a mirror changes."""
    grey = images.mean(axis=1, dtype=np.float32)
    pixels = _pooled(_pooled(grey, 1, THUMBNAIL[1]), 2, THUMBNAIL[2])
    means, spreads = pixels.mean((1, 2), keepdims=True), pixels.std((1, 2), keepdims=True)
    is_blank = spreads <= 1e-6 * abs(means)  # then its shade is all that tells it from another
    pixels = np.where(is_blank, pixels, (pixels - means) / np.where(is_blank, 1, spreads))
    half = (pixels.shape[2] + 1) // 2
    left, right = pixels[:, :, :half], pixels[:, :, ::-1][:, :, :half]
    return np.hstack([np.maximum(left, right), np.minimum(left, right)]).reshape(len(images), -1)


def _pooled(values: np.ndarray, axis: int, most: int) -> np.ndarray:
    """Average stretches of an axis, so that it has at most so many values."""
    size = values.shape[axis]
    starts = np.linspace(0, size, min(size, most), endpoint=False).astype(int)
    sums = np.add.reduceat(values, starts, axis, dtype=np.float32)
    widths = np.diff(starts, append=size).astype(np.float32)
    return sums / widths.reshape(-1, *[1] * (values.ndim - axis - 1))
