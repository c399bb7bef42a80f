"""From the predictions on all splits to the rows of metrics.csv."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from uqbench.core.options import Fraction, Many, Options, Probability
from uqbench.core.roles import Role, title_of
from uqbench.metrics import calibration, classes, conformal, ranking
from uqbench.metrics.outputs import SplitOutputs
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import derive_seed, digest_array

AMBIGUOUS_BELOW = 0.8  # an input is ambiguous if no class has this true probability


@dataclass(frozen=True, kw_only=True)
class MetricSettings(Options):
    bins: Many
    alpha: Probability
    risk: Fraction
    false_alarm_rate: Probability


class Declared(NamedTuple):
    """The scores that a method is judged by, which it names before it sees any result."""

    ood_score: str
    error_score: str


class Row(NamedTuple):
    split: str
    score: str  # empty where none applies
    metric: str
    value: float


def score_run(
    predictions: Mapping[str, SplitOutputs],
    evaluated: str,
    settings: MetricSettings,
    ood_groups: Mapping[str, tuple[str, ...]],
    class_names: Sequence[str] = (),
) -> list[Row]:
    rows: list[Row] = []
    for name, split in predictions.items():
        rows.append(Row(name, "", "examples", len(split)))
        if split.role is Role.OOD:
            rows += _detection(name, predictions[evaluated], split)
        elif split.role is not Role.CAL:
            rows += _rows(name, "", _quality(split, settings))
        if name == evaluated:
            rows += _abstention(name, split, settings)
            rows += _known_truth(name, split)
            by_class = classes.class_terms(split, class_names) if class_names else {}
            rows += (Row(name, "", key, float(terms.mean())) for key, terms in by_class.items())
        if split.role is not Role.CAL:
            rows += (Row(name, s, "mean", float(v.mean())) for s, v in split.scores.items())
    if "cal" in predictions:
        names = [evaluated, *Role.SHIFT.among(predictions), *Role.SHIFTED.among(predictions)]
        rows += _conformal(predictions, names, settings.alpha)
    return rows + _group_means(rows, ood_groups)


def headline(
    rows: list[Row], evaluated: str, declared: Declared, about_classes: Sequence[str] = ()
) -> dict[str, float]:
    """The figures that results.csv carries: those with no score, or with the declared ones."""
    summary = {}
    for split, score, metric, value in rows:
        wanted = declared.error_score if metric in ranking.ABSTENTION else declared.ood_score
        is_about_classes = metric in classes.SUMMARIES or metric.startswith(classes.RECALL)
        if score not in ("", wanted) or metric in ("mean", "examples") or is_about_classes:
            continue
        if split == evaluated:
            summary[metric] = value
        elif metric == "auroc":
            summary[f"auroc_{title_of(split)}"] = value
    values = {row.metric: row.value for row in rows if row.split == evaluated}
    return summary | {name: values[name] for name in about_classes if name in values}


def thresholds(cal: SplitOutputs, ood_score: str, settings: MetricSettings) -> dict[str, Any]:
    """What a saved model needs to give conformal sets and OOD flags."""
    return {
        "alpha": settings.alpha,
        "lac": conformal.calibrate(conformal.lac_scores(cal.probs), cal.labels, settings.alpha),
        "false_alarm_rate": settings.false_alarm_rate,
        "ood": conformal.conformal_quantile(cal.scores[ood_score], settings.false_alarm_rate),
    }


def _rows(split: str, score: str, metrics: Mapping[str, float]) -> list[Row]:
    return [Row(split, score, metric, value) for metric, value in metrics.items()]


def _quality(split: SplitOutputs, settings: MetricSettings) -> dict[str, float]:
    return {
        "accuracy": float(split.correct.mean()),
        "nll": float(calibration.nll_terms(split.log_probs, split.labels).mean()),
        "brier": float(calibration.brier_terms(split.probs, split.labels).mean()),
        "ece": calibration.ece(split.confidence, split.correct, settings.bins),
        "adaptive_ece": calibration.adaptive_ece(split.confidence, split.correct, settings.bins),
    }


def _abstention(name: str, split: SplitOutputs, settings: MetricSettings) -> Iterator[Row]:
    for score, values in split.scores.items():
        yield from _rows(
            name, score, ranking.abstention_metrics(values, split.correct, settings.risk)
        )


def _detection(name: str, known: SplitOutputs, unknown: SplitOutputs) -> Iterator[Row]:
    if not len(unknown):
        raise UserError(f"The OOD set {name} is empty: give it examples, or leave it out.")
    ambiguous = np.zeros(len(known), bool)
    if known.soft_labels is not None:
        ambiguous = known.soft_labels.max(axis=1) < AMBIGUOUS_BELOW
    for score, values in known.scores.items():
        metrics = ranking.ood_metrics(values, unknown.scores[score])
        if ambiguous.any():
            separation = ranking.Ranking.between(values[ambiguous], unknown.scores[score])
            metrics["auroc_vs_ambiguous"] = separation.auroc()
        yield from _rows(name, score, metrics)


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


def _conformal(
    predictions: Mapping[str, SplitOutputs], names: list[str], alpha: float
) -> Iterator[Row]:
    def scores(name: str) -> dict[str, np.ndarray]:
        split = predictions[name]
        # The draws follow from the data, so every method gets the same ones, in any row order.
        order, uniform = np.argsort(split.ids), np.empty(len(split))
        seed = derive_seed("aps", name, digest_array(split.labels[order]))
        uniform[order] = np.random.default_rng(seed).random(len(split))
        lac, aps = conformal.lac_scores(split.probs), conformal.aps_scores(split.probs, uniform)
        return {"lac": lac, "aps": aps}

    limits = {
        kind: conformal.calibrate(values, predictions["cal"].labels, alpha)
        for kind, values in scores("cal").items()
    }
    for name in names:
        for kind, values in scores(name).items():
            metrics = conformal.set_metrics(values <= limits[kind], predictions[name].labels)
            yield from (Row(name, "", f"{kind}_{key}", value) for key, value in metrics.items())


def _group_means(rows: list[Row], ood_groups: Mapping[str, tuple[str, ...]]) -> list[Row]:
    values: dict[tuple[str, str, str], list[float]] = {}
    for group, members in ood_groups.items():
        for split, score, metric, value in rows:
            if split in map(Role.OOD.named, members) and score and metric != "mean":
                values.setdefault((Role.GROUP.named(group), score, metric), []).append(value)
    return [Row(*key, float(np.mean(members))) for key, members in values.items()]
