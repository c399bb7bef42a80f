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
Interval = tuple[float, float]

_ROUNDING = 1e-6  # methods that share a network agree only up to float32 rounding
_SMALLEST_P = 1e-12
_BISECTION_STEPS = 26
_MIN_ROWS_FOR_PRIOR = 4  # rows that share a network count once
_MAX_PRIOR_DF = 3
_PRIOR_INFLATION = 3  # so that many rows of low variance do not make one noisy row look certain


class SplitOverlap(NamedTuple):
    """The correction for a mean over several splits, whose training rows overlap."""

    weight: float  # of the variance between splits, as in Nadeau and Bengio (2003)
    seed_variance: float  # the seeds' part of the variance of one split's mean; 0 with one seed


@dataclass(frozen=True, eq=False)
class Sample:
    """One metric of one configuration: a value for each seed, or with `overlap` for each split.

    For each set of examples that the metric reads, `terms` has the examples' influence values,
    whose mean moves as the metric does. Their shape is [seeds, units], where a unit is an
    independent example or group. Several splits are joined into [1, units].
    """

    seeds: tuple[int, ...]
    values: np.ndarray  # [seeds], or [splits]
    terms: Mapping[str, np.ndarray] = field(default_factory=dict)
    networks: frozenset[str] = frozenset()  # the cache keys of the networks behind it
    overlap: SplitOverlap | None = None
    is_fixed: bool = False  # one model that was fitted elsewhere, so only the examples vary
    counted_share: float = 1.0  # of the examples; a class's recall counts only that class

    @cached_property
    def mean(self) -> float:
        return float(self.values.mean())

    @cached_property
    def is_testable(self) -> bool:
        """Whether its variance can be estimated, which an interval or a test needs."""
        has_spread = len(self.values) > 1 or self.is_fixed
        return has_spread and bool(np.isfinite(self.values).all())

    @cached_property
    def varies(self) -> bool:
        """Whether its values differ by more than rounding."""
        return bool(np.ptp(self.values) > _ROUNDING * abs(self.mean))

    @cached_property
    def mean_terms(self) -> dict[str, np.ndarray]:
        """Each unit's influence value, averaged over the seeds."""
        return {split: terms.mean(axis=0) for split, terms in self.terms.items()}

    @cached_property
    def variance(self) -> "Variance":
        """The variance of `mean`."""
        if self.is_fixed:
            return Variance.from_terms(self.mean_terms)
        if self.overlap:
            return self._variance_over_splits(self.overlap)
        count = len(self.values)
        interaction = sum(
            _variance_of_mean(terms - self.mean_terms[split]).sum() / (count - 1) / count
            for split, terms in self.terms.items()
        )
        return Variance.from_terms(
            self.mean_terms,
            seeds=float(_variance_of_mean(self.values)),
            seed_df=count - 1,
            interaction=float(interaction),
        )

    def _variance_over_splits(self, overlap: SplitOverlap) -> "Variance":
        count = len(self.values)
        between_splits = float(self.values.var(ddof=1))
        variance = Variance.from_terms(self.mean_terms, seed_df=count - 1)
        # Splits that differ more than their examples explain differ in their models.
        unexplained = max(between_splits / count - variance.examples, 0)
        variance = variance._replace(seeds=overlap.weight * between_splits + unexplained)
        due_to_seeds = (overlap.weight + 1 / count) * overlap.seed_variance
        return variance._replace(removable_by_seeds=min(due_to_seeds, variance.total))


