"""The tests within one column of a leaderboard: each row against the best, and the baseline.

Every mark can be read off an interval, so no mark disagrees with the figures beside it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from scipy.special import ndtri

from uqbench.metrics.multiple_testing import holm
from uqbench.reporting.metrics import Metric
from uqbench.reporting.statistics import (
    ALPHA,
    Difference,
    Interval,
    Sample,
    Variance,
    VariancePrior,
    difference,
    estimate,
    have_equal_means,
    smallest_rejecting_alpha,
    variance_of_difference,
)

Standing = Literal["best", "tied", "unsettled", "behind", "untested"]
Row = TypeVar("Row")

_SEED_COUNTS = (3, 4, 5, 7, 10, 15, 20, 30)
_DATA_FACTORS = (2, 3, 5, 10, 20, 50, 100)
_GAP_FRACTIONS = np.geomspace(1e-6, 1, 200)
# The share that the e-value bets on each seed. It is below 1, so that one perfect seed does not
# cancel the evidence of the others.
_STAKE = 0.9


class SampleSize(NamedTuple):
    """The seeds and the test data that would settle a row, if its gap stayed as it is.

    A field is None where no more is needed. Both are None if no size that was tried is enough.
    """

    seeds: int | None
    data_factor: int | None

    def __str__(self) -> str:
        return self.in_words("test data")

    def in_words(self, data_name: str) -> str:
        needs = []
        if self.seeds:
            needs.append(f"{self.seeds} seeds")
        if self.data_factor:
            needs.append(f"{self.data_factor} times the {data_name}")
        if not needs:
            return f"over {_DATA_FACTORS[-1]} times the {data_name}"
        return f"about {' and '.join(needs)}"


class Gap(NamedTuple):
    """How much worse than the best a row is, and the standing that follows from its interval.

    A row is `tied` if the interval ends within the margin, and else `behind` if it begins above 0.
    """

    standing: Standing
    mean: float
    interval: Interval
    needed: SampleSize | None = None  # to settle an unsettled row
    p_value: Callable[[], float] | None = None  # slow, and valid only if the interval is above 0

    def with_lower_bound(self, low: float) -> "Gap":
        """Return the gap with another test's lower bound, which may show that it is behind."""
        gap = self._replace(interval=(low, self.interval[1]))
        if low > 0 and self.standing == "unsettled":
            return gap._replace(standing="behind", needed=None)
        return gap


def compare_rows(
    metric: Metric,
    samples: Mapping[Row, Sample],
    baseline: Row | None,
    margin: float,
    prior: VariancePrior | None,
) -> tuple[dict[Row, Gap], dict[Row, Difference]]:
    """Return each testable row's gap to the best, and each row's difference from the baseline."""
    differences = _differences_from_baseline(samples, baseline, prior)
    testable = [row for row, sample in samples.items() if sample.is_testable]
    if len(testable) < 2:
        return {}, differences
    best, *others = sorted(testable, key=lambda row: metric.loss(samples[row].mean))
    other_gaps = gaps_to_best(
        samples[best], [samples[row] for row in others], metric, margin, prior
    )
    gaps = {best: Gap("best", 0, (0, 0))} | dict(zip(others, other_gaps, strict=True))

    # The pair of the best and the baseline has had both tests.
    sign = -1.0 if metric.larger_is_better else 1.0  # turns a difference into a loss
    for row in others:
        if best == baseline:
            gaps[row], differences[row] = _reconcile(gaps[row], differences[row], sign)
        elif row == baseline:
            gaps[row], differences[best] = _reconcile(gaps[row], differences[best], -sign)
    return gaps, differences


def gaps_to_best(
    best: Sample,
    others: Sequence[Sample],
    metric: Metric,
    margin: float,
    prior: VariancePrior | None,
) -> list[Gap]:
    """Return the gap of each of the other rows to the best. All of them must be testable."""
    tests = [
        _GapTest(row, best, metric, variance_of_difference(row, best, prior)) for row in others
    ]
    alpha = _step_down_alpha(tests)
    # No row is better than perfect, which limits how far a gap can be below zero.
    lowest = -math.inf if metric.is_signed else -abs(best.mean - metric.perfect)
    gaps = []
    for test in tests:
        # The prior may shrink a noisy row's variance, so a tie must also hold without it.
        unmoderated = variance_of_difference(test.row, best, None) if prior else test.variance
        low = max(test.lower_bound(alpha), lowest)
        high = test.gap + max(test.variance.half_width(), unmoderated.half_width())
        standing: Standing = "behind"
        needed = None
        if high <= margin:
            standing = "tied" if test.gap else "best"
        elif low <= 0:
            standing = "unsettled"
            needed = _needed_size(test, unmoderated, margin, alpha)
        gaps.append(Gap(standing, test.gap, (low, high), needed, partial(test.p_value, alpha)))
    return gaps


