"""The README's table and picture of what wins on which kind of data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from scripts import cifar
from scripts.pages import table
from scripts.showcases import CORE
from scripts.suite_runs import CHOOSE, on_all_rows
from uqbench.figures.style import BLUE, GREY, VERMILION, house_style
from uqbench.reporting.metrics import Margins
from uqbench.reporting.overall import Gain, OverallRanking, overall_rankings
from uqbench.reporting.split_metrics import SplitMetrics
from uqbench.results.labels import Label

_DRAWN = (CHOOSE, "ensemble", *CORE)
_COLOURS = {"better": BLUE, "not shown to differ": GREY, "worse": VERMILION}
_CIFAR_COLUMNS = {
    "accuracy": "accuracy",
    "nll": "nll",
    "auroc_near": "auroc_near",
    "auroc_far": "auroc_mnist",
}


class Kind(NamedTuple):
    """A kind of data, with each row's gain over the plain network for three goals."""

    title: str
    nll: Mapping[str, Gain]
    near: Mapping[str, Gain]
    far: Mapping[str, Gain]

    @classmethod
    def from_rankings(cls, title: str, rankings: Sequence[OverallRanking]) -> "Kind":
        nll, near, far = map(fair_gains, rankings[:3])
        return cls(title, nll, near, far)


def fair_gains(ranking: OverallRanking) -> dict[str, Gain]:
    """Return each row's gain over the plain network that is given the same examples."""
    all_rows = on_all_rows(ranking.baseline)
    gains = {}
    for label in ranking.labels:
        gain = ranking.gain(label, all_rows if label == CHOOSE else ranking.baseline)
        if gain and label != all_rows:
            gains[label] = gain
    return gains


def cifar_rankings(kept: Sequence[cifar.Figures]) -> list[OverallRanking]:
    """Rank the rows that learn from CIFAR-10's clean labels alone, with seeds for data sets.

    An interval then covers the luck of training. The ensemble is compared with each of its members.
    """
    labels = {row.label for row in cifar.ROWS if row not in (cifar.FROZEN, *cifar.NOISY)}
    plain_seeds = [figures["seed"] for figures in kept if figures["label"] == "softmax"]
    results = []
    for figures in kept:
        label = figures["label"]
        if label in labels:
            values = {name: float(figures[column]) for name, column in _CIFAR_COLUMNS.items()}
            seeds = plain_seeds if label == "ensemble" else [figures["seed"]]
            results += [SplitMetrics(seed, "", 0, Label((label,)), values) for seed in seeds]
    return overall_rankings(results, Margins())


def winners(kinds: Sequence[Kind]) -> str:
    """Tabulate the row with the largest gain for each kind and goal, and DDU's gain beside them."""
    rows = [
        [kind.title, *map(_winner, (kind.nll, kind.near, kind.far)), str(kind.near.get("ddu", ""))]
        for kind in kinds
    ]
    header = ["data", "best probabilities", "best on near OOD", "best on far OOD"]
    return table([*header, "`ddu` on near OOD"], rows)


def _winner(gains: Mapping[str, Gain]) -> str:
    best = max(gains, key=lambda label: gains[label].mean, default=None)
    if best is None or gains[best].mean <= 0:
        return "the plain network"
    return f"`{best}` {gains[best]}"


def draw(kinds: Sequence[Kind], file: Path) -> None:
    """Draw the gains in NLL and on near OOD sets, with a column for each kind of data."""
    with house_style():
        figure = Figure(figsize=(9, 4.3), layout="constrained")
        goals = {
            "Better probabilities: per cent less NLL than a plain network": [k.nll for k in kinds],
            "Noticing unfamiliar inputs: points more AUROC on near OOD": [k.near for k in kinds],
        }
        for strip, (goal, gains) in zip(figure.subfigures(2), goals.items(), strict=True):
            strip.suptitle(goal, x=0.01, ha="left", fontsize=10, fontweight="bold")
            panels = strip.subplots(1, len(kinds), sharex=True, sharey=True, squeeze=False)[0]
            for axes, kind, of_kind in zip(panels, kinds, gains, strict=True):
                axes.set_title(kind.title, fontsize=9)
                _draw_gains(axes, of_kind)
        key = [Line2D([], [], color=colour, marker="o") for colour in _COLOURS.values()]
        figure.legend(key, list(_COLOURS), loc="outside lower center", ncols=len(key))
        figure.savefig(file)


def _draw_gains(axes: Axes, gains: Mapping[str, Gain]) -> None:
    axes.axvline(0, color="black", linewidth=0.6)
    for y, label in enumerate(_DRAWN):
        if gain := gains.get(label):
            colour = _COLOURS[_verdict(gain)]
            axes.hlines(y, gain.low, gain.high, color=colour)
            axes.plot(gain.mean, y, "o", color=colour, markersize=4)
    axes.set_yticks(range(len(_DRAWN)), _DRAWN)
    axes.set_ylim(len(_DRAWN) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _verdict(gain: Gain) -> str:
    if gain.low > 0:
        return "better"
    return "worse" if gain.high < 0 else "not shown to differ"
