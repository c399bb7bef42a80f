"""table.tex, for a paper: methods down, and across them data sets, or on one the metrics."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import Literal, NamedTuple

from uqbench.reporting.board import LEADING, Board, Cell
from uqbench.reporting.departures import footnotes, with_dagger
from uqbench.reporting.grouping import Entry
from uqbench.reporting.metrics import Metric, any_metric
from uqbench.reporting.overall import Overall, by_task, ranking_by
from uqbench.reporting.render import latex
from uqbench.reporting.render.latex import escaped, heading, line
from uqbench.reporting.results import Result
from uqbench.system.errors import UserError
from uqbench.system.wording import listed

_USUAL_COLUMNS = ("accuracy", "rmse", "nll", "crps", "ece", "auroc")
_CHARACTERS_ACROSS = 78  # that fit a page, beside the methods' names
_MARKS = {"better": r"$^{+}$", "worse": r"$^{-}$"}
_ABOUT_MARKS = r"$^{+}$ and $^{-}$: better and worse than the baseline (paired, Holm's $p < 0.05$)."


class Layout(NamedTuple):
    columns: tuple[str, ...] = ()  # as leaderboard.csv or metrics.csv names them
    spread: Literal["interval", "sd"] = "interval"


def as_paper_table(
    boards: Sequence[Board], results: Sequence[Result], layout: Layout, baseline: str | None
) -> str:
    known = {metric.name: metric for board in boards for metric in board.cells}
    names = [*known, *(name for board in boards for name in board.first.stored)]
    if unknown := [name for name in layout.columns if name not in names]:
        choices = listed(dict.fromkeys(names), 80)
        raise UserError(f"There is no column {unknown[0]}. Choose from: {choices}.")
    wanted = [name for name in layout.columns or _USUAL_COLUMNS if name in names]
    tables = [
        table
        for lineup, found in by_task(results)
        for metric in (any_metric(name, [*lineup.quality, *known.values()]) for name in wanted)
        for table in _across(ranking_by(metric, lineup, found, boards[0].margins, baseline))
    ]
    columns = [any_metric(name, known.values()) for name in wanted]
    return latex.document(tables or [_by_metric(boards, columns, layout.spread == "sd")])


def _across(ranking: Overall) -> Iterator[str]:
    """In as many parts as the page needs, with the mean ranks in the last."""
    if not ranking.labels:
        return
    metric, means, parts = ranking.metric, ranking.means(ranking.metric.name), [list[int]()]
    widths = [max(len(name), 7) + 2 for name in ranking.datasets]
    for column, width in enumerate(widths):
        if parts[-1] and sum(widths[k] for k in parts[-1]) + width > _CHARACTERS_ACROSS:
            parts.append([])
        parts[-1].append(column)
    caption = f"{heading(metric)}, as means over splits and seeds. Bold: within the margin of the "
    caption += f"best. {_ABOUT_MARKS} Mean ranks over all {len(widths)} data sets differ if they "
    if len(ranking.labels) > 1:
        caption += f"are over {ranking.critical_difference:.1f} apart (Nemenyi's test)."
    places = ranking.places if len(ranking.labels) > 1 else []
    caption += "".join(f" {escaped(n)}" for n in footnotes({p.label: p.departures for p in places}))
    for part in parts if places else ():
        is_last, body = part is parts[-1], [r"\midrule"]
        for place in places:
            k, texts = ranking.labels.index(place.label), []
            for d in part:
                found = ranking.by_cell.get((ranking.datasets[d], place.label))
                cell = found[0].cells.get(metric.name) if found else None
                texts.append(_marked(means[d, k], metric, ranking.leading[d, k], cell))
            name = escaped(with_dagger(place.label, place.departures))
            body.append(line([name, *texts, *[f"{place.rank:.1f}"] * is_last]))
        header = ["Method", *(escaped(ranking.datasets[d]) for d in part), *["Rank"] * is_last]
        yield latex.table(caption, header, body, is_tall=False)


def _by_metric(boards: Sequence[Board], columns: Sequence[Metric], has_deviations: bool) -> str:
    """With a block of rows for each leaderboard."""
    spread = "standard deviations over seeds or folds" if has_deviations else r"95\% intervals"
    caption = f"Means with {spread}. Bold: {LEADING}. {_ABOUT_MARKS}"
    caption += latex.about_departures([entry for board in boards for entry in board.entries])
    body = []
    for board in boards:
        title = rf"\emph{{{escaped(board.title)}}} ({board.evidence})"
        body += [r"\midrule", rf"\multicolumn{{{len(columns) + 1}}}{{l}}{{{title}}} \\"]
        named = {"auroc": board.detection} | {metric.name: metric for metric in board.cells}
        for entry in board.entries:
            cells = (
                board.cells[own].get(entry) if (own := named.get(m.name)) else None for m in columns
            )
            texts = (
                _spread(entry, *pair, has_deviations) for pair in zip(columns, cells, strict=True)
            )
            body.append(line([escaped(entry.heading), *texts]))
    return latex.table(caption, ["Method", *map(heading, columns)], body, not has_deviations)


def _spread(entry: Entry, metric: Metric, cell: Cell | None, has_deviations: bool) -> str:
    """A deviation is between the splits' means where there are several, and else between seeds."""
    if cell:
        values = entry.sample(cell.metric).values.tolist()
    else:
        splits = [[run.stored.get(metric.name, math.nan) for run in runs] for runs in entry.splits]
        values = splits[0] if len(splits) == 1 else list(map(fmean, splits))
    text = _marked(mean := fmean(values), metric, bool(cell and cell.leads), cell)
    if has_deviations and len(values) > 1 and math.isfinite(mean):
        return rf"{text}\,$\pm$\,{_digits(stdev(values), metric, mean)}"
    if cell and cell.bounds and cell.estimate.interval and not has_deviations:
        low, high = (_digits(end, metric, mean) for end in cell.estimate.interval)
        return rf"{text}\,{{}}$_{{{low}}}^{{{high}}}$"
    return text


def _marked(value: float, metric: Metric, leads: bool, cell: Cell | None) -> str:
    if math.isnan(value):
        return "n/a"
    text = _digits(value, metric, value)
    return (rf"\textbf{{{text}}}" if leads else text) + _MARKS.get(cell.verdict if cell else "", "")


def _digits(value: float, metric: Metric, like: float) -> str:
    """Three decimals, or three digits of a figure that has a unit or is large."""
    if not math.isfinite(value) or not like:
        return f"{value:.3f}"
    digits = 2 - math.floor(math.log10(abs(like)))
    return (
        f"{value:.{max(digits if metric.has_unit or metric.is_cost or abs(like) >= 10 else 3, 0)}f}"
    )
