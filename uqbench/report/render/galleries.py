"""The figures that cannot share a chart, so that each row gets a small one of its own."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from uqbench.core.roles import title_of
from uqbench.figures.charts import binned_scores
from uqbench.figures.plots import Axis
from uqbench.figures.svg import Chart
from uqbench.report.board import Board
from uqbench.report.curves import Curves
from uqbench.report.grouping import Entry
from uqbench.report.metrics import ECE, Metric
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
    def panels(draw: Callable[..., Chart | None], what: str, metric: Metric | None) -> list[Panel]:
        found = []
        for entry, row in curves.items():
            if chart := draw(row, looks[entry].style.colour):
                score = entry.first.record.ood_score
                caption = f"{metric.title} {board.cells[metric][entry].text}" if metric else score
                found.append(Panel(entry, caption, chart.svg(f"{what} of {entry.label}")))
        return found

    calibration, plain = board.lineup.calibration, board.lineup.plain
    what = (
        "How often a method's own interval of each level holds the target."
        if plain.has_unit
        else "How often a method is right at each confidence, with larger dots for more examples."
    )
    yield Gallery(
        "Reliability",
        f"{what} A calibrated one lies on the diagonal, and an overconfident one below it.",
        panels(partial(_reliability, calibration), "Reliability", calibration),
    )
    yield Gallery(
        "Predicted against true",
        "Some examples at the first seed. A perfect mean lies on the diagonal.",
        panels(_against_truth, "Means", plain),
    )
    for split in board.ood_splits:
        yield Gallery(
            f"OOD scores: {title_of(split)}",
            "Each method's score at the first seed: filled grey for familiar examples, and a "
            f"coloured outline for {title_of(split)}, which should lie to the right.",
            panels(partial(_histograms, board.first.record.evaluate, split), "Scores", None),
        )


def _reliability(metric: Metric, curves: Curves, colour: str) -> Chart:
    stated, observed, share = curves.reliability
    x, y = ("confidence", "accuracy") if metric == ECE else ("level", "coverage")
    chart = Chart(Axis(x, 0, 1), Axis(y, 0, 1))
    chart.line([0, 1], [0, 1], None, "ideal")
    chart.line(stated, observed, colour, "interval")
    chart.dots(stated, observed, 1.3 + 4.5 * np.sqrt(share), colour)
    return chart


def _against_truth(curves: Curves, colour: str) -> Chart | None:
    if (points := curves.against_truth) is None:
        return None
    x, y = (Axis.around(title, points) for title in ("true", "predicted"))
    chart = Chart(x, y)
    chart.line([x.low, x.high], [y.low, y.high], None, "ideal")
    chart.dots(points[0], points[1], np.full(points.shape[1], 1.2), colour)
    return chart


def _histograms(known: str, ood: str, curves: Curves, colour: str) -> Chart | None:
    if ood not in curves.scores:
        return None
    scale, edges, shares = binned_scores(
        [curves.scores[known], curves.scores[ood]], _HISTOGRAM_BINS
    )
    x = Axis.around("score, compressed" if scale.is_compressed else "score", edges)
    chart = Chart(
        replace(x, text=scale.tick_text), Axis("share of the set", 0, 1.05 * shares.max())
    )
    for heights, style in zip(shares, [(None, "known"), (colour, "unknown")], strict=True):
        chart.line(np.repeat(edges, 2), np.pad(np.repeat(heights, 2), 1), *style)
    return chart
