"""Leaderboards in the terminal."""

from collections.abc import Iterator, Sequence

from uqbench.reporting import overall
from uqbench.reporting.active import rounds_table
from uqbench.reporting.board import LEADING, STANDINGS, UNSETTLED, Board, Cell
from uqbench.reporting.decisions import CHEAPEST_IS_NAMED, Decision, decisions
from uqbench.reporting.departures import with_dagger
from uqbench.reporting.entries import Entry
from uqbench.reporting.labels import shortened
from uqbench.reporting.metrics import (
    BRIER,
    CUSTOM,
    DETAILED_TOPICS,
    DETECTION,
    FIT,
    MAE,
    MAIN,
    RATERS,
    SHIFT,
    TRAIN,
    Metric,
)
from uqbench.reporting.published import published_table
from uqbench.reporting.text_table import TextTable
from uqbench.system.terminal import say, say_wrapped, show_table, width

_COLUMN_GAP = 3
_MAX_BOARDS = 6  # with more, the rankings over them tell enough
_MAX_LABEL_LENGTH = 28  # a longer label has each word on a line of its own
_HIDDEN_METRICS = (BRIER, MAE)  # to save room; the files have them
_VERDICT_MARKS = {"better": "+", "worse": "-"}

Column = list[str]  # the heading, then each row's text


def show_boards(
    boards: Sequence[Board], rankings: Sequence[overall.OverallRanking] | None = None
) -> None:
    """Print the leaderboards, and the rankings over data sets, which default to the boards'."""
    if rankings is None:
        rankings = overall.rank_boards(boards)
    if len(boards) <= _MAX_BOARDS or not rankings:
        for board in boards:
            _show_board(board)
    for ranking in rankings:
        title = f"Overall, on {len(ranking.datasets)} data sets: {ranking.title}"
        _show_text_table(title, ranking.table)
        say_wrapped(f"{ranking.losers} {ranking.rivals}".strip())
    if not rankings:
        return
    say("")
    _show_footnotes([f"{name.lower()}: {text}" for name, text in overall.TERMS.items()])
    say("")
    for ranking in rankings:  # the answer comes last, where the eye rests
        say_wrapped(f"{ranking.title}: {ranking.headline} {ranking.lead}", "bold", indent="  ")


def show_candidates(decision: Decision, chosen_label: str) -> None:
    """Print the candidates of a choice in the one metric that judges its goal, with a key."""
    metric = decision.metric
    entries = decision.board.ranked(metric)
    rows = []
    for entry, label in zip(entries, _labels(entries), strict=True):
        cell = decision.cells[entry]
        interval = " to ".join(cell.bounds)
        seconds = TRAIN.text(entry.total((TRAIN, FIT)))
        name = f"{label} (chosen)" if entry.label == chosen_label else label
        rows.append([name, cell.text, interval, cell.standing, seconds])
    say("")
    show_table(["method", metric.title, "95% interval", "standing", "seconds to fit"], rows)
    standings = {decision.cells[entry].standing for entry in entries}
    key = [
        f"{metric.title}: {metric.direction}. It is measured on rows that the method did not see.",
        " ".join(meaning for standing, meaning in STANDINGS.items() if standing in standings),
    ]
    _show_footnotes([*key, *decision.board.footnotes])


def _show_board(board: Board) -> None:
    say("")
    say_wrapped(f"Leaderboard: {board.title}", "bold")
    methods = ["method", *_labels(board.entries)]
    for columns in _pack(_column_blocks(board), width() - _width(methods)):
        header, *rows = zip(methods, *columns, strict=True)
        say("")
        show_table(header, rows)
    say("")
    _show_footnotes([*board.footnotes, *_legend(board), *board.notes, *board.tuning_notes])
    if rounds := rounds_table(board):
        _show_text_table("As the labels grow", rounds)
    if published := published_table(board):
        _show_text_table("Beside published figures", published)
    say(f"\nThis rests on {board.evidence}.")
    if len(board.entries) == 1:
        return
    board_decisions = decisions(board)
    if any(decision.pick in decision.with_standing("tied") for decision in board_decisions):
        say(CHEAPEST_IS_NAMED)
    for decision in board_decisions:
        say(f"\n{decision.title}", "bold")
        say_wrapped(f"{decision.headline} {decision.summary}")


def _show_text_table(title: str, table: TextTable) -> None:
    say(f"\n{title}\n", "bold")
    show_table([name.lower() for name in table.header], table.rows)
    _show_footnotes(table.notes)


