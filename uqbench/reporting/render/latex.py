"""Leaderboards as booktabs tables, in files that compile alone and can be \\input.

There is one table of rows by metrics. table.tex has it for a few chosen metrics, and
leaderboard.tex for all of them, in more detail. Over several data sets, table.tex instead has the
data sets across.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import Literal, NamedTuple, TypeVar

from uqbench.reporting.board import LEADING, UNSETTLED, Board, Cell
from uqbench.reporting.departures import DAGGER, footnotes
from uqbench.reporting.entries import Entry
from uqbench.reporting.metrics import CUSTOM, Metric, metric_by_name
from uqbench.reporting.overall import OverallRanking, by_task
from uqbench.reporting.split_metrics import SplitMetrics
from uqbench.system.errors import UserError
from uqbench.system.wording import listed

T = TypeVar("T")
Spread = Literal["interval", "sd"]
_MarkedMean = tuple[float, bool, Cell | None]  # with whether it is bold, and its cell if it has one

_DEFAULT_COLUMNS = ("accuracy", "rmse", "nll", "crps", "ece", "auroc")
# What fits on a page, beside the methods' names.
_MAX_METRICS = 5
_MAX_ROWS = 30
_MAX_CHARACTERS = 78
_MAX_EXTRA_DECIMALS = 3  # the page then has no more
_MAX_WAITING_FLOATS = 12  # LaTeX holds back only so many tables

_VERDICT_MARKS = {"better": r"$^{+}$", "worse": r"$^{-}$"}
_VERDICT_LEGEND = (
    r"$^{+}$ and $^{-}$: better and worse than the baseline (paired, Holm's $p < 0.05$)."
)
_OPENING = r"""% Compile this file alone, or \input it in a document that loads booktabs.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\uqbenchbegin{}\def\uqbenchend{}
\else
  \def\uqbenchbegin{\documentclass{article}\usepackage{booktabs}%
    \setlength{\textwidth}{7in}\setlength{\oddsidemargin}{-0.25in}\begin{document}}
  \def\uqbenchend{\end{document}}
\fi
\uqbenchbegin
"""
_SPECIAL = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*-`'"},  # options and ligatures
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    DAGGER: r"$^\dagger$",
    "ß": r"{\ss}",
    "ø": r"{\o}",
}
# Unicode's combining accents, and LaTeX's commands for them.
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


class Layout(NamedTuple):
    """What table.tex shows."""

    columns: tuple[str, ...] = ()  # as leaderboard.csv or metrics.csv names them
    spread: Spread = "interval"


def full_document(boards: Sequence[Board]) -> str:
    """Return leaderboard.tex, with every column of every leaderboard, cut to fit the pages."""
    tables = []
    for board in boards:
        quality = [metric for metric in board.cells if not metric.is_resource]
        for metrics in [
            *_chunks(quality, _MAX_METRICS),
            *_chunks(board.resource_metrics, _MAX_METRICS),
        ]:
            table = _MetricTable(metrics, is_detailed=True)
            tables += [table.render({board: rows}) for rows in _chunks(board.entries, _MAX_ROWS)]
    return _document(tables)


def paper_document(
    boards: Sequence[Board], results: Sequence[SplitMetrics], layout: Layout, baseline: str | None
) -> str:
    """Return table.tex, whose columns are the data sets, or the metrics if there is just one."""
    known = {metric.name: metric for board in boards for metric in board.cells}
    names = _chosen_columns(boards, list(known), layout.columns)
    if not layout.columns:
        names += [name for name, metric in known.items() if metric.topic == CUSTOM]
    tables: list[str] = []
    for task, splits in by_task(results):
        for name in names:
            metric = metric_by_name(name, [*task.quality, *known.values()])
            ranking = OverallRanking(metric, splits, boards[0].margins, baseline or task.baseline)
            tables += _dataset_tables(ranking)
    if not tables:
        table = _MetricTable(
            [metric_by_name(name, known.values()) for name in names], layout.spread
        )
        tables.append(table.render({board: board.entries for board in boards}))
    return _document(tables)


def _chosen_columns(boards: Sequence[Board], shown: list[str], chosen: Sequence[str]) -> list[str]:
    """Return the user's columns if all exist, or with none chosen the default ones that exist."""
    stored = [name for board in boards for name in board.first.all_metrics]
    available = dict.fromkeys(shown + stored)
    for name in chosen:
        if name not in available:
            raise UserError(f"There is no column {name}. Choose from: {listed(available, 80)}.")
    return [name for name in chosen or _DEFAULT_COLUMNS if name in available]


