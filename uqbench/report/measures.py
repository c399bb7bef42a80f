"""The metrics on a leaderboard, and each test example's part in them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from uqbench.core.roles import title_of
from uqbench.metrics import calibration, ranking
from uqbench.metrics.classes import RECALL
from uqbench.metrics.outputs import SplitOutputs
from uqbench.metrics.scoring import Declared


class Metric(NamedTuple):
    name: str
    title: str
    larger_is_better: bool = False
    is_fraction: bool = False
    is_cost: bool = False

    def loss(self, value: float) -> float:
        """The value, turned so that smaller is better."""
        return -value if self.larger_is_better else value

    def text(self, value: float, sign: str = "") -> str:
        if not self.is_cost:
            return f"{value:{sign}.4f}" if abs(value) < 100 else f"{value:{sign}.3g}"
        if abs(value) >= 100 or not value:
            return f"{value:{sign},.0f}"
        return np.format_float_positional(value, 3, fractional=False, sign=bool(sign), trim="-")


ACCURACY = Metric("accuracy", "Accuracy", larger_is_better=True, is_fraction=True)
NLL = Metric("nll", "NLL")
BRIER = Metric("brier", "Brier")
ECE = Metric("ece", "ECE", is_fraction=True)
AURC = Metric("aurc", "AURC", is_fraction=True)
MEAN_AUROC = Metric("mean_auroc", "Mean AUROC", larger_is_better=True, is_fraction=True)
TRAIN = Metric("train_seconds", "Train s", is_cost=True)
FIT = Metric("fit_seconds", "Fit s", is_cost=True)
LATENCY = Metric("latency_ms", "ms/input", is_cost=True)
PARAMETERS = Metric("parameters", "Parameters", is_cost=True)
QUALITY = (ACCURACY, NLL, BRIER, ECE, AURC)
COSTS = (TRAIN, FIT, LATENCY, PARAMETERS)


_ABOUT_CLASSES = {
    "class_auroc": "Class AUROC",
    "average_precision": "Avg. precision",
    "balanced_accuracy": "Balanced acc.",
}


def about_classes(name: str) -> Metric | None:
    """The metric of this name, if it is one of those for imbalanced classes."""
    is_recall = name.startswith(RECALL)
    title = f"Recall {name.removeprefix(RECALL)}" if is_recall else _ABOUT_CLASSES.get(name)
    return Metric(name, title, larger_is_better=True, is_fraction=True) if title else None


def auroc_on(ood_split: str) -> Metric:
    name = title_of(ood_split)
    return Metric(f"auroc_{name}", f"AUROC {name}", larger_is_better=True, is_fraction=True)


class Measure(NamedTuple):
    value: float
    terms: dict[str, np.ndarray]  # by split: each example's influence, up to a constant


def measure(
    known: SplitOutputs, ood: Mapping[str, SplitOutputs], declared: Declared, bins: int
) -> dict[Metric, Measure]:
    score = declared.ood_score
    bin_of = calibration.equal_width_bins(known.confidence, bins)
    terms = {
        ACCURACY: known.correct.astype(float),
        NLL: calibration.nll_terms(known.log_probs, known.labels),
        BRIER: calibration.brier_terms(known.probs, known.labels),
        ECE: calibration.ece_terms(known.confidence, known.correct, bin_of),
        AURC: ranking.aurc_terms(known.scores[declared.error_score], known.correct),
    }
    measures = {metric: Measure(float(own.mean()), {"known": own}) for metric, own in terms.items()}
    for name, split in ood.items():
        familiar, unfamiliar = ranking.auroc_terms(known.scores[score], split.scores[score])
        measures[auroc_on(name)] = Measure(
            float(unfamiliar.mean()), {"known": familiar, name: unfamiliar}
        )
    return measures


def mean_of(measures: list[Measure]) -> Measure:
    terms: dict[str, np.ndarray] = {}
    for part in measures:
        for split, values in part.terms.items():
            terms[split] = terms.get(split, 0) + values / len(measures)
    return Measure(float(np.mean([part.value for part in measures])), terms)
