"""The table of the candidates that `uqbench choose` compared, as its choice.json has them."""

from uqbench.metrics.settings import Costs
from uqbench.reporting.metrics import (
    CLASSIFICATION,
    MEAN_AUROC,
    REGRESSION,
    RESOURCE_METRICS,
    TRAIN,
    Metric,
    decision_cost,
    metric_by_name,
)
from uqbench.reporting.text_table import TextTable
from uqbench.results.choice import Candidate, ChoiceRecord

_STANDINGS = {
    "best": "“best” has the best mean",
    "tied": "“tied” is shown to be within the margin of the best",
    "unsettled": "“unsettled” is too noisy to call either tied or behind",
    "behind": "“behind” is clearly worse than the best",
    "untested": "“untested” could not be tested against another",
}


def candidates_table(choice: ChoiceRecord) -> TextTable | None:
    """Tabulate a choice's candidates. Formats 1 and 2 have only a mean and a standing for each."""
    candidates = choice.candidates
    if not candidates:
        return None
    task = REGRESSION if REGRESSION.point.name in choice.test else CLASSIFICATION
    known = [*task.quality, *RESOURCE_METRICS, MEAN_AUROC, decision_cost(Costs())]
    metric = metric_by_name(choice.metric, known)
    names = dict.fromkeys(name for candidate in candidates for name in candidate.figures)
    others = [metric_by_name(name, known) for name in names if name != choice.metric]
    has_seconds = any(candidate.seconds is not None for candidate in candidates)

    header = ["Candidate", metric.title, "Standing", *(other.title for other in others)]
    if has_seconds:
        header.append("Seconds to fit")
    rows = []
    for candidate in candidates:
        label = (
            f"{candidate.label} (chosen)" if candidate.label == choice.label else candidate.label
        )
        row = [label, _with_interval(candidate, metric), candidate.standing]
        row += [_text(other, candidate.figures.get(other.name)) for other in others]
        if has_seconds:
            row.append(_text(TRAIN, candidate.seconds))
        rows.append(row)
    return TextTable(header, rows, [_explanation(candidates, metric)])


def _explanation(candidates: list[Candidate], metric: Metric) -> str:
    text = (
        f"The candidates are sorted by {metric.title} ({metric.direction}), on validation "
        "examples that each was not fitted to."
    )
    if any(candidate.interval for candidate in candidates):
        text += " In brackets is a 95% interval."
    standings = {candidate.standing for candidate in candidates}
    meanings = [meaning for standing, meaning in _STANDINGS.items() if standing in standings]
    return f"{text} Of the standings, {'; '.join(meanings)}."


def _with_interval(candidate: Candidate, metric: Metric) -> str:
    mean = metric.text(candidate.value)
    if candidate.interval is None:
        return mean
    low, high = candidate.interval
    return f"{mean} ({metric.text(low)} to {metric.text(high)})"


def _text(metric: Metric, value: float | None) -> str:
    return "n/a" if value is None else metric.text(value)
