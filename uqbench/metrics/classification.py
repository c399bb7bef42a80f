"""The metrics of class probabilities.

This module implements the protocol `Suite`, which documents its functions.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from uqbench.core.roles import Role
from uqbench.metrics import calibration, conformal, ranking, raters
from uqbench.metrics.cross_conformal import Rows, cross_conformal
from uqbench.metrics.deferral import deferral_threshold, independent_rows
from uqbench.metrics.dependence import Dependence, cal_for_saved_model
from uqbench.metrics.ood_flag import fit_ood_flag
from uqbench.metrics.outputs import ClassificationOutputs
from uqbench.metrics.per_class import COVERAGE, class_terms
from uqbench.metrics.settings import DeclaredScores, MetricRow, MetricSettings, metric_rows
from uqbench.runtime.rules import Rules
from uqbench.runtime.thresholds import (
    ConformalSets,
    Deferral,
    Thresholds,
    lac_scores,
    prediction_sets,
)
from uqbench.system.fingerprint import derive_seed, digest_array

reliability = calibration.reliability


def quality(split: ClassificationOutputs, settings: MetricSettings) -> dict[str, float]:
    terms = quality_terms(split, settings.bins) | cost_terms(split, settings)
    means = {name: float(values.mean()) for name, values in terms.items()}
    means["adaptive_ece"] = calibration.adaptive_ece(split.confidence, split.correct, settings.bins)
    return means


def quality_terms(split: ClassificationOutputs, bins: int) -> dict[str, np.ndarray]:
    """Return each example's term in the accuracy, the NLL, the Brier score and the ECE."""
    bin_indices = calibration.equal_width_bins(split.confidence, bins)
    return {
        "accuracy": split.correct.astype(float),
        "nll": calibration.nll_terms(split.log_probs, split.labels),
        "brier": calibration.brier_terms(split.probs, split.labels),
        "ece": calibration.ece_terms(split.confidence, split.correct, bin_indices),
    }


def calibration_terms(split: ClassificationOutputs, bins: int) -> dict[str, np.ndarray]:
    """Return each example's term in the smooth ECE and the classwise ECE."""
    return {
        "smooth_ece": calibration.smooth_ece_terms(split.confidence, split.correct),
        "classwise_ece": calibration.classwise_ece_terms(split.probs, split.labels, bins),
    }


def detection_metrics(
    familiar: ClassificationOutputs, ood: ClassificationOutputs, score: str
) -> dict[str, float]:
    together = ranking.with_ood_inputs(familiar.scores[score], familiar.losses, ood.scores[score])
    _, risks = ranking.risk_coverage(*together)
    return {ranking.SCOD_AURC: float(risks.mean())}


def cost_terms(split: ClassificationOutputs, settings: MetricSettings) -> dict[str, np.ndarray]:
    """Return what the decision on each example costs, or nothing without `metrics.costs`."""
    costs = settings.cost_matrix
    if costs is None:
        return {}
    return {"cost": costs.to_array()[split.labels, costs.decide(split.probs)]}


def coverage_terms(
    split: ClassificationOutputs, cal: ClassificationOutputs, settings: MetricSettings
) -> dict[str, np.ndarray]:
    sets = lac_sets(split, cal, settings)
    return {
        "coverage": sets[np.arange(len(split)), split.labels].astype(float),
        "set_size": sets.sum(axis=1).astype(float),
    }


def group_terms(
    split: ClassificationOutputs, cal: ClassificationOutputs | None, settings: MetricSettings
) -> dict[str, np.ndarray]:
    terms = quality_terms(split, settings.bins) | cost_terms(split, settings)
    del terms["brier"]
    if cal is not None:
        terms |= coverage_terms(split, cal, settings)
    return terms


