"""Leaderboards as plain values, as CSV and as Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence

from markdown_it import MarkdownIt

from uqbench.reporting import overall
from uqbench.reporting.active import rounds_table
from uqbench.reporting.board import LEADING, UNSETTLED, Board, Cell
from uqbench.reporting.decisions import decisions
from uqbench.reporting.entries import Entry
from uqbench.reporting.metrics import CLASSES, DETECTION, MAIN, RESOURCES, Metric
from uqbench.reporting.published import published_table
from uqbench.reporting.standings import Gap
from uqbench.reporting.statistics import Difference, Estimate
from uqbench.reporting.text_table import TextTable
from uqbench.results.table import Value, csv_text

# An underscore between letters or digits is plain text already.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])")
_LEGEND = (
    f"Means with 95% intervals over seeds and examples. Bold: {LEADING}. Question mark: "
    f"{UNSETTLED}. One seed gives no interval and no test."
)
# The columns of these topics keep their places in the CSV file.
_FIRST_TOPICS = (MAIN, CLASSES, DETECTION, RESOURCES)
_OVERALL_COLUMNS = (
    "goal", "datasets", "label", "rank", "low", "high", "standing", "leads", "departures",
    "metric", "gain", "gain_low", "gain_high", "wins", "seconds", "missing", "origin",
)  # fmt: skip


def as_values(
    boards: Sequence[Board], redacted: bool = False
) -> tuple[list[str], list[list[Value]]]:
    """Return the header and the rows of leaderboard.csv, with None where there is no value.

    With `redacted`, no label or title shows an option whose value quotes the user's data.
    """
    rows = [_csv_row(board, entry, redacted) for board in boards for entry in board.entries]
    header = list(dict.fromkeys(name for row in rows for name in row))
    return header, [[row.get(name) for name in header] for row in rows]


def overall_as_csv(rankings: Sequence[overall.OverallRanking]) -> str:
    """Return the text of overall.csv."""
    rows = [_overall_row(ranking, row) for ranking in rankings for row in ranking.rows]
    return csv_text(
        _OVERALL_COLUMNS, ([row.get(name) for name in _OVERALL_COLUMNS] for row in rows)
    )


def as_markdown(
    boards: Sequence[Board], rankings: Sequence[overall.OverallRanking] | None = None
) -> str:
    """Return the text of leaderboard.md. The rankings over data sets default to the boards'."""
    if rankings is None:
        rankings = overall.rank_boards(boards)
    blocks = [block for board in boards for block in _markdown_blocks(board)]
    for ranking in rankings:
        blocks += [f"## Overall: {ranking.title}", *_text_table(ranking.table), overall.LEGEND]
    return "\n\n".join(blocks) + "\n"


def as_html_tables(boards: Sequence[Board]) -> str:
    """Return the Markdown as HTML for a notebook, which is told not to read any name as TeX."""
    html = MarkdownIt().enable("table").render(as_markdown(boards))
    return f'<div class="mathjax_ignore tex2jax_ignore">{html}</div>'


def format_p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def _csv_row(board: Board, entry: Entry, redacted: bool) -> dict[str, Value]:
    """Return a row of leaderboard.csv. Newer columns come last, so that older ones stay put."""

    def label(row: Entry) -> str:
        return str(row.name.redacted()) if redacted else row.label

    record = entry.first.record
    row: dict[str, Value] = {
        "dataset": record.dataset,
        "backbone": record.backbone,
        "method": record.method,
        "config_id": record.config_id,
        "evaluate": record.evaluate,
        "ood_score": record.ood_score,
        "board": board.redacted_title if redacted else board.title,
        "label": label(entry),
        "seeds": len(entry.seeds),
        "baseline": label(board.baseline) if board.baseline else None,
    }
    by_topic = board.topics
    topics = dict.fromkeys([*_FIRST_TOPICS, *by_topic])
    metrics = [metric for topic in topics for metric in by_topic.get(topic, ())]
    cells = [cell for cell in board.row(entry, metrics) if cell]
    for cell in cells:
        name = cell.metric.name
        row |= _with_bounds(name, cell.estimate)
        if cell.metric.is_ranked:
            row[f"{name}_standing"] = cell.standing
            row |= _with_bounds(f"{name}_diff", cell.difference)
            row[f"{name}_p"] = cell.difference.p if cell.difference else None

    row["splits"] = len(entry.splits)
    row["trials"] = entry.first.trials
    row["tuned"] = entry.tuned or None
    row |= {f"{name}_published": value for name, value in record.published.items()}
    for metric, _, gap, _ in cells:
        if metric.is_ranked:
            row |= _with_bounds(f"{metric.name}_gap", gap)
            row[f"{metric.name}_needs"] = str(gap.needed) if gap and gap.needed else None
    row["departures"] = "; ".join(entry.departures) or None
    return row


