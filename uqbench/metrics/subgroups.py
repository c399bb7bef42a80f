"""The metrics of each group of `metrics.by`, and the slice of the data where coverage is worst."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from uqbench.core.histograms import Variable
from uqbench.metrics.outputs import ClassificationOutputs, Outputs, take_rows
from uqbench.metrics.settings import MetricSettings
from uqbench.metrics.suites import metric_suite

_Z_95 = 1.96
_PROPORTIONS = ("accuracy", "coverage")  # the metrics that get Wilson's interval
_SLICE_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)  # where a column of numbers is cut
# A slice needs so many rows, and such a share of the rows, in each half of the split.
_MIN_SLICE_ROWS = 25
_MIN_SLICE_SHARE = 0.02


class MeanInterval(NamedTuple):
    """A mean, and the ends of its 95% confidence interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class GroupMetrics:
    """The metrics of one group of one column of `metrics.by`."""

    column: str
    group: str
    examples: int
    metrics: dict[str, MeanInterval]


@dataclass(frozen=True)
class WeakestSlice:
    """The slice with the worst coverage on half of the examples, measured on the other half."""

    column: str
    slice: str  # such as "age is over 60", so it quotes the data
    examples: int
    coverage: MeanInterval
    level: float  # the coverage that is promised, 1 - alpha
    is_confirmed: bool  # whether the coverage is under that level beyond chance


@dataclass(frozen=True)
class GroupReport:
    """The content of groups.json."""

    groups: tuple[GroupMetrics, ...] = ()
    weakest: WeakestSlice | None = None

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "GroupReport":
        """Read groups.json in any format. Format 1 has no such file, which reads as `{}`."""
        groups = []
        for group in stored.get("groups", ()):
            metrics = {name: MeanInterval(*ends) for name, ends in group["metrics"].items()}
            groups.append(GroupMetrics(**{**group, "metrics": metrics}))
        if not stored.get("weakest"):
            return cls(tuple(groups))
        weakest = dict(stored["weakest"])
        # Format 2 stored only the slice, which starts with its column.
        weakest.setdefault("column", weakest["slice"].partition(" is ")[0])
        weakest["coverage"] = MeanInterval(*weakest["coverage"])
        return cls(tuple(groups), WeakestSlice(**weakest))

    def to_dict(self) -> dict[str, object]:
        return asdict(self)


def score_groups(
    split: Outputs,
    cal: Outputs | None,
    settings: MetricSettings,
    group_names: Mapping[str, Sequence[str]],
    variables: Sequence[Variable],
) -> GroupReport:
    """Score each group of `metrics.by`, and search the data for a slice with poor coverage.

    Args:
        split: The evaluated split.
        cal: The split that sets the conformal thresholds. Without it, there is no coverage.
        settings: The `metrics` options, with their costs as a matrix.
        group_names: The names of the groups, for each column of `metrics.by`.
        variables: The split's columns, which are cut into slices.
    """
    if not (group_names or variables):
        return GroupReport()
    # These come from the whole split, so that no group is scored by thresholds that it set itself.
    coverage_terms = {} if cal is None else metric_suite(split).coverage_terms(split, cal, settings)
    groups = tuple(_metrics_by_group(split, coverage_terms, settings, group_names))
    if cal is None or not variables or "coverage" not in coverage_terms:
        return GroupReport(groups)
    weakest = _weakest_slice(split, coverage_terms["coverage"], variables, settings.alpha, len(cal))
    return GroupReport(groups, weakest)


def _metrics_by_group(
    split: Outputs,
    coverage_terms: Mapping[str, np.ndarray],
    settings: MetricSettings,
    group_names: Mapping[str, Sequence[str]],
) -> Iterator[GroupMetrics]:
    if split.by is None:
        return
    limits = {"ece": (0, 1), "calibration_error": (0, 1)}
    if isinstance(split, ClassificationOutputs):
        limits["set_size"] = 0 if settings.sets_may_be_empty else 1, split.log_probs.shape[1]
    for (column, names), indices in zip(group_names.items(), split.by.T, strict=False):
        for index in np.unique(indices).tolist():
            is_member = indices == index
            members = take_rows(split, is_member)
            terms = metric_suite(split).group_terms(members, None, settings)
            terms |= {name: values[is_member] for name, values in coverage_terms.items()}
            metrics = {}
            for name, values in terms.items():
                if name in _PROPORTIONS:
                    metrics[name] = wilson_interval(values, members.groups)
                else:
                    metrics[name] = _normal_interval(values, members.groups, limits.get(name))
            yield GroupMetrics(column, names[index], len(members), metrics)


