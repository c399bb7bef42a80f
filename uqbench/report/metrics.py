"""The columns of a leaderboard, and what each means."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uqbench.core.options import Options, Positive
from uqbench.core.roles import title_of
from uqbench.metrics.classes import COVERAGE, RECALL

# Each topic is a table of its own, in this order.
MAIN, DETECTION, CLASSES = "Probabilities and deferral", "OOD detection", "Rare classes"
SHIFT, CONFORMAL, COST = "Shifted inputs", "Conformal sets", "Cost"
DEFERRAL = "Deferral with a guarantee"
TOPICS = (MAIN, DETECTION, DEFERRAL, CLASSES, SHIFT, CONFORMAL, COST)
_DECIMALS, _MOST_DECIMALS = 4, 6


class Metric(NamedTuple):
    name: str
    title: str
    about: str
    topic: str = MAIN
    larger_is_better: bool = False
    is_fraction: bool = False
    target: float | None = None  # of a figure that is to be met, and so is not ranked
    is_ceiling: bool = False  # whether anything under the target will do

    @property
    def is_cost(self) -> bool:
        return self.topic == COST

    @property
    def is_ranked(self) -> bool:
        return not self.is_cost and self.target is None

    @property
    def direction(self) -> str:
        if self.target is not None:
            return f"{'at most' if self.is_ceiling else 'aims at'} {self.target:g}"
        return f"{'higher' if self.larger_is_better else 'lower'} is better"

    def loss(self, value: float) -> float:
        """The value, turned so that smaller is better."""
        return -value if self.larger_is_better else value

    def text(self, value: float, sign: str = "") -> str:
        """Four decimals, or more where they would hide how far a value is from 0 or from 1."""
        if self.is_cost:
            if abs(value) >= 100 or not value:
                return f"{value:{sign},.0f}"
            return np.format_float_positional(value, 3, fractional=False, sign=bool(sign), trim="-")
        if not abs(value) < 100 or 1e-12 < abs(value) < 10.0 ** (1 - _MOST_DECIMALS):
            return f"{value:{sign}.{3 if abs(value) > 1 else 2}g}"
        distance = min(abs(value), abs(1 - value) if self.is_fraction else 1)
        decimals = 1 - math.floor(math.log10(distance)) if distance > 1e-12 else 0
        return f"{value:{sign}.{min(max(decimals, _DECIMALS), _MOST_DECIMALS)}f}"


def _share(name: str, title: str, about: str, topic: str) -> Metric:
    return Metric(name, title, about, topic, larger_is_better=True, is_fraction=True)


ACCURACY = _share(
    "accuracy", "Accuracy", "The share of examples whose likeliest class is right.", MAIN
)
NLL = Metric(
    "nll",
    "NLL",
    "Negative log-likelihood, or log loss: how surprised the method is by the true classes. It "
    "rewards being right, and being honest about it.",
)
BRIER = Metric(
    "brier",
    "Brier",
    "The squared error of the probabilities. It minds a confident mistake less than NLL does.",
)
ECE = Metric(
    "ece",
    "ECE",
    "Expected calibration error: how far the stated confidence is from the real accuracy. A "
    "method can be calibrated and still useless.",
    is_fraction=True,
)
AURC = Metric(
    "aurc",
    "AURC",
    "Area under the risk-coverage curve: the mean error rate among the cases that are kept, as the "
    "least confident ones are deferred to a person.",
    is_fraction=True,
)
MEAN_AUROC = _share("mean_auroc", "Mean AUROC", "The mean over all OOD sets.", DETECTION)
TRAIN = Metric(
    "train_seconds", "Train s", "Seconds to train. A shared network counts in full for each.", COST
)
FIT = Metric("fit_seconds", "Fit s", "Seconds of further fitting, after training.", COST)
LATENCY = Metric("latency_ms", "ms/input", "Milliseconds to predict one input, in a batch.", COST)
PARAMETERS = Metric("parameters", "Parameters", "The number of network weights.", COST)
QUALITY = (ACCURACY, NLL, BRIER, ECE, AURC)
COSTS = (TRAIN, FIT, LATENCY, PARAMETERS)

_ABOUT_CLASSES = {
    "class_auroc": ("Class AUROC", "How well the probabilities rank a class above the rest."),
    "average_precision": ("Avg. precision", "How pure the top of that ranking is."),
    "balanced_accuracy": ("Balanced acc.", "Accuracy, with every class counting the same."),
}


def about_classes(name: str) -> Metric | None:
    """The metric of this name, if it is one of those for imbalanced classes."""
    if name.startswith(RECALL):
        own = name.removeprefix(RECALL)
        return _share(
            name, f"Recall {own}", f"The share of the class {own} that is found.", CLASSES
        )
    return _share(name, *_ABOUT_CLASSES[name], CLASSES) if name in _ABOUT_CLASSES else None


def auroc_on(ood_split: str) -> Metric:
    name = title_of(ood_split)
    what = "classes that were held out of training" if name == "holdout" else f"the set {name}"
    about = (
        f"How often an unfamiliar input, from {what}, gets a higher OOD score than a familiar "
        "one. 1 is perfect and 0.5 is chance."
    )
    return _share(f"auroc_{name}", f"AUROC {name}", about, DETECTION)


def auroc_of_group(name: str, members: list[str]) -> Metric:
    about = f"The mean over the {name} OOD sets: {', '.join(members)}."
    return _share(f"auroc_{name}", f"AUROC {name}", about, DETECTION)


def under_shift(metric: Metric, test_set: str | None) -> Metric:
    """On a further test set, or else the mean over all corruptions and their levels."""
    name = f"{metric.name}_shifted_{test_set}" if test_set else f"{metric.name}_shift"
    where = f"on the further test set {test_set}" if test_set else "over all corrupted copies"
    title, about = f"{metric.title} {test_set or 'shift'}", f"{metric.title} {where}."
    return metric._replace(name=name, title=title, about=about, topic=SHIFT)


def deferral(max_error: float) -> tuple[Metric, Metric]:
    """The share of the cases that is kept, and the error among them."""
    level = f"{100 * max_error:g}%"
    kept = (
        "The share of the cases that need not go to a person, if the error among them must be at "
        f"most {level} with 95% confidence."
    )
    error = Metric("kept_error", "Error kept", "The error among them.", DEFERRAL, is_fraction=True)
    return (
        _share("kept_share", f"Kept at {level}", kept, DEFERRAL),
        error._replace(target=max_error, is_ceiling=True),
    )


def coverage_of(own: str, alpha: float) -> Metric:
    about = f"The share of the class {own} whose conformal set holds it."
    metric = _share(COVERAGE + own, f"Coverage {own}", about, CLASSES)
    return metric._replace(target=round(1 - alpha, 9))


def conformal(alpha: float, per_class: bool = False) -> tuple[Metric, Metric]:
    """The size of the sets, and their coverage."""
    level, each = f"{100 * (1 - alpha):g}%", " per class" * per_class
    size = f"The mean number of classes in a set that holds the true one {level} of the time{each}."
    cover = "The share of those sets that do hold it."
    return (
        Metric("lac_set_size", f"Set size at {level}{each}", size, CONFORMAL),
        _share("lac_coverage", "Coverage", cover, CONFORMAL)._replace(target=round(1 - alpha, 9)),
    )


@dataclass(frozen=True, kw_only=True)
class Margins(Options):
    """For each kind of metric, the largest gap that does not matter in practice."""

    accuracy: Positive = 0.005
    nll: Positive = 0.01
    brier: Positive = 0.005
    ece: Positive = 0.01
    aurc: Positive = 0.001
    auroc: Positive = 0.01
    other: Positive = 0.01

    def of(self, metric: Metric) -> float:
        kind = "auroc" if metric.topic == DETECTION else metric.name.partition("_")[0]
        return float(vars(self).get(kind, self.other))