def _with_bounds(name: str, figure: Estimate | Difference | Gap | None) -> dict[str, Value]:
    mean, interval = (figure.mean, figure.interval) if figure else (None, None)
    low, high = interval or (None, None)
    return {name: mean, f"{name}_low": low, f"{name}_high": high}


def _overall_row(ranking: overall.OverallRanking, row: overall.RankedRow) -> dict[str, Value]:
    values: dict[str, Value] = {
        "goal": ranking.goal,
        "datasets": len(ranking.datasets),
        "label": row.label,
        "rank": row.rank,
        "low": row.low,
        "high": row.high,
        "standing": row.standing,
        "leads": row.near_best,
        "departures": "; ".join(row.departures),
        "metric": ranking.metric.name,
        "seconds": row.seconds,
        "missing": row.missing,
        "origin": row.origin,
    }
    if gain := row.gain:
        values.update(gain=gain.mean, gain_low=gain.low, gain_high=gain.high, wins=gain.wins)
    return values


def _markdown_blocks(board: Board) -> Iterator[str]:
    yield f"## {_escaped(board.title)}"
    yield "\n".join(
        f"- **{decision.title}.** {_escaped(' '.join([decision.headline, *decision.reasons]))}"
        for decision in decisions(board)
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
    if published := published_table(board):
        yield "### Beside published figures"
        yield from _text_table(published)
    if board.baseline and board.challengers:
        yield f"### Differences from {_escaped(board.baseline.label)}"
        rows = (
            [_escaped(entry.heading), *map(_difference, board.row(entry, board.ranked_metrics))]
            for entry in board.challengers
        )
        yield _table(["Method", *map(_heading, board.ranked_metrics)], rows)
        yield "Paired differences with 95% intervals and Holm's p-values. Bold: p < 0.05."
    yield from map(_escaped, [*board.notes, *board.tuning_notes])


def _heading(metric: Metric) -> str:
    title = _escaped(metric.title)
    if metric.target or metric.describes_data:
        return title
    return f"{title} ↑" if metric.larger_is_better else f"{title} ↓"


def _mean(cell: Cell | None) -> str:
    if cell is None:
        return "n/a"
    text = f"**{cell.text}**" if cell.leads else cell.text
    if cell.is_unsettled:
        text += "?"
    return f"{text} ({', '.join(cell.bounds)})" if cell.bounds else text


def _difference(cell: Cell | None) -> str:
    if cell is None or cell.difference is None:
        return "n/a"
    mean, interval, p = cell.difference
    text = cell.metric.text(mean, "+")
    if interval is None or p is None:
        return text
    if cell.verdict != "unclear":
        text = f"**{text}**"
    low, high = (cell.metric.text(bound, "+") for bound in interval)
    return f"{text} ({low}, {high}), {format_p_value(p)}"


def _text_table(table: TextTable) -> list[str]:
    """Return the Markdown blocks of a table and of its notes."""
    header = list(map(_escaped, table.header))
    rows = [list(map(_escaped, row)) for row in table.rows]
    return [_table(header, rows), *map(_escaped, table.notes)]


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    alignment = [":--", *("--:" for _ in header[1:])]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, alignment, *rows])


def _escaped(text: str) -> str:
    """Return Markdown that shows a user's text as it is, on one line."""
    text = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
