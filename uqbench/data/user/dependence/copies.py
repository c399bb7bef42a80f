"""Find examples that are in the data several times, exactly or nearly, without an id to say so.

Let R be the distance from an example to its k-th nearest neighbour. If examples are independent and
spread in D dimensions, a ball with the radius r R holds about k r^D others. Near-copies crowd a
small ball with many times more, and examples are joined within the largest such relative radius r.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from uqbench.data.user.column_values import tied_pairs
from uqbench.data.user.dependence.probe import probe_units
from uqbench.data.user.dependence.rows import Rows, SearchColumn
from uqbench.data.user.dependence.units import can_be_held_out
from uqbench.maths.neighbours import (
    SAMPLE_SIZE,
    blocks_of_near_points,
    first_connected,
    intrinsic_dimension,
    mutual_clusters,
    nearest_neighbours,
    squared_distances,
)

# The share of the rows that must have a copy, for each kind of copy.
HARMLESS_REPEAT_SHARE = 0.02  # most real data have some equal rows, which move no figure
_MIN_NEAR_COPY_SHARE = 0.1
_MIN_BATCH_COPY_SHARE = 0.4
_MIN_BURST_SHARE = 0.6
_MIN_SHARE_WITH_DISCRETE_COLUMNS = 0.8
# From these shares on, copies are judged in another way.
_MANY_EQUAL_SIGNALS = 0.4
_NEARLY_ALL_ROWS = 0.8

# Beyond these two, equal rows are just the few values that exist.
_MIN_DISTINCT_ROWS = 30
_MAX_COPIES_PER_ROW = 50

_MIN_CLUSTERS = 10
MAX_CLUSTER_SHARE = 0.2
_MAX_CLUSTER_NEIGHBOURHOODS = 4  # a cluster has at most this many times k points
_CLEAR_CROWDING = 10  # times as many neighbours as chance gives
_CROWDING_TO_JOIN_SIGNALS = 3
_MIN_MEMORISING_GAIN = 0.02  # in the similarity of labels
_NEIGHBOURHOOD_SIZES = (20, 80)  # the values of k; the larger one is for long bursts of shots
_RELATIVE_RADII = np.arange(0.75, 0.04, -0.05)
_MIN_CONTINUOUS_VALUES = 20  # the effective number of a continuous column's values

# Limits on the cost.
_MAX_SEARCHED_ROWS = 20_000
_MAX_ONE_HOT_WIDTH = 20
_MAX_COLUMNS_AS_POINTS = 600
_MAX_COLUMNS_WITH_BATCH_COLUMN = 100


class _Radius(NamedTuple):
    """A radius to join points within: `relative` times the distance to their k-th neighbour."""

    crowding: float  # the mean number of neighbours within it
    k: int
    relative: float


def find_copies(rows: Rows) -> np.ndarray | None:
    """Return, for each row, one row that stands for it and its copies, or None if few have any."""
    groups = _find_near_copies(rows)
    return _find_exact_copies(rows) if groups is None else groups


def joined_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the smallest groups that keep whole both kinds, each as `find_copies` gives them."""
    each_row = np.arange(len(first))
    return first_connected(np.tile(each_row, 2), np.concatenate([first, second]), len(first))


def _find_exact_copies(rows: Rows) -> np.ndarray | None:
    """Group rows that are equal in all inputs, or in all but a column that names their batch."""
    groups = rows.first_copies
    if rows.signals is not None and len(np.unique(groups)) < (1 - _MANY_EQUAL_SIGNALS) * len(rows):
        # So many equal images or series may be a few patterns, such as one for each class.
        return groups if _would_mislead(groups, rows) else None
    if rows.signals is not None or rows.texts is not None:
        # These are never equal by chance, so their number alone decides.
        return groups if _has_many_repeats(groups, HARMLESS_REPEAT_SHARE) else None
    if _has_true_copies(rows, HARMLESS_REPEAT_SHARE):
        return groups
    for column in _batch_columns(rows):
        without_batch = Rows(rows.labels, rows.inputs_without(column))
        if _has_true_copies(without_batch, _MIN_BATCH_COPY_SHARE):
            return without_batch.first_copies
    return None


def _has_many_repeats(keys: np.ndarray, min_share: float) -> bool:
    """Return whether over `min_share` of the keys repeat another, though many are distinct."""
    min_distinct = max(_MIN_DISTINCT_ROWS, len(keys) / _MAX_COPIES_PER_ROW)
    return min_distinct <= len(np.unique(keys)) < (1 - min_share) * len(keys)


