"""Searches for a single positive number, such as a temperature or a prior precision."""

import math
from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import cross_entropy

from uqbench.maths.precision import precise

TEMPERATURES = (0.05, 20.0)  # symmetric about 1, so 1 is on the first grid
TOLERANCE = 1e-3  # relative
_FIRST_GRID_POINTS = 17
_REFINING_GRID_POINTS = 5
_MIN_LOG_PROB = -30.0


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


def best_temperature(
    logits: Tensor,
    labels: Tensor,
    doubt: float = math.inf,
    doubt_above: float | None = None,
    unseen_errors: float = 0,
) -> float:
    """Return the temperature T that minimises the NLL of logits / T, under optional priors.

    T = 1 is always tried, so the NLL never gets worse.

    Args:
        doubt: The standard deviation of a Gaussian prior on log T, around 0.
        doubt_above: The standard deviation where T > 1, if it is another.
        unseen_errors: The weight, in examples, of labels that are spread evenly over all examples
            and classes, as in Platt (1999). They keep T from falling where no example is an error.
    """
    logits = precise(logits)
    labels = labels.to(logits.device)
    log_probs = logits.log_softmax(1).clamp(min=_MIN_LOG_PROB)  # a tree may rule a class out

    def loss(temperature: float) -> float:
        std = doubt_above if doubt_above and temperature > 1 else doubt
        penalty = (math.log(temperature) / std) ** 2 / (2 * len(labels))
        if unseen_errors:
            uniform_nll = -(log_probs / temperature).log_softmax(1).mean().item()
            penalty += unseen_errors * uniform_nll / len(labels)
        return cross_entropy(logits / temperature, labels).item() + penalty

    return minimise(loss, *TEMPERATURES)
