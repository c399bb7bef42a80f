"""Examples that stand in the data several times. A split must keep their copies together."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uqbench.data.readers.tabular.times import Times
from uqbench.data.user.likeness import Variable, twins
from uqbench.system.fingerprint import digest_file

FEW_REPEATS = 0.02  # of the rows: most real data have some equal ones, which move no figure
_LEAST_ORIGINALS, _MOST_COPIES = 30, 50  # beyond these, they are the few values that there are
_BEYOND_CHANCE = 10
_LEAST_GAIN = 0.02  # of remembering a copy, as a share of a blind guess's error
_JUDGED, _SEARCHED = 1000, 50_000
_MOST_INDICATORS = 20


class Structure(NamedTuple):
    """What ties examples together."""

    how: str  # they are split
    why: str
    strength: float = 0
    groups: np.ndarray | None = None
    times: Times | None = None
    column: int | None = None  # of a table


def copies_by_key(keys: Sequence[object]) -> Structure | None:
    """For inputs such as images, which cannot be equal by chance. A group is its first row."""
    first_rows: dict[object, int] = {}
    groups = np.array([first_rows.setdefault(key, row) for row, key in enumerate(keys)])
    least = max(_LEAST_ORIGINALS, len(groups) / _MOST_COPIES)
    if not least <= len(first_rows) < (1 - FEW_REPEATS) * len(groups):
        return None
    why = f"{len(groups) - len(first_rows):,} examples repeat another"
    return Structure("with copies kept together", why, groups=groups)


def copies_of_files(files: Sequence[Path]) -> Structure | None:
    """Only files of equal size are read."""
    counts = Counter(sizes := [file.stat().st_size for file in files])
    pairs = zip(files, sizes, strict=True)
    return copies_by_key([digest_file(file) if counts[size] > 1 else size for file, size in pairs])


def copies_of_rows(
    keys: Sequence[object], columns: Sequence[Variable], labels: np.ndarray
) -> Structure | None:
    """The same for rows of columns, which may well be equal by chance.

    They are copies if independent columns would repeat far less, and if equal rows agree in their
    labels more than the nearest unequal ones do.
    """
    if (found := copies_by_key(keys)) is None or (groups := found.groups) is None:
        return None
    sizes, size = np.bincount(groups), len(groups)
    chance = np.prod([np.square(np.bincount(column.codes()) / size).sum() for column in columns])
    if (sizes * (sizes - 1)).sum() < _BEYOND_CHANCE * chance * size**2:
        return None
    random, label = np.random.default_rng(0), Variable.of_labels(labels)
    first, second = (rows[:_JUDGED] for rows in random.permutation(twins(groups), axis=1))
    others = random.permutation(np.flatnonzero(sizes))[:_SEARCHED]
    nearest = _nearest(columns, first, others, groups)
    gap = label.likeness(first, second) - label.likeness(first, nearest)
    return found if gap >= _LEAST_GAIN else None


def _nearest(
    columns: Sequence[Variable], rows: np.ndarray, others: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """For each row, the nearest of the others that is not equal to it."""
    from sklearn.neighbors import NearestNeighbors

    used = np.concatenate([rows, others])
    points = np.column_stack([_coordinates(column.take(used)) for column in columns])
    search = NearestNeighbors(n_neighbors=2, algorithm="brute").fit(points[len(rows) :])
    found = others[search.kneighbors(points[: len(rows)], return_distance=False)]
    return np.where(groups[found[:, 0]] == groups[rows], found[:, 1], found[:, 0])


def _coordinates(column: Variable) -> np.ndarray:
    if not column.is_category:
        return column.ranks().astype(np.float32)
    commonest = np.argsort(-np.bincount(codes := column.codes()))[:_MOST_INDICATORS]
    return (codes[:, None] == commonest) / np.float32(2)
