"""Leaderboards as booktabs tables, in a file that compiles alone and can be \\input."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from uqbench.report.board import UNSETTLED, Board, Cell
from uqbench.report.grouping import Entry
from uqbench.report.measures import Metric

_COLUMNS, _ROWS = 5, 30  # what fits on a page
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
    "ß": r"{\ss}",
    "ø": r"{\o}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def as_latex(boards: Sequence[Board]) -> str:
    tables = [
        "\n".join(_table(board, metrics[left : left + _COLUMNS], board.entries[top : top + _ROWS]))
        for board in boards
        for metrics in (board.quality, board.costs)
        for left in range(0, len(metrics), _COLUMNS)
        for top in range(0, len(board.entries), _ROWS)
    ]
    return "\n\n".join([_OPENING, *tables, "\\uqbenchend\n"])


def _table(board: Board, metrics: Sequence[Metric], entries: Sequence[Entry]) -> Iterator[str]:
    caption = rf"{_escaped(board.title)}. Means with the bounds of 95\% intervals"
    if metrics[0].is_cost:
        caption += " over seeds."
    else:
        caption += " over seeds and examples. Bold: the best, or cannot be told from it."
        if any(cell.doubt for metric in metrics for cell in board.cells[metric].values()):
            caption += f" Question mark: {UNSETTLED}."
    yield r"\begin{table}[htbp]"
    yield r"\centering\small\renewcommand{\arraystretch}{1.3}"
    yield rf"\caption{{{caption}}}"
    yield rf"\begin{{tabular}}{{lr{'r' * len(metrics)}}}"
    yield r"\toprule"
    yield " & ".join(["Method", "Seeds", *map(_heading, metrics)]) + r" \\"
    yield r"\midrule"
    for entry in entries:
        cells = map(_mean, board.row(entry, metrics))
        yield " & ".join([_escaped(entry.label), str(len(entry.runs)), *cells]) + r" \\"
    yield r"\bottomrule"
    yield r"\end{tabular}"
    yield r"\end{table}"


def _heading(metric: Metric) -> str:
    return _escaped(metric.title) + (
        r" $\uparrow$" if metric.larger_is_better else r" $\downarrow$"
    )


def _mean(cell: Cell | None) -> str:
    if cell is None:
        return "n/a"
    text = rf"\textbf{{{cell.text}}}" if cell.leads else cell.text
    text += cell.doubt
    if not cell.bounds:
        return text
    low, high = (bound.replace(",", "{,}") for bound in cell.bounds)
    return rf"{text}$\,_{{{low}}}^{{{high}}}$"


def _escaped(text: str) -> str:
    return "".join(map(_character, re.sub(r"\s+", " ", unicodedata.normalize("NFC", text))))


def _character(character: str) -> str:
    if character in _SPECIAL or " " <= character <= "~":
        return _SPECIAL.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return rf"\{_ACCENTS[accent]}{{{letter}}}"
    return f"(U+{ord(character):04X})"  # pdflatex stops at a character that its fonts lack
