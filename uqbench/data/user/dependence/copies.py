"""Examples that stand in the data several times, exactly or nearly, without an id to say so.

Around an independent example in D dimensions, the share r of the distance to its k-th neighbour
holds about k r^D others. Examples are joined within the largest share r that holds many times more.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from uqbench.data.user.dependence.probe import probe
from uqbench.data.user.dependence.rows import Column, Rows
from uqbench.data.user.dependence.units import can_be_held_out
from uqbench.data.user.likeness import twins

FEW_REPEATS = 0.02  # of the rows: most real data have some equal ones, which move no figure
_FEW_NEAR_COPIES, _MANY_REPEATS, _MOST, _NEARLY_ALL = 0.1, 0.4, 0.6, 0.8
_LEAST_ORIGINALS, _MOST_COPIES = 30, 50  # beyond these, equal rows are the few values that exist
_LEAST_CLUSTERS, _LARGEST_CLUSTER = 10, 0.2
_BEYOND_CHANCE, _ENOUGH_TO_JOIN = 10, 3
_LEAST_GAIN = 0.02  # of remembering a copy, as a share of a blind guess's error
_NEIGHBOURHOODS = (20, 80)  # the wider one is for long bursts
_SHARES = np.arange(0.75, 0.04, -0.05)
_JUDGED, _SEARCHED, _BLOCK = 400, 20_000, 10_000  # rows
_MOST_INDICATORS, _MOST_DIMENSIONS, _MOST_MARKS = 20, 600, 100
_MANY_VALUES = 20  # of a column that is continuous


def find_copies(rows: Rows) -> np.ndarray | None:
    """Return a group for each row, which it shares with its copies, or None if few have any."""
    distinct, places = np.unique(rows.originals, return_inverse=True)
    for points, least_share in _views(rows):
        clusters = _near_copies(points[distinct], least_share, has_columns=rows.signals is None)
        if clusters is not None and _matter(groups := distinct[clusters][places], rows):
            return groups
    if rows.signals is not None and len(distinct) < (1 - _MANY_REPEATS) * len(rows):
        return rows.originals if _matter(rows.originals, rows) else None
    if rows.signals is not None or rows.texts is not None:  # which are never equal by chance
        return rows.originals if _are_many(rows.originals, FEW_REPEATS) else None
    if _are_true_copies(rows.originals, rows, FEW_REPEATS):
        return rows.originals
    for column in _marks_of_batches(rows):
        rest = Rows(rows.labels, [other for other in rows.inputs if other is not column])
        if _are_true_copies(rest.originals, rest, _MANY_REPEATS):
            return rest.originals
    return None


def _are_many(originals: np.ndarray, least_share: float) -> bool:
    least = max(_LEAST_ORIGINALS, len(originals) / _MOST_COPIES)
    return least <= len(np.unique(originals)) < (1 - least_share) * len(originals)


def _are_true_copies(originals: np.ndarray, rows: Rows, least_share: float) -> bool:
    """Whether equal rows are far more than independent columns give, and share their labels."""
    if not _are_many(originals, least_share):
        return False
    sizes = np.bincount(originals)
    chance = np.prod([column.chance_of_a_tie for column in rows.inputs])
    if (sizes * (sizes - 1)).sum() < _BEYOND_CHANCE * chance * len(rows) ** 2:
        return False
    return _helps_to_remember(originals, rows)


def _marks_of_batches(rows: Rows) -> Iterator[Column]:
    """Yield each column without which many rows would be equal."""
    if not 2 < len(rows.inputs) <= _MOST_MARKS:
        return
    random = np.random.default_rng(0)
    hashes = [random.integers(2**50, size=len(c.counts))[c.codes] for c in rows.inputs]
    total = sum(hashes)
    for column, part in zip(rows.inputs, hashes, strict=True):
        if _are_many(total - part, _MANY_REPEATS):
            yield column


def _views(rows: Rows) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the rows as points, each time with the least share that must have a near-copy.

    Columns of few values crowd even independent rows together, so with those it must be nearly all.
    """
    if rows.texts is not None:  # rows with different texts are no copies, whatever their columns
        return
    if rows.signals is not None:
        yield rows.signals, _FEW_NEAR_COPIES
        return
    continuous = _continuous(rows)
    if len(continuous) > 1:
        yield _as_points(continuous), _FEW_NEAR_COPIES
    if len(rows.inputs) > max(len(continuous), 1):
        yield _as_points(rows.inputs), _NEARLY_ALL


def _continuous(rows: Rows) -> list[Column]:
    numbers = (column for column in rows.inputs if not column.variable.is_category)
    return [column for column in numbers if 1 / column.chance_of_a_tie >= _MANY_VALUES]


def _as_points(columns: Sequence[Column], kept: np.ndarray | slice = slice(None)) -> np.ndarray:
    coordinates = []
    for column in columns[:_MOST_DIMENSIONS]:
        if column.variable.is_category:
            commonest = np.argsort(-column.counts)[:_MOST_INDICATORS]
            coordinates.append((column.codes[kept, None] == commonest) / np.float32(2))
        else:
            coordinates.append(column.ranks[kept])
    return np.column_stack(coordinates).astype(np.float32)


def _matter(groups: np.ndarray, rows: Rows) -> bool:
    """Whether clusters of near rows are many and small, and would mislead if they were split."""
    sizes = np.bincount(groups)
    if (sizes > 1).sum() < _LEAST_CLUSTERS or not can_be_held_out(groups, rows):
        return False
    if rows.signals is not None:
        return True
    if np.mean(sizes[groups] > 1) > _NEARLY_ALL and 2 * len(_continuous(rows)) > len(rows.inputs):
        return True  # the OOD flag would rest on copies, whatever their labels are
    return probe(rows, groups, rows.inputs).inputs_betray_the_unit


