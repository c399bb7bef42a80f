"""The columns of a leaderboard, and what each means."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from uqbench.core.options import Options, Positive
from uqbench.core.roles import title_of
from uqbench.metrics.classes import COVERAGE, PRECISION, RECALL

# Each topic is a table of its own, in this order.
MAIN, DETECTION, CLASSES = "Probabilities and deferral", "OOD detection", "Rare classes"
SHIFT, CONFORMAL, COST = "Shifted inputs", "Conformal sets", "Cost"
DEFERRAL, INTERVALS = "Deferral with a guarantee", "Intervals"
TOPICS = (MAIN, INTERVALS, DETECTION, DEFERRAL, CLASSES, SHIFT, CONFORMAL, COST)
DECISION_COST = "cost"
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
    is_signed: bool = False  # whether it can be negative
    has_unit: bool = False  # the target's, so that its margin is a share of the best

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

    def largest(self, n_classes: int) -> float:
        """The most that it can be."""
        if self.is_fraction:
            return 1.0
        if self.topic == CONFORMAL:  # the size of a set
            return float(n_classes)
        return 2.0 if self.name == BRIER.name else math.inf

    def loss(self, value: Any) -> Any:
        """The value, turned so that smaller is better."""
        return -value if self.larger_is_better else value

    def text(self, value: float, sign: str = "") -> str:
        """Four decimals, or more where they would hide how far a value is from 0 or from 1."""
        if self.is_cost:
            if abs(value) >= 100 or not value:
                return f"{value:{sign},.0f}"
            return np.format_float_positional(value, 3, fractional=False, sign=bool(sign), trim="-")
        if self.has_unit and math.isfinite(value) and 1e-4 < abs(value) < 1e9:
            return f"{value:{sign}.{max(3 - math.floor(math.log10(abs(value))), 0)}f}"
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
RMSE = Metric("rmse", "RMSE", "The root mean squared error of the mean.", has_unit=True)
MAE = Metric("mae", "MAE", "Its mean absolute error.", has_unit=True)
TARGET_NLL = Metric(
    "nll",
    "NLL",
    "Negative log-likelihood: how surprised the method is by the true values. One confident miss "
    "can dominate it. A method that gives only quantiles has none.",
    is_signed=True,
)
CRPS = Metric(
    "crps",
    "CRPS",
    "Continuous ranked probability score: an absolute error for a whole distribution. It rewards "
    "being close, and being honest about the spread.",
    has_unit=True,
)
CALIBRATION = Metric(
    "calibration_error",
    "Calibration",
    "How far the share of targets inside an interval is from its stated level, on average over "
    "all levels. A method can be calibrated and still useless.",
    is_fraction=True,
)
TARGET_AURC = Metric(
    "aurc",
    "AURC",
    "Area under the risk-coverage curve: the mean absolute error of the cases that are kept, as "
    "the least certain ones are deferred to a person.",
    has_unit=True,
)


class Lineup(NamedTuple):
    """A task's leaderboard: its first columns, and which of them serves each purpose."""

    quality: tuple[Metric, ...]
    main: Metric  # sorts the rows, and judges the goal `probabilities`
    deferral: Metric
    plain: Metric  # of the point prediction
    error: Metric  # the same as a mean loss, which deferring at random would leave as it is
    calibration: Metric
    baseline: str

    def judged_by(self, metric: Metric) -> "Lineup":
        return self._replace(quality=(metric, *self.quality), main=metric)


OF_CLASSES = Lineup(
    (ACCURACY, NLL, BRIER, ECE, AURC), NLL, AURC, ACCURACY, ACCURACY, ECE, "softmax"
)
OF_A_TARGET = Lineup(
    (RMSE, MAE, TARGET_NLL, CRPS, CALIBRATION, TARGET_AURC),
    CRPS,
    TARGET_AURC,
    RMSE,
    MAE,
    CALIBRATION,
    "gaussian",
)
COSTS = (TRAIN, FIT, LATENCY, PARAMETERS)

_ABOUT_CLASSES = {
    "class_auroc": ("Class AUROC", "How well the probabilities rank a class above the rest."),
    "average_precision": ("Avg. precision", "How pure the top of that ranking is."),
    "balanced_accuracy": ("Balanced acc.", "Accuracy, with every class counting the same."),
}


def about_classes(name: str) -> Metric | None:
    """The metric of this name, if it is one of those for imbalanced classes."""
    if name.startswith(RECALL):
        label = name.removeprefix(RECALL)
        return _share(
            name, f"Recall {label}", f"The share of the class {label} that is found.", CLASSES
        )
    if name.startswith(PRECISION):
        label = name.removeprefix(PRECISION)
        about = f"The share of the answers {label} that are right."
        return _share(name, f"Precision {label}", about, CLASSES)
    return _share(name, *_ABOUT_CLASSES[name], CLASSES) if name in _ABOUT_CLASSES else None


