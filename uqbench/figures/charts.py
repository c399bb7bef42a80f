"""Charts of one method. A run's folder and the report draw the same plots."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from uqbench.figures.line_styles import LineStyle
from uqbench.figures.plots import Axis, Plot, Series
from uqbench.figures.style import COLOURS, score_label
from uqbench.metrics.calibration import Reliability
from uqbench.metrics.outputs import SplitForecasts
from uqbench.metrics.regression import adaptive_terms, conformal_terms

SPREADS = 2  # drawn on either side of a mean
_HISTOGRAM_BINS = 40
_POINTS = 300
_PERIODS, _ROWS_OF_A_PERIOD, _GREY = 12, 100, "#8a8a8a"
_HEAVY_TAIL = 20  # the range, in interquartile ranges of the first set
_FLOAT32_DIGITS = 7


def training_curves(history: Sequence[Mapping[str, Any]]) -> Figure:
    """A panel for each phase's loss, since they differ in scale, and one for accuracy."""
    runs: dict[str, list[Mapping[str, Any]]] = {}
    for epoch in history:
        runs.setdefault(epoch["phase"], []).append(epoch)
    phases = list(dict.fromkeys(name.rpartition(".")[2] for name in runs))
    count = len(phases) + any("train_accuracy" in epoch for epoch in history)
    # A fixed layout, since solving one takes as long as drawing.
    figure = Figure(figsize=(3.4 * count, 3))
    layout = {"left": 0.22 / count, "right": 1 - 0.04 / count, "bottom": 0.16, "wspace": 0.33}
    loss_axes = list(figure.subplots(1, count, squeeze=False, gridspec_kw=layout)[0])
    accuracy_axes = loss_axes.pop() if count > len(phases) else None
    elapsed: dict[str, float] = {}  # epochs so far, for each member of an ensemble
    for name, epochs in runs.items():
        member, _, phase = name.rpartition(".")
        steps = np.array([epoch["epoch"] for epoch in epochs])
        _curves(loss_axes[phases.index(phase)], steps, epochs, "loss")
        if accuracy_axes:
            _curves(accuracy_axes, elapsed.get(member, 0) + steps, epochs, "accuracy")
        elapsed[member] = elapsed.get(member, 0) + steps[-1]
    for axes, phase in zip(loss_axes, phases, strict=True):
        axes.set(title=f"Phase: {phase}", xlabel="epoch", ylabel="loss")
    if accuracy_axes:
        accuracy_axes.set(title="All phases", xlabel="epoch", ylabel="accuracy")
    lines = {line.get_label(): line for line in loss_axes[0].lines}
    loss_axes[0].legend(lines.values(), lines.keys())
    return figure


def _curves(axes: Axes, steps: np.ndarray, epochs: Sequence[Mapping[str, Any]], what: str) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    for split, colour in zip(("train", "val"), COLOURS, strict=False):
        values = np.array([epoch.get(f"{split}_{what}", np.nan) for epoch in epochs])
        if (known := ~np.isnan(values)).any():
            line = ".-" if known.sum() < 30 else "-"
            axes.plot(steps[known], values[known], line, color=colour, label=split)


def reliability_plot(reliability: Reliability, has_classes: bool, colour: str) -> Plot:
    stated, observed, share = reliability
    x, y = ("confidence", "accuracy") if has_classes else ("level", "coverage")
    bins = Series("", LineStyle(colour), stated, observed, radii=1.3 + 4.5 * np.sqrt(share))
    axes = Axis(x, 0, 1), Axis(y, 0, 1)
    return Plot("reliability", "Reliability", "legend", *axes, [bins], has_diagonal=True)


