"""How each row of a leaderboard is named and drawn, in every table and figure."""

from typing import NamedTuple

from uqbench.figures.line_styles import LineStyle, line_styles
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
    styles = line_styles([entry.first.record.method for entry in entries])
    labels = shortened([entry.label for entry in entries], _LONGEST_LABEL)
    rows = enumerate(zip(entries, labels, styles, strict=True))
    return {entry: Look(f"{name}-row-{k}", label, style) for k, (entry, label, style) in rows}
