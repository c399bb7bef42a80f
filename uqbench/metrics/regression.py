"""The metrics of forecasts of a number, in the target's own units.

This module implements the protocol `Suite`, which documents its functions. A raw interval is the
one that a method's own distribution gives, with no conformal correction.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from uqbench.metrics import ranking
from uqbench.metrics.adaptive import adaptive_half_widths
from uqbench.metrics.calibration import Reliability
from uqbench.metrics.conformal import conformal_quantile, thresholds_by_group
from uqbench.metrics.cross_conformal import Rows, cross_conformal
from uqbench.metrics.dependence import Dependence, cal_for_saved_model
from uqbench.metrics.outputs import RegressionOutputs
from uqbench.metrics.settings import DeclaredScores, MetricRow, MetricSettings, metric_rows
from uqbench.runtime.bands import Band, Interval
from uqbench.runtime.thresholds import ConformalIntervals, Thresholds

_CALIBRATION_LEVELS = np.arange(1, 100) / 100


def quality(split: RegressionOutputs, settings: MetricSettings) -> dict[str, float]:
    terms = quality_terms(split)
    if 1 - settings.alpha <= widest_level(split):
        raw = interval_terms(split.labels, raw_interval(split, settings.alpha), settings.alpha)
        terms |= {f"raw_{name}": values for name, values in raw.items()}
    return {name: float(values.mean()) for name, values in terms.items()}


def quality_terms(split: RegressionOutputs) -> dict[str, np.ndarray]:
    """Return each example's term in the RMSE, MAE, NLL, CRPS and calibration error."""
    terms = {"rmse": _rmse_terms(split), "mae": split.losses}
    nll = split.distribution.nll(split.labels)
    if nll is not None:
        terms["nll"] = nll
    terms["crps"] = split.distribution.crps(split.labels)
    terms["calibration_error"] = _calibration_error_terms(split)
    return terms


def _rmse_terms(split: RegressionOutputs) -> np.ndarray:
    """Return each example's term in the RMSE, linearised about the MSE by the delta method."""
    squared_errors = split.losses**2
    rmse = np.sqrt(squared_errors.mean())
    return (rmse + squared_errors / rmse) / 2 if rmse else squared_errors


def _calibration_error_terms(split: RegressionOutputs) -> np.ndarray:
    """Return the terms of the mean of |observed coverage - level| over central intervals.

    An example's term is the mean, over the levels, of (whether it is covered - level), each signed
    as that level's gap over all examples.
    """
    count = max(np.searchsorted(_CALIBRATION_LEVELS, widest_level(split)), 1)
    levels = _CALIBRATION_LEVELS[:count]
    signs = np.sign(_observed_coverage(split.covering_level, levels) - levels)
    signs_from_level_up = np.append(np.cumsum(signs[::-1])[::-1], 0)
    first_covering_level = np.searchsorted(levels, split.covering_level)
    return (signs_from_level_up[first_covering_level] - signs @ levels) / len(levels)


def reliability(confidence: np.ndarray, losses: np.ndarray, bins: int) -> Reliability:
    """Return how often the central interval of each of `bins` levels holds the target."""
    levels = np.arange(1, bins + 1) / (bins + 1)
    return Reliability(levels, _observed_coverage(confidence, levels), np.full(bins, 1 / bins))


def _observed_coverage(covering_levels: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(covering_levels), levels, "right") / len(covering_levels)


def interval_terms(targets: np.ndarray, interval: Interval, alpha: float) -> dict[str, np.ndarray]:
    """Return each example's coverage, width and interval score (Gneiting and Raftery, 2007)."""
    low, high = interval
    distance_outside = np.maximum(low - targets, 0) + np.maximum(targets - high, 0)
    return {
        "coverage": (distance_outside == 0).astype(float),
        "width": high - low,
        "interval_score": high - low + 2 / alpha * distance_outside,
    }


def widest_level(split: RegressionOutputs) -> float:
    """Return the level of the widest raw interval. Quantiles say nothing beyond their outermost."""
    # Only `Quantiles` has levels. Importing that class here would make every run import SciPy.
    levels = getattr(split.distribution, "levels", (0, 1))
    return float(1 - 2 * max(levels[0], 1 - levels[-1]) + 1e-9)


def raw_interval(split: RegressionOutputs, alpha: float) -> Interval:
    return split.distribution.quantile(alpha / 2), split.distribution.quantile(1 - alpha / 2)


def is_within_raw_interval(split: RegressionOutputs, alpha: float) -> np.ndarray:
    """Return whether each target is in its raw interval, with no search for a mixture's ends."""
    if hasattr(split.distribution, "quantiles"):  # it is a `Quantiles`
        return nonconformity(split, alpha) <= 0
    return split.covering_level <= 1 - alpha