def _show_footnotes(lines: Sequence[str]) -> None:
    for line in lines:
        say_wrapped(line, "dim", indent="  ")


def _labels(entries: Sequence[Entry]) -> list[str]:
    labels = shortened([entry.name for entry in entries], _MAX_LABEL_LENGTH)
    if max(map(len, labels)) > _MAX_LABEL_LENGTH:
        labels = [label.replace(" ", "\n  ") for label in labels]
    return [
        with_dagger(label, entry.departures) for label, entry in zip(labels, entries, strict=True)
    ]


def _column_blocks(board: Board) -> list[list[Column]]:
    """Return the columns of each topic, after a column of seed counts if the rows' differ."""
    blocks = []
    seeds = [str(len(entry.seeds)) for entry in board.entries]
    if len(set(seeds)) > 1:
        blocks.append([["seeds", *seeds]])
    for topic, metrics in board.topics.items():
        if topic not in DETAILED_TOPICS:
            shown = [metric for metric in metrics if metric not in _HIDDEN_METRICS]
            blocks.append([_column(board, metric) for metric in shown])
    return blocks


def _column(board: Board, metric: Metric) -> Column:
    texts = (_cell_text(board.cells[metric].get(entry)) for entry in board.entries)
    return [_heading(metric.name), *texts]


def _heading(name: str) -> str:
    r"""Break a column's name into two lines, before its test set if it has one.

    >>> _heading("lac_coverage_shifted_night"), _heading("auroc_far")
    ('lac_coverage\nshifted_night', 'auroc\nfar')
    """
    if "_shift" in name:
        return name.replace("_shift", "\nshift", 1)
    return name.replace("_", "\n", 1)


def _cell_text(cell: Cell | None) -> str:
    """Return a mean with its marks, and for the main topics its interval on a second line."""
    if cell is None:
        return "n/a"
    marks = ""
    if cell.leads:
        marks = "*"
    elif cell.is_unsettled:
        marks = "?"
    marks += _VERDICT_MARKS.get(cell.verdict, "")
    mean = f"{cell.text} {marks}" if marks else cell.text
    if cell.metric.topic not in (MAIN, DETECTION, RATERS, CUSTOM) or not cell.bounds:
        return mean
    low, high = (bound.removeprefix("0") for bound in cell.bounds)
    separator = " to " if "-" in low + high else "-"  # a sign, or an exponent
    return f"{mean}\n{low}{separator}{high}"


def _legend(board: Board) -> Iterator[str]:
    """Explain those marks that the leaderboard has."""
    main = board.task_metrics.main
    cells = [cell for metric in board.ranked_metrics for cell in board.cells[metric].values()]
    if any(cell.bounds for cell in cells):
        yield f"Under each mean: its 95% interval over seeds and examples. Sorted by {main.name}."
    if any(cell.leads for cell in cells):
        yield f"* {LEADING}"
    if any(cell.is_unsettled for cell in cells):
        yield f"? {UNSETTLED}"
    if board.baseline and any(cell.verdict != "untested" for cell in cells):
        yield f"+ better, - worse than {board.baseline.label} (paired, Holm's p < 0.05)"
    for metric in board.topics.get(SHIFT, ()):
        if metric.name.startswith("lac_coverage") and metric.target:
            aim = f"{100 * metric.target:g}%"
            yield f"lac_coverage: the share of the {aim} prediction sets that hold the true class"
            break
    if not all(entry.sample(main).is_testable for entry in board.entries):
        yield "One seed gives no interval and no test. Add seeds: -m seed=0,1,2"


def _pack(blocks: list[list[Column]], room: int) -> Iterator[list[Column]]:
    """Yield the columns as tables no wider than `room`, keeping each block whole where it can."""

    def fits(columns: list[Column]) -> bool:
        return sum(_width(column) + _COLUMN_GAP for column in columns) <= room

    table: list[Column] = []
    for block in blocks:
        # Keeping a block whole is not worth a table of a single column before it.
        is_kept_whole = fits(block) and len(table) > 1
        pieces = [block] if is_kept_whole else [[column] for column in block]
        for piece in pieces:
            if table and not fits(table + piece):
                yield table
                table = []
            table += piece
    if table:
        yield table


def _width(column: Column) -> int:
    return max(len(line) for text in column for line in text.split("\n"))
