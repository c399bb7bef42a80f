"""The metrics that a leaderboard can show: their titles, meanings, ranges and margins."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from uqbench.core.options import Options, Positive
from uqbench.core.roles import Role, split_title
from uqbench.metrics.custom import column_name
from uqbench.metrics.per_class import COVERAGE, PRECISION, RECALL
from uqbench.metrics.ranking import SCOD_AURC
from uqbench.metrics.raters import AGREEMENT, CEILING
from uqbench.metrics.scoring import shifted_name
from uqbench.metrics.settings import Costs
from uqbench.results.record import StoredMetric

MAIN = "Probabilities and deferral"
INTERVALS = "Intervals"
DETECTION = "OOD detection"
DEFERRAL = "Deferral with a guarantee"
CLASSES = "Rare classes"
RATERS = "Agreement with raters"
SHIFT = "Shifted inputs"
CONFORMAL = "Conformal sets"
RESOURCES = "Cost"
CALIBRATION_DETAIL = "Calibration"
SCOD = "Errors and OOD inputs together"
CUSTOM = "Your own metrics"
# Each topic is a table of its own, in this order.
TOPICS = (
    MAIN, INTERVALS, DETECTION, CUSTOM, DEFERRAL, CLASSES, RATERS, SHIFT, CALIBRATION_DETAIL, SCOD,
    CONFORMAL, RESOURCES,
)  # fmt: skip
DETAILED_TOPICS = (CALIBRATION_DETAIL, SCOD, CONFORMAL)  # a first look does without them

DECISION_COST = "cost"
_MIN_DECIMALS = 4
_MAX_DECIMALS = 6
_ZERO = 1e-12  # anything smaller is rounding

Values = TypeVar("Values", float, np.ndarray)


class Metric(NamedTuple):
    """A column of a leaderboard."""

    name: str  # as in results.csv
    title: str
    description: str
    topic: str = MAIN
    larger_is_better: bool = False
    is_fraction: bool = False
    target: float | None = None  # a metric that has a target is to meet it, and is not ranked
    is_upper_limit: bool = False  # whether any value under the target will do
    is_signed: bool = False  # whether it can be negative
    has_unit: bool = False  # whether it is in the data's units, so that its margin is relative
    describes_data: bool = False  # whether it is a fact of the data, and the same for every row
    bounds: tuple[float, float] | None = None  # where the fields above do not imply them

    @property
    def is_resource(self) -> bool:
        """Whether it measures time or size, and not quality."""
        return self.topic == RESOURCES

    @property
    def is_ranked(self) -> bool:
        return not self.is_resource and not self.describes_data and self.target is None

    @property
    def perfect(self) -> float:
        """The best value that it can have, unless it is signed."""
        return 1.0 if self.larger_is_better else 0.0

    @property
    def direction(self) -> str:
        """A phrase that says which values are good."""
        if self.target is None:
            return "higher is better" if self.larger_is_better else "lower is better"
        return f"at most {self.target:g}" if self.is_upper_limit else f"aims at {self.target:g}"

    def limits(self, n_classes: int) -> tuple[float, float]:
        """Return the least and the greatest value that it can take."""
        floor, ceiling = self.bounds or (-math.inf if self.is_signed else 0, math.inf)
        if self.is_fraction:
            return floor, 1
        return floor, n_classes if self.topic == CONFORMAL else ceiling  # the size of a set

    def loss(self, value: Values) -> Values:
        """Return the value with the sign that makes smaller better."""
        return -value if self.larger_is_better else value

    def text(self, value: float, sign: str = "") -> str:
        """Format a value with four decimals, or more where they hide its distance from 0 or 1.

        With `sign="+"`, a positive value shows its sign.
        """
        size = abs(value)
        if self.is_resource:
            if size >= 100 or not value:
                return f"{value:{sign},.0f}"
            return np.format_float_positional(value, 3, fractional=False, sign=bool(sign), trim="-")
        if self.has_unit and 1e-4 < size < 1e9:  # four significant digits
            decimals = max(3 - math.floor(math.log10(size)), 0)
            return f"{value:{sign}.{decimals}f}"
        is_tiny = _ZERO < size < 10.0 ** (1 - _MAX_DECIMALS)
        if is_tiny or size >= 100 or math.isnan(value):
            digits = 3 if size > 1 else 2
            return f"{value:{sign}.{digits}g}"
        distance = min(size, abs(1 - value) if self.is_fraction else 1)
        decimals = 1 - math.floor(math.log10(distance)) if distance > _ZERO else 0
        decimals = min(max(decimals, _MIN_DECIMALS), _MAX_DECIMALS)
        return f"{value:{sign}.{decimals}f}"


def _fraction_metric(name: str, title: str, description: str, topic: str) -> Metric:
    """Return a metric between 0 and 1, of which more is better."""
    return Metric(name, title, description, topic, larger_is_better=True, is_fraction=True)


ACCURACY = _fraction_metric(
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
    bounds=(0, 2),
)
ECE = Metric(
    "ece",
    "ECE",
    "Expected calibration error: how far the stated confidence is from the real accuracy. A "
    "method can be calibrated and still useless.",
    is_fraction=True,
)
SMOOTH_ECE = Metric(
    "smooth_ece",
    "Smooth ECE",
    "The gap between confidence and accuracy, like the ECE, but smoothed in place of binned.",
    CALIBRATION_DETAIL,
    is_fraction=True,
)
CLASSWISE_ECE = Metric(
    "classwise_ece",
    "Classwise ECE",
    "The ECE of each class's own probability, averaged. It is small if there are many classes.",
    CALIBRATION_DETAIL,
    is_fraction=True,
)
AURC = Metric(
    "aurc",
    "AURC",
    "Area under the risk-coverage curve: the mean error rate among the cases that are kept, as the "
    "least confident ones are deferred to a person.",
    is_fraction=True,
)
MEAN_AUROC = _fraction_metric("mean_auroc", "Mean AUROC", "The mean over all OOD sets.", DETECTION)
RATER_AGREEMENT = Metric(
    AGREEMENT,
    "Agreement",
    "Spearman's correlation of a method's aleatoric score with how much the raters disagree. The "
    "score is its expected entropy, or its entropy if it has none. 0 is chance.",
    RATERS,
    larger_is_better=True,
    is_signed=True,
    bounds=(-1, 1),
)
RATER_CEILING = Metric(
    CEILING,
    "Ceiling",
    "What a model that knew each example's true probabilities would reach, since a few votes are "
    "noisy. It is estimated from the votes, and only roughly with fewer than five raters.",
    RATERS,
    larger_is_better=True,
    is_signed=True,
    describes_data=True,
)
TRAIN = Metric(
    "train_seconds",
    "Train s",
    "Seconds to train. A shared network counts in full for each.",
    RESOURCES,
)
FIT = Metric("fit_seconds", "Fit s", "Seconds of further fitting, after training.", RESOURCES)
LATENCY = Metric(
    "latency_ms", "ms/input", "Milliseconds to predict one input, in a batch.", RESOURCES
)
PARAMETERS = Metric("parameters", "Parameters", "The number of network weights.", RESOURCES)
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


class TaskMetrics(NamedTuple):
    """The first columns of a task's leaderboard, and the metric that serves each purpose."""

    quality: tuple[Metric, ...]
    main: Metric  # sorts the rows, and judges the goal `probabilities`
    deferral: Metric  # judges the goal `deferral`
    point: Metric  # judges the point prediction
    random_deferral: Metric  # whose distance from perfect is the AURC of deferring at random
    calibration: Metric
    baseline: str  # the method that the others are tested against

    def judged_by(self, metric: Metric) -> "TaskMetrics":
        """Return these metrics with `metric` as the first column and the main one."""
        return self._replace(quality=(metric, *self.quality), main=metric)


