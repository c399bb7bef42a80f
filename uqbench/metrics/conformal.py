"""Split conformal prediction (Vovk et al., 2005): thresholds from the scores on a cal split.

A nonconformity score is high where a label fits a prediction badly. A threshold at the right
quantile of the cal scores then covers a further label with probability at least 1 - alpha.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

import numpy as np

from uqbench.metrics.dependence import INDEPENDENT, Dependence
from uqbench.metrics.outputs import Outputs
from uqbench.metrics.settings import ConformalKind
from uqbench.runtime.mondrian import SetThreshold, group_key, unique_rows

_ROWS_AT_ONCE = 4096  # keeps the intermediate arrays in the processor's cache
# A combination of groups gets a threshold of its own if it can expect so many misses in cal.
_MIN_EXPECTED_MISSES = 3
_RELATIVE_ROUNDING = 1e-4  # by which a score differs in another batch, or in another library


@lru_cache(maxsize=1024)  # it is called for each class, and `Fraction` is slow
def conformal_rank(count: int, alpha: float) -> int:
    """Return the rank of the conformal quantile among `count` scores, from the least.

    It is ceil((count + 1)(1 - alpha)), which exceeds `count` if the scores are too few.
    """
    # In floats, 20 * (1 - 0.85) lands above 3 and would round up to the next rank.
    return math.ceil((count + 1) * (1 - Fraction(str(alpha))))


def conformal_quantile(
    scores: np.ndarray, alpha: float, dependence: Dependence = INDEPENDENT
) -> float:
    """Return the value that a further score exceeds with probability at most `alpha`."""
    rank = conformal_rank(len(scores), alpha)
    if rank > len(scores):
        return math.inf
    quantile = float(np.partition(scores, rank - 1)[rank - 1])
    return max(quantile, dependence.min_threshold(scores, alpha))


def with_rounding_margins(thresholds: np.ndarray, scale: np.ndarray | None = None) -> np.ndarray:
    """Raise thresholds by a little, in proportion to `scale` or else to themselves.

    Equal inputs may all have a threshold's very score, and rounding must not put some above it.
    """
    size = np.abs(thresholds if scale is None else scale)
    return thresholds + _RELATIVE_ROUNDING * np.where(np.isfinite(size), size, 0) + 1e-15


def with_rounding_margin(threshold: float, scale: float | None = None) -> float:
    """Raise one threshold as `with_rounding_margins` does."""
    size = abs(threshold if scale is None else scale)
    return float(threshold + _RELATIVE_ROUNDING * (size if math.isfinite(size) else 0) + 1e-15)


def aps_scores(probs: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Return the scores [N, C] of adaptive prediction sets (Romano et al., 2020).

    A class's score is the probability of all likelier classes, plus a random share `uniform` [N] of
    its own.
    """
    scores = np.empty_like(probs)
    for start in range(0, len(probs), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        order = np.argsort(-probs[rows], axis=1, kind="stable")
        ranked = np.take_along_axis(probs[rows], order, axis=1)
        mass = ranked.cumsum(axis=1) - (1 - uniform[rows, None]) * ranked
        np.put_along_axis(scores[rows], order, mass, axis=1)
    return scores


def prediction_set_threshold(
    scores: np.ndarray,
    labels: np.ndarray,
    alpha: float,
    kind: ConformalKind,
    dependence: Dependence = INDEPENDENT,
) -> SetThreshold:
    """Return the threshold on `scores` [N, C] whose sets hold the label with probability 1 - alpha.

    `marginal` gives one threshold, and `per_class` one for each class. `auto` is `per_class`, but
    the classes with too few examples or groups share a rule; it needs LAC's scores.
    """
    label_scores = scores[np.arange(len(labels)), labels]
    if kind == "marginal":
        thresholds = np.array(conformal_quantile(label_scores, alpha, dependence))
    else:
        thresholds = np.empty(scores.shape[1])
        for k in range(len(thresholds)):
            rows = labels == k
            thresholds[k] = conformal_quantile(label_scores[rows], alpha, dependence.take(rows))
    if kind == "auto" and dependence.groups is not None:
        thresholds = _pooled_where_groups_are_few(thresholds, scores, labels, alpha, dependence)
    is_rare = np.isinf(thresholds)
    if kind == "auto" and is_rare.any():
        thresholds[is_rare] = _pooled_thresholds(1 - scores, labels, alpha, is_rare)[is_rare]
    # Near 1, a score is 1 - p for a small p, and rounding is in proportion to that p.
    scale = np.minimum(thresholds, 1 - thresholds)
    return with_rounding_margins(thresholds, scale).tolist()


def _pooled_where_groups_are_few(
    thresholds: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    alpha: float,
    dependence: Dependence,
) -> np.ndarray:
    """Give the classes with too few groups a shared rule, if together they have enough.

    Ten photos in five bursts tell as little as five photos, so their class is rare too. It never
    gets a lower threshold than its examples would give if they were independent.
    """
    label_scores = scores[np.arange(len(labels)), labels]
    is_rare, floors = np.isinf(thresholds), np.full(len(thresholds), -math.inf)
    for k in np.flatnonzero(~is_rare):
        class_scores, in_class = label_scores[labels == k], dependence.take(labels == k)
        if in_class.has_too_few_groups(class_scores, alpha):
            is_rare[k] = True
            floors[k] = conformal_quantile(class_scores, alpha, Dependence(dates=in_class.dates))

    priors, ratios = _ratios_to_priors(1 - scores, labels)
    pool = is_rare[labels]
    in_pool = dependence.take(pool)
    if not pool.any() or in_pool.has_too_few_groups(-ratios[pool], alpha):
        return thresholds
    min_ratio = -conformal_quantile(-ratios[pool], alpha, in_pool)
    return np.where(is_rare, np.maximum(floors, 1 - priors * min_ratio), thresholds)


def _ratios_to_priors(probs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the priors p(k) [C], and p(k | x) / p(k) for the label k of each example [N]."""
    priors = probs.mean(axis=0)
    return priors, probs[np.arange(len(labels)), labels] / priors[labels].clip(min=1e-300)


def _pooled_thresholds(
    probs: np.ndarray, labels: np.ndarray, alpha: float, is_rare: np.ndarray
) -> np.ndarray:
    """Return LAC thresholds [C] from one threshold on p(k | x) / p(k), fitted to the rare classes.

    Dividing by the prior p(k) puts the rare classes on one scale. By Markov's inequality, a
    calibrated model's ratio is under alpha for at most that share of a class. So where even the
    pool is too small, the threshold is alpha, or the least ratio if that is lower.
    """
    priors, ratios = _ratios_to_priors(probs, labels)
    ratios = ratios[is_rare[labels]]
    min_ratio = -conformal_quantile(-ratios, alpha)
    if math.isinf(min_ratio):
        min_ratio = ratios.min(initial=alpha)
    return 1 - priors * min_ratio


def thresholds_by_group(
    scores: np.ndarray, cal: Outputs, overall: float, alpha: float
) -> dict[str, float]:
    """Return a threshold for each group of `metrics.by`, and for each large combination of them.

    `scores` [N] are those of the labels of `cal`, and `overall` is their threshold without groups.
    """
    return {
        key: _subset_threshold(scores, cal, is_member, overall, alpha)
        for key, is_member in _group_members(cal, alpha).items()
    }


def class_thresholds_by_group(
    scores: np.ndarray, cal: Outputs, overall: Sequence[float], alpha: float
) -> dict[str, list[float]]:
    """Return `thresholds_by_group` for each class, where `overall` has a threshold for each."""
    thresholds = {}
    for key, is_member in _group_members(cal, alpha).items():
        thresholds[key] = [
            _subset_threshold(scores, cal, is_member & (cal.labels == k), class_overall, alpha)
            for k, class_overall in enumerate(overall)
        ]
    return thresholds


def _group_members(cal: Outputs, alpha: float) -> dict[str, np.ndarray]:
    """Return a mask [N] for each group and each large combination of groups, by its key."""
    if cal.by is None:
        return {}
    members = {}
    for column, subgroups in enumerate(cal.by.T):
        for index in np.unique(subgroups).tolist():
            members[group_key([(column, index)])] = subgroups == index
    combinations, inverse = unique_rows(cal.by)
    for index in np.flatnonzero(np.bincount(inverse) * alpha >= _MIN_EXPECTED_MISSES):
        members[group_key(enumerate(combinations[index].tolist()))] = inverse == index
    return members


def _subset_threshold(
    scores: np.ndarray, cal: Outputs, is_member: np.ndarray, overall: float, alpha: float
) -> float:
    """Return a subset's threshold. With too few examples, raise `overall` to cover them all."""
    threshold = conformal_quantile(scores[is_member], alpha, Dependence.of(cal).take(is_member))
    if math.isinf(threshold):
        threshold = scores[is_member].max(initial=overall)
    return with_rounding_margin(threshold, scale=min(abs(threshold), abs(1 - threshold)))


def class_coverages(sets: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """Return the share of each class's examples whose set holds it, for the classes that occur."""
    counts = np.bincount(labels)
    hits = np.bincount(labels, sets[np.arange(len(labels)), labels])
    return {k: float(hits[k] / counts[k]) for k in np.flatnonzero(counts).tolist()}


def set_metrics(sets: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    return {
        "coverage": float(sets[np.arange(len(labels)), labels].mean()),
        "worst_class_coverage": min(class_coverages(sets, labels).values()),
        "set_size": float(sets.sum() / len(sets)),
    }
