"""Quantile bins for the piecewise linear encoding of numbers, of Gorishniy et al. (2022).

A number x fills the bin from `low` to `high` to the share clip((x - low) / (high - low), 0, 1).
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

# The index of an input, a bin's two edges, and how full the training examples make it on average.
# It is a plain tuple, since model.pt holds no classes.
Bin = tuple[int, float, float, float]

_MAX_BINS_PER_INPUT = 32
_MAX_BINS = 2048
_MAX_INPUTS = 256  # more are an embedding or pixels, in which no single number has steps
_ROWS_PER_BIN = 50  # with fewer, a network learns the bins by heart
_SAMPLE_SIZE = 50_000


def quantile_bins(inputs: np.ndarray, offset: np.ndarray, scale: np.ndarray) -> tuple[Bin, ...]:
    """Return the bins of (inputs - offset) / scale, for inputs [N, D] with over two values each."""
    if len(inputs) > _SAMPLE_SIZE:
        inputs = inputs[np.random.default_rng(0).choice(len(inputs), _SAMPLE_SIZE, replace=False)]
    is_between_extremes = (inputs > inputs.min(axis=0)) & (inputs < inputs.max(axis=0))
    columns = np.flatnonzero(is_between_extremes.any(axis=0)).tolist()
    if not 0 < len(columns) <= _MAX_INPUTS:
        return ()
    n_bins = min(_MAX_BINS_PER_INPUT, _MAX_BINS // len(columns), len(inputs) // _ROWS_PER_BIN)
    if n_bins < 2:
        return ()
    offset = np.broadcast_to(offset, inputs.shape[1])
    scale = np.broadcast_to(scale, inputs.shape[1])
    bins: list[Bin] = []
    for column in columns:
        bins += _bins(column, (inputs[:, column] - offset[column]) / scale[column], n_bins)
    return tuple(bins)


def _bins(column: int, values: np.ndarray, n_bins: int) -> Iterator[Bin]:
    values = values.astype(np.float32)  # as the network sees them, so that no bin is empty there
    edges = np.unique(_quantiles(values, n_bins))
    if len(edges) < n_bins / 2:  # it is mostly one value, so its others get bins of their own
        edges = np.union1d(edges, _quantiles(np.unique(values), n_bins // 2))
    for low, high in pairwise(edges.tolist()):
        fill = ((values - low) / (high - low)).clip(0, 1)
        yield column, low, high, float(fill.mean())


def _quantiles(values: np.ndarray, n_parts: int) -> np.ndarray:
    return np.quantile(values, np.linspace(0, 1, n_parts + 1), method="nearest")
