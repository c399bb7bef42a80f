"""A run's figures for each group of `metrics.by`, and its slice of worst coverage, as text."""

from collections.abc import Iterator

from uqbench.metrics.subgroups import GroupReport
from uqbench.reporting.metrics import CLASSIFICATION, REGRESSION, Metric
from uqbench.reporting.text_table import TextTable, format_with_interval
from uqbench.system.wording import abridged, counted

_MEANINGS = {
    **{metric.name: metric.description for metric in REGRESSION.quality},
    **{metric.name: metric.description for metric in CLASSIFICATION.quality},
    "cost": "The mean cost of the decisions.",
    "coverage": "The share of the conformal sets or intervals that hold the truth.",
    "set_size": "The mean number of classes in a conformal set.",
    "width": "The mean width of a conformal interval.",
}


def group_table(scores: GroupReport) -> TextTable | None:
    """Tabulate the metrics of a run's groups, if it has any."""
    if not scores.groups:
        return None
    metrics = list(scores.groups[0].metrics)
    rows = [
        [
            abridged(f"{group.column}: {group.group}"),
            f"{group.examples:,}",
            *(format_with_interval(*group.metrics[metric]) for metric in metrics),
        ]
        for group in scores.groups
    ]
    terms = {"examples": "The number of examples in the group."}
    terms |= {name: _MEANINGS.get(name, "As for the whole split.") for name in metrics}
    header = ["group", "examples", *metrics]
    return TextTable(header, rows, ["In brackets is a 95% interval."], terms)


def describe_unequal_groups(scores: GroupReport, point: Metric) -> Iterator[str]:
    """Yield a sentence for each column of `metrics.by` in which one group is clearly worst off."""
    for column in dict.fromkeys(group.column for group in scores.groups):
        groups = [group for group in scores.groups if group.column == column]
        # Each group's interval as losses, from its better end. A tiny group then leads neither way.
        losses = [sorted(map(point.loss, group.metrics[point.name][1:])) for group in groups]
        worst = max(range(len(groups)), key=lambda index: losses[index][0])
        best = min(range(len(groups)), key=lambda index: losses[index][1])
        if losses[worst][0] <= losses[best][1]:
            continue
        figures = []
        for group in (groups[worst], groups[best]):
            mean = group.metrics[point.name].mean
            figure = f"{mean:.0%}" if point.is_fraction else point.text(mean)
            figures.append(f"{figure} where {abridged(column)} is {abridged(group.group)}")
        opening = "It is right on only" if point.is_fraction else f"Its {point.title} is"
        yield f"{opening} {figures[0]}, against {figures[1]}."


def describe_weakest_slice(
    scores: GroupReport, if_unconfirmed: bool = True, may_quote: bool = False
) -> Iterator[str]:
    """Yield a sentence on the slice where coverage is worst, if the run has one.

    The slice is told by a cell of the data. So the sentence names only its column, unless it
    `may_quote`, or `metrics.by` asked for that column's groups.
    """
    weakest = scores.weakest
    if weakest is None or not (weakest.is_confirmed or if_unconfirmed):
        return
    if may_quote or any(group.column == weakest.column for group in scores.groups):
        where = f"where {abridged(weakest.slice)}"
    else:
        where = f"in a slice of the column {abridged(weakest.column)}, which groups.json names"

    level = f"{100 * weakest.level:g}%"
    if weakest.is_confirmed:
        verdict = f"which is under {level}. Naming that column in metrics.by calibrates its groups"
    else:
        verdict = f"which is not shown to be under {level}"
    mean, low, high = weakest.coverage
    yield (
        f"Coverage is worst {where}. On {counted(weakest.examples, 'row')} of that slice that the "
        f"search did not see, it is {mean:.0%} ({low:.0%} to {high:.0%}), {verdict}."
    )
