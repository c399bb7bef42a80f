"""Intervals and tests for a metric that varies with both the seed and the test examples.

Seeds and examples are crossed, as readers and cases are in a multi-reader ROC study, and the
variance is split as Obuchowski, Rockette and Hillis split it there. Over several splits of one data
set, the splits take the place of the seeds, with a term for their shared training rows.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, digamma, polygamma, stdtr, stdtrit

ALPHA = 0.05
_ROUNDING = 1e-6  # methods that share a network agree only up to float32 rounding
_SMALLEST_P = 1e-12
_FEWEST_TO_SHARE = 4  # rows with networks of their own
_MOST_PRIOR_DF = 3
_PRIOR_CAUTION = 3  # a quiet majority must not make the one noisy row look certain


class Overlap(NamedTuple):
    """What is known of a mean over several splits, whose training rows overlap."""

    weight: float  # of the variance between splits
    seed_noise: float  # the variance that seeds give one split's mean; 0 with one seed


@dataclass(frozen=True, eq=False)
class Sample:
    """One metric of one configuration: a value for each seed, or with `overlap` for each split."""

    seeds: tuple[int, ...]
    values: np.ndarray  # [S]
    # For each set that the metric reads, [S, N] terms whose mean moves as the metric does. N counts
    # independent examples or groups. Over several splits they are joined, as [1, N].
    terms: Mapping[str, np.ndarray] = field(default_factory=dict)
    networks: frozenset[str] = frozenset()  # the cache keys of the networks behind it
    overlap: Overlap | None = None
    is_fixed: bool = False  # one model that was fitted elsewhere, so only the examples vary

    @cached_property
    def mean(self) -> float:
        return float(self.values.mean())

    @cached_property
    def is_testable(self) -> bool:
        return (len(self.values) > 1 or self.is_fixed) and bool(np.isfinite(self.values).all())

    @cached_property
    def varies(self) -> bool:
        return bool(np.ptp(self.values) > _ROUNDING * abs(self.mean))

    @cached_property
    def mean_terms(self) -> dict[str, np.ndarray]:
        return {split: terms.mean(axis=0) for split, terms in self.terms.items()}

    @cached_property
    def variance(self) -> "Variance":
        count = len(self.values)
        if self.is_fixed:
            return Variance.of(0, 1, self.mean_terms, 0)
        if self.overlap:
            between = float(self.values.var(ddof=1))
            variance = Variance.of(0, count - 1, self.mean_terms, 0)
            # Splits that differ more than their examples explain differ in their models.
            unexplained = max(between / count - variance.examples, 0)
            variance = variance._replace(seeds=self.overlap.weight * between + unexplained)
            from_seeds = (self.overlap.weight + 1 / count) * self.overlap.seed_noise
            return variance._replace(of_splits=min(from_seeds, variance.total))
        joint = sum(
            _variance_of_mean(terms - self.mean_terms[split]).sum() / (count - 1) / count
            for split, terms in self.terms.items()
        )
        seeds = float(_variance_of_mean(self.values))
        return Variance.of(seeds, count - 1, self.mean_terms, float(joint))


class Variance(NamedTuple):
    """The variance of a mean over seeds and examples, by source."""

    seeds: float
    seed_df: float
    examples: float
    example_df: float
    joint: float  # from a seed's luck on an example; both estimates above include it
    of_splits: float | None = None  # if `seeds` is between splits: how much more seeds can remove

    @classmethod
    def of(
        cls, seeds: float, seed_df: float, mean_terms: Mapping[str, np.ndarray], joint: float
    ) -> "Variance":
        examples = sum(float(_variance_of_mean(terms)) for terms in mean_terms.values())
        example_df = min((max(len(t) - 1, 1) for t in mean_terms.values()), default=1)
        return cls(seeds, seed_df, examples, example_df, joint)

    @property
    def total(self) -> float:
        return max(self.seeds, self.joint) + max(self.examples - self.joint, 0)

    def df(self, alpha: float) -> float:
        """Satterthwaite's degrees of freedom, at an upper confidence limit of the seed variance.

        At the estimate itself, three seeds that agree by luck would pass for certainty: a 5% test
        would err up to 8% of the time, and the stricter tests of Holm's method ten times too often.
        """
        seeds, rest = self.seeds, self.total - self.seeds
        if self.of_splits is None:  # the term for splits errs wide by itself
            seeds *= self.seed_df / chdtri(self.seed_df, 1 - math.sqrt(alpha))
        spread = seeds**2 / self.seed_df + rest**2 / self.example_df
        return float((seeds + rest) ** 2 / spread) if spread else math.inf

    def half_width(self, alpha: float = ALPHA) -> float:
        return float(stdtrit(self.df(alpha), 1 - alpha / 2)) * math.sqrt(self.total)

    def with_more(self, seeds: float, data: float) -> "Variance":
        """What it would be with so many times the seeds, and so many times the test data."""
        if self.of_splits is not None:
            share = self.of_splits / self.total if self.total else 0
            factor = share / seeds + (1 - share) / data
            return self._replace(seeds=factor * self.seeds, examples=factor * self.examples)
        joint = self.joint / seeds / data
        return Variance(
            max(self.seeds - self.joint, 0) / seeds + joint,
            self.seed_df * seeds,
            max(self.examples - self.joint, 0) / data + joint,
            self.example_df * data,
            joint,
        )

    def p_value(self, difference: float) -> float:
        """The level at which the interval just reaches zero."""
        if not self.total:
            return 0.0
        t = abs(difference) / math.sqrt(self.total)
        if (p := 2 * float(stdtr(self.df(ALPHA), -t))) >= ALPHA:
            return p
        return least_level(lambda alpha: 2 * stdtr(self.df(alpha), -t) < alpha, ALPHA)


def least_level(rejects_at: Callable[[float], bool], high: float) -> float:
    """At which a test rejects, found by bisection. It does at `high`."""
    low = _SMALLEST_P
    for _ in range(26):
        alpha = math.sqrt(low * high)
        low, high = (low, alpha) if rejects_at(alpha) else (alpha, high)
    return high


class Prior(NamedTuple):
    """What the other rows say of a row's variance from seed to seed (Smyth, 2004)."""

    variance: float
    df: float

    @classmethod
    def of(cls, samples: Iterable[Sample]) -> "Prior | None":
        """Rows that share a network count once, and rows that no seed changes not at all."""
        logs: dict[object, list[tuple[float, float]]] = {}
        for sample in samples:
            if sample.is_testable and not sample.overlap and sample.varies:
                half = (len(sample.values) - 1) / 2
                unbiased = math.log(sample.values.var(ddof=1)) - digamma(half) + math.log(half)
                family = sample.networks or sample
                logs.setdefault(family, []).append((unbiased, float(polygamma(1, half))))
        if len(logs) < _FEWEST_TO_SHARE:
            return None
        centres, noise = np.array([np.mean(rows, axis=0) for rows in logs.values()]).T
        # The more the rows' variances differ beyond their sampling noise, the less they share.
        halves = np.linspace(0.01, _MOST_PRIOR_DF / 2, 150)
        half = float(np.interp(noise.mean() - centres.var(ddof=1), -polygamma(1, halves), halves))
        variance = math.exp(centres.mean() + digamma(half) - math.log(half))
        return cls(_PRIOR_CAUTION * variance, 2 * half)

    def moderated(self, sample: Sample) -> Variance:
        observed = sample.variance
        if not sample.varies:
            return observed
        total = self.df * self.variance / len(sample.values) + observed.seed_df * observed.seeds
        return observed._replace(
            seeds=total / (self.df + observed.seed_df), seed_df=self.df + observed.seed_df
        )