def detailed_rows(
    name: str, split: ClassificationOutputs, settings: MetricSettings, class_names: Sequence[str]
) -> Iterator[MetricRow]:
    for metric, terms in calibration_terms(split, settings.bins).items():
        yield MetricRow(name, "", metric, float(terms.mean()))
    for score, values in split.scores.items():
        metrics = ranking.abstention_metrics(values, split.correct, settings.risk)
        yield from metric_rows(name, score, metrics)
    yield from _soft_label_rows(name, split)
    yield from _rater_rows(name, split)
    if class_names:
        for metric, terms in class_terms(split, class_names).items():
            yield MetricRow(name, "", metric, float(terms.mean()))


def _soft_label_rows(name: str, split: ClassificationOutputs) -> Iterator[MetricRow]:
    """Yield the metrics against the true probabilities, where the data set has those."""
    if split.soft_labels is None or not split.soft_labels.any():
        return
    is_known = split.soft_labels.any(axis=1)  # nobody has rated the others
    truth = split.soft_labels[is_known].astype(np.float64)
    true_entropy = raters.entropy(truth)
    cross_entropy = -(truth * np.where(truth > 0, split.log_probs[is_known], 0)).sum(axis=1)
    yield MetricRow(name, "", "kl_from_truth", float((cross_entropy - true_entropy).mean()))
    for score, values in split.scores.items():
        correlation = ranking.rank_correlation(values[is_known], true_entropy)
        if correlation is not None:
            yield MetricRow(name, score, "spearman_with_truth", correlation)


def _rater_rows(name: str, split: ClassificationOutputs) -> Iterator[MetricRow]:
    """Yield the agreement with raters and its ceiling, where the data set has their votes."""
    if split.votes is None:
        return
    terms = raters.agreement_terms(split.scores, split.votes)
    if terms is not None:
        yield MetricRow(name, "", raters.AGREEMENT, float(terms.mean()))
        yield MetricRow(name, "", raters.CEILING, raters.noise_ceiling(split.votes))


def guarantee_rows(
    predictions: Mapping[str, ClassificationOutputs],
    names: Sequence[str],
    settings: MetricSettings,
    class_names: Sequence[str],
    declared: DeclaredScores | None,
) -> Iterator[MetricRow]:
    for name in names:
        yield from _set_rows(name, predictions[name], predictions["cal"], settings, class_names)
    rules = deferral_rules(predictions, declared, settings) if declared else None
    if rules is None:
        return
    for name in names:
        split = predictions[name]
        is_kept = kept_mask(rules, split)
        yield MetricRow(name, "", "kept_share", float(is_kept.mean()))
        if is_kept.any():
            yield MetricRow(name, "", "kept_error", float(split.losses[is_kept].mean()))


def _set_rows(
    name: str,
    split: ClassificationOutputs,
    cal: ClassificationOutputs,
    settings: MetricSettings,
    class_names: Sequence[str],
) -> Iterator[MetricRow]:
    """Yield the coverage and the size of the LAC sets, and then of the APS sets."""
    sets = lac_sets(split, cal, settings)
    for metric, value in conformal.set_metrics(sets, split.labels).items():
        yield MetricRow(name, "", f"lac_{metric}", value)
    if class_names and split.role is not Role.SHIFT:
        for k, coverage in conformal.class_coverages(sets, split.labels).items():
            yield MetricRow(name, "", COVERAGE + class_names[k], coverage)
    sets = _aps_sets(name, split, cal, settings)
    for metric, value in conformal.set_metrics(sets, split.labels).items():
        yield MetricRow(name, "", f"aps_{metric}", value)


def fit_guarantees(
    predictions: Mapping[str, ClassificationOutputs],
    declared: DeclaredScores,
    settings: MetricSettings,
) -> Thresholds:
    if "cal" not in predictions:
        return Thresholds()
    rules = deferral_rules(predictions, declared, settings)
    return Thresholds(
        alpha=settings.alpha,
        sets=_fit_lac(cal_for_saved_model(predictions), settings),
        deferral=rules.thresholds.deferral if rules else None,
    )