class _MetricTable(NamedTuple):
    """A table with methods down and metrics across, and a block of rows for each leaderboard.

    A detailed one also counts the seeds, marks unsettled rows, and has the page's decimals.
    """

    metrics: Sequence[Metric]
    spread: Spread = "interval"
    is_detailed: bool = False

    def render(self, blocks: dict[Board, list[Entry]]) -> str:
        header = ["Method", "Seeds"] if self.is_detailed else ["Method"]
        header += map(_heading, self.metrics)
        body = []
        for board, entries in blocks.items():
            title = rf"\emph{{{_escaped(board.title)}}} ({board.evidence})"
            body += [r"\midrule", rf"\multicolumn{{{len(header)}}}{{l}}{{{title}}} \\"]
            body += [_line(self._row(board, entry)) for entry in entries]
        return _table(self._caption(blocks), header, body, is_tall=self.spread == "interval")

    def _caption(self, blocks: dict[Board, list[Entry]]) -> str:
        if self.spread == "sd":
            sentences = ["Means with standard deviations over seeds or folds."]
        else:
            sentences = [r"Means with 95\% intervals."]
        if not all(metric.is_resource for metric in self.metrics):
            sentences += [f"Bold: {LEADING}.", _VERDICT_LEGEND]
        rows = [(board, entry) for board, entries in blocks.items() for entry in entries]
        cells = [
            _find_cell(board, entry, metric) for board, entry in rows for metric in self.metrics
        ]
        if any(map(self._has_question_mark, cells)):
            sentences.append(f"Question mark: {UNSETTLED}.")
        sentences += _departure_notes([entry for _, entry in rows])
        return " ".join(sentences)

    def _row(self, board: Board, entry: Entry) -> list[str]:
        texts = [_escaped(entry.heading)]
        if self.is_detailed:
            texts.append(str(len(entry.seeds)))
        for metric in self.metrics:
            texts.append(self._cell_text(board, entry, metric))
        return texts

    def _cell_text(self, board: Board, entry: Entry, metric: Metric) -> str:
        cell = _find_cell(board, entry, metric)
        column = board.cells[cell.metric].values() if cell else ()
        marked = [(other.estimate.mean, other.leads, other) for other in column]
        extra = _extra_decimals(marked, metric)
        if self.is_detailed:
            values = [cell.estimate.mean if cell else math.nan]
        else:
            values = _spread_values(entry, metric, cell)
        mean = fmean(values)
        if math.isnan(mean):
            return "n/a"

        def number(value: float) -> str:
            if self.is_detailed:
                return metric.text(value)
            return _short_number(value, metric, mean, extra)

        text = _marked(number(mean), bool(cell and cell.leads), cell)
        if self._has_question_mark(cell):
            text += "?"
        if self.spread == "sd":
            if len(values) > 1 and math.isfinite(mean):
                text += rf"\,$\pm$\,{number(stdev(values))}"
        elif cell and cell.bounds and cell.estimate.interval:
            # In braces, a comma in a formula gets no space after it.
            low, high = (number(bound).replace(",", "{,}") for bound in cell.estimate.interval)
            text += rf"\,{{}}$_{{{low}}}^{{{high}}}$"
        return text

    def _has_question_mark(self, cell: Cell | None) -> bool:
        return self.is_detailed and cell is not None and cell.is_unsettled


def _find_cell(board: Board, entry: Entry, metric: Metric) -> Cell | None:
    """Return a row's cell for a metric, or for the board's metric of the same name."""
    if metric in board.cells:
        return board.cells[metric].get(entry)
    by_name = {"auroc": board.detection} | {column.name: column for column in board.cells}
    column = by_name.get(metric.name)
    return board.cells[column].get(entry) if column else None


def _spread_values(entry: Entry, metric: Metric, cell: Cell | None) -> list[float]:
    """Return a row's mean on each split, or if it has only one split its value at each seed."""
    if cell:
        return entry.sample(cell.metric).values.tolist()
    splits = [[run.all_metrics.get(metric.name, math.nan) for run in runs] for runs in entry.splits]
    return splits[0] if len(splits) == 1 else list(map(fmean, splits))


def _departure_notes(entries: Sequence[Entry]) -> list[str]:
    """Explain the daggers. If a label recurs with other departures, each gets its data set."""
    marked = [entry for entry in entries if entry.departures]
    labels = {entry.label for entry in marked}
    is_ambiguous = len({(entry.label, *entry.departures) for entry in marked}) > len(labels)
    departures = {}
    for entry in marked:
        name = f"{entry.label} on {entry.first.record.dataset}" if is_ambiguous else entry.label
        departures[name] = entry.departures
    return list(map(_escaped, footnotes(departures)))


