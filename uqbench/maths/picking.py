"""The order in which to label a pool of examples. Each picker yields the indices of its rows."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from uqbench.maths.neighbours import SAMPLE_SIZE, squared_distances

_MAX_CANDIDATES = 4000  # whose kernel matrix is held
_PICKS_PER_SAMPLE = 400
_ROWS_AT_ONCE = 1000
_SHARPNESS = 2  # the kernel is exp(-_SHARPNESS) at the median distance
_MIN_UNCERTAINTY = 1e-12  # so that rows of which a model is sure are still spread out


def one_minus_margin(probs: np.ndarray) -> np.ndarray:
    """Return one minus the gap between each row's two largest probabilities."""
    second, first = np.partition(probs, -2, axis=1)[:, -2:].T
    return 1 - first + second


def herding(
    points: np.ndarray, uncertainty: np.ndarray, labelled: np.ndarray, random: np.random.Generator
) -> Iterator[int]:
    """Yield rows by uncertainty herding (Bae et al., 2025, arXiv 2412.20644).

    A point's coverage is its largest kernel value with any point that is labelled or picked. Each
    pick is the point that most raises the sum, over the pool, of uncertainty times coverage. For a
    large pool, that sum is estimated on a sample.

    Args:
        points: The pool [N, D].
        uncertainty: A weight [N] for each point. With equal weights, the picks just cover the pool.
        labelled: The points [M, D] that have labels already.
        random: What draws the samples.
    """
    bandwidth = squared_bandwidth(points, random)
    is_picked = np.zeros(len(points), bool)
    while not is_picked.all():
        left = np.flatnonzero(~is_picked)
        sample, weights = priority_sample(uncertainty[left] + _MIN_UNCERTAINTY, random)
        rows = left[sample]
        candidates = points[rows]
        coverage = np.zeros(len(rows), np.float32)
        for known in (labelled, points[is_picked]):
            for start in range(0, len(known), _ROWS_AT_ONCE):
                kernel = _kernel(known[start : start + _ROWS_AT_ONCE], candidates, bandwidth)
                coverage = np.maximum(coverage, kernel.max(axis=0))
        picks = greedy_coverage(_kernel(candidates, candidates, bandwidth), weights, coverage)
        for pick in islice(picks, _PICKS_PER_SAMPLE):
            is_picked[rows[pick]] = True
            yield int(rows[pick])


def squared_bandwidth(points: np.ndarray, random: np.random.Generator) -> float:
    """Return the kernel's scale, from the median squared distance between unequal points."""
    sample = np.unique(points[random.permutation(len(points))[:SAMPLE_SIZE]], axis=0)
    squares = squared_distances(sample, sample)[np.triu_indices(len(sample), 1)]
    return max(float(np.median(squares)), 1e-12) / _SHARPNESS if len(squares) else 1.0


def priority_sample(
    weights: np.ndarray, random: np.random.Generator, size: int = _MAX_CANDIDATES
) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `size` rows, with new weights under which any weighted sum is unbiased.

    This is priority sampling (Duffield, Lund and Thorup, 2007). It favours heavy rows, so that the
    few uncertain examples of a huge pool are among the candidates.
    """
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    priorities = weights / (1 - random.random(len(weights)))
    order = np.argpartition(-priorities, size)
    rows = np.sort(order[:size])
    return rows, np.maximum(weights[rows], priorities[order[size]])


def greedy_coverage(kernel: np.ndarray, weights: np.ndarray, coverage: np.ndarray) -> Iterator[int]:
    """Yield the point that adds most to the weighted coverage, until none is left."""
    gains = weights @ (kernel - coverage[:, None]).clip(min=0)
    for _ in range(len(kernel)):
        pick = int(gains.argmax())
        yield pick
        # Only the points that this pick covers better than before change any gain.
        closer = np.flatnonzero(kernel[pick] > coverage)
        before, after = coverage[closer, None], kernel[pick, closer, None]
        gains -= weights[closer] @ (kernel[closer].clip(before, after) - before)
        gains[pick] = -np.inf
        coverage = np.maximum(coverage, kernel[pick])


def badge(
    features: np.ndarray, residuals: np.ndarray, random: np.random.Generator
) -> Iterator[int]:
    """Yield rows by BADGE (Ash et al., 2020): k-means++ on the gradients of the last layer.

    A row's gradient is the outer product of its `residuals` [N, C] and its `features` [N, D], which
    is never formed. The first pick has the longest gradient. As in scikit-activeml, a gradient of
    zero counts as picked already, since its row would teach nothing.
    """
    features, residuals = features.astype(float), residuals.astype(float)
    squared_lengths = np.vecdot(features, features) * np.vecdot(residuals, residuals)
    squares = squared_lengths  # to the nearest pick
    is_left = np.ones(len(features), bool)
    pick = int(squared_lengths.argmax())
    while True:
        yield pick
        is_left[pick] = False
        if not is_left.any():
            return
        products = (features @ features[pick]) * (residuals @ residuals[pick])
        squares = np.minimum(squares, squared_lengths + squared_lengths[pick] - 2 * products)
        chances = is_left * squares.clip(min=np.finfo(np.float32).tiny)
        pick = int(random.choice(len(chances), p=chances / chances.sum()))


def _kernel(first: np.ndarray, second: np.ndarray, squared_bandwidth: float) -> np.ndarray:
    squares = squared_distances(first, second, np.float32).clip(min=0)
    return np.exp(squares / -squared_bandwidth, out=squares)
