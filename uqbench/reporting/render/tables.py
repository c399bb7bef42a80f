"""Leaderboards as plain values, CSV and Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from markdown_it import MarkdownIt

from uqbench.reporting import overall, published
from uqbench.reporting.active import rounds_table
from uqbench.reporting.board import LEADING, UNSETTLED, Board, Cell
from uqbench.reporting.decisions import decisions
from uqbench.reporting.grouping import Entry
from uqbench.reporting.groups import TextTable
from uqbench.reporting.metrics import CLASSES, COST, DETECTION, MAIN, Metric
from uqbench.results.table import csv_text

# An underscore between letters or digits is plain text already.
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])")
_LEGEND = (
    f"Means with 95% intervals over seeds and examples. Bold: {LEADING}. Question mark: "
    f"{UNSETTLED}. One seed gives no interval and no test."
)
_FIRST_TOPICS = (MAIN, CLASSES, DETECTION, COST)  # their columns keep their places in the CSV file


def as_values(boards: Sequence[Board]) -> tuple[list[str], list[list[Any]]]:
    """The header and rows of one table for all boards, with None where there is no value."""
    rows = [dict(_values(board, entry)) for board in boards for entry in board.entries]
    header = list(dict.fromkeys(name for row in rows for name in row))
    return header, [[row.get(name) for name in header] for row in rows]


def overall_as_csv(rankings: Sequence[overall.Overall]) -> str:
    header = ["goal", "datasets", "label", "rank", "low", "high", "standing", "leads", "departures"]
    header += ["metric", "gain", "gain_low", "gain_high", "wins", "seconds", "missing"]
    rows = [
        [
            *(each.goal, len(each.datasets), p.label, p.rank, p.low, p.high, p.standing, p.leads),
            *("; ".join(p.departures), each.metric.name),
            *((p.gain.mean, p.gain.low, p.gain.high, p.gain.wins) if p.gain else [None] * 4),
            *(p.seconds, p.missing),
        ]
        for each in rankings
        for p in each.places
    ]
    return csv_text(header, rows)


def as_markdown(boards: Sequence[Board], rankings: Sequence[overall.Overall] | None = None) -> str:
    blocks = [block for board in boards for block in _markdown(board)]
    for ranking in overall.rankings_of(boards) if rankings is None else rankings:
        blocks += [f"## Overall: {ranking.title}", *_text_table(ranking.table), overall.ABOUT]
    return "\n\n".join(blocks) + "\n"


def as_html_tables(boards: Sequence[Board]) -> str:
    """For a notebook, which must not read a name as TeX."""
    html = MarkdownIt().enable("table").render(as_markdown(boards))
    return f'<div class="mathjax_ignore tex2jax_ignore">{html}</div>'


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def _values(board: Board, entry: Entry) -> Iterator[tuple[str, Any]]:
    for name in ("dataset", "backbone", "method", "config_id", "evaluate", "ood_score"):
        yield name, getattr(entry.first.record, name)
    yield from {"board": board.title, "label": entry.label, "seeds": len(entry.seeds)}.items()
    yield "baseline", board.baseline and board.baseline.label
    topics = dict.fromkeys([*_FIRST_TOPICS, *board.topics])
    metrics = [metric for topic in topics for metric in board.topics.get(topic, ())]
    cells = [cell for cell in board.row(entry, metrics) if cell]
    for cell in cells:
        name = cell.metric.name
        yield from _with_bounds(name, *cell.estimate)
        if cell.metric.is_ranked:
            mean, interval, p = cell.difference or (None, None, None)
            yield f"{name}_standing", cell.standing
            yield from _with_bounds(f"{name}_diff", mean, interval)
            yield f"{name}_p", p
    yield from {"splits": len(entry.splits), "trials": entry.first.trials}.items()
    yield "tuned", entry.tuned or None
    yield from (
        (f"{name}_published", value) for name, value in entry.first.record.published.items()
    )
    for cell in cells:
        if cell.metric.is_ranked:
            _, mean, interval, remedy, _ = cell.gap or (None,) * 5
            yield from _with_bounds(f"{cell.metric.name}_gap", mean, interval)
            yield f"{cell.metric.name}_needs", remedy and str(remedy)
    yield "departures", "; ".join(entry.departures) or None


def _with_bounds(
    name: str, mean: float | None, interval: tuple[float, float] | None
) -> list[tuple[str, float | None]]:
    low, high = interval or (None, None)
    return [(name, mean), (f"{name}_low", low), (f"{name}_high", high)]


def _markdown(board: Board) -> Iterator[str]:
    yield f"## {_escaped(board.title)}"
    yield "\n".join(
        f"- **{each.title}.** {_escaped(' '.join([each.headline, *each.reasons]))}"
        for each in decisions(board)
    )
    yield f"This rests on {board.evidence}."
    rows = (
        [_escaped(entry.heading), str(len(entry.seeds)), *map(_mean, board.row(entry, board.cells))]
        for entry in board.entries
    )
    yield _table(["Method", "Seeds", *map(_heading, board.cells)], rows)
    yield from map(_escaped, board.footnotes)
    yield _LEGEND
    if rounds := rounds_table(board):
        yield from _text_table(rounds)
    if beside := published.beside_published(board):
        yield "### Beside published figures"
        yield from _text_table(beside)
    if board.baseline and board.challengers:
        yield f"### Differences from {_escaped(board.baseline.label)}"
        rows = (
            [_escaped(entry.heading), *map(_difference, board.row(entry, board.quality))]
            for entry in board.challengers
        )
        yield _table(["Method", *map(_heading, board.quality)], rows)
        yield "Paired differences with 95% intervals and Holm's p-values. Bold: p < 0.05."
    yield from map(_escaped, [*board.notes, *board.tuning])


def _heading(metric: Metric) -> str:
    arrow = "" if metric.target else " ↑" if metric.larger_is_better else " ↓"
    return _escaped(metric.title) + arrow


def _mean(cell: Cell | None) -> str:
    if cell is None:
        return "n/a"
    text = (f"**{cell.text}**" if cell.leads else cell.text) + cell.doubt
    return f"{text} ({', '.join(cell.bounds)})" if cell.bounds else text


def _difference(cell: Cell | None) -> str:
    if cell is None or cell.difference is None:
        return "n/a"
    mean, interval, p = cell.difference
    text = cell.metric.text(mean, "+")
    if interval is None or p is None:
        return text
    text = text if cell.verdict == "unclear" else f"**{text}**"
    return f"{text} ({', '.join(cell.metric.text(bound, '+') for bound in interval)}), {p_text(p)}"


def _text_table(table: TextTable) -> list[str]:
    rows = ([*map(_escaped, row)] for row in table.rows)
    return [_table([*map(_escaped, table.header)], rows), *map(_escaped, table.notes)]


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    rule = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def _escaped(text: str) -> str:
    text = _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
