"""Gibbs and Candès (2021), Adaptive Conformal Inference Under Distribution Shift.

The level rises after each miss and falls after each hit, and the threshold is that quantile of the
latest scores. The examples of one time get one threshold, since their labels come together.
"""

import math
from statistics import NormalDist

import numpy as np

_STEP = 0.005  # the paper's, for one example
_LARGEST_STEP = 0.2  # for the examples of one time
_MOST_UPDATES, _LONGEST_WINDOW = 2000, 1000


def adaptive_reaches(
    known: np.ndarray, scores: np.ndarray, times: np.ndarray, alpha: float, window: int
) -> np.ndarray:
    """Each example's threshold, from the `known` scores and those of earlier times."""
    _, places = np.unique(times, return_inverse=True)
    updates = places // math.ceil((places.max() + 1) / _MOST_UPDATES)
    order, level, found = np.argsort(updates, kind="stable"), alpha, np.empty(len(scores))
    for rows in np.split(order, np.flatnonzero(np.diff(updates[order])) + 1):
        known = known[-min(window, _LONGEST_WINDOW) :]
        if len(known) * alpha >= 1:
            # The paper's interval is endless at a level under 0. This one reaches the largest.
            found[rows] = np.quantile(known, np.clip(1 - level, 0, 1), method="higher")
        else:  # a Gaussian's, until enough labels have come
            found[rows] = NormalDist().inv_cdf(1 - alpha / 2)
        missed = np.mean(scores[rows] > found[rows])
        level += min(_STEP * len(rows), _LARGEST_STEP) * (alpha - missed)
        known = np.append(known, scores[rows])
    return found