class Variance(NamedTuple):
    """The variance of a mean over seeds and examples, by source, with degrees of freedom.

    Over several splits, `seeds` is the variance between the splits, and `removable_by_seeds` is
    the part of the total that more seeds would remove. On a single split that field is None.
    """

    seeds: float
    seed_df: float
    examples: float
    example_df: float
    interaction: float  # of seeds and examples; `seeds` and `examples` both include it
    removable_by_seeds: float | None = None

    @classmethod
    def from_terms(
        cls,
        mean_terms: Mapping[str, np.ndarray],
        seeds: float = 0,
        seed_df: float = 1,
        interaction: float = 0,
    ) -> "Variance":
        """Estimate the examples' part from their influence values, and take the rest as given."""
        examples = sum(float(_variance_of_mean(terms)) for terms in mean_terms.values())
        example_df = min((max(len(terms) - 1, 1) for terms in mean_terms.values()), default=1)
        return cls(seeds, seed_df, examples, example_df, interaction)

    @property
    def total(self) -> float:
        return max(self.seeds, self.interaction) + max(self.examples - self.interaction, 0)

    def df(self, alpha: float) -> float:
        """Return Satterthwaite's degrees of freedom, at an upper limit of the seed variance.

        At the estimate itself, three seeds that agree by luck would pass for certainty: a 5% test
        would err up to 8% of the time, and the stricter tests of Holm's method ten times too often.
        """
        seeds = self.seeds
        rest = self.total - self.seeds
        if self.removable_by_seeds is None:  # the term for splits errs wide by itself
            seeds *= self.seed_df / chdtri(self.seed_df, 1 - math.sqrt(alpha))
        denominator = seeds**2 / self.seed_df + rest**2 / self.example_df
        return float((seeds + rest) ** 2 / denominator) if denominator else math.inf

    def half_width(self, alpha: float = ALPHA) -> float:
        """Return the half-width of Student's two-sided interval at the level 1 - alpha."""
        return float(stdtrit(self.df(alpha), 1 - alpha / 2)) * math.sqrt(self.total)

    def projected(self, seed_factor: float, data_factor: float) -> "Variance":
        """Return the variance to expect with so many times the seeds and the test data."""
        if self.removable_by_seeds is not None:
            share = self.removable_by_seeds / self.total if self.total else 0
            factor = share / seed_factor + (1 - share) / data_factor
            return self._replace(seeds=factor * self.seeds, examples=factor * self.examples)
        interaction = self.interaction / seed_factor / data_factor
        return Variance(
            seeds=max(self.seeds - self.interaction, 0) / seed_factor + interaction,
            seed_df=self.seed_df * seed_factor,
            examples=max(self.examples - self.interaction, 0) / data_factor + interaction,
            example_df=self.example_df * data_factor,
            interaction=interaction,
        )

    def p_value(self, difference: float) -> float:
        """Return the alpha at which the interval around `difference` just reaches zero."""
        if not self.total:
            return 0.0
        t = abs(difference) / math.sqrt(self.total)
        p = 2 * float(stdtr(self.df(ALPHA), -t))
        if p >= ALPHA:
            return p
        # The degrees of freedom depend on alpha, so there is no closed form.
        return smallest_rejecting_alpha(lambda alpha: 2 * stdtr(self.df(alpha), -t) < alpha, ALPHA)


def smallest_rejecting_alpha(rejects_at: Callable[[float], bool], high: float) -> float:
    """Find by bisection the smallest alpha at which a test rejects. It must reject at `high`."""
    low = _SMALLEST_P
    for _ in range(_BISECTION_STEPS):
        alpha = math.sqrt(low * high)
        if rejects_at(alpha):
            high = alpha
        else:
            low = alpha
    return high