def any_metric(name: str, known: Iterable[Metric] = ()) -> Metric:
    """For a table of stored figures, which may have no column on a leaderboard."""
    if found := next((metric for metric in known if metric.name == name), about_classes(name)):
        return found
    kind, _, rest = name.partition("_")
    if kind in ("auroc", "aupr", "fpr95"):
        title = f"{kind.upper()} {rest}".strip()
        return Metric(name, title, "", DETECTION, kind != "fpr95", is_fraction=True)
    is_gain = any(word in name for word in ("accuracy", "coverage", "spearman", "kept_share"))
    return Metric(name, name.replace("_", " "), "", larger_is_better=is_gain, has_unit=True)


_OOD_SETS = {
    "holdout": "classes that were held out of training",
    "range": "a part of one column's values that was held out of training",
    "wrong_unit": "test rows with one number ten times too large",
    "shuffled": "test rows whose columns were shuffled",
    "far": "a set that lies far from all training examples",
}


def auroc_on(ood_split: str) -> Metric:
    name = title_of(ood_split)
    what = _OOD_SETS.get(name, f"the set {name}")
    about = (
        f"How often an unfamiliar input, from {what}, gets a higher OOD score than a familiar "
        "one. 1 is perfect and 0.5 is chance."
    )
    return _share(f"auroc_{name}", f"AUROC {name}", about, DETECTION)


def auroc_of_group(name: str, members: list[str]) -> Metric:
    how = "resemble the training data" if name == "near" else "are of another kind"
    about = f"The mean over the {name} OOD sets, which {how}: {', '.join(members)}."
    return _share(f"auroc_{name}", f"AUROC {name}", about, DETECTION)


def under_shift(metric: Metric, test_set: str | None) -> Metric:
    """On a further test set, or else the mean over all corruptions and their levels."""
    name = f"{metric.name}_shifted_{test_set}" if test_set else f"{metric.name}_shift"
    where = f"on the further test set {test_set}" if test_set else "over all corrupted copies"
    title, about = f"{metric.title} {test_set or 'shift'}", f"{metric.title} {where}."
    return metric._replace(name=name, title=title, about=about, topic=SHIFT)


def intervals(alpha: float) -> list[Metric]:
    """The conformal intervals' score, width and coverage, and the coverage before correction."""
    level, target = f"{100 * (1 - alpha):g}%", round(1 - alpha, 9)
    score = f"The width of the conformal {level} interval, plus {2 / alpha:g} times any miss."
    raw = "The same for the method's own intervals, without the conformal correction."
    shares = [
        ("coverage", "Coverage", "The share of targets that it holds."),
        ("raw_coverage", "Own coverage", raw),
    ]
    return [
        Metric("interval_score", "Interval score", score, INTERVALS, has_unit=True),
        Metric("width", f"Width at {level}", "Its mean width.", INTERVALS, has_unit=True),
        *(_share(*each, INTERVALS)._replace(target=target) for each in shares),
    ]


def adaptive(alpha: float) -> list[Metric]:
    """The width and coverage of the intervals that adapt in time."""
    about = "The mean width of intervals that adapt as each earlier label arrives."
    covers = _share("adaptive_coverage", "Adaptive coverage", "Their coverage.", INTERVALS)
    width = Metric("adaptive_width", "Adaptive width", about, INTERVALS, has_unit=True)
    return [width, covers._replace(target=round(1 - alpha, 9))]


def cost_of(prices: Mapping[str, Any]) -> Metric:
    rows = "; ".join(", ".join(f"{cost:g}" for cost in row) for row in prices["matrix"])
    about = f"The mean cost of the decisions. By true class and decision, a case costs {rows}."
    about += "" if prices["review"] is None else f" A review costs {prices['review']:g}."
    return Metric(DECISION_COST, "Cost per case", about, has_unit=True)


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


def coverage_of(label: str, alpha: float) -> Metric:
    about = f"The share of the class {label} whose conformal set holds it."
    metric = _share(COVERAGE + label, f"Coverage {label}", about, CLASSES)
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
    relative: Positive = 0.02  # for metrics in a target's units, as a share of the best

    def of(self, metric: Metric, best: float = 1.0) -> float:
        margin = float(getattr(self, self.name_for(metric)))
        return (float(f"{margin * abs(best):.2g}") or margin) if metric.has_unit else margin

    def name_for(self, metric: Metric) -> str:
        if metric.has_unit:
            return "relative"
        kind = "auroc" if metric.topic == DETECTION else metric.name.partition("_")[0]
        return kind if kind in vars(self) else "other"