CLASSIFICATION = TaskMetrics(
    quality=(ACCURACY, NLL, BRIER, ECE, AURC),
    main=NLL,
    deferral=AURC,
    point=ACCURACY,
    random_deferral=ACCURACY,
    calibration=ECE,
    baseline="softmax",
)
REGRESSION = TaskMetrics(
    quality=(RMSE, MAE, TARGET_NLL, CRPS, CALIBRATION, TARGET_AURC),
    main=CRPS,
    deferral=TARGET_AURC,
    point=RMSE,
    random_deferral=MAE,
    calibration=CALIBRATION,
    baseline="gaussian",
)
RESOURCE_METRICS = (TRAIN, FIT, LATENCY, PARAMETERS)

_IMBALANCE_METRICS = {
    "class_auroc": ("Class AUROC", "How well the probabilities rank a class above the rest."),
    "average_precision": ("Avg. precision", "How pure the top of that ranking is."),
    "balanced_accuracy": ("Balanced acc.", "Accuracy, with every class counting the same."),
}
_OOD_SETS = {
    "holdout": "classes that were held out of training",
    "range": "a part of one column's values that was held out of training",
    "wrong_unit": "test rows with one number ten times too large",
    "shuffled": "test rows whose columns were shuffled",
    "far": "a set that lies far from all training examples",
}
# These are parts of a name.
_LARGER_IS_BETTER = ("accuracy", "auroc", "coverage", "spearman", "kept_share")


