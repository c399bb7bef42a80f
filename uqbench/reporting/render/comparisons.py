"""The figures that show all rows together: those of a leaderboard, and of an overall ranking."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from uqbench.core.roles import split_title
from uqbench.figures.line_styles import line_styles
from uqbench.figures.plots import Axis, Plot, Series
from uqbench.reporting.active import learning_curve
from uqbench.reporting.board import Board
from uqbench.reporting.curves import COVERAGES, FALSE_POSITIVE_RATES, Curves
from uqbench.reporting.decisions import Decision, decisions
from uqbench.reporting.entries import Entry
from uqbench.reporting.labels import shortened
from uqbench.reporting.metrics import FIT, LATENCY, TRAIN, Metric, auroc_on
from uqbench.reporting.overall import OverallRanking
from uqbench.reporting.render.row_styles import MAX_LABEL_LENGTH, RowStyle
from uqbench.reporting.statistics import t_half_width
from uqbench.system.files import safe_name

_MIN_COST = 1e-6  # a logarithmic axis has no place for a time of zero
# Where a selected row's curve is labelled with its values.
_LABELLED_FALSE_POSITIVE_RATES = (0.05, 0.35, 0.7)
_LABELLED_COVERAGES = (0.5, 0.75, 1.0)


class _Cost(NamedTuple):
    name: str  # in the name of a file
    title: str
    parts: tuple[Metric, ...]


_COSTS = (
    _Cost("training", "seconds to train and fit", (TRAIN, FIT)),
    _Cost("latency", "milliseconds per input", (LATENCY,)),
)


class Comparison(NamedTuple):
    """Plots of one kind, with a heading and a guide to reading them."""

    title: str
    guide: str
    plots: list[Plot]


def board_comparisons(
    board: Board, curves: Mapping[Entry, Curves], styles: Mapping[Entry, RowStyle]
) -> list[Comparison]:
    """Return the figures of a leaderboard, which show the rows that have `curves`."""
    if not curves:
        return []
    plots = _BoardPlots(board, curves, styles)
    task_metrics = board.task_metrics
    learning_metrics = (task_metrics.point, task_metrics.main) if board.first.budget else ()
    comparisons = [
        Comparison(
            "Active learning",
            "Means over the seeds, as each row picks more labels. Bars are 95% intervals.",
            [plots.learning_curves(metric) for metric in learning_metrics],
        ),
        Comparison(
            "Gaps to the best",
            "How much worse than the best each row is, with a 95% interval whose low end allows "
            "for the number of rows. A line that ends inside the shaded margin is a tie, and "
            "else one that begins above zero is behind. The others have a hollow mark, and are "
            "too noisy to tell. Beyond the margin the scale is logarithmic.",
            [
                plots.gaps(decision)
                for decision in decisions(board)
                if decision.with_standing("best")
            ],
        ),
        Comparison(
            "Quality against cost",
            "Vertical bars are 95% intervals. A network that several methods share counts in full "
            "for each.",
            list(plots.against_costs()),
        ),
        Comparison(
            "Deferral",
            "The error among the cases that are kept, when the least confident ones go to a "
            "person. Lower is better, and zero lies on the axis. Beside each name is its AURC.",
            [plots.risk_coverage()],
        ),
        Comparison(
            "ROC curves",
            "The share of unfamiliar inputs that is caught, against the share of familiar ones "
            "that raises a false alarm. The top left is perfect, and the diagonal is chance. "
            "Beside each name is its AUROC.",
            [plots.roc(split) for split in board.ood_splits],
        ),
        Comparison(
            "Under shift",
            "From the clean inputs (level 0) to the strongest corruption. Errors are bound to "
            "grow, but a method that knows it keeps its calibration error low.",
            list(plots.under_shifts()),
        ),
    ]
    return [comparison for comparison in comparisons if comparison.plots]


def ranking_plots(ranking: OverallRanking) -> list[Plot]:
    """Plot the mean ranks with their intervals, and against the time to fit."""
    rows = ranking.rows
    labels = shortened([row.name for row in rows], MAX_LABEL_LENGTH)
    methods = [label.split()[0] for label in ranking.labels]
    styles = dict(zip(ranking.labels, line_styles(methods), strict=True))
    ranks, times = [], []
    for index, (row, label) in enumerate(zip(rows, labels, strict=True)):
        style = styles[row.label]
        y = len(rows) - index - 0.5
        ranks.append(Series(label, style, row.rank, y, f"{row.rank:.1f}", (row.low, row.high)))
        if row.seconds:
            times.append(Series(label, style, row.seconds, row.rank))

    name = f"{ranking.metric.name}-targets" if ranking.is_regression else ranking.metric.name
    caption = f"Mean ranks, with a critical difference of {ranking.critical_difference:.1f}"
    rank_axis = Axis("mean rank", 1, len(rows))
    row_axis = Axis("", 0, len(rows))
    band = rows[0].low, rows[0].high
    plots = [Plot(f"ranks-{name}", caption, "rows", rank_axis, row_axis, ranks, band=band)]
    if times:
        seconds = np.array([series.x for series in times])
        x = Axis.around("seconds to train and fit", seconds, is_log=True)
        plots.append(Plot(f"time-{name}", "Mean rank against time", "ends", x, rank_axis, times))
    return plots


@dataclass(frozen=True)
class _BoardPlots:
    board: Board
    curves: Mapping[Entry, Curves]  # of the rows that are drawn
    styles: Mapping[Entry, RowStyle]

    def learning_curves(self, metric: Metric) -> Plot:
        series = []
        for entry in self._drawn(metric):
            label_counts, values = learning_curve(entry, metric)
            mean = values.mean(axis=0)
            half_width = t_half_width(values)
            line = self._series(entry, label_counts, mean)
            series.append(line._replace(interval=[mean - half_width, mean + half_width]))
        x = Axis.around("labels", series[-1].x)
        y = Axis.around(metric.title, np.concatenate([line.y for line in series]))
        caption = f"{metric.title} ({metric.direction}) against the number of labels"
        return Plot(f"active-{metric.name}", caption, "ends", x, y, series)

    def gaps(self, decision: Decision) -> Plot:
        metric, cells = decision.metric, decision.cells
        gaps = {entry: gap for entry in self._drawn(metric) if (gap := cells[entry].gap)}
        series = [
            self._series(entry, gap.mean, len(gaps) - index - 0.5)._replace(
                note=f"{cells[entry].text} {gap.standing}",
                interval=gap.interval,
                is_hollow=gap.standing == "unsettled",
            )
            for index, (entry, gap) in enumerate(gaps.items())
        ]
        margin = self.board.margin(metric)
        bounds = [bound for gap in gaps.values() for bound in gap.interval]
        low = 1.3 * min([-margin / 2, *bounds])
        high = 1.3 * max([1.5 * margin, *bounds])
        x = Axis(f"gap in {metric.title}", low, high, linear_width=margin)
        y = Axis("", 0, len(gaps))
        caption = f"{decision.title}, with a margin of {margin:g}"
        return Plot(f"gaps-{decision.goal}", caption, "rows", x, y, series, band=(0, margin))

    def against_costs(self) -> Iterator[Plot]:
        for metric in filter(None, (self.board.task_metrics.main, self.board.detection)):
            for cost in _COSTS:
                if plot := self._against_cost(metric, cost):
                    yield plot

    def risk_coverage(self) -> Plot:
        metric = self.board.task_metrics.deferral
        series = [
            self._curve(entry, metric, COVERAGES, self.curves[entry].risk, _LABELLED_COVERAGES)
            for entry in self._drawn(metric)
        ]
        # A logarithmic axis keeps one poor method from flattening all the others.
        risks = np.concatenate([curves.risk for curves in self.curves.values()])
        highest = 1.2 * float(risks.max())
        if not highest:  # no row makes any error
            highest = 0.01
        lowest = min(risks[risks > 0].min(initial=highest), highest / 30)
        title = "mean absolute error" if metric.has_unit else "error rate"
        x = Axis("share of the cases kept", 0, 1)
        y = Axis(title, lowest, highest, is_log=True)
        return Plot("deferral", "Errors against the share kept", "legend", x, y, series)

    def roc(self, split: str) -> Plot:
        metric = auroc_on(split)
        fpr = np.append(0, FALSE_POSITIVE_RATES)
        series = []
        for entry in self._drawn(metric):
            tpr = np.append(0, self.curves[entry].roc[split])
            series.append(self._curve(entry, metric, fpr, tpr, _LABELLED_FALSE_POSITIVE_RATES))
        name = split_title(split)
        x = Axis("false alarms", 0, 1)
        y = Axis("OOD caught", 0, 1)
        return Plot(safe_name(f"roc-{name}"), name, "legend", x, y, series, has_diagonal=True)

    def under_shifts(self) -> Iterator[Plot]:
        metrics = {metric.name: metric for metric in self.board.task_metrics.quality}
        keys = dict.fromkeys(key for curves in self.curves.values() for key in curves.shift)
        for corruption, name in keys:
            yield self._under_shift(corruption, metrics[name])

    def _against_cost(self, metric: Metric, cost: _Cost) -> Plot | None:
        series = []
        for entry in self._drawn(metric):
            cell = self.board.cells[metric][entry]
            mean, interval = cell.estimate
            if all(map(entry.has, cost.parts)) and np.isfinite(mean):
                total = max(entry.total(cost.parts), _MIN_COST)
                reading = total, mean, f"{cell.text} at {TRAIN.text(total)}"
                point = self._series(entry, total, mean)
                series.append(point._replace(interval=interval, readings=[reading]))
        if not series:
            return None
        spans = np.array([point.interval or (point.y, point.y) for point in series])
        has_wide_range = spans.min() > 0 and spans.max() > 20 * spans.min()
        is_log = metric == self.board.task_metrics.main and has_wide_range
        x = Axis.around(cost.title, np.array([point.x for point in series]), is_log=True)
        y = Axis.around(metric.title, spans, is_log)
        caption = f"{metric.title} ({metric.direction}) against {cost.title}"
        return Plot(safe_name(f"{metric.name}-{cost.name}"), caption, "ends", x, y, series)

    def _under_shift(self, corruption: str, metric: Metric) -> Plot:
        key = corruption, metric.name
        lines = {entry: row.shift[key] for entry, row in self.curves.items() if key in row.shift}
        series = []
        for entry, values in lines.items():
            readings = [(level, value, _three_digits(value)) for level, value in enumerate(values)]
            line = self._series(entry, range(len(values)), values)
            series.append(line._replace(readings=readings))
        x = Axis(f"level of {corruption}", 0, max(map(len, lines.values())) - 1)
        y = Axis.around(metric.title, np.concatenate(list(lines.values())))
        caption = f"{metric.title} under {corruption} ({metric.direction})"
        return Plot(f"shift-{corruption}-{metric.name}", caption, "ends", x, y, series)

    def _curve(
        self, entry: Entry, metric: Metric, x: np.ndarray, y: np.ndarray, labelled: Sequence[float]
    ) -> Series:
        """Return a row's curve, with the area under it, and its values at some points of x."""
        readings = [
            (point, value, metric.text(value) if metric.has_unit else f"{value:.1%}")
            for point, value in zip(labelled, np.interp(labelled, x, y), strict=True)
        ]
        area = self.board.cells[metric][entry].text
        return self._series(entry, x, y)._replace(note=area, readings=readings)

    def _series(self, entry: Entry, x: ArrayLike, y: ArrayLike) -> Series:
        style = self.styles[entry]
        return Series(style.short_label, style.line, x, y, row=style.id)

    def _drawn(self, metric: Metric) -> list[Entry]:
        """Return the rows that are drawn and have a metric, from the best on."""
        return [entry for entry in self.board.ranked(metric) if entry in self.curves]


def _three_digits(value: float) -> str:
    return f"{value:.3f}" if abs(value) < 1 else f"{value:.3g}"