class Estimate(NamedTuple):
    mean: float
    interval: tuple[float, float] | None = None


class Difference(NamedTuple):
    mean: float
    interval: tuple[float, float] | None = None
    p: float | None = None


def estimate(
    sample: Sample, is_fraction: bool, alpha: float = ALPHA, is_signed: bool = False
) -> Estimate:
    """The mean with an interval, which leans away from the metric's bounds as its errors do."""
    mean = sample.mean
    if not sample.is_testable:
        return Estimate(mean)
    reach = sample.variance.half_width(alpha)
    if is_signed:
        return Estimate(mean, (mean - reach, mean + reach))
    if not is_fraction:
        # Like an interval for the logarithm, but growing only linearly when it is wide.
        factor = math.exp(math.asinh(reach / mean)) if mean > 0 else 1
        return Estimate(mean, (mean / factor, mean * factor))
    # Wilson's interval, at the sample size that gives this reach. A perfect result has no
    # variance to go by, so it takes the real size.
    inside = mean * (1 - mean)
    df = sample.variance.example_df
    pull = reach**2 / inside if inside > 0 else float(stdtrit(df, alpha / 2)) ** 2 / (df + 1)
    centre, reach = (mean + pull / 2) / (1 + pull), math.hypot(reach, pull / 2) / (1 + pull)
    return Estimate(mean, (max(centre - reach, 0), min(centre + reach, 1)))


