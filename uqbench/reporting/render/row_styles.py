"""How each row of a leaderboard is named and drawn, in every table and figure of the page."""

from typing import NamedTuple

from uqbench.figures.line_styles import LineStyle, line_styles
from uqbench.reporting.board import Board
from uqbench.reporting.entries import Entry
from uqbench.reporting.labels import shortened

MAX_LABEL_LENGTH = 26  # in a figure


class RowStyle(NamedTuple):
    id: str  # unique in the page
    short_label: str
    line: LineStyle


def row_styles(board: Board, board_id: str) -> dict[Entry, RowStyle]:
    """Style the rows in an order that no result changes: the baseline, and then by label."""
    entries = sorted(board.entries, key=lambda entry: (entry is not board.baseline, entry.label))
    lines = line_styles([entry.first.record.method for entry in entries])
    labels = shortened([entry.name for entry in entries], MAX_LABEL_LENGTH)
    return {
        entry: RowStyle(f"{board_id}-row-{index}", labels[index], lines[index])
        for index, entry in enumerate(entries)
    }
