"""Split conformal prediction sets."""

import math
from fractions import Fraction

import numpy as np

_ROWS_AT_ONCE = 4096  # keeps the intermediate arrays in the processor's cache

Limit = float | list[float]  # for all classes, or for each


def conformal_quantile(scores: np.ndarray, alpha: float) -> float:
    """The value that a further score exceeds with probability at most `alpha`."""
    # In floats, 20 * (1 - 0.85) lands above 3 and would round up to the next rank.
    rank = math.ceil((len(scores) + 1) * (1 - Fraction(str(alpha))))
    if rank > len(scores):
        return math.inf
    return float(np.partition(scores, rank - 1)[rank - 1])


def lac_scores(probs: np.ndarray) -> np.ndarray:
    return 1 - probs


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
    scores: np.ndarray, labels: np.ndarray, alpha: float, per_class: bool = False
) -> Limit:
    """The threshold on `scores` [N, C] whose sets hold the label with probability 1 - alpha."""
    own = scores[np.arange(len(labels)), labels]
    if per_class:
        return [conformal_quantile(own[labels == k], alpha) for k in range(scores.shape[1])]
    return conformal_quantile(own, alpha)


def sets_of(scores: np.ndarray, limit: Limit, may_be_empty: bool = True) -> np.ndarray:
    """[N, C]. An empty set is filled with the likeliest class, which only adds coverage."""
    sets = scores <= np.asarray(limit)
    if not may_be_empty:
        empty = np.flatnonzero(~sets.any(axis=1))
        sets[empty, scores[empty].argmin(axis=1)] = True
    return sets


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
