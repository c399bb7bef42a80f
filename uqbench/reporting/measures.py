"""Each metric's value in one run, and each example's part in it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from uqbench.metrics import conformal, ranking
from uqbench.metrics.classes import within
from uqbench.metrics.outputs import Outputs
from uqbench.reporting.metrics import Metric, auroc_on

KNOWN = "known"  # the name of the evaluated split among a measure's terms


class Measure(NamedTuple):
    value: float
    terms: dict[str, np.ndarray]  # by split: each example's influence, up to a constant


def means_of(
    metrics: Iterable[Metric], terms: Mapping[str, np.ndarray], split: str = KNOWN
) -> dict[Metric, Measure]:
    """Of those metrics that have terms."""
    found = (metric for metric in metrics if metric.name in terms)
    return {m: Measure(float(terms[m.name].mean()), {split: terms[m.name]}) for m in found}


def detection(known: Outputs, ood: Mapping[str, Outputs], score: str) -> dict[Metric, Measure]:
    measures = {}
    for name, split in ood.items():
        familiar, unfamiliar = ranking.auroc_terms(known.scores[score], split.scores[score])
        measures[auroc_on(name)] = Measure(
            float(unfamiliar.mean()), {KNOWN: familiar, name: unfamiliar}
        )
    return measures


def threshold_influence(
    scores: np.ndarray, alpha: float, among: np.ndarray | None = None
) -> tuple[float, float, np.ndarray]:
    """A window around a conformal threshold, and how far through it each cal example moves it."""
    among = np.ones(len(scores), bool) if among is None else among
    pool = scores[among]
    step = min(2 * np.sqrt(alpha * (1 - alpha) / len(pool)), alpha, 1 - alpha)
    low, high = np.quantile(pool, np.clip([1 - alpha - step, 1 - alpha + step], 0, 1))
    return low, high, within(pool > conformal.conformal_quantile(pool, alpha), among) / (2 * step)


def mean_of(measures: list[Measure]) -> Measure:
    terms: dict[str, np.ndarray] = {}
    for part in measures:
        for split, values in part.terms.items():
            terms[split] = terms.get(split, 0) + values / len(measures)
    return Measure(float(np.mean([part.value for part in measures])), terms)
