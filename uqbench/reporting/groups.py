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


def about_weakest(stored: Mapping[str, Any], if_unconfirmed: bool = True) -> Iterator[str]:
    if not (found := stored.get("weakest")) or not (found["is_confirmed"] or if_unconfirmed):
        return
    (mean, low, high), level = found["coverage"], f"{100 * found['level']:g}%"
    rows, verdict = counted(found["examples"], "row"), f"which is not shown to be under {level}"
    if found["is_confirmed"]:
        verdict = f"which is under {level}. Naming that column in metrics.by calibrates its groups"
    yield (
        f"Coverage is worst where {abridged(found['slice'])}. On {rows} of that slice that the "
        f"search did not see, it is {mean:.0%} ({low:.0%} to {high:.0%}), {verdict}."
    )


def with_interval(mean: float, low: float, high: float) -> str:
    """With three digits of the upper end."""
    decimals = max(2 - math.floor(math.log10(high)), 0) if 0 < high < math.inf else 0
    return f"{mean:,.{decimals}f} ({low:,.{decimals}f} to {high:,.{decimals}f})"