def against_truth_plot(known: SplitForecasts, colour: str) -> Plot:
    rows = slice(None, None, len(known) // _POINTS + 1)
    truth, mean = known.labels[rows], known.mean[rows]
    bars = mean + np.outer([-SPREADS, SPREADS], known.scores["spread"][rows])
    radii = np.full(len(mean), 1.2)
    dots = Series("", LineStyle(colour), truth, mean, interval=bars, kind="dots", radii=radii)
    x, y = (Axis.around(title, [truth, mean]) for title in ("true", "predicted"))
    return Plot("predicted", "Predicted against true", "legend", x, y, [dots], has_diagonal=True)


def coverage_in_time_plot(
    known: SplitForecasts, cal: SplitForecasts, alpha: float, colour: str
) -> Plot | None:
    """Of the fixed and the adaptive intervals, in equally full periods. None without times."""
    if known.dates is None or not (adapted := adaptive_terms(known, cal, alpha)):
        return None
    is_date, times = known.dates.dtype.kind == "M", known.dates.astype(float)
    count = int(np.clip(len(times) // _ROWS_OF_A_PERIOD, 2, _PERIODS))
    periods = np.array_split(np.argsort(times, kind="stable"), count)
    x = np.array([times[rows].mean() for rows in periods])
    lines = {
        "fixed": (LineStyle(_GREY), conformal_terms(known, cal, alpha)["coverage"]),
        "adaptive": (LineStyle(colour), adapted["adaptive_coverage"]),
    }
    series = [
        Series(name, style, x, np.array([covered[rows].mean() for rows in periods]))
        for name, (style, covered) in lines.items()
    ]
    time = Axis.around("time", x)
    if is_date:
        time = replace(time, text=lambda at: str(np.datetime64(int(at), "s"))[:10], most_ticks=3)
    y = Axis("coverage", min(0.5, *(np.min(each.y) for each in series)), 1)
    return Plot("coverage_in_time", "Coverage over time", "legend", time, y, series)


def scores_plot(scores: Mapping[str, np.ndarray], title: str, colours: Sequence[str]) -> Plot:
    """A histogram of each set, on a scale that suits the first, which is the familiar one."""
    sets, series = list(scores.values()), list[Series]()
    scale = ScoreScale(sets[0], np.concatenate(sets))
    edges = np.histogram_bin_edges(scale.forward(np.concatenate(sets)), _HISTOGRAM_BINS)
    for (name, values), colour in zip(scores.items(), cycle(colours)):
        shares = np.histogram(scale.forward(values), edges)[0] / len(values)
        outline, style = (np.repeat(edges, 2), np.pad(np.repeat(shares, 2), 1)), LineStyle(colour)
        series.append(Series(name, style, *outline, kind="unknown" if series else "known"))
    x = replace(Axis.around(scale.label(title), edges), text=scale.tick_text)
    y = Axis("share of the set", 0, 1.05 * max(np.max(each.y) for each in series))
    return Plot("scores", "Scores in and out of distribution", "legend", x, y, series)


class ScoreScale:
    """Linear, or asinh where outliers, such as far densities, would squeeze the rest together."""

    def __init__(self, typical: np.ndarray, everything: np.ndarray) -> None:
        low, self.centre, high = np.quantile(typical, [0.25, 0.5, 0.75])
        # Bounded scores such as the entropy read best as they are.
        self.reach = float(np.ptp(everything))
        self.unit = high - low or 1e-9 * self.reach
        self.is_compressed = self.reach > max(_HEAVY_TAIL * self.unit, 10)

    def forward(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh((values - self.centre) / self.unit) if self.is_compressed else values

    def tick_text(self, place: float) -> str:
        """Three digits, or as many as tell the value from the next tick's."""
        value, step = place, self.reach / 10
        if self.is_compressed:
            value, step = self.centre + self.unit * np.sinh(place), self.unit * np.cosh(place) / 2
        needed = Decimal(float(value)).adjusted() - Decimal(float(step)).adjusted() + 1
        digits = min(max(needed, 3), _FLOAT32_DIGITS)
        text = f"{float(f'{value:.{digits}g}'):.{max(digits, 6)}g}"
        return text.replace("e+0", "e").replace("e+", "e")

    def label(self, score: str) -> str:
        return score_label(score) + (", asinh scale" if self.is_compressed else "")
