"""The suite of metrics for class probabilities."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from uqbench.core.roles import Role
from uqbench.metrics import calibration, classes, conformal, ranking
from uqbench.metrics.cross_conformal import Rows, with_unseen_thresholds
from uqbench.metrics.deferral import deferral_threshold, one_of_each_group
from uqbench.metrics.dependence import Dependence, cal_of_saved_model
from uqbench.metrics.flag import flag_thresholds
from uqbench.metrics.outputs import SplitOutputs
from uqbench.metrics.settings import Declared, MetricRow, MetricSettings, rows_of
from uqbench.runtime.groups import limits_by_row
from uqbench.runtime.rules import Limit, Rules, decided, lac_scores, prices_of, sets_of
from uqbench.system.fingerprint import derive_seed, digest_array

reliability = calibration.reliability


def quality(split: SplitOutputs, settings: MetricSettings) -> dict[str, float]:
    found = quality_terms(split, settings.bins) | cost_terms(split, settings)
    means = {name: float(terms.mean()) for name, terms in found.items()}
    adaptive = calibration.adaptive_ece(split.confidence, split.correct, settings.bins)
    return means | {"adaptive_ece": adaptive}


def quality_terms(split: SplitOutputs, bins: int) -> dict[str, np.ndarray]:
    bin_of = calibration.equal_width_bins(split.confidence, bins)
    return {
        "accuracy": split.correct.astype(float),
        "nll": calibration.nll_terms(split.log_probs, split.labels),
        "brier": calibration.brier_terms(split.probs, split.labels),
        "ece": calibration.ece_terms(split.confidence, split.correct, bin_of),
    }


def cost_terms(split: SplitOutputs, settings: MetricSettings) -> dict[str, np.ndarray]:
    if (costs := settings.prices) is None:
        return {}
    return {"cost": prices_of(costs)[split.labels, decided(split.probs, costs)]}


def group_terms(
    split: SplitOutputs, cal: SplitOutputs | None, settings: MetricSettings
) -> dict[str, np.ndarray]:
    terms = quality_terms(split, settings.bins) | cost_terms(split, settings)
    del terms["brier"]
    if cal is not None:
        sets = lac_sets(split, cal, settings)
        terms["coverage"] = sets[np.arange(len(split)), split.labels].astype(float)
        terms["set_size"] = sets.sum(axis=1).astype(float)
    return terms


def in_depth(
    name: str, split: SplitOutputs, settings: MetricSettings, class_names: Sequence[str]
) -> Iterator[MetricRow]:
    for score, values in split.scores.items():
        found = ranking.abstention_metrics(values, split.correct, settings.risk)
        yield from rows_of(name, score, found)
    yield from _known_truth(name, split)
    by_class = classes.class_terms(split, class_names) if class_names else {}
    yield from (MetricRow(name, "", key, float(terms.mean())) for key, terms in by_class.items())


def guarantees(
    predictions: Mapping[str, SplitOutputs],
    names: Sequence[str],
    settings: MetricSettings,
    class_names: Sequence[str],
    declared: Declared | None,
) -> Iterator[MetricRow]:
    cal = predictions["cal"]
    rules = deferral_rules(predictions, declared, settings) if declared else None
    for name in names:
        split = predictions[name]
        sets = lac_sets(split, cal, settings)
        for kind, made in {"lac": sets, "aps": _aps_sets(name, split, cal, settings)}.items():
            metrics = conformal.set_metrics(made, split.labels)
            yield from rows_of(name, "", {f"{kind}_{key}": metrics[key] for key in metrics})
            if kind == "lac" and class_names and split.role is not Role.SHIFT:
                for k, value in conformal.class_coverages(sets, split.labels).items():
                    yield MetricRow(name, "", classes.COVERAGE + class_names[k], value)
    for name in names if rules else ():
        is_kept, correct = kept_by(rules, predictions[name]), predictions[name].correct
        yield MetricRow(name, "", "kept_share", float(is_kept.mean()))
        if is_kept.any():
            yield MetricRow(name, "", "kept_error", float(np.mean(~correct[is_kept])))


def thresholds(
    predictions: Mapping[str, SplitOutputs], declared: Declared, settings: MetricSettings
) -> dict[str, Any]:
    if "cal" not in predictions:
        return {}
    limit, within = _lac_limits(cal_of_saved_model(predictions), settings)
    found: dict[str, Any] = {"alpha": settings.alpha, "lac": limit}
    found |= {"empty_sets": settings.sets_may_be_empty} | ({"within": within} if within else {})
    if rules := deferral_rules(predictions, declared, settings):
        found |= {"max_error": settings.max_error, "defer": rules.thresholds["defer"]}
    return found


def lac_sets(split: SplitOutputs, cal: SplitOutputs, settings: MetricSettings) -> np.ndarray:
    def sets(rows: Rows, others: SplitOutputs) -> np.ndarray:
        by = None if split.by is None else split.by[rows]
        limits = limits_by_row(*_lac_limits(others, settings), by)
        return sets_of(lac_scores(split.probs[rows]), limits, settings.sets_may_be_empty)

    return with_unseen_thresholds(split, cal, sets)


def deferral_rules(
    predictions: Mapping[str, SplitOutputs], declared: Declared, settings: MetricSettings
) -> Rules | None:
    """The promise is for the cases that the OOD flag leaves."""
    if not (settings.max_error and "val" in predictions):
        return None
    flag = flag_thresholds(predictions, declared.ood_score, settings.false_alarm_rate)
    cal, score = predictions["cal"], declared.error_score
    is_familiar = kept_by(Rules(flag | {"defer": math.inf}, *declared), cal)
    rows = one_of_each_group(cal)
    rows = rows[is_familiar[rows]]
    limit = deferral_threshold(
        predictions["val"].scores[score],
        cal.scores[score][rows],
        cal.losses[rows],
        settings.max_error,
    )
    return Rules(flag | {"defer": limit}, *declared)


def kept_by(rules: Rules | None, split: SplitOutputs) -> np.ndarray:
    defer = rules.defer(split.scores) if rules else None
    return np.ones(len(split), bool) if defer is None else ~defer


def _lac_limits(cal: SplitOutputs, settings: MetricSettings) -> tuple[Limit, dict[str, Limit]]:
    """Over all examples, and within each group."""
    scores, alpha = lac_scores(cal.probs), settings.alpha
    overall = conformal.calibrate(scores, cal.labels, alpha, settings.conformal, Dependence.of(cal))
    of_label = scores[np.arange(len(cal)), cal.labels]
    return overall, conformal.within_groups(of_label, cal, overall, alpha)


def _aps_sets(
    name: str, split: SplitOutputs, cal: SplitOutputs, settings: MetricSettings
) -> np.ndarray:
    """No saved model gives them, so by default they are the paper's."""
    kind = "marginal" if settings.conformal == "auto" else settings.conformal
    scores = _aps_scores(name, split)

    def sets(rows: Rows, others: SplitOutputs) -> np.ndarray:
        known = _aps_scores("cal", others), others.labels
        limit = conformal.calibrate(*known, settings.alpha, kind, Dependence.of(others))
        return sets_of(scores[rows], limit, bool(settings.empty_sets))

    return with_unseen_thresholds(split, cal, sets)


def _aps_scores(name: str, split: SplitOutputs) -> np.ndarray:
    # The draws follow from the data, so every method gets the same ones, in any row order.
    order, uniform = np.argsort(split.ids), np.empty(len(split))
    seed = derive_seed("aps", name, digest_array(split.labels[order]))
    uniform[order] = np.random.default_rng(seed).random(len(split))
    return conformal.aps_scores(split.probs, uniform)


def _known_truth(name: str, split: SplitOutputs) -> Iterator[MetricRow]:
    if split.soft_labels is None:
        return
    truth = split.soft_labels.astype(np.float64)
    possible = truth > 0
    true_entropy = -(truth * np.log(np.where(possible, truth, 1))).sum(axis=1)
    cross_entropy = -(truth * np.where(possible, split.log_probs, 0)).sum(axis=1)
    yield MetricRow(name, "", "kl_from_truth", float((cross_entropy - true_entropy).mean()))
    for score, values in split.scores.items():
        if (correlation := ranking.rank_correlation(values, true_entropy)) is not None:
            yield MetricRow(name, score, "spearman_with_truth", correlation)
