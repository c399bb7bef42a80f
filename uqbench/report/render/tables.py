"""Leaderboards as plain values, CSV and Markdown."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import Any

from uqbench.report import overall, published
from uqbench.report.board import LEADING, UNSETTLED, Board, Cell
from uqbench.report.decisions import decisions
from uqbench.report.departures import marked
from uqbench.report.grouping import Entry
from uqbench.report.metrics import CLASSES, COST, DETECTION, MAIN, Metric
from uqbench.runtime.writing import as_text_cell

# An underscore between letters or digits is plain text already.
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])")
OVERALL_HEADER = ["Method", "Mean rank", "95% interval", "Standing", "Best or tied on"]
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


def as_csv(boards: Sequence[Board]) -> str:
    return _csv(*as_values(boards))


def overall_as_csv(rankings: Sequence[overall.Overall]) -> str:
    rows = [
        [own.goal, len(own.datasets), *place, "; ".join(departures)]
        for own in rankings
        for *place, departures in own.places
    ]
    return _csv(["goal", "datasets", *overall.Place._fields], rows)


def _csv(header: list[str], rows: list[list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(
        [as_text_cell(value) if isinstance(value, str) else value for value in row]
        for row in [header, *rows]
    )
    return text.getvalue()


def as_markdown(boards: Sequence[Board]) -> str:
    blocks = [block for board in boards for block in _markdown(board)]
    for ranking in overall.overall_rankings(boards):
        rows = ([_escaped(text) for text in row] for row in overall_rows(ranking))
        blocks += [f"## Overall: {ranking.title}", _table(OVERALL_HEADER, rows)]
        blocks += [*map(_escaped, ranking.footnotes), overall.ABOUT]
    return "\n\n".join(blocks) + "\n"


def overall_rows(ranking: overall.Overall) -> list[list[str]]:
    count = len(ranking.datasets)
    return [
        [
            marked(label, departures),
            f"{rank:.2f}",
            f"{low:.1f} to {high:.1f}",
            standing,
            f"{leads} of {count}",
        ]
        for label, rank, low, high, standing, leads, departures in ranking.places
    ]


def as_html_tables(boards: Sequence[Board]) -> str:
    """The tables alone, without a style, for a notebook. It must not read a name as TeX."""
    blocks = ['<div class="mathjax_ignore tex2jax_ignore">']
    for board in boards:
        rows = [["Method", "Seeds", *(escape(_title(metric)) for metric in board.cells)]]
        for entry in board.entries:
            means = (_mean(cell, "<b>{}</b>", "<br>") for cell in board.row(entry, board.cells))
            rows.append([escape(entry.heading), str(len(entry.seeds)), *means])
        lines = (f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
        blocks += [f"<h4>{escape(board.title)}</h4><table>", *lines, "</table>"]
        texts = (*board.footnotes, _LEGEND, *board.notes, *board.tuning)
        blocks += [f"<p>{escape(text)}</p>" for text in texts]
    return "\n".join([*blocks, "</div>"])


def published_table(beside: list[published.Beside]) -> str:
    rows = ([_escaped(text) for text in row.texts] for row in beside)
    return f"{_table(published.HEADER, rows)}\n\n{_escaped(published.about(beside))}"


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
    yield from ((f"{name}_published", own) for name, own in entry.first.record.published.items())
    for cell in cells:
        if cell.metric.is_ranked:
            _, mean, interval, remedy = cell.gap or (None,) * 4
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
    if beside := published.beside_published(board):
        yield "### Beside published figures"
        yield published_table(beside)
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
    return _escaped(_title(metric))


def _title(metric: Metric) -> str:
    arrow = "" if metric.target else " ↑" if metric.larger_is_better else " ↓"
    return metric.title + arrow


def _mean(cell: Cell | None, bold: str = "**{}**", gap: str = " ") -> str:
    if cell is None:
        return "n/a"
    text = bold.format(cell.text) if cell.leads else cell.text
    text += cell.doubt
    return f"{text}{gap}({', '.join(cell.bounds)})" if cell.bounds else text


def _difference(cell: Cell | None) -> str:
    if cell is None or cell.difference is None:
        return "n/a"
    mean, interval, p = cell.difference
    text = cell.metric.text(mean, "+")
    if interval is None or p is None:
        return text
    text = text if cell.verdict == "unclear" else f"**{text}**"
    return f"{text} ({', '.join(cell.metric.text(bound, '+') for bound in interval)}), {p_text(p)}"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    rule = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def _escaped(text: str) -> str:
    text = _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
