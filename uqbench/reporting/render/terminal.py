"""Leaderboards in the terminal."""

from collections.abc import Iterator, Sequence

from uqbench.reporting import overall, published
from uqbench.reporting.active import rounds_table
from uqbench.reporting.board import LEADING, UNSETTLED, Board, Cell
from uqbench.reporting.decisions import Decision, decisions
from uqbench.reporting.departures import with_dagger
from uqbench.reporting.grouping import Entry
from uqbench.reporting.groups import TextTable
from uqbench.reporting.labels import shortened
from uqbench.reporting.metrics import BRIER, CONFORMAL, DETECTION, FIT, MAE, MAIN, TRAIN, Metric
from uqbench.system.terminal import say, say_wrapped, show_table, width

_GAP = 3
_MOST_SHOWN = 6  # leaderboards; of more, the rankings over them tell enough
_LONGEST_LABEL = 28  # beyond which a label's words go on lines of their own
_VERDICTS = {"better": "+", "worse": "-"}
Column = list[str]  # the heading, then each row's text


def show_boards(boards: Sequence[Board], rankings: Sequence[overall.Overall] | None = None) -> None:
    rankings = overall.rankings_of(boards) if rankings is None else rankings
    for board in boards if len(boards) <= _MOST_SHOWN or not rankings else ():
        say("")
        say_wrapped(f"Leaderboard: {board.title}", "bold")
        methods = ["method", *_labels(board.entries)]
        seeds = [str(len(entry.seeds)) for entry in board.entries]
        blocks = [[["seeds", *seeds]]] if len(set(seeds)) > 1 else []
        for topic, metrics in board.topics.items():
            if topic != CONFORMAL:
                blocks.append([_column(board, m) for m in metrics if m not in (BRIER, MAE)])
        for part in _side_by_side(blocks, width() - _width(methods)):
            header, *rows = zip(methods, *part, strict=True)
            say("")
            show_table(header, rows)
        say("")
        _show_footnotes([*board.footnotes, *_legend(board), *board.notes, *board.tuning])
        if rounds := rounds_table(board):
            _show_text_table("As the labels grow", rounds)
        if beside := published.beside_published(board):
            _show_text_table("Beside published figures", beside)
        for decision in decisions(board) if len(board.entries) > 1 else ():
            say(f"\n{decision.title}", "bold")
            say_wrapped(" ".join([decision.headline, *decision.reasons]))
        say(f"\nThis rests on {board.evidence}.")
    for ranking in rankings:
        title = f"Overall, on {len(ranking.datasets)} data sets: {ranking.title}"
        _show_text_table(title, ranking.table)
    if rankings:
        say_wrapped(overall.ABOUT, "dim")


def show_ranking(decision: Decision) -> None:
    """A leaderboard's rows by one goal."""
    entries, rows = decision.board.ranked(decision.metric), []
    for entry, label in zip(entries, _labels(entries), strict=True):
        cell, seconds = decision.cells[entry], TRAIN.text(entry.total((TRAIN, FIT)))
        interval, seeds = " to ".join(cell.bounds), str(len(entry.seeds))
        rows.append([label, cell.text, interval, cell.standing, seeds, seconds])
    say("")
    name = f"validation {decision.metric.title}"
    show_table(["method", name, "95% interval", "standing", "seeds", "s to fit"], rows)
    _show_footnotes(decision.board.footnotes)


def _show_text_table(title: str, table: TextTable) -> None:
    say(f"\n{title}\n", "bold")
    show_table([name.lower() for name in table.header], table.rows)
    _show_footnotes(table.notes)


def _show_footnotes(lines: Sequence[str]) -> None:
    for line in lines:
        say_wrapped(line, "dim", indent="  ")


def _labels(entries: Sequence[Entry]) -> list[str]:
    labels = shortened([entry.label for entry in entries], _LONGEST_LABEL)
    if max(map(len, labels)) > _LONGEST_LABEL:
        labels = [label.replace(" ", "\n  ") for label in labels]
    return [
        with_dagger(label, entry.departures) for label, entry in zip(labels, entries, strict=True)
    ]


def _column(board: Board, metric: Metric) -> Column:
    texts = (_text(board.cells[metric].get(entry)) for entry in board.entries)
    return [metric.name.replace("_", "\n", 1), *texts]


def _text(cell: Cell | None) -> str:
    if cell is None:
        return "n/a"
    marks = ("*" if cell.leads else cell.doubt) + _VERDICTS.get(cell.verdict, "")
    mean = f"{cell.text} {marks}".rstrip()
    if cell.metric.topic not in (MAIN, DETECTION):
        return mean
    dash = " to " if cell.bounds and cell.bounds[0].startswith("-") else "-"
    interval = dash.join(bound.removeprefix("0") for bound in cell.bounds)
    return f"{mean}\n{interval}".rstrip()


def _legend(board: Board) -> Iterator[str]:
    cells = [cell for metric in board.quality for cell in board.cells[metric].values()]
    if any(cell.bounds for cell in cells):
        order = board.lineup.main.name
        yield f"Under each mean: its 95% interval over seeds and examples. Sorted by {order}."
    if any(cell.leads for cell in cells):
        yield f"* {LEADING}"
    if any(cell.doubt for cell in cells):
        yield f"? {UNSETTLED}"
    if board.baseline and any(cell.verdict != "untested" for cell in cells):
        yield f"+ better, - worse than {board.baseline.label} (paired, Holm's p < 0.05)"
    if not all(entry.sample(board.lineup.main).is_testable for entry in board.entries):
        yield "One seed gives no interval and no test. Add seeds: -m seed=0,1,2"


def _side_by_side(blocks: list[list[Column]], room: int) -> Iterator[list[Column]]:
    """As many tables as the width needs. A topic's columns stay together where they can."""

    def fits(columns: list[Column]) -> bool:
        return sum(_width(column) + _GAP for column in columns) <= room

    part: list[Column] = []
    for block in blocks:
        for columns in [block] if fits(block) and len(part) > 1 else [[one] for one in block]:
            if part and not fits(part + columns):
                yield part
                part = []
            part += columns
    if part:
        yield part


def _width(column: Column) -> int:
    return max(len(line) for text in column for line in text.split("\n"))