def _has_true_copies(rows: Rows, min_share: float) -> bool:
    """Return whether equal rows are far more than independent columns give, and share labels."""
    if not _has_many_repeats(rows.first_copies, min_share):
        return False
    sizes = np.bincount(rows.first_copies)
    n_equal_pairs = (sizes * (sizes - 1)).sum()
    tie_probability = np.prod([column.tie_probability for column in rows.inputs])
    if n_equal_pairs < _CLEAR_CROWDING * tie_probability * len(rows) ** 2:
        return False
    return _memorising_helps(rows.first_copies, rows)


def _memorising_helps(groups: np.ndarray, rows: Rows) -> bool:
    """Return whether a row's copy has its label more often than the nearest other row does."""
    random = np.random.default_rng(0)
    sample, copies = random.permutation(tied_pairs(groups), axis=1)[:, : 2 * SAMPLE_SIZE]
    others = random.permutation(np.unique(groups))[:_MAX_SEARCHED_ROWS]
    squares = squared_distances(_as_points(rows.inputs, sample), _as_points(rows.inputs, others))
    squares[groups[sample, None] == others] = np.inf
    nearest = others[squares.argmin(axis=1)]
    gain = rows.label.similarity((sample, copies)) - rows.label.similarity((sample, nearest))
    return gain >= _MIN_MEMORISING_GAIN


def _batch_columns(rows: Rows) -> Iterator[SearchColumn]:
    """Yield each column without which many rows would be equal, such as the wave of a survey."""
    if not 2 < len(rows.inputs) <= _MAX_COLUMNS_WITH_BATCH_COLUMN:
        return
    # A row's hash is the sum of its cells' hashes, so one subtraction leaves a column out.
    random = np.random.default_rng(0)
    cell_hashes = [
        random.integers(2**50, size=column.n_distinct)[column.codes] for column in rows.inputs
    ]
    row_hashes = sum(cell_hashes)
    for column, hashes in zip(rows.inputs, cell_hashes, strict=True):
        if _has_many_repeats(row_hashes - hashes, _MIN_BATCH_COPY_SHARE):
            yield column


def _find_near_copies(rows: Rows) -> np.ndarray | None:
    """Group rows that lie far closer together than independent ones would."""
    distinct_rows, distinct_index = np.unique(rows.first_copies, return_inverse=True)
    for points, min_share in _point_clouds(rows):
        clusters = _cluster(points[distinct_rows], min_share, are_columns=rows.signals is None)
        if clusters is None:
            continue
        groups = distinct_rows[clusters][distinct_index]
        if _would_mislead(groups, rows):
            return groups
    return None


def _point_clouds(rows: Rows) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the rows as points, each time with the least share that must have a near-copy.

    Columns of few values crowd even independent rows together, so with those it must be nearly all.
    """
    if rows.texts is not None:  # rows with different texts are no copies, whatever their columns
        return
    if rows.signals is not None:
        yield rows.signals, _MIN_NEAR_COPY_SHARE
        return
    continuous = _continuous_inputs(rows)
    if len(continuous) > 1:
        yield _as_points(continuous), _MIN_NEAR_COPY_SHARE
    if len(rows.inputs) > max(len(continuous), 1):
        yield _as_points(rows.inputs), _MIN_SHARE_WITH_DISCRETE_COLUMNS


def _continuous_inputs(rows: Rows) -> list[SearchColumn]:
    numeric = (column for column in rows.inputs if not column.is_category)
    return [column for column in numeric if 1 / column.tie_probability >= _MIN_CONTINUOUS_VALUES]


def _as_points(
    columns: Sequence[SearchColumn], rows: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Return these rows as points [n, D]: numbers by their ranks, and categories one-hot."""
    coordinates = []
    for column in columns[:_MAX_COLUMNS_AS_POINTS]:
        if column.is_category:
            commonest = np.argsort(-column.counts)[:_MAX_ONE_HOT_WIDTH]
            coordinates.append((column.codes[rows, None] == commonest) / np.float32(2))
        else:
            coordinates.append(column.ranks[rows])
    return np.column_stack(coordinates).astype(np.float32)


