"""Bins at the quantiles of each number, for the encoding of Gorishniy et al. (2022)."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

# The input's column, the bin's edges, and how full the training examples make it on average.
Bin = tuple[int, float, float, float]
_MOST_PER_NUMBER = 32
_MOST_IN_ALL = 2048
_MOST_NUMBERS = 256  # more are an embedding or pixels, in which no single number has steps
_ROWS_PER_BIN = 50  # with fewer, a network learns the bins by heart
_SAMPLE = 50_000


def quantile_bins(inputs: np.ndarray, offset: np.ndarray, scale: np.ndarray) -> tuple[Bin, ...]:
    """Of (inputs - offset) / scale, for inputs [N, D]. A column of two values needs none."""
    sample = inputs
    if len(inputs) > _SAMPLE:
        sample = inputs[np.random.default_rng(0).choice(len(inputs), _SAMPLE, replace=False)]
    is_between = (sample > sample.min(axis=0)) & (sample < sample.max(axis=0))
    columns = np.flatnonzero(is_between.any(axis=0))
    if not 0 < len(columns) <= _MOST_NUMBERS:
        return ()
    count = min(_MOST_PER_NUMBER, _MOST_IN_ALL // len(columns), len(sample) // _ROWS_PER_BIN)
    if count < 2:
        return ()
    offset, scale = (np.broadcast_to(each, inputs.shape[1]) for each in (offset, scale))
    return tuple(
        (int(column), *rest)
        for column in columns
        for rest in _bins(((sample[:, column] - offset[column]) / scale[column]), count)
    )


def _bins(values: np.ndarray, count: int) -> Iterator[tuple[float, float, float]]:
    def quantiles(among: np.ndarray, parts: int) -> np.ndarray:
        return np.quantile(among, np.linspace(0, 1, parts + 1), method="nearest")

    values = values.astype(np.float32)  # as the network sees them, so that no bin is empty there
    edges = np.unique(quantiles(values, count))
    if len(edges) < count / 2:  # it is mostly one value, so its others get bins of their own
        edges = np.union1d(edges, quantiles(np.unique(values), count // 2))
    for low, high in pairwise(edges.tolist()):
        yield low, high, float(((values - low) / (high - low)).clip(0, 1).mean())
