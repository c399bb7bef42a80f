"""Single near-copies among points, where data/user/dependence looks for data that are full of them.

Let R be the distance from a point to its k-th nearest neighbour. If points are independent and
spread in D dimensions, a ball with the radius r R holds about k r^D others. A near-copy lies within
a ball so small that chance would nearly always leave it empty.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from uqbench.maths.neighbours import (
    SAMPLE_SIZE,
    intrinsic_dimension,
    mutual_clusters,
    nearest_neighbours,
    neighbour_graph,
)

_K = 10
_CHANCE = 1e-4  # that an independent point has another within its ball
# The largest r. Columns of few values crowd even independent rows, so they get a smaller one.
_MAX_RADIUS_OF_EMBEDDINGS, _MAX_RADIUS_OF_OTHERS = 0.4, 0.1
_MAX_SEARCHED_POINTS = 10_000


def first_equal(points: np.ndarray) -> np.ndarray:
    """Return, for each point, the index of the first that equals it."""
    first: dict[bytes, int] = {}
    return np.array([first.setdefault(point.tobytes(), row) for row, point in enumerate(points)])


def relative_radius(distinct: np.ndarray, is_embedding: bool) -> float:
    """Return r for these distinct points, or 0 if they are too few to tell their dimension."""
    points = distinct[:: 1 + len(distinct) // _MAX_SEARCHED_POINTS]
    if len(points) <= 2 * _K:
        return 0.0
    sample = np.arange(0, len(points), 1 + len(points) // SAMPLE_SIZE)
    neighbours = nearest_neighbours(points, sample, 2 * _K, _precision(is_embedding))
    dimension = intrinsic_dimension(neighbours.distances, _K)
    largest = _MAX_RADIUS_OF_EMBEDDINGS if is_embedding else _MAX_RADIUS_OF_OTHERS
    return min((_CHANCE / _K) ** (1 / dimension), largest)


def copy_groups(points: np.ndarray, is_embedding: bool) -> np.ndarray:
    """Return a number for each point, which it shares with its copies and near-copies."""
    distinct, index = np.unique(first_equal(points), return_inverse=True)
    points = points[distinct]
    relative = relative_radius(points, is_embedding)
    if not relative:
        return index
    graph = neighbour_graph(points, _K, _precision(is_embedding))
    return mutual_clusters(graph, relative * graph.distances[:, -1])[index]


def without_near_copies(
    rows: Iterable[int], points: np.ndarray, is_taken: np.ndarray, is_embedding: bool
) -> Iterator[int]:
    """Yield those rows of distinct points that are near no taken point, and no earlier row."""
    relative, is_taken = relative_radius(points, is_embedding), is_taken.copy()
    k = min(_K, len(points) - 1)
    squared_lengths = np.vecdot(points, points)
    for row in rows:
        # The product finds the neighbours quickly, but rounds too much to measure close ones.
        nearest = np.argpartition(squared_lengths - 2 * (points @ points[row]), k)[: k + 1]
        distances = np.linalg.norm(points[nearest] - points[row], axis=1)
        if not is_taken[nearest[distances < relative * distances.max()]].any():
            is_taken[row] = True
            yield row


def _precision(is_embedding: bool) -> type:
    """Return the quickest type that resolves the radius, which in few dimensions is tiny."""
    return np.float32 if is_embedding else float