def _helps_to_remember(groups: np.ndarray, rows: Rows) -> bool:
    """Whether a row's copy has its label more often than the nearest other row does."""
    random = np.random.default_rng(0)
    judged, copies = (side[: 2 * _JUDGED] for side in random.permutation(twins(groups), axis=1))
    others = random.permutation(np.unique(groups))[:_SEARCHED]
    squares = _squared_distances(_as_points(rows.inputs, judged), _as_points(rows.inputs, others))
    squares[groups[judged, None] == others] = np.inf
    nearest = others[squares.argmin(axis=1)]
    gain = rows.label.similarity((judged, copies)) - rows.label.similarity((judged, nearest))
    return gain >= _LEAST_GAIN


def _near_copies(points: np.ndarray, least_share: float, has_columns: bool) -> np.ndarray | None:
    """Return the first row of each point's cluster. A sample first shows whether there are any."""
    blocks = list(_blocks(points, np.arange(len(points))))
    block = points[blocks[0]]
    if len(block) < _LEAST_ORIGINALS:
        return None
    neighbourhoods = sorted({min(k, (len(block) - 1) // 2) for k in _NEIGHBOURHOODS})
    judged = np.random.default_rng(0).permutation(len(block))[:_JUDGED]
    distances, _ = _nearest(block, judged, 2 * neighbourhoods[-1])
    shuffled = None
    if has_columns:  # tied values crowd rows together, as they still do when they are shuffled
        independent = np.random.default_rng(0).permuted(block, axis=0)
        shuffled, _ = _nearest(independent, judged, neighbourhoods[-1])

    # Once signals have copies, to join too many costs little. A forest must still judge columns.
    enough = _BEYOND_CHANCE if has_columns else _ENOUGH_TO_JOIN
    radii = []  # each as a neighbourhood, and a share of the distance across it
    for k in neighbourhoods:
        crowding, by_chance = _crowding(distances, k), _crowding_by_chance(distances, k, shuffled)
        joined = (distances[:, :1] <= _SHARES * distances[:, k - 1, None]).mean(axis=0)
        # One compact class can fill the wider neighbourhood, so there most rows must be in bursts.
        least = least_share if k == neighbourhoods[0] else max(least_share, _MOST)
        if ((crowding > _BEYOND_CHANCE * by_chance) & (joined >= least)).any():
            usable = np.flatnonzero(crowding > enough * by_chance)
            radii += [(crowding[index], k, _SHARES[index]) for index in usable]
    if not radii:
        return None

    graphs = [_nearest(points[rows], np.arange(len(rows)), neighbourhoods[-1]) for rows in blocks]
    for _, k, share in sorted(radii, reverse=True):
        clusters = np.empty(len(points), int)
        for rows, graph in zip(blocks, graphs, strict=True):
            clusters[rows] = rows[_joined(*graph, k, share)]
        sizes = np.bincount(clusters)
        if sizes.max() <= min(_LARGEST_CLUSTER * len(points), 4 * k):
            joined_rows = sizes[sizes > 1].sum()
            is_one_crowd = sizes.max() > _LARGEST_CLUSTER * joined_rows  # such as a compact class
            return None if is_one_crowd or joined_rows < least_share * len(points) else clusters
    return None


def _crowding_by_chance(distances: np.ndarray, k: int, shuffled: np.ndarray | None) -> np.ndarray:
    """Return what `_crowding` gives for independent points that spread in as many dimensions."""
    growth = np.log((distances[:, 2 * k - 1] + 1e-12) / (distances[:, k - 1] + 1e-12))
    smooth = k * _SHARES ** (np.log(2) / max(np.median(growth), 1e-3))
    return smooth if shuffled is None else np.maximum(smooth, _crowding(shuffled, k))


def _crowding(distances: np.ndarray, k: int) -> np.ndarray:
    """Return the mean number of neighbours within each share of the k-th one's distance."""
    radii = _SHARES * distances[:, k - 1, None]
    return (distances[:, :k, None] <= radii[:, None]).sum(axis=1).mean(axis=0)


def _joined(distances: np.ndarray, nearest: np.ndarray, k: int, share: float) -> np.ndarray:
    """Return the first row of each connected part, where near means near for both rows."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    radii = share * distances[:, k - 1]
    first, place = np.nonzero(distances <= np.minimum(radii[:, None], radii[nearest]))
    edges = coo_array((np.ones(len(first)), (first, nearest[first, place])), (len(radii),) * 2)
    _, parts = csgraph.connected_components(edges, directed=False)
    return np.unique(parts, return_index=True)[1][parts]


def _nearest(points: np.ndarray, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances from these rows to their nearest others, in order, and those others."""
    distances, nearest = [], []
    for part in np.array_split(rows, 1 + len(rows) // _JUDGED):
        squares = _squared_distances(points[part], points)
        squares[np.arange(len(part)), part] = np.inf
        closest = np.argpartition(squares, count - 1, axis=1)[:, :count]
        order = np.take_along_axis(squares, closest, 1).argsort(axis=1)
        nearest.append(np.take_along_axis(closest, order, 1))
        distances.append(np.sqrt(np.take_along_axis(squares, nearest[-1], 1).clip(min=0)))
    return np.concatenate(distances), np.concatenate(nearest)


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = first.astype(float), second.astype(float)
    return (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T


def _blocks(points: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halve large data along their widest direction, which seldom parts two near points."""
    if len(rows) <= _BLOCK:
        yield rows
        return
    sample = points[rows[:: len(rows) // _JUDGED]]
    direction = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2][0]
    for half in np.array_split(rows[np.argsort(points[rows] @ direction)], 2):
        yield from _blocks(points, half)