def imbalance_metric(name: str) -> Metric | None:
    """Return the metric of this name, if it is one of those for imbalanced classes."""
    if name.startswith(RECALL):
        label = name.removeprefix(RECALL)
        description = f"The share of the class {label} that is found."
        return _fraction_metric(name, f"Recall {label}", description, CLASSES)
    if name.startswith(PRECISION):
        label = name.removeprefix(PRECISION)
        description = f"The share of the answers {label} that are right."
        return _fraction_metric(name, f"Precision {label}", description, CLASSES)
    if name in _IMBALANCE_METRICS:
        return _fraction_metric(name, *_IMBALANCE_METRICS[name], CLASSES)
    return None


def metric_by_name(name: str, known: Iterable[Metric] = ()) -> Metric:
    """Return the known metric of this name, or else one that is inferred from the name.

    metrics.csv has figures that no leaderboard shows, and a table may ask for any of them.
    """
    for metric in known:
        if metric.name == name:
            return metric
    if imbalance := imbalance_metric(name):
        return imbalance
    kind, _, ood_set = name.partition("_")
    if kind in ("auroc", "aupr", "fpr95"):
        title = f"{kind.upper()} {ood_set}".strip()
        return Metric(
            name, title, "", DETECTION, larger_is_better=kind != "fpr95", is_fraction=True
        )
    larger_is_better = any(part in name for part in _LARGER_IS_BETTER)
    title = name.replace("_", " ")
    return Metric(name, title, "", larger_is_better=larger_is_better, has_unit=True)


def auroc_on(ood_split: str) -> Metric:
    """Return the AUROC of telling one OOD split from the evaluated split."""
    name = split_title(ood_split)
    source = _OOD_SETS.get(name, f"the set {name}")
    description = (
        f"How often an unfamiliar input, from {source}, gets a higher OOD score than a familiar "
        "one. 1 is perfect and 0.5 is chance."
    )
    return _fraction_metric(f"auroc_{name}", f"AUROC {name}", description, DETECTION)


def scod_on(ood_split: str) -> Metric:
    """Return the area under the risk-coverage curve over the errors and one OOD split."""
    name = split_title(ood_split)
    description = (
        f"The AURC when the inputs of {name} are mixed in, and the OOD score decides what is kept. "
        "A kept error and a kept OOD input each cost a half."
    )
    return Metric(f"{SCOD_AURC}_{name}", f"SCOD {name}", description, SCOD, is_fraction=True)


def auroc_on_group(name: str, ood_sets: list[str]) -> Metric:
    """Return the mean AUROC over the `near` or the `far` OOD sets."""
    relation = "resemble the training data" if name == "near" else "are of another kind"
    description = f"The mean over the {name} OOD sets, which {relation}: {', '.join(ood_sets)}."
    return _fraction_metric(f"auroc_{name}", f"AUROC {name}", description, DETECTION)


def custom_metric(stored: StoredMetric, split: str) -> Metric:
    """Return the column of a user's metric on one split."""
    low = -math.inf if stored.low is None else stored.low
    high = math.inf if stored.high is None else stored.high
    name, title = column_name(stored.name, split), stored.name
    description = stored.about or "A metric of your own."
    if name != stored.name:
        title += f" {split_title(split)}"
        place = "With the OOD set" if Role.of(split) is Role.OOD else "On the further test set"
        description += f" {place} {split_title(split)}."
    is_fraction = (low, high) == (0, 1)
    return Metric(
        name,
        title,
        description,
        CUSTOM,
        stored.larger_is_better,
        is_fraction,
        is_signed=low < 0,
        has_unit=not is_fraction,
        bounds=(low, high),
    )


def under_shift(metric: Metric, test_set: str | None) -> Metric:
    """Return a metric on a further test set, or with None its mean over all corrupted copies."""
    name = shifted_name(metric.name, test_set)
    if test_set:
        description = f"{metric.title} on the further test set {test_set}."
    else:
        description = f"{metric.title} over all corrupted copies."
    title = f"{metric.title} {test_set or 'shift'}"
    return metric._replace(name=name, title=title, description=description, topic=SHIFT)