class VariancePrior(NamedTuple):
    """The empirical Bayes prior of Smyth (2004) for a row's variance from seed to seed.

    It is a scaled inverse chi-squared distribution, fitted to the log variances of a column's rows
    by their moments. A row's moderated variance is (d0 s0^2 + d s^2) / (d0 + d), where s0^2 and d0
    are the prior's `variance` and `df`, and s^2 and d are the row's own.
    """

    variance: float
    df: float

    @classmethod
    def fit(cls, samples: Iterable[Sample]) -> "VariancePrior | None":
        """Fit the prior to a column's rows, or return None if there are too few of them.

        Rows that share their networks count once, and rows that no seed changes do not count.
        """
        # For each row: an unbiased estimate of its log variance, and that estimate's variance.
        by_networks: dict[object, list[tuple[float, float]]] = {}
        for sample in samples:
            if sample.is_testable and not sample.overlap and sample.varies:
                half_df = (len(sample.values) - 1) / 2
                unbiased = (
                    math.log(sample.values.var(ddof=1)) - digamma(half_df) + math.log(half_df)
                )
                rows = by_networks.setdefault(sample.networks or sample, [])
                rows.append((unbiased, float(polygamma(1, half_df))))
        if len(by_networks) < _MIN_ROWS_FOR_PRIOR:
            return None
        log_variances, noise = np.array([np.mean(rows, axis=0) for rows in by_networks.values()]).T

        # The more the rows' variances differ beyond their sampling noise, the less they share:
        # trigamma(d0 / 2) is that excess, and is inverted on a grid.
        grid = np.linspace(0.01, _MAX_PRIOR_DF / 2, 150)
        excess = log_variances.var(ddof=1) - noise.mean()
        half_df = float(np.interp(-excess, -polygamma(1, grid), grid))
        variance = math.exp(log_variances.mean() + digamma(half_df) - math.log(half_df))
        return cls(_PRIOR_INFLATION * variance, 2 * half_df)

    def moderate(self, sample: Sample) -> Variance:
        """Return the sample's variance, with its part from seeds shrunk towards the prior."""
        observed = sample.variance
        if not sample.varies:
            return observed
        weighted = self.df * self.variance / len(sample.values) + observed.seed_df * observed.seeds
        df = self.df + observed.seed_df
        return observed._replace(seeds=weighted / df, seed_df=df)


class Estimate(NamedTuple):
    """A mean, with its confidence interval if its variance is known."""

    mean: float
    interval: Interval | None = None


class Difference(NamedTuple):
    """A difference of two means, with its interval and p-value if both can be tested."""

    mean: float
    interval: Interval | None = None
    p: float | None = None


def estimate(
    sample: Sample, is_fraction: bool, alpha: float = ALPHA, is_signed: bool = False
) -> Estimate:
    """Return a sample's mean with an interval that leans away from the metric's bounds.

    A fraction lies between 0 and 1, a signed metric has no bound, and any other is positive.
    """
    mean = sample.mean
    if not sample.is_testable:
        return Estimate(mean)
    half_width = sample.variance.half_width(alpha)
    if is_signed:
        return Estimate(mean, (mean - half_width, mean + half_width))
    if is_fraction:
        return Estimate(mean, _wilson_interval(sample, half_width, alpha))
    # This is like an interval for the logarithm, but grows only linearly when it is wide.
    factor = math.exp(math.asinh(half_width / mean)) if mean > 0 else 1
    return Estimate(mean, (mean / factor, mean * factor))


def _wilson_interval(sample: Sample, half_width: float, alpha: float) -> Interval:
    """Return Wilson's interval at the sample size n whose normal interval has this half-width."""
    mean, example_df = sample.mean, sample.variance.example_df
    bernoulli_variance = mean * (1 - mean)
    if bernoulli_variance > 0:
        z2_over_n = half_width**2 / bernoulli_variance
    else:  # a perfect result has no variance to go by, so it takes the real size
        size = max(sample.counted_share * (example_df + 1), 1)
        z2_over_n = float(stdtrit(example_df, alpha / 2)) ** 2 / size
    centre = (mean + z2_over_n / 2) / (1 + z2_over_n)
    radius = math.hypot(half_width, z2_over_n / 2) / (1 + z2_over_n)
    return max(centre - radius, 0), min(centre + radius, 1)