def _would_mislead(groups: np.ndarray, rows: Rows) -> bool:
    """Return whether these clusters are many, and would distort the figures if they were split."""
    sizes = np.bincount(groups)
    if (sizes > 1).sum() < _MIN_CLUSTERS or not can_be_held_out(groups, rows):
        return False
    if rows.signals is not None:
        return True
    is_mostly_continuous = 2 * len(_continuous_inputs(rows)) > len(rows.inputs)
    if is_mostly_continuous and np.mean(sizes[groups] > 1) > _NEARLY_ALL_ROWS:
        return True  # the OOD flag would rest on copies, whatever their labels are
    return probe_units(rows, groups, rows.inputs).inputs_reveal_unit


def _cluster(points: np.ndarray, min_share: float, are_columns: bool) -> np.ndarray | None:
    """Return the first point of each point's cluster of near-copies, or None if few have one."""
    blocks = list(blocks_of_near_points(points, np.arange(len(points))))
    first_block = points[blocks[0]]
    if len(first_block) < _MIN_DISTINCT_ROWS:
        return None
    ks = sorted({min(k, (len(first_block) - 1) // 2) for k in _NEIGHBOURHOOD_SIZES})
    radii = _crowded_radii(first_block, ks, min_share, are_columns)
    if not radii:
        return None

    graphs = [nearest_neighbours(points[block], np.arange(len(block)), max(ks)) for block in blocks]
    for radius in sorted(radii, reverse=True):
        clusters = np.empty(len(points), int)
        for block, graph in zip(blocks, graphs, strict=True):
            absolute_radii = radius.relative * graph.distances[:, radius.k - 1]
            clusters[block] = block[mutual_clusters(graph, absolute_radii)]
        sizes = np.bincount(clusters)
        max_size = min(MAX_CLUSTER_SHARE * len(points), _MAX_CLUSTER_NEIGHBOURHOODS * radius.k)
        if sizes.max() > max_size:
            continue  # this radius chains different examples together
        n_joined = sizes[sizes > 1].sum()
        is_one_crowd = sizes.max() > MAX_CLUSTER_SHARE * n_joined  # such as a compact class
        if is_one_crowd or n_joined < min_share * len(points):
            return None
        return clusters
    return None


def _crowded_radii(
    points: np.ndarray, ks: Sequence[int], min_share: float, are_columns: bool
) -> list[_Radius]:
    """Return the radii within which a sample of points has far more neighbours than by chance."""
    sample = np.random.default_rng(0).permutation(len(points))[:SAMPLE_SIZE]
    distances = nearest_neighbours(points, sample, 2 * max(ks)).distances
    # Once signals have copies, to join too many costs little. A forest must still judge columns.
    crowding_to_join = _CLEAR_CROWDING if are_columns else _CROWDING_TO_JOIN_SIGNALS

    @cache
    def shuffled_distances() -> np.ndarray:
        shuffled = np.random.default_rng(0).permuted(points, axis=0)
        return nearest_neighbours(shuffled, sample, max(ks)).distances

    radii = []
    for k in ks:
        has_neighbour = distances[:, :1] <= _RELATIVE_RADII * distances[:, k - 1, None]
        # One compact class can fill the wider neighbourhood, so there most rows must be in bursts.
        required_share = min_share if k == min(ks) else max(min_share, _MIN_BURST_SHARE)
        is_common = has_neighbour.mean(axis=0) >= required_share
        crowding = _crowding(distances, k)
        by_chance = k * _RELATIVE_RADII ** intrinsic_dimension(distances, k)
        if are_columns and (is_common & (crowding > _CLEAR_CROWDING * by_chance)).any():
            # Tied values crowd rows together, as they still do when each column is shuffled.
            by_chance = np.maximum(by_chance, _crowding(shuffled_distances(), k))
        if (is_common & (crowding > _CLEAR_CROWDING * by_chance)).any():
            usable = np.flatnonzero(crowding > crowding_to_join * by_chance)
            radii += [_Radius(crowding[index], k, _RELATIVE_RADII[index]) for index in usable]
    return radii


def _crowding(distances: np.ndarray, k: int) -> np.ndarray:
    """Return the mean number of neighbours within each of the relative radii."""
    radii = _RELATIVE_RADII * distances[:, k - 1, None]  # [n, radii]
    return (distances[:, :k, None] <= radii[:, None]).sum(axis=1).mean(axis=0)