def allowing_for_unseen_errors(nll: Estimate, count: int) -> Estimate:
    """Widen the interval of an NLL on `count` examples to the errors that they may have missed.

    Its spread knows nothing of those. An event can be absent from the examples and yet be expected
    3.7 times among them, and a calibrated model pays about log(count) for an error that is so rare.
    """
    if nll.interval is None:
        return nll
    low, high = nll.interval
    unseen = -math.log(ALPHA / 2) * math.log(count) / count
    return nll._replace(interval=(low, max(high, unseen)))


def difference(
    first: Sample, second: Sample, prior: Prior | None = None, alpha: float = ALPHA
) -> Difference:
    """First minus second."""
    mean = 0 if is_rounding(first, second) else first.mean - second.mean
    if not (first.is_testable and second.is_testable):
        return Difference(mean)
    variance = variance_of_difference(first, second, prior)
    reach = variance.half_width(alpha)
    return Difference(mean, (mean - reach, mean + reach), variance.p_value(mean) if mean else 1.0)


def variance_of_difference(first: Sample, second: Sample, prior: Prior | None) -> Variance:
    """Paired by example and by split, and by seed too where the two share their networks."""
    are_copies = first.terms and np.array_equal(first.values, second.values)  # as an import may be
    share_networks = first.seeds == second.seeds and (
        first.networks & second.networks or are_copies
    )
    if first.is_fixed or second.is_fixed or not (share_networks or first.overlap):
        return _welch(first, second, prior)
    overlap = first.overlap
    if overlap and second.overlap:
        noise = overlap.seed_noise + second.overlap.seed_noise
        overlap = overlap._replace(seed_noise=0 if share_networks else noise)
    terms = {split: values - second.terms[split] for split, values in first.terms.items()}
    return Sample(first.seeds, first.values - second.values, terms, overlap=overlap).variance


def reach_of(values: np.ndarray) -> np.ndarray:
    """Of the 95% interval of the mean over the first axis. 0 for a single run."""
    if (count := len(values)) < 2:
        return np.zeros(values.shape[1:])
    return stdtrit(count - 1, 1 - ALPHA / 2) * values.std(axis=0, ddof=1) / math.sqrt(count)


def is_rounding(first: Sample, second: Sample) -> bool:
    return math.isclose(first.mean, second.mean, rel_tol=_ROUNDING)


def _welch(first: Sample, second: Sample, prior: Prior | None) -> Variance:
    parts = [prior.moderated(sample) if prior else sample.variance for sample in (first, second)]
    seeds = sum(part.seeds for part in parts)
    spread = sum(part.seeds**2 / part.seed_df for part in parts)
    seed_df = seeds**2 / spread if spread else min(part.seed_df for part in parts)
    terms = {split: values - second.mean_terms[split] for split, values in first.mean_terms.items()}
    return Variance.of(seeds, seed_df, terms, sum(part.joint for part in parts))


def _variance_of_mean(values: np.ndarray) -> np.ndarray:
    return values.var(axis=-1) / max(values.shape[-1] - 1, 1)
