"""Leaderboards as booktabs tables, in a file that compiles alone and can be \\input."""

import re
import unicodedata
from collections.abc import Sequence

from uqbench.reporting.board import LEADING, UNSETTLED, Board, Cell
from uqbench.reporting.departures import DAGGER, footnotes
from uqbench.reporting.grouping import Entry
from uqbench.reporting.metrics import Metric

_COLUMNS, _ROWS = 5, 30  # what fits on a page
_WAITING = 12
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
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def as_latex(boards: Sequence[Board]) -> str:
    tables = [
        _part(board, metrics[left : left + _COLUMNS], board.entries[top : top + _ROWS])
        for board in boards
        for metrics in ([m for m in board.cells if not m.is_cost], board.costs)
        for left in range(0, len(metrics), _COLUMNS)
        for top in range(0, len(board.entries), _ROWS)
    ]
    return document(tables)


def document(tables: Sequence[str]) -> str:
    """LaTeX holds back only so many tables, so the pages are cleared between them."""
    clearing = [f"{t}\n\\clearpage" if k % _WAITING == 0 else t for k, t in enumerate(tables, 1)]
    return "\n\n".join([_OPENING, *clearing, "\\uqbenchend\n"])


def _part(board: Board, metrics: Sequence[Metric], entries: Sequence[Entry]) -> str:
    caption = rf"{escaped(board.title)}. Means with the bounds of 95\% intervals"
    if metrics[0].is_cost:
        caption += " over seeds."
    else:
        caption += f" over seeds and examples. Bold: {LEADING}."
        if any(cell.doubt for metric in metrics for cell in board.cells[metric].values()):
            caption += f" Question mark: {UNSETTLED}."
    caption += about_departures(entries)
    lines = [r"\midrule"]
    for entry in entries:
        cells = map(_mean, board.row(entry, metrics))
        lines.append(line([escaped(entry.heading), str(len(entry.seeds)), *cells]))
    return table(caption, ["Method", "Seeds", *map(heading, metrics)], lines, is_tall=True)


def table(caption: str, header: list[str], body: list[str], is_tall: bool) -> str:
    opening = [
        r"\begin{table}[htbp]",
        r"\centering\small" + r"\renewcommand{\arraystretch}{1.3}" * is_tall,
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"\toprule",
    ]
    closing = [r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join([*opening, line(header), *body, *closing])


def line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def about_departures(entries: Sequence[Entry]) -> str:
    """A label may recur with other departures, so each is then named with its data set."""
    distinct = {(entry.label, *entry.departures) for entry in entries if entry.departures}
    is_mixed = len({label for label, *_ in distinct}) < len(distinct)
    named = {
        entry.label + f" on {entry.first.record.dataset}" * is_mixed: entry.departures
        for entry in entries
        if entry.departures
    }
    return "".join(f" {escaped(note)}" for note in footnotes(named))


def heading(metric: Metric) -> str:
    arrow = r" $\uparrow$" if metric.larger_is_better else r" $\downarrow$"
    return escaped(metric.title) + ("" if metric.target else arrow)


def _marked(cell: Cell | None) -> str:
    if cell is None:
        return "n/a"
    return (rf"\textbf{{{cell.text}}}" if cell.leads else cell.text) + cell.doubt


def _mean(cell: Cell | None) -> str:
    text = _marked(cell)
    if cell is None or not cell.bounds:
        return text
    low, high = (bound.replace(",", "{,}") for bound in cell.bounds)
    return rf"{text}$\,_{{{low}}}^{{{high}}}$"


def escaped(text: str) -> str:
    return "".join(map(_character, re.sub(r"\s+", " ", unicodedata.normalize("NFC", text))))


def _character(character: str) -> str:
    if character in _SPECIAL or " " <= character <= "~":
        return _SPECIAL.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return rf"\{_ACCENTS[accent]}{{{letter}}}"
    return f"(U+{ord(character):04X})"  # pdflatex stops at a character that its fonts lack
