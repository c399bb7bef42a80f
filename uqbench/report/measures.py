"""Each metric's value in one run, and each example's part in it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from uqbench.metrics import calibration, conformal, ranking
from uqbench.metrics.outputs import SplitOutputs
from uqbench.metrics.scoring import Declared
from uqbench.report.metrics import ACCURACY, AURC, BRIER, ECE, NLL, Metric, auroc_on

KNOWN = "known"  # the name of the evaluated split among a measure's terms


class Measure(NamedTuple):
    value: float
    terms: dict[str, np.ndarray]  # by split: each example's influence, up to a constant


def measure(
    known: SplitOutputs, ood: Mapping[str, SplitOutputs], declared: Declared, bins: int
) -> dict[Metric, Measure]:
    score = declared.ood_score
    terms = {
        BRIER: calibration.brier_terms(known.probs, known.labels),
        AURC: ranking.aurc_terms(known.scores[declared.error_score], known.correct),
    }
    measures = basic_measures(known, KNOWN, bins)
    measures |= {metric: Measure(float(own.mean()), {KNOWN: own}) for metric, own in terms.items()}
    for name, split in ood.items():
        familiar, unfamiliar = ranking.auroc_terms(known.scores[score], split.scores[score])
        measures[auroc_on(name)] = Measure(
            float(unfamiliar.mean()), {KNOWN: familiar, name: unfamiliar}
        )
    return measures


def basic_measures(outputs: SplitOutputs, name: str, bins: int) -> dict[Metric, Measure]:
    bin_of = calibration.equal_width_bins(outputs.confidence, bins)
    terms = {
        ACCURACY: outputs.correct.astype(float),
        NLL: calibration.nll_terms(outputs.log_probs, outputs.labels),
        ECE: calibration.ece_terms(outputs.confidence, outputs.correct, bin_of),
    }
    return {metric: Measure(float(own.mean()), {name: own}) for metric, own in terms.items()}


def set_measures(
    outputs: SplitOutputs, name: str, cal: SplitOutputs, alpha: float
) -> tuple[Measure, Measure]:
    """The size and the coverage of LAC sets. Both also move with the luck of the cal split."""
    own = conformal.lac_scores(cal.probs)[np.arange(len(cal)), cal.labels]
    scores, limit = conformal.lac_scores(outputs.probs), conformal.conformal_quantile(own, alpha)
    sizes = (scores <= limit).sum(axis=1).astype(float)
    covered = (scores[np.arange(len(outputs)), outputs.labels] <= limit).astype(float)
    # Each cal example above the threshold raises it. The slopes say what that does.
    step = min(2 * np.sqrt(alpha * (1 - alpha) / len(cal)), alpha, 1 - alpha)
    low, high = np.quantile(own, np.clip([1 - alpha - step, 1 - alpha + step], 0, 1))
    gained = (scores > low) & (scores <= high)
    slopes = gained.sum(axis=1).mean(), gained[np.arange(len(outputs)), outputs.labels].mean()
    size, coverage = (
        Measure(float(terms.mean()), {name: terms, "cal": slope / (2 * step) * (own > limit)})
        for terms, slope in zip((sizes, covered), slopes, strict=True)
    )
    return size, coverage


def mean_of(measures: list[Measure]) -> Measure:
    terms: dict[str, np.ndarray] = {}
    for part in measures:
        for split, values in part.terms.items():
            terms[split] = terms.get(split, 0) + values / len(measures)
    return Measure(float(np.mean([part.value for part in measures])), terms)
