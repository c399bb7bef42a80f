"""Training curves, reliability diagrams and score histograms."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from uqbench.figures.style import COLOURS, score_label
from uqbench.metrics.calibration import ece
from uqbench.metrics.outputs import Outputs, SplitOutputs
from uqbench.metrics.suites import suite_of

_HISTOGRAM_BINS = 50
_HEAVY_TAIL = 20  # the range, in interquartile ranges of the first set
_FLOAT32_DIGITS = 7


def training_curves(history: Sequence[Mapping[str, Any]]) -> Figure:
    """A panel for each phase's loss, since they differ in scale, and one for accuracy."""
    runs: dict[str, list[Mapping[str, Any]]] = {}
    for epoch in history:
        runs.setdefault(epoch["phase"], []).append(epoch)
    phases = list(dict.fromkeys(name.rpartition(".")[2] for name in runs))
    count = len(phases) + any("train_accuracy" in epoch for epoch in history)
    figure = Figure(figsize=(3.3 * count, 3))
    loss_axes = list(figure.subplots(1, count, squeeze=False)[0])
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
        if f"{split}_{what}" in epochs[0]:
            values = [epoch[f"{split}_{what}"] for epoch in epochs]
            axes.plot(steps, values, ".-" if len(steps) < 30 else "-", color=colour, label=split)


def reliability_diagram(outputs: Outputs, bins: int) -> Figure:
    stated, observed, share = suite_of(outputs).reliability(
        outputs.confidence, outputs.losses, bins
    )
    figure = Figure(figsize=(4.2, 3.9))
    axes = figure.subplots(subplot_kw={"xlim": (0, 1.03), "ylim": (0, 1.03)})
    if isinstance(outputs, SplitOutputs):
        title = f"Reliability: ECE {ece(outputs.confidence, outputs.correct, bins):.4f}"
        axes.set(title=f"{title} with {bins} bins", xlabel="mean confidence", ylabel="accuracy")
        label = "bins (larger holds more)"
    else:
        axes.set(title="Calibration", xlabel="level", ylabel="share of the targets inside")
        label = "the method's own intervals"
    axes.plot([0, 1], [0, 1], "--", color=COLOURS[-1], label="perfect calibration")
    axes.plot(stated, observed, color=COLOURS[0], linewidth=1)
    sizes = 10 + 150 * np.sqrt(share)
    axes.scatter(stated, observed, sizes, color=COLOURS[0], label=label, clip_on=False)
    axes.legend(loc="upper left", markerscale=0.6)
    return figure


def score_histograms(scores: Mapping[str, np.ndarray], score: str) -> Figure:
    scale, edges, shares = binned_scores(list(scores.values()), _HISTOGRAM_BINS)
    figure = Figure(figsize=(5.6, 3.4))
    axes = figure.subplots()
    for name, heights, colour in zip(scores, shares, cycle(COLOURS)):
        axes.stairs(heights, edges, fill=True, color=colour, alpha=0.55, label=name)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(scale.formatter())
    axes.set(xlabel=scale.label(score), ylabel="share of the set")
    axes.set_title("Scores in and out of distribution")
    figure.legend(loc="outside lower center", ncols=min(len(scores), 3))
    return figure


def binned_scores(sets: list[np.ndarray], bins: int) -> tuple["ScoreScale", np.ndarray, np.ndarray]:
    """A scale that suits the first set, the bins' edges on it, and each set's share in each bin."""
    scale = ScoreScale(sets[0], np.concatenate(sets))
    edges = np.histogram_bin_edges(scale.forward(np.concatenate(sets)), bins)
    shares = [np.histogram(scale.forward(values), edges)[0] / len(values) for values in sets]
    return scale, edges, np.array(shares)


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

    def formatter(self) -> FuncFormatter:
        return FuncFormatter(lambda place, _: self.tick_text(place))

    def label(self, score: str) -> str:
        return score_label(score) + (", asinh scale" if self.is_compressed else "")
