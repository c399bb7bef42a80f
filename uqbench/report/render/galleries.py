"""The figures that cannot share a chart, so that each row gets a small one of its own."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from uqbench.core.roles import title_of
from uqbench.figures.charts import ScoreScale
from uqbench.figures.plots import Axis
from uqbench.figures.svg import Chart
from uqbench.report.board import Board, Cell
from uqbench.report.curves import Curves
from uqbench.report.grouping import Entry
from uqbench.report.metrics import ECE
from uqbench.report.render.rows import Look

_HISTOGRAM_BINS = 36


class Panel(NamedTuple):
    entry: Entry
    caption: str
    svg: str


class Gallery(NamedTuple):
    title: str
    guide: str
    panels: list[Panel]


def galleries(
    board: Board, curves: Mapping[Entry, Curves], looks: Mapping[Entry, Look]
) -> Iterator[Gallery]:
    if not curves:
        return
    cells, has_unit = board.cells[board.lineup.calibration], board.lineup.plain.has_unit
    what = (
        "How often a method's own interval of each level holds the target."
        if has_unit
        else "How often a method is right at each confidence, with larger dots for more examples."
    )
    yield Gallery(
        "Reliability",
        f"{what} A calibrated one lies on the diagonal, and an overconfident one below it.",
        [
            _reliability(entry, own, looks[entry].mark.colour, cells[entry])
            for entry, own in curves.items()
        ],
    )
    if any(own.against_truth is not None for own in curves.values()):
        yield Gallery(
            "Predicted against true",
            "Some examples at the first seed. A perfect mean lies on the diagonal.",
            [
                _against_truth(
                    entry,
                    own.against_truth,
                    looks[entry].mark.colour,
                    board.cells[board.lineup.plain][entry],
                )
                for entry, own in curves.items()
                if own.against_truth is not None
            ],
        )
    for split in board.ood_splits:
        yield Gallery(
            f"OOD scores: {title_of(split)}",
            "Each method's score at the first seed: filled grey for familiar examples, and a "
            f"coloured outline for {title_of(split)}, which should lie to the right.",
            [
                _histograms(entry, own, split, looks[entry].mark.colour)
                for entry, own in curves.items()
                if split in own.scores
            ],
        )


def _reliability(entry: Entry, curves: Curves, colour: str, cell: Cell) -> Panel:
    confidence, accuracy, share = curves.reliability
    x, y = ("confidence", "accuracy") if cell.metric == ECE else ("level", "coverage")
    chart = Chart(Axis(x, 0, 1), Axis(y, 0, 1))
    chart.line([0, 1], [0, 1], None, "ideal")
    chart.line(confidence, accuracy, colour, "interval")
    chart.dots(confidence, accuracy, 1.3 + 4.5 * np.sqrt(share), colour)
    return Panel(
        entry, f"{cell.metric.title} {cell.text}", chart.svg(f"Reliability of {entry.label}")
    )


def _against_truth(entry: Entry, points: np.ndarray, colour: str, cell: Cell) -> Panel:
    x, y = (Axis.around(title, points) for title in ("true", "predicted"))
    chart = Chart(x, y)
    chart.line([x.low, x.high], [y.low, y.high], None, "ideal")
    chart.dots(points[0], points[1], np.full(points.shape[1], 1.2), colour)
    return Panel(entry, f"{cell.metric.title} {cell.text}", chart.svg(f"Means of {entry.label}"))


def _histograms(entry: Entry, curves: Curves, split: str, colour: str) -> Panel:
    sets = [curves.scores[name] for name in (entry.first.record.evaluate, split)]
    scale = ScoreScale(sets[0], np.concatenate(sets))
    placed = [scale.forward(values) for values in sets]
    x = Axis.around("score, compressed" if scale.is_compressed else "score", np.concatenate(placed))
    edges = np.linspace(x.low, x.high, _HISTOGRAM_BINS + 1)
    shares = [np.histogram(values, edges)[0] / len(values) for values in placed]
    chart = Chart(
        Axis(x.title, x.low, x.high, text=scale.tick_text),
        Axis("share of the set", 0, 1.05 * np.max(shares)),
    )
    outlines = [(np.repeat(edges, 2), np.pad(np.repeat(own, 2), 1)) for own in shares]
    chart.line(*outlines[0], None, "known")
    chart.line(*outlines[1], colour, "unknown")
    score = entry.first.record.ood_score
    return Panel(entry, score, chart.svg(f"{score} of {entry.label}"))
