"""Split conformal thresholds, and the sets that they give."""

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from uqbench.metrics.dependence import INDEPENDENT, Dependence
from uqbench.metrics.outputs import Outputs
from uqbench.runtime.groups import group_key
from uqbench.runtime.rules import Limit

_ROWS_AT_ONCE = 4096  # keeps the intermediate arrays in the processor's cache
_MISSES_OF_A_COMBINATION = 3  # that it needs in cal, on average, for a threshold of its own
_ROUNDING = 1e-4  # by which a score differs in another batch, or in another library


@lru_cache(maxsize=1024)  # each class asks, and fractions are slow
def rank_of(count: int, alpha: float) -> int:
    """Among `count` scores, from the least. It exceeds `count` if they are too few for `alpha`."""
    # In floats, 20 * (1 - 0.85) lands above 3 and would round up to the next rank.
    return math.ceil((count + 1) * (1 - Fraction(str(alpha))))


def conformal_quantile(
    scores: np.ndarray, alpha: float, dependence: Dependence = INDEPENDENT
) -> float:
    """The value that a further score exceeds with probability at most `alpha`."""
    if (rank := rank_of(len(scores), alpha)) > len(scores):
        return math.inf
    quantile = float(np.partition(scores, rank - 1)[rank - 1])
    return max(quantile, dependence.least_threshold(scores, alpha))


def past_ties(threshold: Any, size: Any = None) -> Any:
    """Equal inputs may all have a threshold's very score, and rounding must not part them."""
    size = np.abs(threshold if size is None else size)
    return (threshold + _ROUNDING * np.nan_to_num(size, posinf=0) + 1e-15).tolist()


def aps_scores(probs: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """The mass ranked above each class, plus a share `uniform` [N] of its own."""
    scores = np.empty_like(probs)
    for start in range(0, len(probs), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        order = np.argsort(-probs[rows], axis=1, kind="stable")
        ranked = np.take_along_axis(probs[rows], order, axis=1)
        mass = ranked.cumsum(axis=1) - (1 - uniform[rows, None]) * ranked
        np.put_along_axis(scores[rows], order, mass, axis=1)
    return scores


def calibrate(
    scores: np.ndarray,
    labels: np.ndarray,
    alpha: float,
    kind: str,
    dependence: Dependence = INDEPENDENT,
) -> Limit:
    """The threshold on `scores` [N, C] whose sets hold the label with probability 1 - alpha.

    `kind` is a value of metrics.conformal, and `auto` takes the scores for LAC's.
    """
    of_label = scores[np.arange(len(labels)), labels]
    if kind == "marginal":
        limits = np.array(conformal_quantile(of_label, alpha, dependence))
    else:
        classes = (labels == k for k in range(scores.shape[1]))
        limits = np.array(
            [conformal_quantile(of_label[rows], alpha, dependence.take(rows)) for rows in classes]
        )
    if kind == "auto" and np.isinf(limits).any():
        limits = np.where(np.isinf(limits), _pooled(1 - scores, labels, alpha, limits), limits)
    return past_ties(limits, np.minimum(limits, 1 - limits))


def within_groups(scores: np.ndarray, cal: Outputs, overall: Any, alpha: float) -> dict[str, Any]:
    """A threshold like `overall` for each group, and for each large combination of groups.

    `scores` are those of `cal`. With a threshold for each class, a class with too few examples in
    a group keeps the overall threshold, or reaches to the last of them.
    """
    if (by := cal.by) is None:
        return {}
    members = {
        group_key([(column, place)]): by[:, column] == place
        for column in range(by.shape[1])
        for place in np.unique(by[:, column]).tolist()
    }
    for places, count in zip(*np.unique(by, axis=0, return_counts=True), strict=True):
        if count * alpha >= _MISSES_OF_A_COMBINATION:
            members[group_key(enumerate(places.tolist()))] = (by == places).all(axis=1)

    def limit(among: np.ndarray, usual: float) -> float:
        threshold = conformal_quantile(scores[among], alpha, Dependence.of(cal).take(among))
        if math.isinf(threshold):
            threshold = scores[among].max(initial=usual)
        return past_ties(threshold, min(abs(threshold), abs(1 - threshold)))

    if np.ndim(overall) == 0:
        return {key: limit(rows, overall) for key, rows in members.items()}
    return {
        key: [limit(rows & (cal.labels == k), usual) for k, usual in enumerate(overall)]
        for key, rows in members.items()
    }


def _pooled(probs: np.ndarray, labels: np.ndarray, alpha: float, limits: np.ndarray) -> np.ndarray:
    """The classes without a limit share one on p(k | x) / p(k), so that the rarest gain too.

    A calibrated model puts that ratio under alpha for at most that share of a class, by Markov's
    inequality. This stands in where even the pool is too small.
    """
    priors, rows = probs.mean(axis=0), np.flatnonzero(np.isinf(limits)[labels])
    ratios = probs[rows, labels[rows]] / priors[labels[rows]].clip(min=1e-300)
    least = -conformal_quantile(-ratios, alpha)
    return 1 - priors * (ratios.min(initial=alpha) if math.isinf(least) else least)


def class_coverages(sets: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """Of the classes that occur."""
    counts, hits = np.bincount(labels), np.bincount(labels, sets[np.arange(len(labels)), labels])
    return {k: float(hits[k] / counts[k]) for k in np.flatnonzero(counts).tolist()}


def set_metrics(sets: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    return {
        "coverage": float(sets[np.arange(len(labels)), labels].mean()),
        "worst_class_coverage": min(class_coverages(sets, labels).values()),
        "set_size": float(sets.sum() / len(sets)),
    }
