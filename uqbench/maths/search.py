"""Searches in one dimension."""

import math
from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import cross_entropy

from uqbench.maths.precision import precise

TEMPERATURES = (0.05, 20.0)
_GRID_POINTS = 17
_LEAST_LOG_PROB = -30.0
TOLERANCE = 1e-3  # relative


def minimise(objective: Callable[[float], float], low: float, high: float) -> float:
    """The best positive value in [low, high], by ever finer grids on a log scale.

    The first grid spans the range, so a flat or bumpy objective does not trap the search.
    """
    values: dict[float, float] = {}
    left, right, points = math.log(low), math.log(high), _GRID_POINTS
    first, last = left, right
    while True:
        step = (right - left) / (points - 1)
        for point in (round(left + index * step, 12) for index in range(points)):
            if point not in values:
                values[point] = objective(math.exp(point))
        best = min(values, key=values.__getitem__)
        if step < TOLERANCE:
            return min(max(math.exp(best), low), high)
        left, right, points = max(best - step, first), min(best + step, last), 5


def best_temperature(
    logits: Tensor,
    labels: Tensor,
    doubt: float = math.inf,
    doubt_above: float | None = None,
    unseen_errors: float = 0,
) -> float:
    """The range is symmetric about 1, so 1 is on the first grid and the NLL can never get worse.

    `doubt` is the standard deviation of a Gaussian prior on log T, around 0. `doubt_above` takes
    its place where T > 1. `unseen_errors` is the weight, in examples, of labels that are spread
    evenly over all examples and classes, as in Platt (1999). They keep T from falling where the
    examples hold no error.
    """
    logits = precise(logits)
    labels = labels.to(logits.device)
    bounded = logits.log_softmax(1).clamp(min=_LEAST_LOG_PROB)  # a tree may rule a class out

    def loss(temperature: float) -> float:
        width = (doubt_above or doubt) if temperature > 1 else doubt
        prior = (math.log(temperature) / width) ** 2 / (2 * len(labels))
        if unseen_errors:
            surprise = -(bounded / temperature).log_softmax(1).mean().item()
            prior += unseen_errors * surprise / len(labels)
        return cross_entropy(logits / temperature, labels).item() + prior

    return minimise(loss, *TEMPERATURES)
