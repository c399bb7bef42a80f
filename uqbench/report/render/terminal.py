"""Leaderboards in the terminal."""

import shutil
from collections.abc import Iterator, Sequence

from uqbench.report.board import UNSETTLED, Board, Cell
from uqbench.report.measures import AURC, BRIER
from uqbench.system.terminal import say, show_table

_GAP = 3
_LONGEST_LABEL = 28  # beyond which a label's words go on lines of their own
_VERDICTS = {"better": "+", "worse": "-"}
Column = list[str]  # the heading, then each row's text


def show_boards(boards: Sequence[Board]) -> None:
    for board in boards:
        say(f"\nLeaderboard: {board.title}", "bold")
        labels = [entry.label for entry in board.entries]
        if max(map(len, labels)) > _LONGEST_LABEL:
            labels = [label.replace(" ", "\n  ") for label in labels]
        methods = ["method", *labels]
        columns = [["seeds", *(str(len(entry.runs)) for entry in board.entries)]]
        for metric in board.cells:
            if metric not in (BRIER, AURC):
                cells = [board.cells[metric].get(entry) for entry in board.entries]
                columns.append([metric.name.replace("_", "\n", 1), *map(_text, cells)])
        for part in _side_by_side(columns, len(board.costs), _width(methods)):
            header, *rows = zip(methods, *part, strict=True)
            say("")
            show_table(header, rows)
        say("")
        for line in (*_legend(board), *board.notes):
            say(line, "dim")


def _text(cell: Cell | None) -> str:
    if cell is None:
        return "n/a"
    if cell.metric.is_cost:
        return cell.text
    mean = (
        f"{cell.text} {'*' if cell.leads else cell.doubt}{_VERDICTS.get(cell.verdict, '')}".rstrip()
    )
    interval = "-".join(bound.removeprefix("0") for bound in cell.bounds)
    return f"{mean}\n{interval}".rstrip()


def _legend(board: Board) -> Iterator[str]:
    cells = [cell for metric in board.quality for cell in board.cells[metric].values()]
    if any(cell.bounds for cell in cells):
        yield "Under each mean: its 95% interval over seeds and examples. Sorted by nll."
    if any(cell.leads for cell in cells):
        yield "* the best, or cannot be told from it"
    if any(cell.doubt for cell in cells):
        yield f"? {UNSETTLED}; add seeds"
    if board.baseline and any(cell.verdict != "untested" for cell in cells):
        yield f"+ better, - worse than {board.baseline.label} (paired, Holm's p < 0.05)"
    if any(len(entry.runs) == 1 for entry in board.entries):
        yield "One seed gives no interval and no test. Add seeds: -m seed=0,1,2"


def _side_by_side(columns: list[Column], costs: int, taken: int) -> Iterator[list[Column]]:
    """As many tables as the terminal's width needs. The costs stay together."""
    room = shutil.get_terminal_size((120, 0)).columns - taken
    quality = len(columns) - costs
    part: list[Column] = []
    for block in [*([column] for column in columns[:quality]), columns[quality:]]:
        if len(part) > 1 and sum(_width(column) + _GAP for column in part + block) > room:
            yield part
            part = []
        part += block
    if part:
        yield part


def _width(column: Column) -> int:
    return max(len(line) for text in column for line in text.split("\n"))
