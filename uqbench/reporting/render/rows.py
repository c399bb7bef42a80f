"""How each row of a leaderboard is named and drawn, in every table and figure."""

from typing import NamedTuple

from uqbench.figures.line_styles import LineStyle, line_style_of
from uqbench.reporting.board import Board
from uqbench.reporting.grouping import Entry
from uqbench.reporting.labels import shortened

_LONGEST_LABEL = 26


class Look(NamedTuple):
    id: str  # unique in the page
    short: str
    style: LineStyle


def looks(board: Board, name: str) -> dict[Entry, Look]:
    entries = sorted(board.entries, key=lambda entry: (entry is not board.baseline, entry.label))
    methods = [entry.first.record.method for entry in entries]
    labels = shortened([entry.label for entry in entries], _LONGEST_LABEL)
    return {
        entry: Look(
            f"{name}-row-{place}", label, line_style_of(method, methods[:place].count(method))
        )
        for place, (entry, method, label) in enumerate(zip(entries, methods, labels, strict=True))
    }
