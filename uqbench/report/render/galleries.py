"""The charts of one leaderboard. Eighteen curves cannot share a chart, so each row gets its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uqbench.core.roles import title_of
from uqbench.figures.charts import ScoreScale
from uqbench.figures.marks import Mark
from uqbench.figures.svg import Axis, Chart, Label, height_for
from uqbench.report.board import Board
from uqbench.report.curves import COVERAGES, FALSE_ALARMS, Curves
from uqbench.report.grouping import Entry
from uqbench.report.measures import AURC, ECE, FIT, LATENCY, NLL, TRAIN, Metric, auroc_on

_HISTOGRAM_BINS = 36
_NAMED_WIDTH = 200
_SHORTEST = 1e-6  # a logarithmic axis has no place for a time of zero


class Panel(NamedTuple):
    svg: str
    caption: str
    entry: Entry | None = None  # None where the chart shows all rows


class Gallery(NamedTuple):
    title: str
    guide: str
    panels: list[Panel]


@dataclass(frozen=True)
class Galleries:
    name: str  # unique in the page
    board: Board
    curves: Mapping[Entry, Curves]
    marks: Mapping[str, Mark]

    def __iter__(self) -> Iterator[Gallery]:
        if self.curves:
            yield from (gallery for gallery in self._all() if gallery.panels)

    def _all(self) -> Iterator[Gallery]:
        yield Gallery(
            "Quality against cost",
            "Vertical bars are 95% intervals. A network shared by several methods counts in full "
            "for each, and latency is measured without the feature cache.",
            list(self._against_cost()),
        )
        yield Gallery(
            "Reliability",
            "A calibrated method lies on the diagonal, and an overconfident one below it. Larger "
            "dots hold more examples. All seeds' predictions are binned together.",
            [self._reliability(entry) for entry in self.curves],
        )
        risks = np.concatenate([curves.risk for curves in self.curves.values()])
        # A logarithmic axis keeps one poor method from flattening all the others.
        highest = 1.2 * float(risks.max()) or 0.01
        lowest = min(risks[risks > 0].min(initial=highest), highest / 30)
        yield Gallery(
            "Risk against coverage",
            "The error rate among the examples kept, as the score for errors rejects fewer of "
            "them. Lower is better, and zero lies on the axis. Means over seeds, the others in "
            "grey.",
            self._compared(
                AURC,
                (Axis("coverage", 0, 1), Axis("error rate", lowest, highest, is_log=True)),
                {entry: (COVERAGES, curves.risk) for entry, curves in self.curves.items()},
            ),
        )
        for split in self.board.ood_splits:
            name = title_of(split)
            rocs = {e: own.roc[split] for e, own in self.curves.items() if split in own.roc}
            yield Gallery(
                f"ROC curves: {name}",
                "Nearer the top left is better. Means over seeds, with the other rows in grey.",
                self._compared(
                    auroc_on(split),
                    (Axis("false alarms", 0, 1), Axis("OOD caught", 0, 1)),
                    {e: (np.append(0, FALSE_ALARMS), np.append(0, roc)) for e, roc in rocs.items()},
                ),
            )
            yield Gallery(
                f"Score histograms: {name}",
                f"The declared score at the first seed: filled grey for "
                f"{self.board.first.record.evaluate} examples, and a coloured outline for {name}, "
                "which should lie to the right.",
                [self._histograms(entry, split) for entry in rocs],
            )
        yield Gallery(
            "Under shift",
            "Means over seeds, from the clean inputs (level 0) to the strongest corruption.",
            list(self._shift()),
        )

    def _against_cost(self) -> Iterator[Panel]:
        costs = {"training and fitting, s": (TRAIN, FIT), "latency, ms per input": (LATENCY,)}
        for metric in filter(None, (NLL, self.board.detection)):
            for title, parts in costs.items():
                estimates = {
                    entry: self.board.cells[metric][entry].estimate
                    for entry in self.curves
                    if all(map(entry.has, (metric, *parts)))
                    and np.isfinite(entry.sample(metric).mean)
                }
                if not estimates:
                    continue
                xs = [max(entry.total(parts), _SHORTEST) for entry in estimates]
                spans = [own.interval or (own.mean, own.mean) for own in estimates.values()]
                is_log = metric == NLL and 0 < 20 * np.min(spans) < np.max(spans)
                axes = Axis.around(title, xs, is_log=True), Axis.around(metric.title, spans, is_log)
                chart = Chart(*axes, _NAMED_WIDTH, height_for(len(xs)))
                labels = []
                for (entry, own), x, span in zip(estimates.items(), xs, spans, strict=True):
                    chart.line([x, x], span, self._mark(entry).colour, "interval")
                    labels.append(Label(entry.label, self._mark(entry), x, own.mean))
                chart.label(labels)
                caption = f"{metric.title} ({'higher' if metric.larger_is_better else 'lower'} is "
                caption += f"better) against {title.partition(',')[0]}"
                yield Panel(chart.svg(caption), caption)

    def _reliability(self, entry: Entry) -> Panel:
        confidence, accuracy, share = self.curves[entry].reliability
        chart = Chart(Axis("confidence", 0, 1), Axis("accuracy", 0, 1))
        chart.line([0, 1], [0, 1], None, "ideal")
        chart.line(confidence, accuracy, self._mark(entry).colour, "interval")
        chart.dots(confidence, accuracy, 1.3 + 4.5 * np.sqrt(share), self._mark(entry).colour)
        return self._panel(chart, entry, ECE)

    def _compared(
        self,
        metric: Metric,
        axes: tuple[Axis, Axis],
        lines: Mapping[Entry, tuple[np.ndarray, np.ndarray]],
    ) -> list[Panel]:
        panels: list[Panel] = []
        name = f"{self.name}-{list(self.board.cells).index(metric)}"
        for entry, line in lines.items():
            chart = Chart(*axes)
            chart.backdrop(name, [] if panels else [chart.path(*each) for each in lines.values()])
            chart.line(*line, self._mark(entry).colour)
            panels.append(self._panel(chart, entry, metric))
        return panels

    def _histograms(self, entry: Entry, split: str) -> Panel:
        sets = [self.curves[entry].scores[name] for name in (entry.first.record.evaluate, split)]
        scale = ScoreScale(sets[0], np.concatenate(sets))
        placed = [scale.forward(values) for values in sets]
        x = Axis.around("asinh scale" if scale.is_compressed else "score", np.concatenate(placed))
        edges = np.linspace(x.low, x.high, _HISTOGRAM_BINS + 1)
        shares = [np.histogram(values, edges)[0] / len(values) for values in placed]
        chart = Chart(
            Axis(x.title, x.low, x.high, text=lambda place: scale.formatter()(place, None)),
            Axis("share of the set", 0, 1.05 * np.max(shares)),
        )
        outlines = [(np.repeat(edges, 2), np.pad(np.repeat(own, 2), 1)) for own in shares]
        chart.line(*outlines[0], None, "known")
        chart.line(*outlines[1], self._mark(entry).colour, "unknown")
        score = entry.first.record.ood_score
        return Panel(chart.svg(f"{score} of {entry.label}"), score, entry)

    def _shift(self) -> Iterator[Panel]:
        for key in dict.fromkeys(key for curves in self.curves.values() for key in curves.shift):
            lines = {
                e: curves.shift[key] for e, curves in self.curves.items() if key in curves.shift
            }
            last = max(map(len, lines.values())) - 1
            values = np.concatenate(list(lines.values()))
            axes = Axis(f"level of {key[0]}", 0, last), Axis.around(key[1], values)
            chart = Chart(*axes, _NAMED_WIDTH, height_for(len(lines)))
            for entry, line in lines.items():
                chart.line(range(len(line)), line, self._mark(entry).colour, "trend")
            chart.label(
                [Label(e.label, self._mark(e), last, line[-1]) for e, line in lines.items()]
            )
            caption = f"{key[1]} under {key[0]}"
            yield Panel(chart.svg(caption), caption)

    def _panel(self, chart: Chart, entry: Entry, metric: Metric) -> Panel:
        caption = f"{metric.title.partition(' ')[0]} {self.board.cells[metric][entry].text}"
        return Panel(chart.svg(f"{entry.label}: {caption}"), caption, entry)

    def _mark(self, entry: Entry) -> Mark:
        return self.marks[entry.first.record.method]
