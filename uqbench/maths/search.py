"""The search for a single positive number, such as a temperature or a prior precision."""

import math
from collections.abc import Callable

TOLERANCE = 1e-3  # relative
_FIRST_GRID_POINTS = 17
_REFINING_GRID_POINTS = 5


def minimise(objective: Callable[[float], float], low: float, high: float) -> float:
    """Return the value in [low, high] that minimises `objective`, by ever finer grids of its log.

    The first grid spans the range, so a flat or bumpy objective does not trap the search.
    """
    losses: dict[float, float] = {}  # by the log of the value
    log_low, log_high = math.log(low), math.log(high)
    left, right = log_low, log_high
    n_points = _FIRST_GRID_POINTS
    while True:
        step = (right - left) / (n_points - 1)
        for index in range(n_points):
            point = round(left + index * step, 12)  # so that a point of an earlier grid is known
            if point not in losses:
                losses[point] = objective(math.exp(point))
        best = min(losses, key=losses.__getitem__)
        if step < TOLERANCE:
            return min(max(math.exp(best), low), high)
        left, right = max(best - step, log_low), min(best + step, log_high)
        n_points = _REFINING_GRID_POINTS
