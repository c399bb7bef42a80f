"""Leaderboards as plain values, CSV and Markdown."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import Any

from uqbench.report.board import UNSETTLED, Board, Cell
from uqbench.report.findings import findings
from uqbench.report.grouping import Entry
from uqbench.report.measures import Metric
from uqbench.results.table import as_text_cell

# An underscore between letters or digits is plain text already.
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])")
_LEGEND = (
    "Means with 95% intervals over seeds and examples. Bold: the best, or cannot be told from "
    f"it. Question mark: {UNSETTLED}. One seed gives no interval and no test."
)


def as_values(boards: Sequence[Board]) -> tuple[list[str], list[list[Any]]]:
    """The header and rows of one table for all boards, with None where there is no value."""
    rows = [dict(_values(board, entry)) for board in boards for entry in board.entries]
    header = list(dict.fromkeys(name for row in rows for name in row))
    return header, [[row.get(name) for name in header] for row in rows]


def as_csv(boards: Sequence[Board]) -> str:
    header, rows = as_values(boards)
    text = io.StringIO()
    csv.writer(text).writerows(
        [as_text_cell(value) if isinstance(value, str) else value for value in row]
        for row in [header, *rows]
    )
    return text.getvalue()


def as_markdown(boards: Sequence[Board]) -> str:
    return "\n\n".join(block for board in boards for block in _markdown(board)) + "\n"


def as_html_tables(boards: Sequence[Board]) -> str:
    """The tables alone, without a style, for a notebook. It must not read a name as TeX."""
    blocks = ['<div class="mathjax_ignore tex2jax_ignore">']
    for board in boards:
        rows = [["Method", "Seeds", *(escape(_title(metric)) for metric in board.cells)]]
        for entry in board.entries:
            means = (_mean(cell, "<b>{}</b>", "<br>") for cell in board.row(entry, board.cells))
            rows.append([escape(entry.label), str(len(entry.runs)), *means])
        lines = (f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
        blocks += [f"<h4>{escape(board.title)}</h4><table>", *lines, "</table>"]
        blocks += [f"<p>{escape(text)}</p>" for text in (_LEGEND, *board.notes)]
    return "\n".join([*blocks, "</div>"])


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def _values(board: Board, entry: Entry) -> Iterator[tuple[str, Any]]:
    for name in ("dataset", "backbone", "method", "config_id", "evaluate", "ood_score"):
        yield name, getattr(entry.first.record, name)
    yield from {"board": board.title, "label": entry.label, "seeds": len(entry.runs)}.items()
    yield "baseline", board.baseline and board.baseline.label
    for metric, cells in board.cells.items():
        if cell := cells.get(entry):
            yield from _with_bounds(metric.name, *cell.estimate)
            if not metric.is_cost:
                mean, interval, p = cell.difference or (None, None, None)
                yield f"{metric.name}_standing", cell.standing
                yield from _with_bounds(f"{metric.name}_diff", mean, interval)
                yield f"{metric.name}_p", p


def _with_bounds(
    name: str, mean: float | None, interval: tuple[float, float] | None
) -> list[tuple[str, float | None]]:
    low, high = interval or (None, None)
    return [(name, mean), (f"{name}_low", low), (f"{name}_high", high)]


def _markdown(board: Board) -> Iterator[str]:
    yield f"## {_escaped(board.title)}"
    yield "\n".join(f"- **{_escaped(topic)}.** {_escaped(text)}" for topic, text in findings(board))
    rows = (
        [_escaped(entry.label), str(len(entry.runs)), *map(_mean, board.row(entry, board.cells))]
        for entry in board.entries
    )
    yield _table(["Method", "Seeds", *map(_heading, board.cells)], rows)
    yield _LEGEND
    if board.baseline and board.challengers:
        yield f"### Differences from {_escaped(board.baseline.label)}"
        rows = (
            [_escaped(entry.label), *map(_difference, board.row(entry, board.quality))]
            for entry in board.challengers
        )
        yield _table(["Method", *map(_heading, board.quality)], rows)
        yield "Paired differences with 95% intervals and Holm's p-values. Bold: p < 0.05."
    yield from map(_escaped, board.notes)


def _heading(metric: Metric) -> str:
    return _escaped(_title(metric))


def _title(metric: Metric) -> str:
    return f"{metric.title} {'↑' if metric.larger_is_better else '↓'}"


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
