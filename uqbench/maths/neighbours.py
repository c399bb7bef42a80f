"""Nearest neighbours among points, in NumPy."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

SAMPLE_SIZE = 400  # points, to estimate from or to search for at once
_MAX_BLOCK_SIZE = 10_000


class Neighbours(NamedTuple):
    """The nearest other points of each of n points, from the nearest on."""

    distances: np.ndarray  # [n, k]
    indices: np.ndarray  # [n, k]


def nearest_neighbours(
    points: np.ndarray, queries: np.ndarray, k: int, dtype: type = float
) -> Neighbours:
    """Return the k nearest other points of the points with the indices `queries`."""
    points = points.astype(dtype, copy=False)
    distances, indices = [], []
    for batch in np.array_split(queries, 1 + len(queries) // SAMPLE_SIZE):
        squares = squared_distances(points[batch], points, dtype)
        squares[np.arange(len(batch)), batch] = np.inf
        unsorted = np.argpartition(squares, k - 1, axis=1)[:, :k]
        order = np.take_along_axis(squares, unsorted, axis=1).argsort(axis=1)
        nearest = np.take_along_axis(unsorted, order, axis=1)
        indices.append(nearest)
        distances.append(np.sqrt(np.take_along_axis(squares, nearest, axis=1).clip(min=0)))
    return Neighbours(np.concatenate(distances), np.concatenate(indices))


def neighbour_graph(points: np.ndarray, k: int, dtype: type = float) -> Neighbours:
    """Return the k nearest other points of every point. In large data, they may miss a few."""
    graph = Neighbours(np.empty((len(points), k)), np.empty((len(points), k), int))
    for block in blocks_of_near_points(points, np.arange(len(points))):
        distances, indices = nearest_neighbours(points[block], np.arange(len(block)), k, dtype)
        graph.distances[block], graph.indices[block] = distances, block[indices]
    return graph


def first_connected(starts: np.ndarray, ends: np.ndarray, n_points: int) -> np.ndarray:
    """Return the first point of each point's connected component, in a graph with these edges."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    edges = coo_array((np.ones(len(starts)), (starts, ends)), shape=(n_points, n_points))
    _, components = csgraph.connected_components(edges, directed=False)
    _, first_points = np.unique(components, return_index=True)
    return first_points[components]


def mutual_clusters(graph: Neighbours, radii: np.ndarray) -> np.ndarray:
    """Join points that lie within each other's radius, and return each cluster's first point."""
    is_near = graph.distances <= np.minimum(radii[:, None], radii[graph.indices])
    starts, ranks = np.nonzero(is_near)
    return first_connected(starts, graph.indices[starts, ranks], len(radii))


def squared_distances(first: np.ndarray, second: np.ndarray, dtype: type = float) -> np.ndarray:
    """Return the squared distance [n, m] between each of n points and each of m others."""
    first, second = first.astype(dtype, copy=False), second.astype(dtype, copy=False)
    return (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T


def intrinsic_dimension(distances: np.ndarray, k: int) -> float:
    """Estimate D from how much further the 2k-th neighbour is than the k-th."""
    log_ratios = np.log((distances[:, 2 * k - 1] + 1e-12) / (distances[:, k - 1] + 1e-12))
    return float(np.log(2) / max(np.median(log_ratios), 1e-3))


def blocks_of_near_points(points: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halve large data along their first principal component, which seldom parts near points."""
    if len(rows) <= _MAX_BLOCK_SIZE:
        yield rows
        return
    sample = points[rows[:: len(rows) // SAMPLE_SIZE]]
    direction = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False).Vh[0]
    for half in np.array_split(rows[np.argsort(points[rows] @ direction)], 2):
        yield from blocks_of_near_points(points, half)
