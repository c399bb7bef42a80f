"""A run's figures for each group, and where its coverage is worst, as text."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from uqbench.system.wording import abridged, counted


class TextTable(NamedTuple):
    """A table without marks, which reads the same in every format."""

    header: list[str]
    rows: list[list[str]]
    notes: list[str]


def group_table(stored: Mapping[str, Any]) -> TextTable | None:
    """From groups.json."""
    if not (groups := stored.get("groups")):
        return None
    names = list(groups[0]["metrics"])
    rows = [
        [
            abridged(f"{group['column']}: {group['group']}"),
            f"{group['examples']:,}",
            *(with_interval(*group["metrics"][name]) for name in names),
        ]
        for group in groups
    ]
    return TextTable(["group", "examples", *names], rows, ["In brackets is a 95% interval."])


def about_weakest(
    stored: Mapping[str, Any], if_unconfirmed: bool = True, may_quote: bool = False
) -> Iterator[str]:
    """Yield a sentence on the slice where coverage is worst, if groups.json has one.

    The slice is told by a cell of the data. So the sentence names only its column, unless it
    `may_quote`, or `metrics.by` asked for that column's groups.
    """
    weakest = stored.get("weakest")
    if not weakest or not (weakest["is_confirmed"] or if_unconfirmed):
        return
    # Format 2 stored only the slice, which starts with its column.
    column = weakest.get("column", weakest["slice"].partition(" is ")[0])
    if may_quote or any(group["column"] == column for group in stored["groups"]):
        where = f"where {abridged(weakest['slice'])}"
    else:
        where = f"in a slice of the column {abridged(column)}, which groups.json names"
    (mean, low, high), level = weakest["coverage"], f"{100 * weakest['level']:g}%"
    rows, verdict = counted(weakest["examples"], "row"), f"which is not shown to be under {level}"
    if weakest["is_confirmed"]:
        verdict = f"which is under {level}. Naming that column in metrics.by calibrates its groups"
    yield (
        f"Coverage is worst {where}. On {rows} of that slice that the search did not see, it is "
        f"{mean:.0%} ({low:.0%} to {high:.0%}), {verdict}."
    )


def with_interval(mean: float, low: float, high: float) -> str:
    """With three digits of the upper end."""
    decimals = max(2 - math.floor(math.log10(high)), 0) if 0 < high < math.inf else 0
    return f"{mean:,.{decimals}f} ({low:,.{decimals}f} to {high:,.{decimals}f})"