def _weakest_slice(
    split: Outputs, covered: np.ndarray, variables: Sequence[Variable], alpha: float, cal_size: int
) -> WeakestSlice | None:
    """Find the worst slice on half of the examples, and measure it on the other half.

    Measured where it was found, the worst of many slices would look bad by chance alone.
    """
    _, units = np.unique(split.ids if split.groups is None else split.groups, return_inverse=True)
    is_unit_searched = np.random.default_rng(0).permutation(units.max() + 1) % 2 == 0
    is_searched = is_unit_searched[units]
    worst = _search_slices(covered, is_searched, variables)
    if worst is None:
        return None
    rows = worst.is_member & ~is_searched
    coverage = wilson_interval(covered[rows], None if split.groups is None else units[rows])
    level = 1 - alpha
    # The coverage of all rows varies by this much with the draw of cal.
    threshold_error = math.sqrt(level * alpha / cal_size)
    return WeakestSlice(
        column=worst.column,
        slice=worst.description,
        examples=int(rows.sum()),
        coverage=coverage,
        level=level,
        is_confirmed=coverage.high < level - threshold_error,
    )


class _Slice(NamedTuple):
    column: str
    description: str
    is_member: np.ndarray  # [N]


def _search_slices(
    covered: np.ndarray, is_searched: np.ndarray, variables: Sequence[Variable]
) -> _Slice | None:
    """Return the slice whose searched rows fall furthest under the mean, in standard errors."""
    min_rows = max(_MIN_SLICE_ROWS, _MIN_SLICE_SHARE * len(covered) / 2)
    overall = covered[is_searched].mean()
    is_hit = is_searched & (covered > 0)
    worst, lowest_statistic = None, math.inf
    for variable in variables:
        for candidate in _slices(variable):
            size = np.count_nonzero(candidate.is_member)
            searched = np.count_nonzero(candidate.is_member & is_searched)
            if size == len(covered) or min(searched, size - searched) < min_rows:
                continue
            coverage = np.count_nonzero(candidate.is_member & is_hit) / searched
            statistic = (coverage - overall) * math.sqrt(searched)
            if statistic < lowest_statistic:
                worst, lowest_statistic = candidate, statistic
    return worst


def _slices(variable: Variable) -> Iterator[_Slice]:
    """Yield each category of a column, or else its gaps and both sides of a few quantiles."""
    name, values = variable.name, variable.values
    if variable.keys is not None:
        for index, key in enumerate(variable.keys):
            yield _Slice(name, f"{name} is {key}", values == index)
        return
    is_gap = np.isnan(values)
    yield _Slice(name, f"{name} is empty", is_gap)
    if is_gap.all():
        return
    for edge in np.unique(np.quantile(values[~is_gap], _SLICE_QUANTILES, method="nearest")):
        text = f"{edge + 0.0:,.6g}"  # adding 0.0 turns -0.0 into 0.0
        yield _Slice(name, f"{name} is at most {text}", values <= edge)
        yield _Slice(name, f"{name} is over {text}", values > edge)


def _normal_interval(
    terms: np.ndarray, clusters: np.ndarray | None, limits: tuple[int, int] | None
) -> MeanInterval:
    """Return a mean with its interval, which stays within its limits, or else above zero."""
    mean = float(terms.mean())
    half_width = _Z_95 * math.sqrt(_variance_of_mean(terms, clusters))
    floor, ceiling = limits or (0, math.inf)
    return MeanInterval(mean, max(mean - half_width, floor), min(mean + half_width, ceiling))


def wilson_interval(terms: np.ndarray, clusters: np.ndarray | None) -> MeanInterval:
    """Return a proportion with Wilson's interval, at the effective number of examples."""
    mean = float(terms.mean())
    variance = _variance_of_mean(terms, clusters)
    if variance:
        size = min(mean * (1 - mean) / variance, len(terms))
    else:
        size = len(terms) if clusters is None else len(np.unique(clusters))
    shrinkage = _Z_95**2 / size
    centre = mean + shrinkage / 2
    half_width = math.sqrt(shrinkage * mean * (1 - mean) + shrinkage**2 / 4)
    scale = 1 + shrinkage
    low, high = (centre - half_width) / scale, (centre + half_width) / scale
    return MeanInterval(mean, max(min(low, mean), 0), min(max(high, mean), 1))  # against rounding


def _variance_of_mean(terms: np.ndarray, clusters: np.ndarray | None) -> float:
    """Return the cluster-robust variance, since the examples of one cluster are not independent."""
    count = len(terms)
    indices = np.arange(count) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    cluster_sums = np.bincount(indices, terms - float(terms.mean()))
    return float(np.square(cluster_sums).sum()) / count**2
