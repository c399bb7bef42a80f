"""Adaptive conformal inference (Gibbs and Candès, 2021): intervals that follow a shift in time.

The threshold is the 1 - alpha_t quantile of the latest scores, and after each label

    alpha_{t+1} = alpha_t + gamma (alpha - err_t),

where err_t is 1 if that label was missed, and gamma is a step size. The examples of one time get
one threshold, since their labels come together.
"""

import math
from statistics import NormalDist

import numpy as np

_GAMMA = 0.005  # the paper's step, for one example
_MAX_STEP = 0.2  # for all examples of one time
_MAX_UPDATES = 2000  # with more distinct times, neighbours share an update
_MAX_WINDOW = 1000


def adaptive_half_widths(
    earlier_scores: np.ndarray, scores: np.ndarray, times: np.ndarray, alpha: float, window: int
) -> np.ndarray:
    """Return each example's threshold, from the latest `window` scores before its time.

    `earlier_scores` are from before all `times`, in their own order of time.
    """
    half_widths = np.empty(len(scores))
    history, alpha_t = earlier_scores, alpha
    for rows in _batches_in_time(times):
        history = history[-min(window, _MAX_WINDOW) :]
        if len(history) * alpha >= 1:
            # For alpha_t under 0, the paper's interval is endless. This one has the largest score.
            half_widths[rows] = np.quantile(history, np.clip(1 - alpha_t, 0, 1), method="higher")
        else:  # too few labels have come, so the forecast is taken for a calibrated Gaussian
            half_widths[rows] = NormalDist().inv_cdf(1 - alpha / 2)
        miss_rate = np.mean(scores[rows] > half_widths[rows])
        alpha_t += min(_GAMMA * len(rows), _MAX_STEP) * (alpha - miss_rate)
        history = np.append(history, scores[rows])
    return half_widths


def _batches_in_time(times: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each update, from the earliest on."""
    _, time_ranks = np.unique(times, return_inverse=True)
    times_per_update = math.ceil((time_ranks.max() + 1) / _MAX_UPDATES)
    updates = time_ranks // times_per_update
    order = np.argsort(updates, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(updates[order])) + 1)
