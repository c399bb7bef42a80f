"""Images and series as short vectors, which are near where one is a second shot of the other."""

import math
from functools import cache

import numpy as np

from uqbench.runtime.image_decoding import PADDING_SHADE

THUMBNAIL_SHAPE = (1, 24, 24)
_MAX_SERIES_VALUES = 576  # as many as a thumbnail has
_BATCH_SIZE = 2000

# For a pixel's share of red, its share of blue, and its relative brightness. With a multiple of 3,
# grey would lie on the edge between two bins.
_BINS = (47, 47, 4)
_MAX_BRIGHTNESS = 2.5  # times the image's mean; brighter pixels fall in the last bin
_NOISE_FLOOR = 2.5  # is added to each channel, since the hue of a nearly black pixel is noise
_HISTOGRAM_WIDTH = 256  # after a random projection, which keeps distances to within about 5%
_MIN_HISTOGRAM_PIXELS = 48 * 48  # fewer leave most bins to chance
_COUNTED_SIDE = 96  # larger images are sampled, down to about this side


def to_signals(inputs: np.ndarray) -> np.ndarray:
    """Turn images [N, C, H, W] or series [N, C, T] into vectors [N, D]."""
    batches = (inputs[start : start + _BATCH_SIZE] for start in range(0, len(inputs), _BATCH_SIZE))
    if inputs.ndim == 4:
        return np.concatenate([_thumbnails(batch) for batch in batches])
    n_steps = max(_MAX_SERIES_VALUES // inputs.shape[1], 1)
    series = np.concatenate([_average_pool(batch, 2, n_steps) for batch in batches])
    stds = series.std(axis=(0, 2), keepdims=True)
    return (series / np.where(stds > 0, stds, 1)).reshape(len(inputs), -1)


def has_colour_histogram(image_shape: tuple[int, ...]) -> bool:
    """Return whether inputs of this shape are colour images with enough pixels to count."""
    if len(image_shape) != 3:
        return False
    channels, height, width = image_shape
    return channels == 3 and height * width >= _MIN_HISTOGRAM_PIXELS


def to_colours(image: np.ndarray) -> np.ndarray:
    """Turn an image, uint8 [3, H, W], into a vector [D] of how much it has of each colour.

    A colour is a chromaticity, with a brightness relative to the image's mean. Another exposure
    hardly changes either. The distance between two vectors is about the Hellinger distance between
    the histograms.
    """
    step = max(math.isqrt(image[0].size) // _COUNTED_SIDE, 1)
    pixels = image[:, ::step, ::step].reshape(3, -1)
    is_picture = (pixels != PADDING_SHADE).any(axis=0)
    if not is_picture.any():
        return np.zeros(_HISTOGRAM_WIDTH, np.float32)
    red, green, blue = pixels.compress(is_picture, axis=1) + np.float32(_NOISE_FLOOR)
    total = red + green + blue
    coordinates = red / total, blue / total, total / total.mean() / _MAX_BRIGHTNESS
    indices = [
        (values * count).astype(int) for values, count in zip(coordinates, _BINS, strict=True)
    ]
    bins = np.ravel_multi_index(indices, _BINS, mode="clip")
    counts = np.bincount(bins)
    used = np.flatnonzero(counts)
    return np.sqrt(counts[used] / len(bins), dtype=np.float32) @ _projection()[used]


@cache
def _projection() -> np.ndarray:
    shape = math.prod(_BINS), _HISTOGRAM_WIDTH
    matrix = np.random.default_rng(0).standard_normal(shape, np.float32)
    return matrix / math.sqrt(_HISTOGRAM_WIDTH)


def _thumbnails(images: np.ndarray) -> np.ndarray:
    """Return flat grey thumbnails that neither another exposure nor a mirror changes."""
    _, height, width = THUMBNAIL_SHAPE
    grey = images.mean(axis=1, dtype=np.float32)
    pixels = _average_pool(_average_pool(grey, 1, height), 2, width)

    means = pixels.mean(axis=(1, 2), keepdims=True)
    stds = pixels.std(axis=(1, 2), keepdims=True)
    is_blank = stds <= 1e-6 * abs(means)  # then its shade is all that tells it from another
    pixels = np.where(is_blank, pixels, (pixels - means) / np.where(is_blank, 1, stds))

    # A mirror swaps the two halves, which leaves their maximum and their minimum as they are.
    half = (pixels.shape[2] + 1) // 2
    left, right = pixels[:, :, :half], pixels[:, :, ::-1][:, :, :half]
    return np.hstack([np.maximum(left, right), np.minimum(left, right)]).reshape(len(images), -1)


def _average_pool(values: np.ndarray, axis: int, max_size: int) -> np.ndarray:
    """Average stretches of an axis, so that it has at most `max_size` values."""
    size = values.shape[axis]
    starts = np.linspace(0, size, min(size, max_size), endpoint=False).astype(int)
    sums = np.add.reduceat(values, starts, axis, dtype=np.float32)
    widths = np.diff(starts, append=size).astype(np.float32)
    later_axes = tuple(range(1, values.ndim - axis))
    return sums / np.expand_dims(widths, later_axes)
