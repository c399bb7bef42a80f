"""Tables of plain text, which read the same in the terminal, in Markdown and in HTML."""

import math
from collections.abc import Mapping
from typing import NamedTuple


class TextTable(NamedTuple):
    """A table whose cells are formatted already, with the notes that go under it."""

    header: list[str]
    rows: list[list[str]]
    notes: list[str]
    terms: Mapping[str, str] = {}  # what each column means, by its heading, for the page


def format_mean(mean: float, high: float) -> str:
    """Format a figure with the decimals that give three digits of `high`."""
    decimals = max(2 - math.floor(math.log10(high)), 0) if 0 < high < math.inf else 0
    return f"{mean:,.{decimals}f}"


def format_with_interval(mean: float, low: float, high: float) -> str:
    """Format a mean with its interval, all with the same decimals.

    >>> format_with_interval(0.9125, 0.85, 0.9512)
    '0.912 (0.850 to 0.951)'
    """
    return f"{format_mean(mean, high)} ({format_mean(low, high)} to {format_mean(high, high)})"
