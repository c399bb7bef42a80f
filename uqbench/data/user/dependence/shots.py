"""Find photos of one scene from several angles, by colour histograms (Swain and Ballard, 1991).

Such shots have unlike thumbnails. But they share their objects, their light and the camera's
settings, so they have each colour in nearly the same amount.
"""

from dataclasses import replace

import numpy as np

from uqbench.data.user.dependence.copies import MAX_CLUSTER_SHARE, find_copies, joined_groups
from uqbench.data.user.dependence.rows import Rows
from uqbench.data.user.dependence.units import can_be_held_out
from uqbench.maths.neighbours import SAMPLE_SIZE, squared_distances

# In the similarity of labels. Different clothes on one floor, and neighbouring tiles of a satellite
# image, share colours too, but gain under 0.1. Groceries in bursts of shots gain over 0.25.
_MIN_MEMORISING_GAIN = 0.15
_SAMPLE_SIZE = 2 * SAMPLE_SIZE


def find_repeated_shots(rows: Rows, copies: np.ndarray | None) -> np.ndarray | None:
    """Return groups that keep together both the shots of one scene and the known `copies`.

    The result is None unless such shots would give away many labels that the copies do not.
    """
    if rows.colours is None:
        return None
    shots = find_copies(replace(rows, signals=rows.colours))
    if shots is None:
        return None
    if copies is None:
        copies = np.arange(len(rows))
    groups = joined_groups(shots, copies)
    is_one_chain = np.bincount(groups).max() > MAX_CLUSTER_SHARE * len(rows)
    if is_one_chain or not can_be_held_out(groups, rows):
        return None
    gain = _agreement_with_nearest(rows, copies) - _agreement_with_nearest(rows, groups)
    return groups if gain >= _MIN_MEMORISING_GAIN else None


def _agreement_with_nearest(rows: Rows, groups: np.ndarray) -> float:
    """Return how similar a photo's label is to that of the nearest photo of another group."""
    assert rows.colours is not None
    sample = np.random.default_rng(0).permutation(len(rows))[:_SAMPLE_SIZE]
    squares = squared_distances(rows.colours[sample], rows.colours, np.float32)
    squares[groups[sample, None] == groups] = np.inf
    return rows.label.similarity((sample, squares.argmin(axis=1)))
