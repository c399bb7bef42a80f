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
from uqbench.reporting.metrics import FIT, LATENCY, TRAIN, Metric, auroc_on, scod_on
from uqbench.reporting.overall import OverallRanking, RankedRow
from uqbench.reporting.render.row_styles import MAX_LABEL_LENGTH, RowStyle
from uqbench.reporting.statistics import t_half_width
from uqbench.system.files import safe_name

_MIN_COST = 1e-6  # a logarithmic axis has no place for a time of zero
# Where a selected row's curve is labelled with its values.
_LABELLED_FALSE_POSITIVE_RATES = (0.05, 0.35, 0.7)
_LABELLED_SHARES = np.array([0.3, 0.65, 1])  # of the width of a risk-coverage curve
_ROWS_IN_A_CARD = 6
_WIDE_RANGE = 20  # from this ratio of the largest value to the least, an axis is logarithmic
BAND_GUIDE = (
    "The shaded band is the interval of the best, and a method whose line does not reach it is "
    "clearly behind. Their ranks are then more than the critical difference apart."
)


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
    scod_splits = dict.fromkeys(split for row in curves.values() for split in row.scod)
    comparisons = [
        Comparison(
            "Active learning",
            "Means over the seeds, as each row picks more labels. Bars are 95% intervals, and the "
            "rows stand a little apart so that each bar shows.",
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
            "person. Lower is better. The axis starts where errors begin, and beside each name is "
            "its AURC.",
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
            "Deferral among OOD inputs",
            "The OOD set is mixed in, and the inputs with the highest OOD score go to a person. A "
            "kept error and a kept OOD input each cost a half (SCOD). Lower is better, and beside "
            "each name is the area under its curve.",
            [plots.scod(split) for split in scod_splits],
        ),
        Comparison(
            "Under shift",
            "From the clean inputs (level 0) to the strongest corruption. Errors are bound to "
            "grow, but a method that knows it keeps its calibration error low.",
            list(plots.under_shifts()),
        ),
    ]
    return [comparison for comparison in comparisons if comparison.plots]


def decision_plot(decision: Decision, styles: Mapping[Entry, RowStyle]) -> Plot | None:
    """Plot the means of the rows that lead in a goal, and of the pick and the baseline."""
    board, metric, cells = decision.board, decision.metric, decision.cells
    ranked = [entry for entry in board.ranked(metric) if np.isfinite(cells[entry].estimate.mean)]
    if len(ranked) < 2:
        return None
    by_priority = sorted(ranked, key=lambda entry: entry not in (decision.pick, board.baseline))
    shown = [entry for entry in ranked if entry in by_priority[:_ROWS_IN_A_CARD]]
    series = []
    for index, entry in enumerate(shown):
        style, cell = styles[entry], cells[entry]
        mean, interval = cell.estimate
        note = f"{cell.text} {cell.standing}" if cell.gap else cell.text
        y = len(shown) - index - 0.5
        series.append(Series(style.short_label, style.line, mean, y, note, interval, row=style.id))
    spans = np.array([row.interval or (row.x, row.x) for row in series])
    is_log = not metric.larger_is_better and _has_wide_range(spans)
    title = f"{metric.title} ({metric.direction})"
    x = Axis.around(title, spans, is_log, within=metric.limits(n_classes=0))
    caption = f"{len(shown)} of the {len(ranked)} methods." if len(shown) < len(ranked) else ""
    return Plot(f"decision-{decision.goal}", caption, "rows", x, Axis("", 0, len(shown)), series)


def ranking_plots(ranking: OverallRanking) -> list[Plot]:
    """Plot the mean ranks with their intervals, and against the time to fit."""
    ranks = ranks_plot(ranking)
    times = [
        Series(series.label, series.style, row.seconds, row.rank)
        for series, row in zip(ranks.series, ranking.rows, strict=True)
        if row.seconds
    ]
    if len(times) < 2:
        return [ranks]
    seconds = np.array([series.x for series in times])
    x = Axis.around("seconds to train and fit", seconds, is_log=True)
    name = ranks.name.replace("ranks", "time", 1)
    return [ranks, Plot(name, "Mean rank against time", "ends", x, ranks.x, times)]


