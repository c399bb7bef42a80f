"""Each metric's value in one run, and each example's part in it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from uqbench.metrics import calibration, conformal, ranking
from uqbench.metrics.classes import within
from uqbench.metrics.outputs import SplitOutputs
from uqbench.metrics.settings import Declared, MetricSettings
from uqbench.report.metrics import ACCURACY, AURC, BRIER, ECE, NLL, Metric, auroc_on

KNOWN = "known"  # the name of the evaluated split among a measure's terms


class Measure(NamedTuple):
    value: float
    terms: dict[str, np.ndarray]  # by split: each example's influence, up to a constant


def measure(
    known: SplitOutputs, ood: Mapping[str, SplitOutputs], declared: Declared, bins: int
) -> dict[Metric, Measure]:
    score = declared.ood_score
    terms = {
        BRIER: calibration.brier_terms(known.probs, known.labels),
        AURC: ranking.aurc_terms(known.scores[declared.error_score], known.correct),
    }
    measures = basic_measures(known, KNOWN, bins)
    measures |= {metric: Measure(float(own.mean()), {KNOWN: own}) for metric, own in terms.items()}
    for name, split in ood.items():
        familiar, unfamiliar = ranking.auroc_terms(known.scores[score], split.scores[score])
        measures[auroc_on(name)] = Measure(
            float(unfamiliar.mean()), {KNOWN: familiar, name: unfamiliar}
        )
    return measures


def basic_measures(outputs: SplitOutputs, name: str, bins: int) -> dict[Metric, Measure]:
    bin_of = calibration.equal_width_bins(outputs.confidence, bins)
    terms = {
        ACCURACY: outputs.correct.astype(float),
        NLL: calibration.nll_terms(outputs.log_probs, outputs.labels),
        ECE: calibration.ece_terms(outputs.confidence, outputs.correct, bin_of),
    }
    return {metric: Measure(float(own.mean()), {name: own}) for metric, own in terms.items()}


def set_measures(
    outputs: SplitOutputs, name: str, cal: SplitOutputs, settings: MetricSettings
) -> tuple[Measure, Measure]:
    """The size and the coverage of LAC sets. Both also move with the luck of the cal split."""
    sets, rows = _sets(outputs, cal, settings), np.arange(len(outputs))
    sizes, covered = sets.sum(axis=1).astype(float), sets[rows, outputs.labels].astype(float)
    by_size, by_coverage = np.zeros((2, len(cal)))
    for k in np.unique(cal.labels) if settings.is_per_class else [None]:
        gained, luck = _near_threshold(outputs, cal, settings.alpha, k)
        by_size += gained.sum(axis=1).mean() * luck
        by_coverage += gained[rows, outputs.labels].mean() * luck
    return (
        Measure(float(sizes.mean()), {name: sizes, "cal": by_size}),
        Measure(float(covered.mean()), {name: covered, "cal": by_coverage}),
    )


def class_coverage(
    outputs: SplitOutputs, cal: SplitOutputs, settings: MetricSettings, k: int
) -> Measure:
    is_member = outputs.labels == k
    terms = {KNOWN: within(_sets(outputs, cal, settings)[is_member, k], is_member)}
    terms["cal"] = np.zeros(len(cal))
    if (cal.labels == k).any():
        gained, luck = _near_threshold(outputs, cal, settings.alpha, k)
        terms["cal"] = gained[is_member, k].mean() * luck
    return Measure(float(terms[KNOWN].mean()), terms)


def _sets(outputs: SplitOutputs, cal: SplitOutputs, settings: MetricSettings) -> np.ndarray:
    on_cal, scores = conformal.lac_scores(cal.probs), conformal.lac_scores(outputs.probs)
    limit = conformal.calibrate(on_cal, cal.labels, settings.alpha, settings.is_per_class)
    return conformal.sets_of(scores, limit, settings.empty_sets)


def _near_threshold(
    outputs: SplitOutputs, cal: SplitOutputs, alpha: float, k: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Which classes of which inputs lie near class k's threshold, or near the one for all."""
    own = conformal.lac_scores(cal.probs)[np.arange(len(cal)), cal.labels]
    low, high, luck = threshold_luck(own, alpha, None if k is None else cal.labels == k)
    scores = conformal.lac_scores(outputs.probs)
    gained = (scores > low) & (scores <= high)
    return gained if k is None else gained & (np.arange(scores.shape[1]) == k), luck


def threshold_luck(
    scores: np.ndarray, alpha: float, among: np.ndarray | None = None
) -> tuple[float, float, np.ndarray]:
    """A window around a conformal threshold, and how far through it each cal example moves it."""
    among = np.ones(len(scores), bool) if among is None else among
    own = scores[among]
    step = min(2 * np.sqrt(alpha * (1 - alpha) / len(own)), alpha, 1 - alpha)
    low, high = np.quantile(own, np.clip([1 - alpha - step, 1 - alpha + step], 0, 1))
    return low, high, within(own > conformal.conformal_quantile(own, alpha), among) / (2 * step)


def deferral_measures(
    known: SplitOutputs, cal: SplitOutputs, score: str, threshold: float
) -> tuple[Measure, Measure | None]:
    """The share that is kept, and its error. Each further error in cal lowers the threshold."""
    is_kept, was_kept = known.scores[score] <= threshold, cal.scores[score] <= threshold
    share, by_cal = float(is_kept.mean()), np.zeros(len(cal))
    if not share:
        return Measure(0.0, {KNOWN: is_kept.astype(float), "cal": by_cal}), None
    errors = within(~known.correct[is_kept], is_kept)
    wrong = ~known.correct[np.argsort(known.scores[score], kind="stable")]
    risk, at, reach = float(errors.mean()), int(is_kept.sum()), max(len(known) // 8, 1)
    steepness = max(wrong[max(at - reach, 0) : at + reach].mean() - risk, risk, 1 / at)
    if share < 1:
        by_cal = was_kept * (risk - ~cal.correct) / steepness
    return (
        Measure(share, {KNOWN: is_kept.astype(float), "cal": by_cal}),
        Measure(risk, {KNOWN: errors, "cal": by_cal * steepness / share}),
    )


def mean_of(measures: list[Measure]) -> Measure:
    terms: dict[str, np.ndarray] = {}
    for part in measures:
        for split, values in part.terms.items():
            terms[split] = terms.get(split, 0) + values / len(measures)
    return Measure(float(np.mean([part.value for part in measures])), terms)
