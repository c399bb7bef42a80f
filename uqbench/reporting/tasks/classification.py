"""The measures of class probabilities."""

from dataclasses import replace
from typing import cast

import numpy as np

from uqbench.metrics import conformal, ranking
from uqbench.metrics.classes import class_terms, within
from uqbench.metrics.classification import (
    cost_terms,
    deferral_rules,
    kept_by,
    lac_sets,
    quality_terms,
)
from uqbench.metrics.outputs import SplitOutputs
from uqbench.metrics.settings import Costs, Declared, MetricSettings
from uqbench.reporting import metrics
from uqbench.reporting.measures import KNOWN, Measure, means_of, threshold_influence
from uqbench.reporting.metrics import ACCURACY, ECE, NLL, Metric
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
    if record.costs:
        terms = cost_terms(known, replace(settings, costs=Costs(**record.costs)))
        measures |= means_of([metrics.cost_of(record.costs)], terms)
    if by_class := [metric for name in stored if (metric := metrics.about_classes(name))]:
        measures |= means_of(by_class, class_terms(known, record.class_names))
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
        measures |= {metric: measure for metric, measure in kept if measure}
    return measures


def shifted(
    outputs: SplitOutputs, name: str, cal: SplitOutputs | None, settings: MetricSettings
) -> dict[Metric, Measure]:
    measures = means_of((ACCURACY, NLL, ECE), quality_terms(outputs, settings.bins), name)
    if cal is not None:
        _, coverage = metrics.conformal(settings.alpha)
        _, measures[coverage] = set_measures(outputs, name, cal, settings)
    return measures


def quality(known: SplitOutputs, error_score: str, bins: int) -> dict[Metric, Measure]:
    aurc = ranking.aurc_terms(known.scores[error_score], known.losses)
    return means_of(LINEUP.quality, quality_terms(known, bins) | {"aurc": aurc})


def set_measures(
    outputs: SplitOutputs, name: str, cal: SplitOutputs, settings: MetricSettings
) -> tuple[Measure, Measure]:
    """The size and the coverage of LAC sets. Both also move with the draw of the cal split."""
    sets, rows = lac_sets(outputs, cal, settings), np.arange(len(outputs))
    sizes, covered = sets.sum(axis=1).astype(float), sets[rows, outputs.labels].astype(float)
    by_size, by_coverage = np.zeros((2, len(cal)))
    for classes in _sharing_a_threshold(cal, settings):
        gained, influence = _near_threshold(outputs, cal, settings.alpha, classes)
        by_size += gained.sum(axis=1).mean() * influence
        by_coverage += gained[rows, outputs.labels].mean() * influence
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
        (classes,) = (pool for pool in _sharing_a_threshold(cal, settings) if k in pool)
        gained, influence = _near_threshold(outputs, cal, settings.alpha, classes)
        terms["cal"] = gained[is_member, k].mean() * influence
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
    of_label = lac_scores(cal.probs)[np.arange(len(cal)), cal.labels]
    low, high, influence = threshold_influence(of_label, alpha, np.isin(cal.labels, classes))
    scores, gained = lac_scores(outputs.probs[:, classes]), np.zeros(outputs.probs.shape, bool)
    gained[:, classes] = (scores > low) & (scores <= high)
    return gained, influence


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