def lac_sets(
    split: ClassificationOutputs, cal: ClassificationOutputs, settings: MetricSettings
) -> np.ndarray:
    """Return the split's conformal sets [N, C], of the kind that a saved model gives."""

    def predict(rows: Rows, fold_cal: ClassificationOutputs) -> np.ndarray:
        subgroups = None if split.by is None else split.by[rows]
        return _fit_lac(fold_cal, settings).predict(split.probs[rows], subgroups)

    return cross_conformal(split, cal, predict)


def _fit_lac(cal: ClassificationOutputs, settings: MetricSettings) -> ConformalSets:
    scores = lac_scores(cal.probs)
    threshold = conformal.prediction_set_threshold(
        scores, cal.labels, settings.alpha, settings.conformal, Dependence.of(cal)
    )
    label_scores = scores[np.arange(len(cal)), cal.labels]
    by_group: Mapping[str, float | list[float]]
    if isinstance(threshold, list):
        by_group = conformal.class_thresholds_by_group(label_scores, cal, threshold, settings.alpha)
    else:
        by_group = conformal.thresholds_by_group(label_scores, cal, threshold, settings.alpha)
    return ConformalSets(threshold, by_group, settings.sets_may_be_empty)


def _aps_sets(
    name: str, split: ClassificationOutputs, cal: ClassificationOutputs, settings: MetricSettings
) -> np.ndarray:
    """Return the split's adaptive prediction sets [N, C] (APS; Romano et al., 2020).

    No saved model gives them, so `auto` means the paper's marginal threshold and empty sets.
    """
    kind = "marginal" if settings.conformal == "auto" else settings.conformal
    scores = _aps_scores(name, split)

    def predict(rows: Rows, fold_cal: ClassificationOutputs) -> np.ndarray:
        cal_scores = _aps_scores("cal", fold_cal)
        threshold = conformal.prediction_set_threshold(
            cal_scores, fold_cal.labels, settings.alpha, kind, Dependence.of(fold_cal)
        )
        return prediction_sets(scores[rows], threshold, allow_empty=bool(settings.empty_sets))

    return cross_conformal(split, cal, predict)


def _aps_scores(name: str, split: ClassificationOutputs) -> np.ndarray:
    # The draws follow from the data, so every method gets the same ones, in any row order.
    order = np.argsort(split.ids)
    seed = derive_seed("aps", name, digest_array(split.labels[order]))
    uniform = np.empty(len(split))
    uniform[order] = np.random.default_rng(seed).random(len(split))
    return conformal.aps_scores(split.probs, uniform)


def deferral_rules(
    predictions: Mapping[str, ClassificationOutputs],
    declared: DeclaredScores,
    settings: MetricSettings,
) -> Rules | None:
    """Return rules that keep the error under `metrics.max_error`, or None if that is not set.

    Whatever the OOD flag catches is deferred anyway, so the guarantee is for the cases it leaves.
    """
    if not settings.max_error or "val" not in predictions:
        return None
    val, cal = predictions["val"], predictions["cal"]
    flag = fit_ood_flag(predictions, declared.ood_score, settings.false_alarm_rate)
    rows = independent_rows(cal)
    is_ood = flag.predict(cal.scores, declared.ood_score)
    if is_ood is not None:
        rows = rows[~is_ood[rows]]
    threshold = deferral_threshold(
        val.scores[declared.error_score],
        cal.scores[declared.error_score][rows],
        cal.losses[rows],
        settings.max_error,
    )
    return Rules(Thresholds(ood=flag, deferral=Deferral(settings.max_error, threshold)), *declared)


def kept_mask(rules: Rules | None, split: ClassificationOutputs) -> np.ndarray:
    """Return whether each example is answered by the model, and not deferred to a person."""
    defer = rules.defer(split.scores) if rules else None
    return np.ones(len(split), bool) if defer is None else ~defer
