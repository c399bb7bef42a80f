"""The measures of class probabilities."""

from typing import cast

import numpy as np

from uqbench.metrics import calibration, conformal, ranking
from uqbench.metrics.calibration import Reliability
from uqbench.metrics.classes import class_terms, within
from uqbench.metrics.classification import deferral_rules, kept_by, lac_sets
from uqbench.metrics.outputs import SplitOutputs
from uqbench.metrics.settings import Declared, MetricSettings
from uqbench.report import metrics
from uqbench.report.measures import KNOWN, Measure, means_of, threshold_luck
from uqbench.report.metrics import ACCURACY, AURC, BRIER, ECE, NLL, Metric
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished
from uqbench.runtime.rules import lac_scores

LINEUP = metrics.OF_CLASSES


def evaluated(
    known: SplitOutputs,
    cal: SplitOutputs | None,
    folder: RunFolder,
    record: Finished,
    settings: MetricSettings,
) -> dict[Metric, Measure]:
    score, stored = record.score_for_errors, record.metrics
    measures = quality(known, score, settings.bins)
    if by_class := [metric for name in stored if (metric := metrics.about_classes(name))]:
        terms = class_terms(known, record.class_names)
        measures |= means_of({metric: terms[metric.name] for metric in by_class}, KNOWN)
    if cal is None:
        return measures
    size, coverage = metrics.conformal(settings.alpha, settings.is_per_class)
    measures[size], measures[coverage] = set_measures(known, KNOWN, cal, settings)
    for k, name in enumerate(record.class_names):
        if (metric := metrics.coverage_of(name, settings.alpha)).name in stored:
            measures[metric] = class_coverage(known, cal, settings, k)
    if settings.max_error and "kept_share" in stored:
        seen: dict = {"val": folder.predictions("val"), "cal": folder.predictions("cal")}
        rules = deferral_rules(seen, Declared(record.ood_score, score), settings)
        is_kept = kept_by(rules, cast(SplitOutputs, folder.predictions(record.evaluate)))
        found = deferral_measures(known, cal, score, is_kept, kept_by(rules, seen["cal"]))
        kept = zip(metrics.deferral(settings.max_error), found, strict=True)
        measures |= {metric: own for metric, own in kept if own}
    return measures


def shifted(
    outputs: SplitOutputs, name: str, cal: SplitOutputs | None, settings: MetricSettings
) -> dict[Metric, Measure]:
    measures = _basic(outputs, name, settings.bins)
    if cal is not None:
        measures[metrics.conformal(settings.alpha)[1]] = set_measures(outputs, name, cal, settings)[
            1
        ]
    return measures


def quality(known: SplitOutputs, error_score: str, bins: int) -> dict[Metric, Measure]:
    terms = {
        BRIER: calibration.brier_terms(known.probs, known.labels),
        AURC: ranking.aurc_terms(known.scores[error_score], known.losses),
    }
    return _basic(known, KNOWN, bins) | means_of(terms, KNOWN)


def reliability(confidence: np.ndarray, losses: np.ndarray, bins: int) -> Reliability:
    return calibration.reliability(
        confidence, ~losses, calibration.equal_width_bins(confidence, bins)
    )


def _basic(outputs: SplitOutputs, name: str, bins: int) -> dict[Metric, Measure]:
    bin_of = calibration.equal_width_bins(outputs.confidence, bins)
    terms = {
        ACCURACY: outputs.correct.astype(float),
        NLL: calibration.nll_terms(outputs.log_probs, outputs.labels),
        ECE: calibration.ece_terms(outputs.confidence, outputs.correct, bin_of),
    }
    return means_of(terms, name)


def set_measures(
    outputs: SplitOutputs, name: str, cal: SplitOutputs, settings: MetricSettings
) -> tuple[Measure, Measure]:
    """The size and the coverage of LAC sets. Both also move with the luck of the cal split."""
    sets, rows = lac_sets(outputs, cal, settings), np.arange(len(outputs))
    sizes, covered = sets.sum(axis=1).astype(float), sets[rows, outputs.labels].astype(float)
    by_size, by_coverage = np.zeros((2, len(cal)))
    for classes in _sharing_a_threshold(cal, settings):
        gained, luck = _near_threshold(outputs, cal, settings.alpha, classes)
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
    terms = {KNOWN: within(lac_sets(outputs, cal, settings)[is_member, k], is_member)}
    terms["cal"] = np.zeros(len(cal))
    if (cal.labels == k).any():
        (classes,) = (own for own in _sharing_a_threshold(cal, settings) if k in own)
        gained, luck = _near_threshold(outputs, cal, settings.alpha, classes)
        terms["cal"] = gained[is_member, k].mean() * luck
    return Measure(float(terms[KNOWN].mean()), terms)


def _sharing_a_threshold(cal: SplitOutputs, settings: MetricSettings) -> list[list[int]]:
    counts = np.bincount(cal.labels, minlength=cal.log_probs.shape[1]).tolist()
    if not settings.is_per_class:
        return [list(range(len(counts)))]
    rare = [k for k, count in enumerate(counts) if conformal.rank_of(count, settings.alpha) > count]
    pool = rare if settings.conformal == "auto" else []
    parts = [pool, *([k] for k in range(len(counts)) if k not in pool)]
    return [classes for classes in parts if any(counts[k] for k in classes)]


def _near_threshold(
    outputs: SplitOutputs, cal: SplitOutputs, alpha: float, classes: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Which of these classes of which inputs lie near the threshold that they share."""
    own = lac_scores(cal.probs)[np.arange(len(cal)), cal.labels]
    low, high, luck = threshold_luck(own, alpha, np.isin(cal.labels, classes))
    scores, gained = lac_scores(outputs.probs[:, classes]), np.zeros(outputs.probs.shape, bool)
    gained[:, classes] = (scores > low) & (scores <= high)
    return gained, luck


def deferral_measures(
    known: SplitOutputs, cal: SplitOutputs, score: str, is_kept: np.ndarray, was_kept: np.ndarray
) -> tuple[Measure, Measure | None]:
    """The share that is kept, and its error. Each further error in cal lowers the threshold."""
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
