"""The suite of metrics for class probabilities."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from uqbench.core.roles import Role
from uqbench.metrics import calibration, classes, conformal, ranking
from uqbench.metrics.deferral import deferral_threshold
from uqbench.metrics.outputs import SplitOutputs
from uqbench.metrics.settings import Declared, MetricSettings, Row, rows_of
from uqbench.system.fingerprint import derive_seed, digest_array


def quality(split: SplitOutputs, settings: MetricSettings) -> dict[str, float]:
    return {
        "accuracy": float(split.correct.mean()),
        "nll": float(calibration.nll_terms(split.log_probs, split.labels).mean()),
        "brier": float(calibration.brier_terms(split.probs, split.labels).mean()),
        "ece": calibration.ece(split.confidence, split.correct, settings.bins),
        "adaptive_ece": calibration.adaptive_ece(split.confidence, split.correct, settings.bins),
    }


def in_depth(
    name: str, split: SplitOutputs, settings: MetricSettings, class_names: Sequence[str]
) -> Iterator[Row]:
    for score, values in split.scores.items():
        found = ranking.abstention_metrics(values, split.correct, settings.risk)
        yield from rows_of(name, score, found)
    yield from _known_truth(name, split)
    by_class = classes.class_terms(split, class_names) if class_names else {}
    yield from (Row(name, "", key, float(terms.mean())) for key, terms in by_class.items())


def guarantees(
    predictions: Mapping[str, SplitOutputs],
    names: Sequence[str],
    settings: MetricSettings,
    class_names: Sequence[str],
    declared: Declared | None,
) -> Iterator[Row]:
    cal = predictions["cal"]
    limits = {
        kind: conformal.calibrate(values, cal.labels, settings.alpha, settings.is_per_class)
        for kind, values in _set_scores("cal", cal).items()
    }
    for name in names:
        split = predictions[name]
        for kind, values in _set_scores(name, split).items():
            sets = conformal.sets_of(values, limits[kind], settings.empty_sets)
            metrics = conformal.set_metrics(sets, split.labels)
            yield from (Row(name, "", f"{kind}_{key}", value) for key, value in metrics.items())
            if kind == "lac" and class_names and split.role is not Role.SHIFT:
                for k, value in conformal.class_coverages(sets, split.labels).items():
                    yield Row(name, "", classes.COVERAGE + class_names[k], value)
    if declared and (limit := thresholds(predictions, declared, settings).get("defer")) is not None:
        for name in names:
            is_kept = predictions[name].scores[declared.error_score] <= limit
            yield Row(name, "", "kept_share", float(is_kept.mean()))
            if is_kept.any():
                yield Row(
                    name, "", "kept_error", float(np.mean(~predictions[name].correct[is_kept]))
                )


def thresholds(
    predictions: Mapping[str, SplitOutputs], declared: Declared, settings: MetricSettings
) -> dict[str, Any]:
    if (cal := predictions.get("cal")) is None:
        return {}
    scores, alpha = conformal.lac_scores(cal.probs), settings.alpha
    found: dict[str, Any] = {
        "alpha": alpha,
        "lac": conformal.calibrate(scores, cal.labels, alpha, settings.is_per_class),
        "empty_sets": settings.empty_sets,
    }
    if settings.max_error and "val" in predictions:
        on_val, on_cal = (predictions[name].scores[declared.error_score] for name in ("val", "cal"))
        found["max_error"] = settings.max_error
        found["defer"] = deferral_threshold(on_val, on_cal, ~cal.correct, settings.max_error)
    return found


def _set_scores(name: str, split: SplitOutputs) -> dict[str, np.ndarray]:
    # The draws follow from the data, so every method gets the same ones, in any row order.
    order, uniform = np.argsort(split.ids), np.empty(len(split))
    seed = derive_seed("aps", name, digest_array(split.labels[order]))
    uniform[order] = np.random.default_rng(seed).random(len(split))
    return {
        "lac": conformal.lac_scores(split.probs),
        "aps": conformal.aps_scores(split.probs, uniform),
    }


def _known_truth(name: str, split: SplitOutputs) -> Iterator[Row]:
    if split.soft_labels is None:
        return
    truth = split.soft_labels.astype(np.float64)
    possible = truth > 0
    true_entropy = -(truth * np.log(np.where(possible, truth, 1))).sum(axis=1)
    cross_entropy = -(truth * np.where(possible, split.log_probs, 0)).sum(axis=1)
    yield Row(name, "", "kl_from_truth", float((cross_entropy - true_entropy).mean()))
    for score, values in split.scores.items():
        if (correlation := ranking.rank_correlation(values, true_entropy)) is not None:
            yield Row(name, score, "spearman_with_truth", correlation)
