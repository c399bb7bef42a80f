"""A metric's value in one run, with each example's influence on it.

The variance of the influence values, over their number, estimates the variance of the metric over
test sets. For a metric that is a mean over examples, they are simply the examples' own values.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from uqbench.core.roles import Role
from uqbench.metrics import conformal, ranking
from uqbench.metrics.outputs import Outputs
from uqbench.metrics.per_class import subset_mean_terms
from uqbench.reporting.metrics import Metric, auroc_on, custom_metric
from uqbench.results.record import Finished
from uqbench.system.files import safe_name

EVALUATED = "known"  # the key of the evaluated split, be it test or val, in `Measure.terms`


class Measure(NamedTuple):
    """A metric's value, and by split each example's influence on it, up to a constant.

    A metric such as a class's recall counts only a share of the examples, its `counted_share`.
    """

    value: float
    terms: dict[str, np.ndarray]
    counted_share: float = 1.0


Measures = dict[Metric, Measure]


def mean_measures(
    metrics: Iterable[Metric], terms: Mapping[str, np.ndarray], split: str = EVALUATED
) -> Measures:
    """Measure each metric as the mean of the terms under its name, and skip it if it has none."""
    return {
        metric: Measure(float(terms[metric.name].mean()), {split: terms[metric.name]})
        for metric in metrics
        if metric.name in terms
    }


def auroc_measures(evaluated: Outputs, ood: Mapping[str, Outputs], score: str) -> Measures:
    """Measure the AUROC on each OOD split. Its terms are DeLong's placements, on both sides."""
    measures = {}
    for name, outputs in ood.items():
        id_terms, ood_terms = ranking.auroc_terms(evaluated.scores[score], outputs.scores[score])
        terms = {EVALUATED: id_terms, name: ood_terms}
        measures[auroc_on(name)] = Measure(float(ood_terms.mean()), terms)
    return measures


def measure_together(terms: np.ndarray, count: int, ood_split: str, value: float) -> Measure:
    """Measure a metric whose terms are of `count` evaluated examples, and then of OOD ones."""
    sides = {EVALUATED: terms[:count], ood_split: terms[count:]}
    return Measure(value, {name: len(side) / len(terms) * side for name, side in sides.items()})


def custom_measures(record: Finished, terms: Mapping[str, np.ndarray], count: int) -> Measures:
    """Measure a user's own metrics by their stored terms. The evaluated split has `count` rows."""
    measures = {}
    for stored in record.custom_metrics:
        for split in stored.splits:
            metric = custom_metric(stored, split)
            value, values = record.metrics[metric.name], terms[safe_name(metric.name)]
            if Role.of(split) is Role.OOD:
                measures[metric] = measure_together(values, count, split, value)
            else:
                side = EVALUATED if split == record.evaluate else split
                measures[metric] = Measure(value, {side: values})
    return measures


def average(measures: list[Measure]) -> Measure:
    """Return the mean of several measures, which may read different splits."""
    terms: dict[str, np.ndarray] = {}
    for measure in measures:
        for split, values in measure.terms.items():
            terms[split] = terms.get(split, 0) + values / len(measures)
    return Measure(float(np.mean([measure.value for measure in measures])), terms)


class ThresholdWindow(NamedTuple):
    """A window around a conformal threshold, over which a metric's slope is estimated.

    A calibration example's influence on a metric is its `influence`, times the metric's change
    between the thresholds `low` and `high`.
    """

    low: float
    high: float
    influence: np.ndarray  # [calibration examples], in widths of the window


def threshold_window(
    scores: np.ndarray, alpha: float, is_used: np.ndarray | None = None
) -> ThresholdWindow:
    """Return the window of two standard errors around the threshold that these scores give.

    An example's influence on a quantile is its indicator of lying above it, over the density
    there. The window holds the probability 2 * step, which gives that density.
    `is_used` marks the examples that set this threshold, if not all of them do.
    """
    if is_used is None:
        is_used = np.ones(len(scores), bool)
    used = scores[is_used]
    step = min(2 * np.sqrt(alpha * (1 - alpha) / len(used)), alpha, 1 - alpha)
    low, high = np.quantile(used, np.clip([1 - alpha - step, 1 - alpha + step], 0, 1))
    is_above = used > conformal.conformal_quantile(used, alpha)
    return ThresholdWindow(low, high, subset_mean_terms(is_above, is_used) / (2 * step))
