"""Find photos of one scene from several angles, by colour histograms (Swain and Ballard, 1991).

Such shots have unlike thumbnails. But they share their objects, their light and the camera's
settings, so they have each colour in nearly the same amount.
"""

from dataclasses import replace

import numpy as np

from uqbench.data.user.dependence.copies import MAX_CLUSTER_SHARE, find_copies, joined_groups
from uqbench.data.user.dependence.rows import Rows
from uqbench.data.user.dependence.units import can_be_held_out
from uqbench.maths.neighbours import (
    SAMPLE_SIZE,
    mutual_clusters,
    neighbour_graph,
    squared_distances,
)

# In the similarity of labels. Different clothes on one floor, and neighbouring tiles of a satellite
# image, share colours too, but gain under 0.1. Groceries in bursts of shots gain over 0.18.
_MIN_MEMORISING_GAIN = 0.15
_SAMPLE_SIZE = 2 * SAMPLE_SIZE

# A scene's photos lie within this share of the distance to their k-th neighbours. With less, the
# groceries do better on their folds than on their validation photos, which show other scenes.
_SCENE_RADIUS = 0.625
_NEIGHBOURHOOD_SHARE, _MIN_NEIGHBOURS, _MAX_NEIGHBOURS = 0.05, 20, 150  # k, which spans some scenes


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
    if not _can_be_split(groups, rows):
        return None
    gain = _agreement_with_nearest(rows, copies) - _agreement_with_nearest(rows, groups)
    if gain < _MIN_MEMORISING_GAIN:
        return None
    # The closest shots show that scenes repeat, but a scene also has shots from further away.
    scenes = joined_groups(groups, _scenes(rows.colours))
    return scenes if _can_be_split(scenes, rows) else groups


def _scenes(colours: np.ndarray) -> np.ndarray:
    """Join the photos with similar colours, and return the first photo of each one's cluster."""
    k = min(max(round(_NEIGHBOURHOOD_SHARE * len(colours)), _MIN_NEIGHBOURS), _MAX_NEIGHBOURS)
    graph = neighbour_graph(colours, k, np.float32)
    return mutual_clusters(graph, _SCENE_RADIUS * graph.distances[:, -1])


def _can_be_split(groups: np.ndarray, rows: Rows) -> bool:
    is_one_chain = np.bincount(groups).max() > MAX_CLUSTER_SHARE * len(rows)
    return not is_one_chain and can_be_held_out(groups, rows)


def _agreement_with_nearest(rows: Rows, groups: np.ndarray) -> float:
    """Return how similar a photo's label is to that of the nearest photo of another group."""
    assert rows.colours is not None
    sample = np.random.default_rng(0).permutation(len(rows))[:_SAMPLE_SIZE]
    squares = squared_distances(rows.colours[sample], rows.colours, np.float32)
    squares[groups[sample, None] == groups] = np.inf
    return rows.label.similarity((sample, squares.argmin(axis=1)))
