"""The candidates that `uqbench choose` compared, as its choice.json has them."""

from uqbench.core.roles import Role
from uqbench.figures.line_styles import LineStyle
from uqbench.figures.plots import Axis, Plot, Series
from uqbench.figures.style import BLUE, GREY
from uqbench.metrics.settings import Costs
from uqbench.reporting.board import STANDINGS
from uqbench.reporting.metrics import (
    CLASSIFICATION,
    MEAN_AUROC,
    REGRESSION,
    RESOURCE_METRICS,
    TRAIN,
    Metric,
    auroc_on,
    decision_cost,
    metric_by_name,
)
from uqbench.reporting.text_table import TextTable
from uqbench.results.choice import Candidate, ChoiceRecord
from uqbench.system.wording import abridged

_MAX_DRAWN = 8
_MAX_LABEL_LENGTH = 24


def candidates_table(choice: ChoiceRecord) -> TextTable | None:
    """Tabulate a choice's candidates. Formats 1 and 2 have only a mean and a standing for each."""
    candidates = choice.candidates
    if not candidates:
        return None
    metric = choice_metric(choice, choice.metric)
    names = dict.fromkeys(name for candidate in candidates for name in candidate.figures)
    others = [choice_metric(choice, name) for name in names if name != choice.metric]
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
    standings = {candidate.standing for candidate in candidates}
    meanings = [meaning for standing, meaning in STANDINGS.items() if standing in standings]
    terms = {column.title: column.description for column in (metric, *others)}
    terms["Standing"] = " ".join(meanings)
    if has_seconds:
        terms["Seconds to fit"] = "The time that all folds first took, with any encoding."
    terms |= _descriptions(candidates)
    return TextTable(header, rows, [_explanation(candidates, metric)], terms)


def candidates_plot(choice: ChoiceRecord) -> Plot | None:
    """Plot the best candidates with their intervals, and the chosen one in colour."""
    if len(choice.candidates) < 2:
        return None
    metric, shown = choice_metric(choice, choice.metric), choice.candidates[:_MAX_DRAWN]
    series = []
    for index, candidate in enumerate(shown):
        style = LineStyle(BLUE if candidate.label == choice.label else GREY)
        label, y = abridged(candidate.label, _MAX_LABEL_LENGTH), len(shown) - index - 0.5
        note = metric.text(candidate.value)
        series.append(Series(label, style, candidate.value, y, note, candidate.interval))
    ends = [candidate.interval or (candidate.value, candidate.value) for candidate in shown]
    x = Axis.around(f"{metric.title} ({metric.direction})", ends)
    caption = "The best candidates, with 95% intervals. The chosen one is blue."
    return Plot("candidates", caption, "rows", x, Axis("", 0, len(shown)), series)


def choice_metric(choice: ChoiceRecord, name: str) -> Metric:
    """Return the metric that has this name in a choice's task."""
    task = REGRESSION if REGRESSION.point.name in choice.test else CLASSIFICATION
    known = [*task.quality, *RESOURCE_METRICS, MEAN_AUROC, decision_cost(Costs())]
    if name.startswith("auroc_"):
        known.append(auroc_on(Role.OOD.named(name.removeprefix("auroc_"))))
    return metric_by_name(name, known)


def _descriptions(candidates: list[Candidate]) -> dict[str, str]:
    """Say what each candidate is. Variants of one method share a line."""
    terms = {}
    for about in dict.fromkeys(candidate.about for candidate in candidates if candidate.about):
        labels = [candidate.label for candidate in candidates if candidate.about == about]
        terms[", ".join(labels)] = about
        if len(labels) > 1:
            terms[", ".join(labels)] += " They differ in their options."
    return terms


def _explanation(candidates: list[Candidate], metric: Metric) -> str:
    text = (
        f"The candidates are sorted by {metric.title} ({metric.direction}), on validation "
        "examples that each was not fitted to."
    )
    if any(candidate.interval for candidate in candidates):
        text += (
            " In brackets is a 95% interval. Candidates are compared example by example, so one "
            "can be behind although its interval overlaps the best one's."
        )
    return text


def _with_interval(candidate: Candidate, metric: Metric) -> str:
    mean = metric.text(candidate.value)
    if candidate.interval is None:
        return mean
    low, high = candidate.interval
    return f"{mean} ({metric.text(low)} to {metric.text(high)})"


def _text(metric: Metric, value: float | None) -> str:
    return "n/a" if value is None else metric.text(value)
