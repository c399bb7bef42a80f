"""Compute a run's metrics and thresholds from its predictions on all splits, for either task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from uqbench.core.roles import Role, split_title
from uqbench.metrics import ranking
from uqbench.metrics.ood_flag import fit_ood_flag
from uqbench.metrics.outputs import Outputs
from uqbench.metrics.per_class import is_class_metric
from uqbench.metrics.settings import DeclaredScores, MetricRow, MetricSettings, metric_rows
from uqbench.metrics.suites import metric_suite
from uqbench.runtime.mondrian import Grouping
from uqbench.runtime.thresholds import Thresholds
from uqbench.system.errors import UserError

# These judge the uncertainty about familiar inputs, which an OOD score need not track.
_ERROR_SCORE_METRICS = (*ranking.ABSTENTION_METRICS, "spearman_with_truth")
_SHIFTED_METRICS = (
    "accuracy", "nll", "ece", "lac_coverage", "rmse", "crps", "calibration_error", "coverage",
)  # fmt: skip


def score_run(
    predictions: Mapping[str, Outputs],
    evaluated: str,
    settings: MetricSettings,
    ood_groups: Mapping[str, tuple[str, ...]],
    class_names: Sequence[str] = (),
    declared: DeclaredScores | None = None,
) -> list[MetricRow]:
    """Return the rows of metrics.csv.

    Args:
        predictions: The outputs on each split, by its name.
        evaluated: The split that gets all metrics, and that OOD sets are told apart from.
        settings: The `metrics` options, with their costs as a matrix.
        ood_groups: The OOD sets whose metrics are also averaged, by a name such as `near`.
        class_names: Without these, there are no metrics for single classes.
        declared: Without these scores, there are no metrics of deferral.
    """
    suite = metric_suite(predictions[evaluated])
    rows = []
    for name, split in predictions.items():
        rows.append(MetricRow(name, "", "examples", len(split)))
        if split.role is Role.OOD:
            rows += _detection_rows(name, predictions[evaluated], split)
        elif split.role is not Role.CAL:
            rows += metric_rows(name, "", suite.quality(split, settings))
        if name == evaluated:
            rows += suite.detailed_rows(name, split, settings, class_names)
        if split.role is not Role.CAL:
            for score, values in split.scores.items():
                rows.append(MetricRow(name, score, "mean", float(values.mean())))
    if "cal" in predictions:
        names = [evaluated, *Role.SHIFT.among(predictions), *Role.SHIFTED.among(predictions)]
        rows += suite.guarantee_rows(predictions, names, settings, class_names, declared)
    return rows + _ood_group_means(rows, ood_groups)


def headline(
    rows: list[MetricRow],
    evaluated: str,
    declared: DeclaredScores,
    class_metrics: Sequence[str] = (),
) -> dict[str, float]:
    """Return the figures of results.csv: those of no score, and those of the declared scores.

    Of the metrics for single classes, it has only those named in `class_metrics`.
    """
    summary = {}
    for split, score, metric, value in rows:
        if metric in ("mean", "examples") or is_class_metric(metric):
            continue
        judged = declared.error_score if metric in _ERROR_SCORE_METRICS else declared.ood_score
        if score not in ("", judged):
            continue
        if split == evaluated:
            summary[metric] = value
        elif metric in ("auroc", ranking.SCOD_AURC):
            summary[f"{metric}_{split_title(split)}"] = value
    values = {row.metric: row.value for row in rows if row.split == evaluated}
    summary |= {name: values[name] for name in class_metrics if name in values}
    return summary | _shifted_figures(rows)


def shifted_name(metric: str, test_set: str | None) -> str:
    """Name a metric on a further test set, or with None its mean over all corrupted copies."""
    return f"{metric}_{Role.SHIFTED.named(test_set) if test_set else Role.SHIFT}"


def _shifted_figures(rows: list[MetricRow]) -> dict[str, float]:
    """Return the main metrics on each further test set, and over all corrupted copies."""
    values: dict[str, list[float]] = {}
    for split, _, metric, value in rows:
        if metric in _SHIFTED_METRICS and Role.of(split) in (Role.SHIFT, Role.SHIFTED):
            test_set = split_title(split) if Role.of(split) is Role.SHIFTED else None
            values.setdefault(shifted_name(metric, test_set), []).append(value)
    return {name: float(np.mean(figures)) for name, figures in values.items()}


def fit_thresholds(
    predictions: Mapping[str, Outputs],
    declared: DeclaredScores,
    settings: MetricSettings,
    grouping: Grouping | None = None,
) -> Thresholds:
    """Return the thresholds that a saved model needs for its sets or intervals, and its flags."""
    suite = metric_suite(next(iter(predictions.values())))
    return replace(
        suite.fit_guarantees(predictions, declared, settings),
        ood=fit_ood_flag(predictions, declared.ood_score, settings.false_alarm_rate),
        costs=settings.cost_matrix,
        grouping=grouping,
    )


def _detection_rows(name: str, familiar: Outputs, ood: Outputs) -> Iterator[MetricRow]:
    """Yield how well each score tells an OOD set from the evaluated split."""
    if not len(ood):
        raise UserError(f"The OOD set {name} is empty: give it examples, or leave it out.")
    is_ambiguous = familiar.is_ambiguous
    for score, values in familiar.scores.items():
        metrics = ranking.ood_metrics(values, ood.scores[score])
        metrics |= metric_suite(familiar).detection_metrics(familiar, ood, score)
        if is_ambiguous.any():
            against_ambiguous = ranking.Ranking.between(values[is_ambiguous], ood.scores[score])
            metrics["auroc_vs_ambiguous"] = against_ambiguous.auroc()
        yield from metric_rows(name, score, metrics)


def _ood_group_means(
    rows: list[MetricRow], ood_groups: Mapping[str, tuple[str, ...]]
) -> list[MetricRow]:
    """Average each detection metric over the OOD sets of each group."""
    values: dict[tuple[str, str, str], list[float]] = {}
    for group, members in ood_groups.items():
        member_splits = {Role.OOD.named(member) for member in members}
        for split, score, metric, value in rows:
            if split in member_splits and score and metric != "mean":
                values.setdefault((Role.GROUP.named(group), score, metric), []).append(value)
    return [MetricRow(*key, float(np.mean(by_member))) for key, by_member in values.items()]