@dataclass(frozen=True)
class _GapTest:
    """The test of whether one row is really worse than the best."""

    row: Sample
    best: Sample
    metric: Metric
    variance: Variance  # of their difference

    @property
    def gap(self) -> float:
        if have_equal_means(self.row, self.best):
            return 0
        return self.metric.loss(self.row.mean - self.best.mean)

    def lower_bound(self, alpha: float) -> float:
        """Return the low end of the gap's interval. The test rejects if that is above 0."""
        low = self.gap - self.variance.half_width(alpha)
        if low <= 0 and self.metric.is_fraction:
            markov_bound = self._markov_bound(alpha / 2)
            if markov_bound > 0:
                return markov_bound
        return low

    def p_value(self, corrected_alpha: float) -> float:
        """Return the adjusted p-value of a test that rejects at ALPHA's corrected level."""
        p = smallest_rejecting_alpha(lambda alpha: self.lower_bound(alpha) > 0, corrected_alpha)
        return ALPHA * p / corrected_alpha

    def _markov_bound(self, alpha: float) -> float:
        """Bound the gap between a nearly perfect best and a row whose few seeds scatter widely.

        A t test allows the next seed to be as far above the best as these are below, but none can
        be better than perfect. By Markov's inequality, a row that is within some gap of the best
        rarely falls short of perfection many times as far, and the product over seeds is an
        e-value. This returns the largest gap that it rules out, or 0.
        """
        if self.row.overlap or not self.row.terms:
            return 0
        perfect = self.metric.perfect
        best_interval = estimate(self.best, is_fraction=True, alpha=alpha).interval
        assert best_interval
        best_shortfall = max(abs(bound - perfect) for bound in best_interval)
        if not best_shortfall:
            return 0
        example_noise = -ndtri(alpha) * math.sqrt(self.row.variance.examples)
        shortfalls = np.maximum(abs(self.row.values - perfect) - example_noise, 0)  # [seeds]
        tried_gaps = self.gap * _GAP_FRACTIONS
        payoffs = 1 - _STAKE + _STAKE * shortfalls / (best_shortfall + tried_gaps[:, None])
        e_values = np.prod(payoffs, axis=1)
        return float(tried_gaps[e_values > 1 / alpha].max(initial=0))


def _step_down_alpha(tests: Sequence[_GapTest]) -> float:
    """Return the corrected level at which a step-down procedure over these tests ends.

    The best was chosen after the fact, so any pair might have been the one tested. Each step
    therefore corrects for all pairs among the rows that no earlier step has rejected.
    """
    while True:
        alpha = ALPHA / math.comb(len(tests) + 1, 2)
        remaining = [test for test in tests if test.lower_bound(alpha) <= 0]
        if len(remaining) in (0, len(tests)):
            return alpha
        tests = remaining


def _needed_size(test: _GapTest, unmoderated: Variance, margin: float, alpha: float) -> SampleSize:
    """Find the smallest size at which a row would be behind or tied.

    Seeds are cheaper than data, so they are tried first.
    """
    gap = test.gap
    current = min(len(test.best.seeds), len(test.row.seeds))
    seed_counts = [current, *(count for count in _SEED_COUNTS if count > current)]
    for data_factor in (1, *_DATA_FACTORS):
        for seeds in seed_counts:
            variance = test.variance.projected(seeds / current, data_factor)
            own_variance = unmoderated.projected(seeds / current, data_factor)
            is_behind = gap > variance.half_width(alpha)
            if is_behind or gap + max(variance.half_width(), own_variance.half_width()) <= margin:
                return SampleSize(
                    seeds if seeds > current else None, data_factor if data_factor > 1 else None
                )
    return SampleSize(None, None)


def _differences_from_baseline(
    samples: Mapping[Row, Sample], baseline: Row | None, prior: VariancePrior | None
) -> dict[Row, Difference]:
    """Return each row's difference from the baseline, with Holm's adjusted p-value.

    The intervals are at the level of the last step of Holm's procedure.
    """
    if baseline is None or baseline not in samples:
        return {}
    reference = samples[baseline]
    others = {row: sample for row, sample in samples.items() if row != baseline}
    unadjusted = {}
    for row, sample in others.items():
        p = difference(sample, reference, prior).p
        if p is not None:
            unadjusted[row] = p
    adjusted = dict(zip(unadjusted, holm(list(unadjusted.values())), strict=True))
    not_rejected = sum(p >= ALPHA for p in adjusted.values())
    alpha = ALPHA / max(not_rejected, 1)
    return {
        row: difference(sample, reference, prior, alpha)._replace(p=adjusted.get(row))
        for row, sample in others.items()
    }


def _reconcile(gap: Gap, from_baseline: Difference, sign: float) -> tuple[Gap, Difference]:
    """Give a pair's gap and its difference the stronger of their two lower bounds.

    The difference times `sign` is the gap.
    """
    assert from_baseline.interval
    assert from_baseline.p is not None
    assert gap.p_value
    holm_low, holm_high = sorted(sign * bound for bound in from_baseline.interval)
    low = max(holm_low, gap.interval[0])
    only_gap_rejects = holm_low <= 0 < low
    p = gap.p_value() if only_gap_rejects else from_baseline.p
    first, second = sorted((sign * low, sign * holm_high))
    return gap.with_lower_bound(low), Difference(from_baseline.mean, (first, second), p)
