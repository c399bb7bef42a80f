"""The figures that show all rows of a leaderboard together."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from uqbench.core.roles import title_of
from uqbench.figures.plots import Axis, Plot, Series
from uqbench.reporting.active import Curve
from uqbench.reporting.board import Board
from uqbench.reporting.curves import COVERAGES, FALSE_ALARMS, Curves
from uqbench.reporting.decisions import Decision, decisions
from uqbench.reporting.grouping import Entry
from uqbench.reporting.metrics import FIT, LATENCY, TRAIN, Metric, auroc_on
from uqbench.reporting.render.rows import Look
from uqbench.reporting.statistics import reach_of
from uqbench.system.files import safe_name

_SHORTEST = 1e-6  # a logarithmic axis has no place for a time of zero
_READ_ALARMS, _READ_COVERAGES = (0.05, 0.35, 0.7), (0.5, 0.75, 1.0)
_COSTS = {
    "training": ("seconds to train and fit", (TRAIN, FIT)),
    "latency": ("milliseconds per input", (LATENCY,)),
}


def _short(value: float) -> str:
    return f"{value:.3f}" if abs(value) < 1 else f"{value:.3g}"


class Comparison(NamedTuple):
    title: str
    guide: str
    plots: list[Plot]


@dataclass(frozen=True)
class Comparisons:
    board: Board
    curves: Mapping[Entry, Curves]  # of the rows that are drawn
    looks: Mapping[Entry, Look]

    def __iter__(self) -> Iterator[Comparison]:
        yield Comparison(
            "Active learning",
            "Means over the seeds, as each row picks more labels. Bars are 95% intervals.",
            list(self._rounds()) if self.board.first.budget else [],
        )
        yield Comparison(
            "Gaps to the best",
            "How much worse than the best each row is, with a 95% interval whose low end allows "
            "for the number of rows. A line that ends inside the shaded margin is a tie, and "
            "else one that begins above zero is behind. The others have a hollow mark, and are "
            "too noisy to tell. Beyond the margin the scale is logarithmic.",
            [self._gaps(each) for each in decisions(self.board) if each.having("best")],
        )
        yield Comparison(
            "Quality against cost",
            "Vertical bars are 95% intervals. A network that several methods share counts in full "
            "for each.",
            list(self._against_cost()),
        )
        yield Comparison(
            "Deferral",
            "The error among the cases that are kept, when the least confident ones go to a "
            "person. Lower is better, and zero lies on the axis. Beside each name is its AURC.",
            [self._risks()],
        )
        yield Comparison(
            "ROC curves",
            "The share of unfamiliar inputs that is caught, against the share of familiar ones "
            "that raises a false alarm. The top left is perfect, and the diagonal is chance. "
            "Beside each name is its AUROC.",
            [self._rocs(split) for split in self.board.ood_splits],
        )
        yield Comparison(
            "Under shift",
            "From the clean inputs (level 0) to the strongest corruption. Errors are bound to "
            "grow, but a method that knows it keeps its calibration error low.",
            list(self._shift()),
        )

    def _rounds(self) -> Iterator[Plot]:
        for metric in (self.board.lineup.plain, self.board.lineup.main):
            series = []
            for entry in self._drawn(metric):
                labels, values = Curve.of(entry, metric)
                mean, reach = values.mean(axis=0), reach_of(values)
                series.append(
                    self._series(entry, labels, mean, interval=[mean - reach, mean + reach])
                )
            x, y = (
                Axis.around("labels", labels),
                Axis.around(metric.title, np.concatenate([row.y for row in series])),
            )
            caption = f"{metric.title} ({metric.direction}) against the number of labels"
            yield Plot(f"active-{metric.name}", caption, "ends", x, y, series)

    def _gaps(self, decision: Decision) -> Plot:
        metric, margin = decision.metric, self.board.margin(decision.metric)
        gaps = {e: gap for e in self._drawn(metric) if (gap := decision.cells[e].gap)}
        series = [
            self._series(
                entry,
                gap.mean,
                len(gaps) - place - 0.5,
                note=f"{decision.cells[entry].text} {gap.standing}",
                interval=gap.interval,
                is_hollow=gap.standing == "unsettled",
            )
            for place, (entry, gap) in enumerate(gaps.items())
        ]
        bounds = [bound for gap in gaps.values() for bound in gap.interval]
        low, high = 1.3 * min(-margin / 2, *bounds), 1.3 * max(1.5 * margin, *bounds)
        x = Axis(f"gap in {metric.title}", low, high, even_within=margin)
        caption = f"{decision.title}, with a margin of {margin:g}"
        rows = Axis("", 0, len(gaps))
        return Plot(f"gaps-{decision.goal}", caption, "rows", x, rows, series, band=(0, margin))

    def _against_cost(self) -> Iterator[Plot]:
        for metric in filter(None, (main := self.board.lineup.main, self.board.detection)):
            for name, (title, parts) in _COSTS.items():
                cells, series = self.board.cells[metric], []
                for entry in self._drawn(metric):
                    mean, interval = cells[entry].estimate
                    if all(map(entry.has, parts)) and np.isfinite(mean):
                        cost = max(entry.total(parts), _SHORTEST)
                        reading = cost, mean, f"{cells[entry].text} at {TRAIN.text(cost)}"
                        series.append(
                            self._series(entry, cost, mean, interval=interval, readings=[reading])
                        )
                if series:
                    spans = np.array([row.interval or (row.y, row.y) for row in series])
                    is_log = metric == main and 0 < 20 * spans.min() < spans.max()
                    x = Axis.around(title, np.array([row.x for row in series]), is_log=True)
                    caption = f"{metric.title} ({metric.direction}) against {title}"
                    y = Axis.around(metric.title, spans, is_log)
                    yield Plot(safe_name(f"{metric.name}-{name}"), caption, "ends", x, y, series)

    def _risks(self) -> Plot:
        risks = np.concatenate([curves.risk for curves in self.curves.values()])
        # A logarithmic axis keeps one poor method from flattening all the others.
        highest = 1.2 * float(risks.max()) or 0.01
        lowest = min(risks[risks > 0].min(initial=highest), highest / 30)
        metric = self.board.lineup.deferral
        title = "mean absolute error" if metric.has_unit else "error rate"
        axes = Axis("share of the cases kept", 0, 1), Axis(title, lowest, highest, True)
        series = [
            self._line(entry, metric, COVERAGES, self.curves[entry].risk, _READ_COVERAGES)
            for entry in self._drawn(metric)
        ]
        return Plot("deferral", "Errors against the share kept", "legend", *axes, series)

    def _rocs(self, split: str) -> Plot:
        metric, alarms = auroc_on(split), np.append(0, FALSE_ALARMS)
        series = [
            self._line(
                entry, metric, alarms, np.append(0, self.curves[entry].roc[split]), _READ_ALARMS
            )
            for entry in self._drawn(metric)
        ]
        axes, name = (Axis("false alarms", 0, 1), Axis("OOD caught", 0, 1)), title_of(split)
        return Plot(safe_name(f"roc-{name}"), name, "legend", *axes, series, has_diagonal=True)

    def _shift(self) -> Iterator[Plot]:
        for key in dict.fromkeys(key for curves in self.curves.values() for key in curves.shift):
            kind, (metric,) = key[0], (m for m in self.board.lineup.quality if m.name == key[1])
            lines = {e: row.shift[key] for e, row in self.curves.items() if key in row.shift}
            series = [
                self._series(
                    entry,
                    range(len(line)),
                    line,
                    readings=[(level, value, _short(value)) for level, value in enumerate(line)],
                )
                for entry, line in lines.items()
            ]
            x = Axis(f"level of {kind}", 0, max(map(len, lines.values())) - 1)
            y = Axis.around(metric.title, np.concatenate(list(lines.values())))
            caption = f"{metric.title} under {kind} ({metric.direction})"
            yield Plot(f"shift-{kind}-{metric.name}", caption, "ends", x, y, series)

    def _line(
        self, entry: Entry, metric: Metric, x: np.ndarray, y: np.ndarray, read_at: tuple[float, ...]
    ) -> Series:
        values = np.interp(read_at, x, y)
        text = metric.text if metric.has_unit else "{:.1%}".format
        readings = [(at, value, text(value)) for at, value in zip(read_at, values, strict=True)]
        return self._series(
            entry, x, y, note=self.board.cells[metric][entry].text, readings=readings
        )

    def _series(self, entry: Entry, x: ArrayLike, y: ArrayLike, **more: Any) -> Series:
        look = self.looks[entry]
        return Series(look.short, look.style, x, y, row=look.id, **more)

    def _drawn(self, metric: Metric) -> list[Entry]:
        return [entry for entry in self.board.ranked(metric) if entry in self.curves]
