"""How each row stands to the one with the best mean, and what would settle an open case."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from uqbench.reporting.metrics import Metric
from uqbench.reporting.statistics import (
    ALPHA,
    Prior,
    Sample,
    Variance,
    estimate,
    is_rounding,
    variance_of_difference,
)

Standing = Literal["best", "tied", "unsettled", "behind", "untested"]
_SEEDS = (3, 4, 5, 7, 10, 15, 20, 30)
_TIMES_THE_DATA = (2, 3, 5, 10, 20, 50, 100)
_STAKE = 0.9  # below 1, so that one perfect seed does not cancel the evidence of the others


class Remedy(NamedTuple):
    """What would settle a row, if its gap stayed as it is. None where there is enough."""

    seeds: int | None
    times_the_data: int | None

    def __str__(self) -> str:
        return self.in_words("test data")

    def in_words(self, examples: str) -> str:
        seeds = self.seeds and f"{self.seeds} seeds"
        data = self.times_the_data and f"{self.times_the_data} times the {examples}"
        needs = " and ".join(part for part in (seeds, data) if part)
        return f"about {needs}" if needs else f"over {_TIMES_THE_DATA[-1]} times the {examples}"


class Gap(NamedTuple):
    """A row's loss against the best."""

    standing: Standing
    mean: float
    interval: tuple[float, float]
    remedy: Remedy | None = None


def gaps(
    best: Sample, others: Sequence[Sample], metric: Metric, margin: float, prior: Prior | None
) -> list[Gap]:
    """`tied` needs an interval within the margin, and `behind` a corrected test. All are testable.

    The best was chosen after the fact, so any pair might have been the one tested. Each step
    therefore corrects for all pairs among the rows still in the running.
    """
    means = [0 if is_rounding(row, best) else metric.loss(row.mean - best.mean) for row in others]
    variances = [variance_of_difference(other, best, prior) for other in others]
    running = set(range(len(others)))
    while running:
        level = ALPHA / math.comb(len(running) + 1, 2)
        behind = {
            row
            for row in running
            if means[row] > variances[row].half_width(level)
            or (metric.is_fraction and _is_out_of_reach(others[row], best, metric, level / 2))
        }
        if not behind:
            break
        running -= behind

    found, room = [], abs(best.mean - metric.larger_is_better)  # no row is better than perfect
    room = math.inf if metric.is_signed else room
    for row, (mean, variance) in enumerate(zip(means, variances, strict=True)):
        # Shared variance could lend a noisy row the calm of the others, and so a tie.
        unshared = variance_of_difference(others[row], best, None) if prior else variance
        reach = max(variance.half_width(), unshared.half_width())
        interval = max(mean - reach, -room), mean + reach
        if interval[1] <= margin:
            found.append(Gap("tied" if mean else "best", mean, interval))
        elif row in running:
            seeds = min(len(best.seeds), len(others[row].seeds))
            remedy = _remedy(mean, variance, unshared, seeds, margin, level)
            found.append(Gap("unsettled", mean, interval, remedy))
        else:
            found.append(Gap("behind", mean, interval))
    return found


def _is_out_of_reach(other: Sample, best: Sample, metric: Metric, level: float) -> bool:
    """A test for a best that is nearly perfect, beside a row whose few seeds scatter widely.

    A t test fears that the next seed is as far above the best as these are below, but none can be
    better than perfect. By Markov's inequality, a row as good as the best rarely falls short of
    perfection many times as far, and the product over seeds is an e-value.
    """
    if other.overlap or not other.terms:
        return False
    perfect, bounds = float(metric.larger_is_better), estimate(best, True, level).interval
    assert bounds
    allowed = max(abs(bound - perfect) for bound in bounds)
    by_examples = -ndtri(level) * math.sqrt(other.variance.examples)
    shortfalls = np.maximum(abs(other.values - perfect) - by_examples, 0)
    return bool(allowed and np.prod(1 - _STAKE + _STAKE * shortfalls / allowed) > 1 / level)


def _remedy(
    gap: float, variance: Variance, unshared: Variance, seeds: int, margin: float, level: float
) -> Remedy:
    """Seeds are cheaper than data, so they are tried first."""
    counts = [seeds, *(count for count in _SEEDS if count > seeds)]
    for times in (1, *_TIMES_THE_DATA):
        for count in counts:
            then = [noise.with_more(count / seeds, times) for noise in (variance, unshared)]
            if (
                gap > then[0].half_width(level)
                or gap + max(noise.half_width() for noise in then) <= margin
            ):
                return Remedy(count if count > seeds else None, times if times > 1 else None)
    return Remedy(None, None)
