"""The tests within one column of a leaderboard: each row against the best, and the baseline.

Each pair of rows gets one interval, and every mark is read off that. So no mark disagrees with the
figures beside it, and a pair reads the same in every table and figure.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Literal, NamedTuple, TypeVar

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
    are_identical,
    difference,
    difference_of_means,
    estimate,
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


@dataclass(frozen=True)
class Ranges(Generic[Row]):
    """The values that a column's metric can take, and those that each row's interval allows."""

    metric: Interval
    rows: Mapping[Row, Interval]

    def of_difference(self, first: Row, second: Row) -> Interval:
        """Return the limits of the first row minus the second.

        No row can gain more over another than that one lacks of perfection. The limits always hold
        zero, so they never make a difference significant.
        """
        floor, ceiling = self.metric
        (first_low, first_high), (second_low, second_high) = self.rows[first], self.rows[second]
        return (
            max(floor - second_high, first_low - ceiling),
            min(ceiling - second_low, first_high - floor),
        )


def compare_rows(
    metric: Metric,
    samples: Mapping[Row, Sample],
    baseline: Row | None,
    margin: float,
    prior: VariancePrior | None,
    ranges: Ranges[Row],
) -> tuple[dict[Row, Gap], dict[Row, Difference]]:
    """Return each testable row's gap to the best, and each row's difference from the baseline."""
    differences = {}
    if baseline is not None and baseline in samples:
        for row, sample in samples.items():
            if row != baseline:
                differences[row] = Difference(difference_of_means(sample, samples[baseline]))
    testable = {row: sample for row, sample in samples.items() if sample.is_testable}
    if len(testable) < 2:
        return {}, differences

    # Rows with the very same predictions, as two scores on one network have, are tested once.
    originals: dict[Row, Row] = {}
    for row in sorted(testable, key=lambda row: row != baseline):
        twins = (other for other in originals if are_identical(testable[row], testable[other]))
        originals[row] = next(twins, row)
    distinct = {row: testable[row] for row in originals.values()}
    column = _Column(metric, distinct, baseline, margin, prior, ranges)

    gaps = {row: column.gap(original) for row, original in originals.items()}
    if baseline in testable:
        for row in testable.keys() - {baseline}:
            differences[row] = column.difference(originals[row])
    return gaps, differences


class _Contrast(NamedTuple):
    """How much worse one row is than another, with the interval and the p-value of that."""

    mean: float = 0
    low: float = 0
    high: float = 0
    p: float = 1

    @property
    def is_significant(self) -> bool:
        return self.low > 0 or self.high < 0

    def negated(self) -> "_Contrast":
        return _Contrast(0 - self.mean, 0 - self.high, 0 - self.low, self.p)  # never -0.0

    def widened(self, low: float, high: float) -> "_Contrast":
        wider = self._replace(low=min(self.low, low), high=max(self.high, high))
        return wider if wider.is_significant else wider._replace(p=max(self.p, ALPHA))


class _Column(Generic[Row]):
    """The contrasts of distinct, testable rows with the best one and with the baseline."""

    def __init__(
        self,
        metric: Metric,
        samples: Mapping[Row, Sample],
        baseline: Row | None,
        margin: float,
        prior: VariancePrior | None,
        ranges: Ranges[Row],
    ) -> None:
        self._metric, self._margin, self._ranges = metric, margin, ranges
        self._texts = {row: metric.text(sample.mean) for row, sample in samples.items()}
        self._baseline = baseline if baseline in samples else None
        ranked = sorted(samples, key=lambda row: metric.loss(samples[row].mean))
        self._best = ranked[0]
        if self._baseline is not None and self._look_equal(self._baseline, self._best):
            self._best = self._baseline
        self._contrasts = {(row, row): _Contrast() for row in samples}
        self._needed: dict[Row, SampleSize | None] = {}

        if self._baseline is not None:
            for row, tested in _differences_from_baseline(samples, self._baseline, prior).items():
                assert tested.interval
                assert tested.p is not None
                contrast = _Contrast(tested.mean, *tested.interval, tested.p)
                self._set(row, self._baseline, self._as_loss(contrast))
        others = [row for row in ranked if row != self._best]
        if others:
            rivals = [samples[row] for row in others]
            gaps = gaps_to_best(samples[self._best], rivals, metric, margin, prior)
            for row, gap in zip(others, gaps, strict=True):
                self._add_gap(row, gap)
        while self._unify_marks():  # the pair of the best and the baseline is in both tests
            pass

    def gap(self, row: Row) -> Gap:
        mean, low, high, _ = self._contrasts[row, self._best]
        standing = self._standing(row)
        needed = self._needed[row] if standing == "unsettled" else None
        return Gap(standing, mean, (low, high), needed)

    def difference(self, row: Row) -> Difference:
        assert self._baseline is not None
        mean, low, high, p = self._as_loss(self._contrasts[row, self._baseline])
        return Difference(mean, (low, high), p)

    def _add_gap(self, row: Row, gap: Gap) -> None:
        """Record a gap. If the pair was tested against the baseline too, either test counts."""
        assert gap.p_value
        contrast = _Contrast(gap.mean, *gap.interval)
        if earlier := self._contrasts.get((row, self._best)):
            is_newly_significant = earlier.low <= 0 < contrast.low
            p = gap.p_value() if is_newly_significant else earlier.p
            contrast = contrast._replace(low=max(contrast.low, earlier.low), p=p)
        self._set(row, self._best, contrast)
        self._needed[row] = gap.needed

    def _set(self, row: Row, other: Row, contrast: _Contrast) -> None:
        """Record a contrast, within the values that are possible and that the digits can show."""
        limits = self._as_loss(_Contrast(0, *self._ranges.of_difference(row, other)))
        contrast = contrast._replace(
            low=max(contrast.low, limits.low), high=min(contrast.high, limits.high)
        )
        if self._look_equal(row, other):
            contrast = contrast.widened(0, 0)
        self._store(row, other, contrast)

    def _store(self, row: Row, other: Row, contrast: _Contrast) -> None:
        self._contrasts[row, other] = contrast
        self._contrasts[other, row] = contrast.negated()

    def _unify_marks(self) -> bool:
        """Widen the intervals of equal means until their marks agree. Tell whether any changed."""
        before = dict(self._contrasts)
        for text in dict.fromkeys(self._texts.values()):
            rows = [row for row in self._texts if self._texts[row] == text]
            if len(set(map(self._standing, rows))) > 1:
                self._widen_together(rows, self._best)
            if self._baseline is not None:
                verdicts = {self._contrasts[row, self._baseline].is_significant for row in rows}
                if len(verdicts) > 1:
                    self._widen_together(rows, self._baseline)
        return self._contrasts != before

    def _widen_together(self, rows: Sequence[Row], other: Row) -> None:
        contrasts = [self._contrasts[row, other] for row in rows]
        low = min(contrast.low for contrast in contrasts)
        high = max(contrast.high for contrast in contrasts)
        for row, contrast in zip(rows, contrasts, strict=True):
            self._store(row, other, contrast.widened(low, high))

    def _standing(self, row: Row) -> Standing:
        if self._look_equal(row, self._best):
            return "best"
        contrast = self._contrasts[row, self._best]
        return _standing_of_gap(contrast.low, contrast.high, self._margin)

    def _look_equal(self, row: Row, other: Row) -> bool:
        return self._texts[row] == self._texts[other]

    def _as_loss(self, contrast: _Contrast) -> _Contrast:
        """Turn a difference in the metric into one in the loss, or the other way round."""
        return contrast.negated() if self._metric.larger_is_better else contrast


def _standing_of_gap(low: float, high: float, margin: float) -> Standing:
    if high <= margin:
        return "tied"
    return "behind" if low > 0 else "unsettled"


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
    gaps = []
    for test in tests:
        # The prior may shrink a noisy row's variance, so a tie must also hold without it.
        unmoderated = variance_of_difference(test.row, best, None) if prior else test.variance
        low = test.lower_bound(alpha)
        high = test.gap + max(test.variance.half_width(), unmoderated.half_width())
        standing = _standing_of_gap(low, high, margin)
        needed = _needed_size(test, unmoderated, margin, alpha) if standing == "unsettled" else None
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
        return self.metric.loss(difference_of_means(self.row, self.best))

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
    samples: Mapping[Row, Sample], baseline: Row, prior: VariancePrior | None
) -> dict[Row, Difference]:
    """Return each testable row's difference from the baseline, with Holm's adjusted p-value.

    As with a gap, only the end of the interval that decides the test allows for the number of rows.
    It is at the level of the last step of Holm's procedure.
    """
    reference = samples[baseline]
    plain = {row: difference(samples[row], reference, prior) for row in samples if row != baseline}
    adjusted = holm([1 if tested.p is None else tested.p for tested in plain.values()])
    alpha = ALPHA / max(sum(p >= ALPHA for p in adjusted), 1)
    differences = {}
    for (row, (mean, interval, _)), p in zip(plain.items(), adjusted, strict=True):
        assert interval
        half_width = variance_of_difference(samples[row], reference, prior).half_width(alpha)
        low, high = interval
        if mean > 0:
            low = mean - half_width
        elif mean < 0:
            high = mean + half_width
        differences[row] = Difference(mean, (low, high), p)
    return differences
