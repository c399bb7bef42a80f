"""How each row stands to the one with the best mean, and what would settle an open case."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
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
    least_level,
    variance_of_difference,
)

Standing = Literal["best", "tied", "unsettled", "behind", "untested"]
_SEEDS = (3, 4, 5, 7, 10, 15, 20, 30)
_TIMES_THE_DATA = (2, 3, 5, 10, 20, 50, 100)
_SHARES_OF_A_GAP = np.geomspace(1e-6, 1, 200)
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


@dataclass(frozen=True)
class Lead:
    """Of the best over another row, and the test of whether it is real."""

    other: Sample
    best: Sample
    metric: Metric
    variance: Variance

    @property
    def mean(self) -> float:
        is_level = is_rounding(self.other, self.best)
        return 0 if is_level else self.metric.loss(self.other.mean - self.best.mean)

    def at_least(self, level: float) -> float:
        """The low end of its interval. The lead is shown at this level if that is above 0."""
        low = self.mean - self.variance.half_width(level)
        if low <= 0 and self.metric.is_fraction:
            return self._out_of_reach_by(level / 2) or low
        return low

    def p_value(self, level: float) -> float:
        """Of a lead that is shown at `level`, which stands for ALPHA after correction."""
        return ALPHA * least_level(lambda each: self.at_least(each) > 0, level) / level

    def _out_of_reach_by(self, level: float) -> float:
        """A test for a best that is nearly perfect, beside a row whose few seeds scatter widely.

        A t test fears that the next seed is as far above the best as these are below, but none can
        be better than perfect. By Markov's inequality, a row that is within some gap of the best
        rarely falls short of perfection many times as far, and the product over seeds is an
        e-value. This is the largest gap that it rules out, or 0.
        """
        if self.other.overlap or not self.other.terms:
            return 0
        perfect = float(self.metric.larger_is_better)
        bounds = estimate(self.best, True, level).interval
        assert bounds
        if not (allowed := max(abs(bound - perfect) for bound in bounds)):
            return 0
        by_examples = -ndtri(level) * math.sqrt(self.other.variance.examples)
        shortfalls = np.maximum(abs(self.other.values - perfect) - by_examples, 0)
        tried = self.mean * _SHARES_OF_A_GAP
        evidence = np.prod(1 - _STAKE + _STAKE * shortfalls / (allowed + tried[:, None]), axis=1)
        return float(tried[evidence > 1 / level].max(initial=0))


class Gap(NamedTuple):
    """A row's loss against the best. Its standing can be read off its interval."""

    standing: Standing
    mean: float
    interval: tuple[float, float]
    remedy: Remedy | None = None
    p_value: Callable[[], float] | None = None  # if the interval lies above 0

    def from_low_end(self, low: float) -> "Gap":
        is_shown = low > 0 and self.standing == "unsettled"
        gap = self._replace(interval=(low, self.interval[1]))
        return gap._replace(standing="behind", remedy=None) if is_shown else gap


def gaps(
    best: Sample, others: Sequence[Sample], metric: Metric, margin: float, prior: Prior | None
) -> list[Gap]:
    """`tied` ends within the margin, and else `behind` begins above 0. All rows are testable.

    The best was chosen after the fact, so any pair might have been the one tested. Each step
    therefore corrects the low ends for all pairs among the rows still in the running.
    """
    leads = [Lead(row, best, metric, variance_of_difference(row, best, prior)) for row in others]
    running = leads
    while running:
        level = ALPHA / math.comb(len(running) + 1, 2)
        left = [lead for lead in running if lead.at_least(level) <= 0]
        running = left if len(left) < len(running) else []

    found, room = [], abs(best.mean - metric.larger_is_better)  # no row is better than perfect
    room = math.inf if metric.is_signed else room
    for lead in leads:
        # Shared variance could lend a noisy row the calm of the others, and so a tie.
        unshared = variance_of_difference(lead.other, best, None) if prior else lead.variance
        low = max(lead.at_least(level), -room)
        high = lead.mean + max(lead.variance.half_width(), unshared.half_width())
        gap = Gap("behind", lead.mean, (low, high), p_value=partial(lead.p_value, level))
        if high <= margin:
            gap = gap._replace(standing="tied" if lead.mean else "best")
        elif low <= 0:
            seeds = min(len(best.seeds), len(lead.other.seeds))
            remedy = _remedy(lead.mean, lead.variance, unshared, seeds, margin, level)
            gap = gap._replace(standing="unsettled", remedy=remedy)
        found.append(gap)
    return found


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
