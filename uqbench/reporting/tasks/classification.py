"""The measures of class probabilities, and of the conformal sets and deferral that rest on them."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from uqbench.metrics import conformal, ranking, raters
from uqbench.metrics.classification import (
    calibration_terms,
    cost_terms,
    deferral_rules,
    kept_mask,
    lac_sets,
    quality_terms,
)
from uqbench.metrics.outputs import ClassificationOutputs
from uqbench.metrics.per_class import class_terms, counted_shares, subset_mean_terms
from uqbench.metrics.settings import Costs, DeclaredScores, MetricSettings
from uqbench.reporting import metrics
from uqbench.reporting.measures import (
    EVALUATED,
    Measure,
    Measures,
    mean_measures,
    measure_together,
    threshold_window,
)
from uqbench.reporting.metrics import ACCURACY, ECE, NLL
from uqbench.results.record import Finished
from uqbench.runtime.thresholds import lac_scores

METRICS = metrics.CLASSIFICATION


def measure(
    outputs: ClassificationOutputs,
    cal: ClassificationOutputs | None,
    record: Finished,
    settings: MetricSettings,
    read_split: Callable[[str], ClassificationOutputs],
) -> Measures:
    """Measure the evaluated split. `read_split` gives any split with all of its scores."""
    measures = quality_measures(outputs, record.score_for_errors, settings.bins)
    terms = calibration_terms(outputs, settings.bins)
    measures |= mean_measures((metrics.SMOOTH_ECE, metrics.CLASSWISE_ECE), terms)
    if record.costs:
        costs = Costs(**record.costs)
        terms = cost_terms(outputs, replace(settings, costs=costs))
        measures |= mean_measures([metrics.decision_cost(costs)], terms)
    class_metrics = [metric for metric in map(metrics.imbalance_metric, record.metrics) if metric]
    if class_metrics:
        by_class = mean_measures(class_metrics, class_terms(outputs, record.class_names))
        shares = counted_shares(outputs, record.class_names)
        for metric, measured in by_class.items():
            measures[metric] = measured._replace(counted_share=shares[metric.name])
    if raters.AGREEMENT in record.metrics:
        measures |= rater_measures(read_split(record.evaluate), record.metrics[raters.CEILING])
    if cal is None:
        return measures

    size, coverage = set_measures(outputs, EVALUATED, cal, settings)
    mean_size = metrics.set_size(settings.alpha, settings.is_per_class, settings.sets_may_be_empty)
    measures[mean_size] = size
    measures[metrics.set_coverage(settings.alpha)] = coverage
    for label, name in enumerate(record.class_names):
        metric = metrics.class_coverage(name, settings.alpha)
        if metric.name in record.metrics:
            measures[metric] = class_coverage(outputs, cal, settings, label)

    if settings.max_error and "kept_share" in record.metrics:
        held_out = {"val": read_split("val"), "cal": read_split("cal")}
        declared = DeclaredScores(record.ood_score, record.score_for_errors)
        rules = deferral_rules(dict(held_out), declared, settings)
        is_kept = kept_mask(rules, read_split(record.evaluate))
        is_kept_in_cal = kept_mask(rules, held_out["cal"])
        share, error = deferral_measures(
            outputs, cal, declared.error_score, is_kept, is_kept_in_cal
        )
        measures[metrics.kept_share(settings.max_error)] = share
        if error:
            measures[metrics.kept_error(settings.max_error)] = error
    return measures


def measure_with_ood(
    outputs: ClassificationOutputs, ood: Mapping[str, ClassificationOutputs], score: str
) -> Measures:
    """Measure the area under the risk-coverage curve over the errors and each OOD split."""
    measures = {}
    for name, split in ood.items():
        mixed = ranking.with_ood_inputs(outputs.scores[score], outputs.losses, split.scores[score])
        terms = ranking.aurc_terms(*mixed)
        value = float(terms.mean())
        measures[metrics.scod_on(name)] = measure_together(terms, len(outputs), name, value)
    return measures


def measure_shifted(
    outputs: ClassificationOutputs,
    split: str,
    cal: ClassificationOutputs | None,
    settings: MetricSettings,
) -> Measures:
    """Measure shifted inputs, whose terms go under the name `split`."""
    measures = mean_measures((ACCURACY, NLL, ECE), quality_terms(outputs, settings.bins), split)
    if cal is not None:
        _, coverage = set_measures(outputs, split, cal, settings)
        measures[metrics.set_coverage(settings.alpha)] = coverage
    return measures


def quality_measures(outputs: ClassificationOutputs, error_score: str, bins: int) -> Measures:
    """Measure the accuracy, the NLL, the Brier score, the ECE and the AURC."""
    aurc = ranking.aurc_terms(outputs.scores[error_score], outputs.losses)
    return mean_measures(METRICS.quality, quality_terms(outputs, bins) | {"aurc": aurc})


def rater_measures(outputs: ClassificationOutputs, ceiling: float) -> Measures:
    """Measure the agreement with raters, and put the recorded ceiling beside it."""
    terms = None if outputs.votes is None else raters.agreement_terms(outputs.scores, outputs.votes)
    if terms is None:
        return {}
    return {
        metrics.RATER_AGREEMENT: Measure(float(terms.mean()), {EVALUATED: terms}),
        metrics.RATER_CEILING: Measure(ceiling, {}),
    }


def set_measures(
    outputs: ClassificationOutputs, split: str, cal: ClassificationOutputs, settings: MetricSettings
) -> tuple[Measure, Measure]:
    """Measure the size and the coverage of LAC sets. Both also vary with the cal split."""
    rows = np.arange(len(outputs))
    sets = lac_sets(outputs, cal, settings)
    sizes = sets.sum(axis=1).astype(float)
    is_covered = sets[rows, outputs.labels].astype(float)
    size_cal_terms = np.zeros(len(cal))
    coverage_cal_terms = np.zeros(len(cal))
    for classes in _classes_by_threshold(cal, settings):
        in_window, influence = _near_threshold(outputs, cal, settings.alpha, classes)
        size_cal_terms += in_window.sum(axis=1).mean() * influence
        coverage_cal_terms += in_window[rows, outputs.labels].mean() * influence
    return (
        Measure(float(sizes.mean()), {split: sizes, "cal": size_cal_terms}),
        Measure(float(is_covered.mean()), {split: is_covered, "cal": coverage_cal_terms}),
    )


def class_coverage(
    outputs: ClassificationOutputs, cal: ClassificationOutputs, settings: MetricSettings, label: int
) -> Measure:
    """Measure the coverage of LAC sets among the examples of one class."""
    is_member = outputs.labels == label
    terms = subset_mean_terms(lac_sets(outputs, cal, settings)[is_member, label], is_member)
    cal_terms = np.zeros(len(cal))
    if (cal.labels == label).any():
        (classes,) = (pool for pool in _classes_by_threshold(cal, settings) if label in pool)
        in_window, influence = _near_threshold(outputs, cal, settings.alpha, classes)
        cal_terms = in_window[is_member, label].mean() * influence
    return Measure(float(terms.mean()), {EVALUATED: terms, "cal": cal_terms}, is_member.mean())


def deferral_measures(
    outputs: ClassificationOutputs,
    cal: ClassificationOutputs,
    error_score: str,
    is_kept: np.ndarray,
    is_kept_in_cal: np.ndarray,
) -> tuple[Measure, Measure | None]:
    """Measure the share of the cases that is kept, and the error among them if there are any.

    Each further error in cal lowers the threshold. How far depends on the slope of the
    risk-coverage curve, which is estimated from the cases around the threshold.
    """
    share = float(is_kept.mean())
    share_cal_terms = np.zeros(len(cal))
    if not share:
        return Measure(0.0, {EVALUATED: is_kept.astype(float), "cal": share_cal_terms}), None
    errors = subset_mean_terms(~outputs.correct[is_kept], is_kept)
    risk = float(errors.mean())

    is_wrong = ~outputs.correct[np.argsort(outputs.scores[error_score], kind="stable")]
    kept = int(is_kept.sum())
    radius = max(len(outputs) // 8, 1)
    marginal_risk = is_wrong[max(kept - radius, 0) : kept + radius].mean()
    # The estimate is noisy, and a slope near 0 would blow up the influence, so it has floors.
    slope = max(marginal_risk - risk, risk, 1 / kept)
    if share < 1:
        share_cal_terms = is_kept_in_cal * (risk - ~cal.correct) / slope
    return (
        Measure(share, {EVALUATED: is_kept.astype(float), "cal": share_cal_terms}),
        Measure(risk, {EVALUATED: errors, "cal": share_cal_terms * slope / share}, share),
    )


def _classes_by_threshold(cal: ClassificationOutputs, settings: MetricSettings) -> list[list[int]]:
    """Return, for each conformal threshold that cal sets, the classes that share it."""
    counts = np.bincount(cal.labels, minlength=cal.log_probs.shape[1]).tolist()
    labels = range(len(counts))
    if not settings.is_per_class:
        return [list(labels)]
    pooled = []
    if settings.conformal == "auto":  # these are too rare for a threshold of their own
        pooled = [
            k for k in labels if conformal.conformal_rank(counts[k], settings.alpha) > counts[k]
        ]
    pools = [pooled, *([k] for k in labels if k not in pooled)]
    return [pool for pool in pools if any(counts[k] for k in pool)]


def _near_threshold(
    outputs: ClassificationOutputs, cal: ClassificationOutputs, alpha: float, classes: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return which scores lie in the window around these classes' threshold, as [N, C].

    The second array is each cal example's influence on that threshold.
    """
    true_class_scores = lac_scores(cal.probs)[np.arange(len(cal)), cal.labels]
    window = threshold_window(true_class_scores, alpha, np.isin(cal.labels, classes))
    scores = lac_scores(outputs.probs[:, classes])
    in_window = np.zeros(outputs.probs.shape, bool)
    in_window[:, classes] = (scores > window.low) & (scores <= window.high)
    return in_window, window.influence
