"""The charts of one method's results. A run's folder and the report draw the same ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from uqbench.core.history import Epoch
from uqbench.figures.line_styles import LineStyle
from uqbench.figures.plots import Axis, Plot, Series
from uqbench.figures.style import BLUE, ORANGE, score_label
from uqbench.metrics.calibration import Reliability
from uqbench.metrics.outputs import RegressionOutputs
from uqbench.metrics.regression import adaptive_terms, conformal_terms

DRAWN_DEVIATIONS = 2  # error bars and bands go so many standard deviations from the mean
_HISTOGRAM_BINS = 40
_MAX_POINTS = 300
_MAX_EPOCHS_WITH_MARKERS = 29
_MAX_PERIODS = 12
_MIN_PERIOD_ROWS = 100
_MID_GREY = "#8a8a8a"  # it shows on both white and black
_HEAVY_TAIL = 20  # a range of this many interquartile ranges gets an asinh scale
_FLOAT32_DIGITS = 7


def training_curves(history: Sequence[Epoch]) -> Figure:
    """Draw a panel for each phase's loss, since they differ in scale, and one for the accuracy."""
    # In an ensemble's history, a phase is called MEMBER.PHASE.
    epochs_by_name: dict[str, list[Epoch]] = {}
    for epoch in history:
        epochs_by_name.setdefault(epoch["phase"], []).append(epoch)
    phases = list(dict.fromkeys(name.rpartition(".")[2] for name in epochs_by_name))
    has_accuracy = any("train_accuracy" in epoch for epoch in history)
    panels = len(phases) + 1 if has_accuracy else len(phases)

    # The layout is fixed, since solving for one takes as long as drawing.
    figure = Figure(figsize=(3.4 * panels, 3))
    layout = {"left": 0.22 / panels, "right": 1 - 0.04 / panels, "bottom": 0.16, "wspace": 0.33}
    loss_axes = list(figure.subplots(1, panels, squeeze=False, gridspec_kw=layout)[0])
    accuracy_axes = loss_axes.pop() if has_accuracy else None
    earlier_epochs: dict[str, float] = {}  # by member
    for name, epochs in epochs_by_name.items():
        member, _, phase = name.rpartition(".")
        numbers = np.array([epoch["epoch"] for epoch in epochs])
        offset = earlier_epochs.get(member, 0)
        _draw_curves(loss_axes[phases.index(phase)], numbers, epochs, "loss")
        if accuracy_axes:
            _draw_curves(accuracy_axes, offset + numbers, epochs, "accuracy")
        earlier_epochs[member] = offset + numbers[-1]

    for axes, phase in zip(loss_axes, phases, strict=True):
        axes.set(title=f"Phase: {phase}", xlabel="epoch", ylabel="loss")
    if accuracy_axes:
        accuracy_axes.set(title="All phases", xlabel="epoch", ylabel="accuracy")
    line_by_label = {line.get_label(): line for line in loss_axes[0].lines}
    loss_axes[0].legend(line_by_label.values(), line_by_label.keys())
    return figure


def _draw_curves(axes: Axes, numbers: np.ndarray, epochs: Sequence[Epoch], metric: str) -> None:
    """Draw a metric on the training and the validation data, over the epochs that have it."""
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    for split, colour in (("train", BLUE), ("val", ORANGE)):
        values = np.array([epoch.get(f"{split}_{metric}", np.nan) for epoch in epochs])
        is_known = ~np.isnan(values)
        if is_known.any():
            line = ".-" if is_known.sum() <= _MAX_EPOCHS_WITH_MARKERS else "-"
            axes.plot(numbers[is_known], values[is_known], line, color=colour, label=split)


def reliability_plot(reliability: Reliability, has_classes: bool, colour: str) -> Plot:
    """Return a reliability diagram, in which a larger dot holds more examples."""
    stated, observed, shares = reliability
    x_title, y_title = ("confidence", "accuracy") if has_classes else ("level", "coverage")
    bins = Series("", LineStyle(colour), stated, observed, radii=1.3 + 4.5 * np.sqrt(shares))
    x, y = Axis(x_title, 0, 1), Axis(y_title, 0, 1)
    return Plot("reliability", "Reliability", "legend", x, y, [bins], has_diagonal=True)