def _coverage(name: str, title: str, description: str, topic: str, alpha: float) -> Metric:
    return _fraction_metric(name, title, description, topic)._replace(target=round(1 - alpha, 9))


class IntervalMetrics(NamedTuple):
    """The metrics of prediction intervals at one level."""

    score: Metric
    width: Metric
    coverage: Metric
    raw_coverage: Metric
    adaptive_width: Metric
    adaptive_coverage: Metric


def interval_metrics(alpha: float) -> IntervalMetrics:
    level = f"{100 * (1 - alpha):g}%"
    score = f"The width of the conformal {level} interval, plus {2 / alpha:g} times any miss."
    coverage = "The share of targets that it holds."
    raw = "The same for the method's own intervals, without the conformal correction."
    adaptive = "The mean width of intervals that adapt as each earlier label arrives."
    return IntervalMetrics(
        Metric("interval_score", "Interval score", score, INTERVALS, has_unit=True),
        Metric("width", f"Width at {level}", "Its mean width.", INTERVALS, has_unit=True),
        _coverage("coverage", "Coverage", coverage, INTERVALS, alpha),
        _coverage("raw_coverage", "Own coverage", raw, INTERVALS, alpha),
        Metric("adaptive_width", "Adaptive width", adaptive, INTERVALS, has_unit=True),
        _coverage("adaptive_coverage", "Adaptive coverage", "Their coverage.", INTERVALS, alpha),
    )


def set_size(alpha: float, per_class: bool, may_be_empty: bool = True) -> Metric:
    """Return the mean size of conformal sets, whose level may hold for each class."""
    level = f"{100 * (1 - alpha):g}%"
    scope = " per class" if per_class else ""
    description = (
        f"The mean number of classes in a set that holds the true one {level} of the time{scope}."
    )
    title, bounds = f"Set size at {level}{scope}", (0 if may_be_empty else 1, math.inf)
    return Metric("lac_set_size", title, description, CONFORMAL, bounds=bounds)


def set_coverage(alpha: float) -> Metric:
    description = "The share of those sets that do hold it."
    return _coverage("lac_coverage", "Coverage", description, CONFORMAL, alpha)


def class_coverage(label: str, alpha: float) -> Metric:
    description = f"The share of the class {label} whose conformal set holds it."
    return _coverage(COVERAGE + label, f"Coverage {label}", description, CLASSES, alpha)


def decision_cost(costs: Costs) -> Metric:
    """Return the mean cost per case. Runs with other costs get an unequal metric."""
    rows = "; ".join(", ".join(f"{cost:g}" for cost in row) for row in costs.matrix or ())
    description = (
        f"The mean cost of the decisions. By true class and decision, a case costs {rows}."
    )
    if costs.review is not None:
        description += f" A review costs {costs.review:g}."
    return Metric(DECISION_COST, "Cost per case", description, has_unit=True)


def kept_share(max_error: float) -> Metric:
    """Return the share of the cases that deferral keeps under a guarantee of `max_error`."""
    level = f"{100 * max_error:g}%"
    description = (
        "The share of the cases that need not go to a person, if the error among them must be at "
        f"most {level} with 95% confidence."
    )
    return _fraction_metric("kept_share", f"Kept at {level}", description, DEFERRAL)


def kept_error(max_error: float) -> Metric:
    """Return the error rate among the cases that deferral keeps."""
    metric = Metric("kept_error", "Error kept", "The error among them.", DEFERRAL, is_fraction=True)
    return metric._replace(target=max_error, is_upper_limit=True)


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

    def margin(self, metric: Metric, best: float = 1.0) -> float:
        """Return a metric's margin, in a column whose best value is `best`."""
        margin = float(getattr(self, self.option_for(metric)))
        if not metric.has_unit:
            return margin
        rounded = float(f"{margin * abs(best):.2g}")
        return rounded or margin

    def option_for(self, metric: Metric) -> str:
        """Return the name of the option that sets a metric's margin."""
        if metric.has_unit:
            return "relative"
        by_topic = {DETECTION: "auroc", CALIBRATION_DETAIL: "ece", CUSTOM: "other"}
        kind = by_topic.get(metric.topic, metric.name.partition("_")[0])
        return kind if kind in vars(self) else "other"