def widen_for_unseen_errors(nll: Estimate, count: int) -> Estimate:
    """Widen the interval of an NLL on `count` examples to the errors that they may have missed.

    Its spread knows nothing of those. An event can be absent from the examples and yet be expected
    3.7 times among them, and a calibrated model pays about log(count) for an error that is so rare.
    """
    if nll.interval is None:
        return nll
    low, high = nll.interval
    unseen = -math.log(ALPHA / 2) * math.log(count) / count
    return nll._replace(interval=(low, max(high, unseen)))


def difference(first: Sample, second: Sample, prior: VariancePrior | None = None) -> Difference:
    """Return the first mean minus the second, with an interval and a two-sided p-value."""
    mean = difference_of_means(first, second)
    if not (first.is_testable and second.is_testable):
        return Difference(mean)
    variance = variance_of_difference(first, second, prior)
    half_width = variance.half_width()
    p = variance.p_value(mean) if mean else 1.0
    return Difference(mean, (mean - half_width, mean + half_width), p)


def variance_of_difference(first: Sample, second: Sample, prior: VariancePrior | None) -> Variance:
    """Return the variance of the difference of two means.

    The samples are paired by example and by split, and by seed too if they share their networks.
    """
    share_networks = _share_networks(first, second)
    if first.is_fixed or second.is_fixed or not (share_networks or first.overlap):
        return _welch_variance(first, second, prior)
    overlap = first.overlap
    if overlap and second.overlap:
        seed_variance = overlap.seed_variance + second.overlap.seed_variance
        overlap = overlap._replace(seed_variance=0 if share_networks else seed_variance)
    terms = {split: values - second.terms[split] for split, values in first.terms.items()}
    return Sample(first.seeds, first.values - second.values, terms, overlap=overlap).variance


def difference_of_means(first: Sample, second: Sample) -> float:
    """Return the first mean minus the second, or 0 if they differ only by rounding."""
    is_rounding = math.isclose(first.mean, second.mean, rel_tol=_ROUNDING)
    return 0 if is_rounding else first.mean - second.mean


def are_identical(first: Sample, second: Sample) -> bool:
    """Tell whether two samples agree at each seed and on each example, but for rounding."""
    if difference_of_means(first, second) or first.seeds != second.seeds:
        return False
    pairs = [(first.values, second.values)]
    pairs += [(terms, second.mean_terms[split]) for split, terms in first.mean_terms.items()]
    return all(
        ours.shape == theirs.shape and np.allclose(ours, theirs, _ROUNDING, _ROUNDING)
        for ours, theirs in pairs
    )


def t_half_width(values: np.ndarray) -> np.ndarray:
    """Return the half-width of Student's 95% interval for the mean over axis 0.

    It is 0 if that axis has a single value.
    """
    count = len(values)
    if count < 2:
        return np.zeros(values.shape[1:])
    return stdtrit(count - 1, 1 - ALPHA / 2) * values.std(axis=0, ddof=1) / math.sqrt(count)


def _share_networks(first: Sample, second: Sample) -> bool:
    if first.seeds != second.seeds:
        return False
    if first.networks & second.networks:
        return True
    # An imported run names no network, but may be a copy of one of ours.
    return bool(first.terms) and np.array_equal(first.values, second.values)


def _welch_variance(first: Sample, second: Sample, prior: VariancePrior | None) -> Variance:
    """Return the variance of a difference whose seeds are independent, as in Welch's test."""
    parts = [prior.moderate(sample) if prior else sample.variance for sample in (first, second)]
    seeds = sum(part.seeds for part in parts)
    denominator = sum(part.seeds**2 / part.seed_df for part in parts)
    seed_df = seeds**2 / denominator if denominator else min(part.seed_df for part in parts)
    terms = {split: values - second.mean_terms[split] for split, values in first.mean_terms.items()}
    return Variance.from_terms(terms, seeds, seed_df, sum(part.interaction for part in parts))


def _variance_of_mean(values: np.ndarray) -> np.ndarray:
    return values.var(axis=-1) / max(values.shape[-1] - 1, 1)