def against_truth_plot(split: RegressionOutputs, colour: str) -> Plot:
    """Return a plot of a sample of the predicted means against their targets, with error bars."""
    rows = slice(None, None, len(split) // _MAX_POINTS + 1)
    targets, means = split.labels[rows], split.mean[rows]
    bars = means + np.outer([-DRAWN_DEVIATIONS, DRAWN_DEVIATIONS], split.scores["spread"][rows])
    radii = np.full(len(means), 1.2)
    dots = Series("", LineStyle(colour), targets, means, interval=bars, kind="dots", radii=radii)
    x, y = Axis.around("true", [targets, means]), Axis.around("predicted", [targets, means])
    return Plot("predicted", "Predicted against true", "legend", x, y, [dots], has_diagonal=True)


def coverage_in_time_plot(
    split: RegressionOutputs, cal: RegressionOutputs, alpha: float, colour: str
) -> Plot | None:
    """Return the coverage of the fixed and the adaptive intervals by period, if there are dates."""
    adaptive = adaptive_terms(split, cal, alpha)
    if split.dates is None or not adaptive:
        return None
    fixed = conformal_terms(split, cal, alpha)
    if not fixed:  # too few rows set them, so they are endless
        return None
    times = split.dates.astype(float)
    count = int(np.clip(len(times) // _MIN_PERIOD_ROWS, 2, _MAX_PERIODS))
    periods = np.array_split(np.argsort(times, kind="stable"), count)

    def by_period(values: np.ndarray) -> np.ndarray:
        return np.array([values[rows].mean() for rows in periods])

    middles = by_period(times)
    fixed_coverage = by_period(fixed["coverage"])
    adaptive_coverage = by_period(adaptive["adaptive_coverage"])
    series = [
        Series("fixed", LineStyle(_MID_GREY), middles, fixed_coverage),
        Series("adaptive", LineStyle(colour), middles, adaptive_coverage),
    ]
    x = Axis.around("time", middles)
    if split.dates.dtype.kind == "M":
        x = replace(x, text=_date_text, max_ticks=3)
    y = Axis("coverage", min(0.5, fixed_coverage.min(), adaptive_coverage.min()), 1)
    return Plot("coverage_in_time", "Coverage over time", "legend", x, y, series)


def _date_text(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s").astype("datetime64[D]"))


def scores_plot(scores: Mapping[str, np.ndarray], title: str, colours: Sequence[str]) -> Plot:
    """Return a histogram of each set's scores. The first set is the familiar one."""
    all_scores = np.concatenate(list(scores.values()))
    scale = ScoreScale(next(iter(scores.values())), all_scores)
    edges = np.histogram_bin_edges(scale.forward(all_scores), _HISTOGRAM_BINS)
    histograms: list[Series] = []
    for (name, values), colour in zip(scores.items(), cycle(colours)):
        shares = np.histogram(scale.forward(values), edges)[0] / len(values)
        outline_x, outline_y = np.repeat(edges, 2), np.pad(np.repeat(shares, 2), 1)
        histogram = Series(name, LineStyle(colour), outline_x, outline_y)
        histograms.append(histogram._replace(kind="unknown" if histograms else "known"))
    x = replace(Axis.around(scale.label(title), edges), text=scale.tick_text)
    y = Axis("share of the set", 0, 1.05 * max(np.max(series.y) for series in histograms))
    return Plot("scores", "Scores in and out of distribution", "legend", x, y, histograms)


class ScoreScale:
    """The scale that a score is drawn on: linear, or asinh if it has a heavy tail.

    Outliers, such as the densities far from the data, would squeeze the other values together. The
    asinh scale is linear over the interquartile range of the `typical` values.
    """

    def __init__(self, typical: np.ndarray, everything: np.ndarray) -> None:
        lower_quartile, self.centre, upper_quartile = np.quantile(typical, [0.25, 0.5, 0.75])
        self.range = float(np.ptp(everything))
        self.unit = upper_quartile - lower_quartile
        if not self.unit:  # most of the typical values are equal
            self.unit = 1e-9 * self.range
        # Bounded scores such as the entropy have a range under 10, and read best as they are.
        self.is_compressed = self.range > max(_HEAVY_TAIL * self.unit, 10)

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Return the positions of scores on this scale."""
        return np.arcsinh((values - self.centre) / self.unit) if self.is_compressed else values

    def tick_text(self, position: float) -> str:
        """Write the score at a position, with three digits or enough to tell it from the next."""
        if self.is_compressed:
            value = self.centre + self.unit * np.sinh(position)
            tick_distance = self.unit * np.cosh(position) / 2
        else:
            value, tick_distance = position, self.range / 10
        needed = _exponent(value) - _exponent(tick_distance) + 1
        digits = min(max(needed, 3), _FLOAT32_DIGITS)
        rounded = float(f"{value:.{digits}g}")
        text = f"{rounded:.{max(digits, 6)}g}"  # so that up to six digits go without an exponent
        return text.replace("e+0", "e").replace("e+", "e")

    def label(self, score: str) -> str:
        return f"{score_label(score)}, asinh scale" if self.is_compressed else score_label(score)


def _exponent(value: float) -> int:
    """Return the power of ten of a number's first digit, which is 0 for 0."""
    return Decimal(float(value)).adjusted()
