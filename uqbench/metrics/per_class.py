"""Per-class metrics and their macro averages, each as one term for each example.

A term is the metric plus that example's influence on it, so their spread gives its variance.
"""

from collections.abc import Sequence

import numpy as np

from uqbench.metrics.outputs import ClassificationOutputs
from uqbench.metrics.ranking import auroc_terms
from uqbench.metrics.settings import rarest_class

MACRO_AVERAGES = ("class_auroc", "average_precision", "balanced_accuracy")
# A metric of one class is named by one of these prefixes and the class's name.
RECALL = "recall_"
PRECISION = "precision_"
COVERAGE = "lac_coverage_"
_IMBALANCE_RATIO = 2  # from this ratio of the commonest class to the rarest, they are imbalanced
_CLASSES_IN_HEADLINE = 4


def is_class_metric(metric: str) -> bool:
    return metric in MACRO_AVERAGES or metric.startswith((RECALL, PRECISION, COVERAGE))


def class_terms(split: ClassificationOutputs, class_names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the terms of each class's recall and precision, and of their macro averages.

    Each class stands against the rest. A class with no example is left out.
    """
    counts = np.bincount(split.labels, minlength=len(class_names))
    present = np.flatnonzero(counts).tolist()
    if len(present) < 2:
        return {}
    positives = present
    if len(class_names) == 2:  # the rarer class is the one to find
        positives = [rarest_class(counts.tolist())]

    recalls = {}
    for k in present:
        is_member = split.labels == k
        recalls[RECALL + class_names[k]] = subset_mean_terms(split.correct[is_member], is_member)
    predicted = split.log_probs.argmax(axis=1)
    aurocs, average_precisions, precisions = [], [], {}
    for k in positives:
        is_member, is_predicted = split.labels == k, predicted == k
        aurocs.append(_auroc_terms(split.log_probs[:, k], is_member))
        average_precisions.append(_average_precision_terms(split.log_probs[:, k], is_member))
        if is_predicted.any():
            precisions[PRECISION + class_names[k]] = subset_mean_terms(
                split.correct[is_predicted], is_predicted
            )
    return {
        "class_auroc": np.mean(aurocs, axis=0),
        "average_precision": np.mean(average_precisions, axis=0),
        "balanced_accuracy": np.mean(list(recalls.values()), axis=0),
        **recalls,
        **precisions,
    }


def counted_shares(split: ClassificationOutputs, class_names: Sequence[str]) -> dict[str, float]:
    """Return the share of the examples on which each metric of `class_terms` rests."""
    n_classes = len(class_names)
    of_labels = np.bincount(split.labels, minlength=n_classes) / len(split)
    of_answers = np.bincount(split.log_probs.argmax(axis=1), minlength=n_classes) / len(split)
    present = of_labels[of_labels > 0]
    # A plain mean over classes varies as a mean over this share of all examples would.
    shares = dict.fromkeys(MACRO_AVERAGES, float(len(present) ** 2 / (1 / present).sum()))
    for k, name in enumerate(class_names):
        shares[RECALL + name] = float(of_labels[k])
        shares[PRECISION + name] = float(of_answers[k])
    return shares


def headline_class_metrics(
    class_names: Sequence[str], training_counts: Sequence[int], conformal: str = "marginal"
) -> list[str]:
    """Return the class metrics that a leaderboard shows, which are those of the rarest classes.

    Balanced classes get none, except for their coverage under `metrics.conformal=per_class`.
    """
    by_rarity = np.argsort(training_counts, kind="stable")
    rarest = [class_names[k] for k in by_rarity[:_CLASSES_IN_HEADLINE]]
    coverages = [COVERAGE + name for name in rarest]
    if not class_names or max(training_counts) < _IMBALANCE_RATIO * min(training_counts):
        return coverages if conformal == "per_class" else []
    metrics = [*MACRO_AVERAGES, *(RECALL + name for name in rarest), PRECISION + rarest[0]]
    return metrics if conformal == "marginal" else metrics + coverages


def subset_mean_terms(values: np.ndarray, is_member: np.ndarray) -> np.ndarray:
    """Return terms over all N examples for the mean of `values`, which only the members have."""
    mean = values.mean()
    terms = np.full(len(is_member), mean)
    terms[is_member] += (values - mean) / is_member.mean()
    return terms


def _auroc_terms(scores: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    negatives, positives = auroc_terms(scores[~is_positive], scores[is_positive])
    return (
        subset_mean_terms(negatives, ~is_positive)
        + subset_mean_terms(positives, is_positive)
        - positives.mean()
    )


def _average_precision_terms(scores: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Return the terms of the mean, over the positives, of the precision at their score.

    Besides being such a positive, an example moves the precision at each positive whose score is
    at or below its own, by (is_positive - precision) / (the examples flagged there).
    """
    _, ranks = np.unique(scores, return_inverse=True)
    # These have an entry for each distinct score, in increasing order.
    positives = np.bincount(ranks, is_positive)
    flagged = np.bincount(ranks)[::-1].cumsum()[::-1]
    precision = positives[::-1].cumsum()[::-1] / flagged
    weights = np.cumsum(positives / flagged)
    weighted_precisions = np.cumsum(positives * precision / flagged)

    influence = (is_positive * weights[ranks] - weighted_precisions[ranks]) / is_positive.mean()
    return subset_mean_terms(precision[ranks[is_positive]], is_positive) + influence
