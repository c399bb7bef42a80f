"""The suite of metrics for forecasts of a number. All are in the target's own units."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from uqbench.metrics import ranking
from uqbench.metrics.adaptive import adaptive_reaches
from uqbench.metrics.calibration import Reliability
from uqbench.metrics.conformal import conformal_quantile, within_groups
from uqbench.metrics.cross_conformal import Rows, with_unseen_thresholds
from uqbench.metrics.dependence import Dependence, cal_of_saved_model
from uqbench.metrics.outputs import SplitForecasts
from uqbench.metrics.settings import Declared, MetricRow, MetricSettings, rows_of
from uqbench.runtime.bands import Band, Interval
from uqbench.runtime.groups import limits_by_row

_LEVELS = np.arange(1, 100) / 100


def quality(split: SplitForecasts, settings: MetricSettings) -> dict[str, float]:
    terms = quality_terms(split)
    if 1 - settings.alpha <= widest_level(split):
        raw = interval_terms(split.labels, raw_interval(split, settings.alpha), settings.alpha)
        terms |= {f"raw_{name}": values for name, values in raw.items()}
    return {name: float(values.mean()) for name, values in terms.items()}


def quality_terms(split: SplitForecasts) -> dict[str, np.ndarray]:
    """Each metric is the mean of its terms, and their spread gives its variance."""
    squares, nll = split.losses**2, split.distribution.nll(split.labels)
    rmse = np.sqrt(squares.mean())
    levels = _LEVELS[: max(np.searchsorted(_LEVELS, widest_level(split)), 1)]
    signs = np.sign(_observed(split.confidence, levels) - levels)
    from_level_on = np.append(np.cumsum(signs[::-1])[::-1], 0)
    gaps = from_level_on[np.searchsorted(levels, split.confidence)] - signs @ levels
    return {
        "rmse": (rmse + squares / rmse) / 2 if rmse else squares,
        "mae": split.losses,
        **({} if nll is None else {"nll": nll}),
        "crps": split.distribution.crps(split.labels),
        "calibration_error": gaps / len(levels),
    }


def interval_terms(targets: np.ndarray, interval: Interval, alpha: float) -> dict[str, np.ndarray]:
    low, high = interval
    misses = np.maximum(low - targets, 0) + np.maximum(targets - high, 0)
    return {
        "coverage": (misses == 0).astype(float),
        "width": high - low,
        "interval_score": high - low + 2 / alpha * misses,
    }


def in_depth(
    name: str, split: SplitForecasts, settings: MetricSettings, class_names: Sequence[str]
) -> Iterator[MetricRow]:
    best = ranking.risk_coverage(split.losses, split.losses)[1].mean()
    for score, values in split.scores.items():
        area = float(ranking.risk_coverage(values, split.losses)[1].mean())
        excess = float((area - best) / (split.losses.mean() or 1))
        yield from rows_of(name, score, {"aurc": area, "ause": excess})
        truth = split.soft_labels
        if truth is not None and (rho := ranking.rank_correlation(values, truth[:, 1])) is not None:
            yield MetricRow(name, score, "spearman_with_truth", rho)


def guarantees(
    predictions: Mapping[str, SplitForecasts],
    names: Sequence[str],
    settings: MetricSettings,
    class_names: Sequence[str],
    declared: Declared | None,
) -> Iterator[MetricRow]:
    for name in names:
        terms = conformal_terms(predictions[name], predictions["cal"], settings.alpha)
        terms |= adaptive_terms(predictions[name], predictions["cal"], settings.alpha)
        yield from rows_of(name, "", {key: float(values.mean()) for key, values in terms.items()})


def conformal_terms(
    split: SplitForecasts, cal: SplitForecasts, alpha: float
) -> dict[str, np.ndarray]:
    """Empty if cal is too small for any finite interval."""

    def reach_by_row(rows: Rows, others: SplitForecasts) -> np.ndarray:
        by = None if split.by is None else split.by[rows]
        limits = limits_by_row(*reaches(others, alpha), by)
        return np.broadcast_to(np.ravel(limits), split.labels[rows].shape)

    reach = with_unseen_thresholds(split, cal, reach_by_row)
    if np.isinf(reach).any():
        return {}
    return interval_terms(split.labels, conformal_interval(split, alpha, reach), alpha)


def adaptive_terms(
    split: SplitForecasts, cal: SplitForecasts, alpha: float
) -> dict[str, np.ndarray]:
    """Of intervals that learn from each label once its time has passed. Empty without times."""
    if split.dates is None or cal.dates is None or np.isinf(reaches(cal, alpha)[0]):
        return {}
    earlier = np.flatnonzero(cal.dates < split.dates.min())  # rows out of fold serve as both
    known = conformity(cal, alpha)[earlier[np.argsort(cal.dates[earlier], kind="stable")]]
    found = adaptive_reaches(known, conformity(split, alpha), split.dates, alpha, len(cal))
    terms = interval_terms(split.labels, conformal_interval(split, alpha, found), alpha)
    return {f"adaptive_{name}": terms[name] for name in ("coverage", "width")}


def group_terms(
    split: SplitForecasts, cal: SplitForecasts | None, settings: MetricSettings
) -> dict[str, np.ndarray]:
    terms = quality_terms(split) | (conformal_terms(split, cal, settings.alpha) if cal else {})
    shown = ("rmse", "mae", "calibration_error", "coverage", "width")
    return {name: terms[name] for name in shown if name in terms}


def reaches(cal: SplitForecasts, alpha: float) -> tuple[float, dict[str, float]]:
    """The conformal thresholds over all examples, and within each group."""
    scores = conformity(cal, alpha)
    overall = conformal_quantile(scores, alpha, Dependence.of(cal))
    return overall, within_groups(scores, cal, overall, alpha)


def thresholds(
    predictions: Mapping[str, SplitForecasts], declared: Declared, settings: MetricSettings
) -> dict[str, Any]:
    found: dict[str, Any] = {"alpha": settings.alpha, **next(iter(predictions.values())).bounds}
    if "cal" in predictions:
        found["reach"], within = reaches(cal_of_saved_model(predictions), settings.alpha)
        found |= {"within": within} if within else {}
    return found


def widest_level(split: SplitForecasts) -> float:
    """Of the central intervals that it knows. Quantiles say nothing beyond their outermost."""
    levels = getattr(split.distribution, "levels", (0, 1))
    return float(1 - 2 * max(levels[0], 1 - levels[-1]) + 1e-9)


def raw_interval(split: SplitForecasts, alpha: float) -> Interval:
    return split.distribution.quantile(alpha / 2), split.distribution.quantile(1 - alpha / 2)


def is_within_own_interval(split: SplitForecasts, alpha: float) -> np.ndarray:
    """Without a search for a mixture's quantiles."""
    if hasattr(split.distribution, "quantiles"):
        return conformity(split, alpha) <= 0
    return split.confidence <= 1 - alpha


def conformity(split: SplitForecasts, alpha: float) -> np.ndarray:
    """How far each target lies outside its band, in that band's unit."""
    return _band(split, alpha).reach_to(split.labels)


def conformal_interval(split: SplitForecasts, alpha: float, reach: float | np.ndarray) -> Interval:
    return _band(split, alpha).grown(reach, split.floor, split.ceiling)


def reliability(confidence: np.ndarray, losses: np.ndarray, bins: int) -> Reliability:
    """How often the central interval of each level holds the target."""
    levels = np.arange(1, bins + 1) / (bins + 1)
    return Reliability(levels, _observed(confidence, levels), np.full(bins, 1 / bins))


def _observed(confidence: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(confidence), levels, "right") / len(confidence)


def _band(split: SplitForecasts, alpha: float) -> Band:
    return Band.of(split.arrays(), split.scores["spread"], alpha)