def detailed_rows(
    name: str, split: RegressionOutputs, settings: MetricSettings, class_names: Sequence[str]
) -> Iterator[MetricRow]:
    _, oracle_risks = ranking.risk_coverage(split.losses, split.losses)
    for score, values in split.scores.items():
        _, risks = ranking.risk_coverage(values, split.losses)
        aurc = float(risks.mean())
        ause = float((aurc - oracle_risks.mean()) / (split.losses.mean() or 1))
        yield from metric_rows(name, score, {"aurc": aurc, "ause": ause})
        if split.soft_labels is not None:
            true_deviations = split.soft_labels[:, 1]
            correlation = ranking.rank_correlation(values, true_deviations)
            if correlation is not None:
                yield MetricRow(name, score, "spearman_with_truth", correlation)


def coverage_terms(
    split: RegressionOutputs, cal: RegressionOutputs, settings: MetricSettings
) -> dict[str, np.ndarray]:
    terms = conformal_terms(split, cal, settings.alpha)
    terms.pop("interval_score", None)
    return terms


def detection_metrics(
    familiar: RegressionOutputs, ood: RegressionOutputs, score: str
) -> dict[str, float]:
    return {}


def group_terms(
    split: RegressionOutputs, cal: RegressionOutputs | None, settings: MetricSettings
) -> dict[str, np.ndarray]:
    terms = {
        "rmse": _rmse_terms(split),
        "mae": split.losses,
        "calibration_error": _calibration_error_terms(split),
    }
    if cal:
        terms |= coverage_terms(split, cal, settings)
    return terms


def guarantee_rows(
    predictions: Mapping[str, RegressionOutputs],
    names: Sequence[str],
    settings: MetricSettings,
    class_names: Sequence[str],
    declared: DeclaredScores | None,
) -> Iterator[MetricRow]:
    for name in names:
        terms = conformal_terms(predictions[name], predictions["cal"], settings.alpha)
        terms |= adaptive_terms(predictions[name], predictions["cal"], settings.alpha)
        for metric, values in terms.items():
            yield MetricRow(name, "", metric, float(values.mean()))


def fit_guarantees(
    predictions: Mapping[str, RegressionOutputs], declared: DeclaredScores, settings: MetricSettings
) -> Thresholds:
    intervals = None
    if "cal" in predictions:
        intervals = _fit_intervals(cal_for_saved_model(predictions), settings.alpha)
    split = next(iter(predictions.values()))
    return Thresholds(
        alpha=settings.alpha, intervals=intervals, floor=split.floor, ceiling=split.ceiling
    )


def conformal_terms(
    split: RegressionOutputs, cal: RegressionOutputs, alpha: float
) -> dict[str, np.ndarray]:
    """Return the `interval_terms` of conformal intervals, or none if those would be endless."""

    def predict(rows: Rows, fold_cal: RegressionOutputs) -> np.ndarray:
        subgroups = None if split.by is None else split.by[rows]
        half_widths = _fit_intervals(fold_cal, alpha).half_widths(subgroups)
        return np.broadcast_to(half_widths, split.labels[rows].shape)

    half_widths = cross_conformal(split, cal, predict)
    if np.isinf(half_widths).any():
        return {}
    return interval_terms(split.labels, conformal_interval(split, alpha, half_widths), alpha)


def adaptive_terms(
    split: RegressionOutputs, cal: RegressionOutputs, alpha: float
) -> dict[str, np.ndarray]:
    """Return the terms of intervals that learn from each label once its time has passed.

    There are none if the examples have no dates, or if cal is too small for a finite interval.
    """
    if split.dates is None or cal.dates is None:
        return {}
    cal_scores = nonconformity(cal, alpha)
    if np.isinf(conformal_quantile(cal_scores, alpha, Dependence.of(cal))):
        return {}
    # Rows out of fold are both the split and cal, and then none of cal is earlier.
    earlier = np.flatnonzero(cal.dates < split.dates.min())
    earlier = earlier[np.argsort(cal.dates[earlier], kind="stable")]
    half_widths = adaptive_half_widths(
        cal_scores[earlier], nonconformity(split, alpha), split.dates, alpha, window=len(cal)
    )
    terms = interval_terms(split.labels, conformal_interval(split, alpha, half_widths), alpha)
    return {"adaptive_coverage": terms["coverage"], "adaptive_width": terms["width"]}


def nonconformity(split: RegressionOutputs, alpha: float) -> np.ndarray:
    """Return each target's nonconformity: how far it is outside its `Band`, in the band's unit."""
    return _band(split, alpha).nonconformity_scores(split.labels)


def conformal_interval(
    split: RegressionOutputs, alpha: float, half_width: float | np.ndarray
) -> Interval:
    return _band(split, alpha).widened(half_width, split.floor, split.ceiling)


def _fit_intervals(cal: RegressionOutputs, alpha: float) -> ConformalIntervals:
    scores = nonconformity(cal, alpha)
    half_width = conformal_quantile(scores, alpha, Dependence.of(cal))
    return ConformalIntervals(half_width, thresholds_by_group(scores, cal, half_width, alpha))


def _band(split: RegressionOutputs, alpha: float) -> Band:
    return Band.of(split.arrays(), split.scores["spread"], alpha)
