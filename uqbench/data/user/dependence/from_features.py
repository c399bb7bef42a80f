"""A second search for copies among images, in the features of a frozen encoder.

Thumbnails of one object from two angles are unlike, but its features are close. They exist only
once the data are split, so what they show can change just the folds of the training rows.
"""

from dataclasses import replace

import numpy as np

from uqbench.core.data import Data
from uqbench.data.user.dependence.copies import find_copies
from uqbench.data.user.dependence.rows import Rows
from uqbench.data.user.dependence.search import RowDependence
from uqbench.data.user.dependence.units import can_be_held_out


def with_copies_grouped(data: Data, features: np.ndarray) -> Data:
    """Group the training rows whose features [N, D] are near-copies, or else return `data`."""
    train = data.splits["train"]
    rows = Rows(train.labels, signals=features)
    groups = find_copies(rows)
    if groups is None:
        return data
    if train.groups is not None:
        groups = _joined(groups, train.groups)
        if not can_be_held_out(groups, rows):
            return data
    # No row of another split is in one of these groups, so their numbers must be new.
    others = [split.groups for split in data.splits.values() if split.groups is not None]
    first_number = np.concatenate([[-1], *others]).max() + 1
    grouped = replace(train, groups=first_number + groups)
    return replace(
        data,
        splits=data.splits | dict.fromkeys(("train", *data.out_of_fold), grouped),
        split_by=RowDependence(groups).split_by,
    )


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the smallest groups that keep together the groups of both kinds."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    n_rows = len(first)
    starts = np.unique(first, return_inverse=True)[1]
    ends = n_rows + np.unique(second, return_inverse=True)[1]
    edges = coo_array((np.ones(n_rows), (starts, ends)), shape=(2 * n_rows, 2 * n_rows))
    _, components = csgraph.connected_components(edges, directed=False)
    return components[starts]
