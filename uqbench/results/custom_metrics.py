"""Add a user's own metrics to a result, in a form that a report can read without their code."""

import math
from collections.abc import Iterable
from dataclasses import replace

from uqbench.metrics.custom import Metric, column_name, figures_by_split
from uqbench.metrics.per_class import is_class_metric
from uqbench.metrics.settings import DeclaredScores, MetricRow
from uqbench.results.record import StoredMetric
from uqbench.results.result import Result
from uqbench.results.table import results_header
from uqbench.system.errors import UserError
from uqbench.system.files import safe_name
from uqbench.system.wording import first_paragraph


def with_custom_metrics(result: Result, metrics: Iterable[Metric]) -> Result:
    """Return the result with these metrics among its figures."""
    record = result.record
    declared = DeclaredScores(record.ood_score, record.score_for_errors)
    rows, headline, terms, stored = list(result.metric_rows), dict(record.metrics), {}, []
    for metric in metrics:
        _require_free_name(metric.name, [*headline, *(row.metric for row in rows)])
        figures = figures_by_split(metric, result.predictions, record.evaluate, declared)
        for split, figure in figures.items():
            column = column_name(metric.name, split)
            rows.append(MetricRow(split, "", metric.name, figure.value))
            headline[column] = figure.value
            terms[safe_name(column)] = figure.terms
        low, high = (bound if math.isfinite(bound) else None for bound in metric.bounds)
        stored.append(
            StoredMetric(
                name=metric.name,
                about=first_paragraph(type(metric)),
                larger_is_better=metric.larger_is_better,
                low=low,
                high=high,
                fingerprint=metric.fingerprint(),
                splits=list(figures),
            )
        )
    record = record.model_copy(update={"metrics": headline, "custom_metrics": stored})
    return replace(result, record=record, metric_rows=rows, custom_terms=terms)


def _require_free_name(name: str, metrics: Iterable[str]) -> None:
    taken = {*metrics, *results_header([]), "label", "fold", "parts", "seconds", "fpr95", "cost"}
    if name in taken or is_class_metric(name) or name.startswith(("auroc", "scod_aurc")):
        raise UserError(f"The name {name} belongs to another column. Give your metric another.")
