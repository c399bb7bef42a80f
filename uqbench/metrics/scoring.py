"""From the predictions on all splits to the rows of metrics.csv, whatever the task."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from uqbench.core.roles import Role, title_of
from uqbench.metrics import classes, ranking
from uqbench.metrics.flag import flag_thresholds
from uqbench.metrics.outputs import Outputs
from uqbench.metrics.settings import Declared, MetricRow, MetricSettings, rows_of
from uqbench.metrics.suites import suite_of
from uqbench.system.errors import UserError

# These judge the doubt about familiar inputs, which an OOD score need not track.
_OF_THE_ERROR_SCORE = (*ranking.ABSTENTION, "spearman_with_truth")


def score_run(
    predictions: Mapping[str, Outputs],
    evaluated: str,
    settings: MetricSettings,
    ood_groups: Mapping[str, tuple[str, ...]],
    class_names: Sequence[str] = (),
    declared: Declared | None = None,
) -> list[MetricRow]:
    rows, suite = list[MetricRow](), suite_of(predictions[evaluated])
    for name, split in predictions.items():
        rows.append(MetricRow(name, "", "examples", len(split)))
        if split.role is Role.OOD:
            rows += _detection(name, predictions[evaluated], split)
        elif split.role is not Role.CAL:
            rows += rows_of(name, "", suite.quality(split, settings))
        if name == evaluated:
            rows += suite.in_depth(name, split, settings, class_names)
        if split.role is not Role.CAL:
            rows += (MetricRow(name, s, "mean", float(v.mean())) for s, v in split.scores.items())
    if "cal" in predictions:
        names = [evaluated, *Role.SHIFT.among(predictions), *Role.SHIFTED.among(predictions)]
        rows += suite.guarantees(predictions, names, settings, class_names, declared)
    return rows + _group_means(rows, ood_groups)


def headline(
    rows: list[MetricRow], evaluated: str, declared: Declared, about_classes: Sequence[str] = ()
) -> dict[str, float]:
    """The figures that results.csv carries: those with no score, or with the declared ones."""
    summary = {}
    for split, score, metric, value in rows:
        wanted = declared.error_score if metric in _OF_THE_ERROR_SCORE else declared.ood_score
        is_about_classes = metric in classes.SUMMARIES or metric.startswith(classes.PREFIXES)
        if score not in ("", wanted) or metric in ("mean", "examples") or is_about_classes:
            continue
        if split == evaluated:
            summary[metric] = value
        elif metric == "auroc":
            summary[f"auroc_{title_of(split)}"] = value
    values = {row.metric: row.value for row in rows if row.split == evaluated}
    return summary | {name: values[name] for name in about_classes if name in values}


def thresholds(
    predictions: Mapping[str, Outputs],
    declared: Declared,
    settings: MetricSettings,
    grouping: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """What a saved model needs to give its sets or intervals, and its flags."""
    suite = suite_of(next(iter(predictions.values())))
    flag = flag_thresholds(predictions, declared.ood_score, settings.false_alarm_rate)
    further = {"costs": settings.prices, "by": grouping}
    further = {name: value for name, value in further.items() if value}
    return flag | suite.thresholds(predictions, declared, settings) | further


def _detection(name: str, known: Outputs, unknown: Outputs) -> Iterator[MetricRow]:
    if not len(unknown):
        raise UserError(f"The OOD set {name} is empty: give it examples, or leave it out.")
    ambiguous = known.is_ambiguous
    for score, values in known.scores.items():
        metrics = ranking.ood_metrics(values, unknown.scores[score])
        if ambiguous.any():
            separation = ranking.Ranking.between(values[ambiguous], unknown.scores[score])
            metrics["auroc_vs_ambiguous"] = separation.auroc()
        yield from rows_of(name, score, metrics)


def _group_means(
    rows: list[MetricRow], ood_groups: Mapping[str, tuple[str, ...]]
) -> list[MetricRow]:
    values: dict[tuple[str, str, str], list[float]] = {}
    for group, members in ood_groups.items():
        for split, score, metric, value in rows:
            if split in map(Role.OOD.named, members) and score and metric != "mean":
                values.setdefault((Role.GROUP.named(group), score, metric), []).append(value)
    return [MetricRow(*key, float(np.mean(members))) for key, members in values.items()]