def ranks_plot(ranking: OverallRanking, in_a_card: bool = False) -> Plot:
    """Plot the mean ranks with their intervals. A card has room only for a few."""
    rows = _rows_for_a_card(ranking.rows) if in_a_card else ranking.rows
    labels = shortened([row.name for row in rows], MAX_LABEL_LENGTH)
    methods = [label.split()[0] for label in ranking.labels]
    styles = dict(zip(ranking.labels, line_styles(methods), strict=True))
    series = []
    for index, (row, label) in enumerate(zip(rows, labels, strict=True)):
        y, note = len(rows) - index - 0.5, f"{row.rank:.1f} {row.origin}".strip()
        series.append(Series(label, styles[row.label], row.rank, y, note, (row.low, row.high)))

    name = f"{ranking.metric.name}-targets" if ranking.is_regression else ranking.metric.name
    caption = f"Mean ranks, with a critical difference of {ranking.critical_difference:.1f}"
    if in_a_card:
        count = len(ranking.rows)
        if rows != ranking.rows[: len(rows)]:
            caption = f"{len(rows)} of {count} methods, with yours beside the best."
        else:
            caption = f"The best {len(rows)} of {count} methods." if len(rows) < count else ""
    x = Axis(f"mean rank by {ranking.metric.title}", 0.8, len(ranking.rows) + 0.2)
    band = rows[0].low, rows[0].high
    return Plot(f"ranks-{name}", caption, "rows", x, Axis("", 0, len(rows)), series, band=band)


def _rows_for_a_card(rows: list[RankedRow]) -> list[RankedRow]:
    """Return the best row, and then prefer the user's own rows to published ones."""
    best, *others = rows
    by_priority = [best, *sorted(others, key=lambda row: row.origin == "published")]
    return [row for row in rows if row in by_priority[:_ROWS_IN_A_CARD]]


@dataclass(frozen=True)
class _BoardPlots:
    board: Board
    curves: Mapping[Entry, Curves]  # of the rows that are drawn
    styles: Mapping[Entry, RowStyle]

    def learning_curves(self, metric: Metric) -> Plot:
        curves = {entry: learning_curve(entry, metric) for entry in self._drawn(metric)}
        counts = np.unique(np.concatenate([curve.label_counts for curve in curves.values()]))
        # Rows stand a little apart, so that their bars do not cover one another.
        spacing = min(np.ptp(counts) / 80, np.ptp(counts) / len(counts) / (len(curves) + 1))
        limits = metric.limits(n_classes=0)
        series, ends = [], []
        for index, (entry, (label_counts, values)) in enumerate(curves.items()):
            mean, half_width = values.mean(axis=0), t_half_width(values)
            interval = np.clip([mean - half_width, mean + half_width], *limits)
            offset = spacing * (index - (len(curves) - 1) / 2)
            line = self._series(entry, label_counts + offset, mean)
            series.append(line._replace(interval=interval))
            ends.append(interval.ravel())
        x = Axis.around("labels", counts)
        y = Axis.around(metric.title, np.concatenate(ends), within=limits)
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
        if len(self.curves) == 1:
            return
        for metric in filter(None, (self.board.task_metrics.main, self.board.detection)):
            for cost in _COSTS:
                if plot := self._against_cost(metric, cost):
                    yield plot

    def risk_coverage(self) -> Plot:
        metric = self.board.task_metrics.deferral
        risks = {entry: self.curves[entry].risk for entry in self._drawn(metric)}
        title = "mean absolute error" if metric.has_unit else "error rate"
        return self._risk_plot("deferral", "Errors against the share kept", metric, risks, title)

    def scod(self, split: str) -> Plot:
        metric, name = scod_on(split), split_title(split)
        risks = {entry: self.curves[entry].scod[split] for entry in self._drawn(metric)}
        return self._risk_plot(safe_name(f"scod-{name}"), name, metric, risks, "mean cost")

    def _risk_plot(
        self, name: str, caption: str, metric: Metric, risks: Mapping[Entry, np.ndarray], title: str
    ) -> Plot:
        """Plot risk-coverage curves, from where the typical one leaves the axis."""
        typical = np.median(list(risks.values()), axis=0)
        first = int(np.argmax(typical > typical[-1] / 20))
        first = min(max(first - 3, 0), 3 * len(COVERAGES) // 4)
        coverages = COVERAGES[first:]
        labelled = coverages[0] + (1 - coverages[0]) * _LABELLED_SHARES
        series = [
            self._curve(entry, metric, coverages, risk[first:], labelled.tolist())
            for entry, risk in risks.items()
        ]
        highest = 1.15 * max(float(risk[first:].max()) for risk in risks.values()) or 0.01
        # The scale is compressed where one poor method would flatten all the others.
        linear_width = None
        if 0 < 5 * typical[-1] < highest:
            linear_width = 10.0 ** np.floor(np.log10(typical[-1]))
        x = Axis("share of the cases kept", float(coverages[0]) if first else 0, 1)
        y = Axis(title, 0, highest, linear_width=linear_width)
        return Plot(name, caption, "legend", x, y, series)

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
        is_log = metric == self.board.task_metrics.main and _has_wide_range(spans)
        x = Axis.around(cost.title, np.array([point.x for point in series]), is_log=True)
        y = Axis.around(metric.title, spans, is_log, within=metric.limits(n_classes=0))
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


def _has_wide_range(values: np.ndarray) -> bool:
    return bool(0 < _WIDE_RANGE * values.min() < values.max())


def _three_digits(value: float) -> str:
    return f"{value:.3f}" if abs(value) < 1 else f"{value:.3g}"
