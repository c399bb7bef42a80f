"""Figures of forecasts: the band over a single input, and predicted against true."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from uqbench.figures.style import COLOURS
from uqbench.metrics.outputs import SplitForecasts

_POINTS = 500
_SPREADS = 2


def band(arrays: Mapping[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(6.4, 3.6))
    axes = figure.subplots()
    x, mean, targets = arrays["line_x"], arrays["line_mean"], arrays["point_labels"]
    for score, label in (("spread", "two spreads"), ("aleatoric", "of which noise")):
        if (size := arrays.get(f"line_score_{score}")) is not None:
            reach = _SPREADS * np.minimum(size, arrays["line_score_spread"])
            colour = COLOURS[5 if score == "spread" else 0]
            axes.fill_between(
                x, mean - reach, mean + reach, color=colour, alpha=0.3, lw=0, label=label
            )
    axes.plot(arrays["points"][:, 0], targets, ".", markersize=2, color=COLOURS[6], alpha=0.6)
    axes.plot(x, mean, color=COLOURS[4], linewidth=1.2, label="mean")
    margin = np.ptp(targets) or 1  # a band may grow without bound
    axes.set(xlim=x[[0, -1]], ylim=(targets.min() - margin, targets.max() + margin))
    axes.set(xlabel="input", ylabel="target")
    axes.legend(loc="upper center", ncols=3, fontsize=8)
    return figure


def against_truth(known: SplitForecasts) -> Figure:
    rows = slice(None, None, len(known) // _POINTS + 1)
    truth, mean = known.labels[rows], known.mean[rows]
    reach = _SPREADS * known.scores["spread"][rows]
    figure = Figure(figsize=(4.2, 3.9))
    axes = figure.subplots()
    axes.plot(truth, mean, ".", markersize=3, color=COLOURS[0])
    axes.plot(*[[truth.min(), truth.max()]] * 2, "--", color=COLOURS[-1])
    axes.set(xlabel="true", ylabel="predicted", ylim=axes.get_ylim())
    axes.vlines(truth, mean - reach, mean + reach, color=COLOURS[5], alpha=0.3, lw=0.8, zorder=1)
    axes.set_title("Predicted against true, with two spreads")
    return figure