def _dataset_tables(ranking: OverallRanking) -> Iterator[str]:
    """Yield a table with the data sets across, in as many parts as the page needs."""
    if len(ranking.labels) < 2:
        return
    metric = ranking.metric
    means = ranking.means(metric.name)
    notes = footnotes({row.label: row.departures for row in ranking.rows})
    sentences = [
        f"{_heading(metric)}, as means over splits and seeds.",
        "Bold: within the margin of the best.",
        _VERDICT_LEGEND,
        f"Mean ranks over all {len(ranking.datasets)} data sets differ if they are over "
        f"{ranking.critical_difference:.1f} apart (Nemenyi's test).",
        *map(_escaped, notes),
    ]

    def marked_mean(dataset: str, label: str) -> _MarkedMean:
        index = ranking.datasets.index(dataset), ranking.labels.index(label)
        splits = ranking.splits.get((dataset, label))
        cell = splits[0].cells.get(metric.name) if splits else None
        return means[index], ranking.is_near_best[index], cell

    extra_decimals = {
        dataset: _extra_decimals([marked_mean(dataset, label) for label in ranking.labels], metric)
        for dataset in ranking.datasets
    }

    def cell_text(dataset: str, label: str) -> str:
        mean, is_bold, cell = marked_mean(dataset, label)
        if math.isnan(mean):
            return "n/a"
        return _marked(_short_number(mean, metric, mean, extra_decimals[dataset]), is_bold, cell)

    parts = _split_to_page_width(ranking.datasets)
    for datasets in parts:
        has_ranks = datasets is parts[-1]
        header = ["Method", *map(_escaped, datasets)]
        if has_ranks:
            header.append("Rank")
        body = [r"\midrule"]
        for row in ranking.rows:
            texts = [_escaped(row.heading), *(cell_text(name, row.label) for name in datasets)]
            if has_ranks:
                texts.append(f"{row.rank:.1f}")
            body.append(_line(texts))
        yield _table(" ".join(sentences), header, body, is_tall=False)


def _split_to_page_width(datasets: Sequence[str]) -> list[list[str]]:
    """Cut the data sets into groups whose columns fit side by side on a page."""
    parts: list[list[str]] = []
    room = 0
    for name in datasets:
        width = max(len(name), 7) + 2
        if width > room:
            parts.append([])
            room = _MAX_CHARACTERS
        parts[-1].append(name)
        room -= width
    return parts


def _chunks(items: list[T], size: int) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _extra_decimals(column: Sequence[_MarkedMean], metric: Metric) -> int:
    """Return the further decimals with which no two equal numbers differ in their marks."""
    for extra in range(_MAX_EXTRA_DECIMALS):
        marks_by_number = defaultdict(set)
        for mean, is_bold, cell in column:
            marks_by_number[_short_number(mean, metric, mean, extra)].add(
                _marked("", is_bold, cell)
            )
        if all(len(marks) == 1 for marks in marks_by_number.values()):
            return extra
    return _MAX_EXTRA_DECIMALS


def _short_number(value: float, metric: Metric, mean: float, extra_decimals: int) -> str:
    """Format a value with three decimals, or to three digits of a mean of any other scale."""
    decimals = 3
    has_any_scale = metric.has_unit or metric.is_resource or abs(mean) >= 10
    if has_any_scale and mean and math.isfinite(value):
        decimals = max(2 - math.floor(math.log10(abs(mean))), 0)
    return f"{value:.{decimals + extra_decimals}f}"


def _marked(number: str, is_bold: bool, cell: Cell | None) -> str:
    text = rf"\textbf{{{number}}}" if is_bold else number
    if cell:
        text += _VERDICT_MARKS.get(cell.verdict, "")
    return text


def _heading(metric: Metric) -> str:
    title = _escaped(metric.title)
    if metric.target or metric.describes_data:
        return title
    return rf"{title} $\uparrow$" if metric.larger_is_better else rf"{title} $\downarrow$"


def _document(tables: Sequence[str]) -> str:
    parts = [_OPENING]
    for number, table in enumerate(tables, 1):
        parts.append(table if number % _MAX_WAITING_FLOATS else f"{table}\n\\clearpage")
    return "\n\n".join([*parts, "\\uqbenchend\n"])


def _table(caption: str, header: list[str], body: list[str], is_tall: bool) -> str:
    """Wrap lines in a table. A tall one has room for intervals as subscripts and superscripts."""
    stretch = r"\renewcommand{\arraystretch}{1.3}" if is_tall else ""
    alignment = "l" + "r" * (len(header) - 1)
    lines = [
        r"\begin{table}[htbp]",
        rf"\centering\small{stretch}",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _line(header),
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escaped(text: str) -> str:
    """Return LaTeX that shows a user's text as it is, on one line."""
    one_line = re.sub(r"\s+", " ", unicodedata.normalize("NFC", text))
    return "".join(map(_escaped_character, one_line))


def _escaped_character(character: str) -> str:
    if character in _SPECIAL:
        return _SPECIAL[character]
    if " " <= character <= "~":
        return character
    decomposed = unicodedata.normalize("NFD", character)
    letter, accent = decomposed[0], decomposed[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return rf"\{_ACCENTS[accent]}{{{letter}}}"
    return f"(U+{ord(character):04X})"  # pdflatex stops at a character that its fonts lack
