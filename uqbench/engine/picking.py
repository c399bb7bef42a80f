"""The next examples to label, for `pick` and for the simulation of active learning alike."""

from collections.abc import Mapping
from itertools import islice

import numpy as np

from uqbench.core.labelled import Space
from uqbench.maths.near_copies import first_equal, without_near_copies
from uqbench.maths.picking import herding, one_minus_margin


def uncertainty_of(outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return one minus the margin of class probabilities, or the spread of forecasts."""
    if "log_probs" in outputs:
        return one_minus_margin(np.exp(outputs["log_probs"]))
    return outputs["score_spread"]


def herd(
    pool: np.ndarray,
    labelled: np.ndarray,
    is_embedding: bool,
    count: int,
    uncertainty: np.ndarray | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Return up to `count` rows of the pool that are uncertain and spread over it, in order.

    None is a copy or a near-copy of a labelled point, or of another pick.

    Args:
        pool: The points [N, D] to pick from.
        labelled: The points [M, D] that have labels.
        is_embedding: Whether the points are a frozen encoder's features.
        count: How many rows to pick.
        uncertainty: A model's [N]. Without it, the picks just cover the pool.
        seed: What draws the samples of a large pool.
    """
    points = np.concatenate([labelled, pool])
    first = first_equal(points)
    distinct = np.flatnonzero(first == np.arange(len(points)))
    n_labelled = int((distinct < len(labelled)).sum())
    if n_labelled == len(distinct):
        return np.empty(0, int)
    # A point that the pool has several times weighs as much as all of them.
    weights = np.bincount(first[len(labelled) :], uncertainty).astype(float)[distinct[n_labelled:]]

    points = Space.fit(points, is_embedding).place(points[distinct])
    random = np.random.default_rng(seed)
    order = herding(points[n_labelled:], weights, points[:n_labelled], random)
    is_labelled = np.arange(len(points)) < n_labelled
    picks = without_near_copies(
        (n_labelled + row for row in order), points, is_labelled, is_embedding
    )
    return distinct[list(islice(picks, count))] - len(labelled)
