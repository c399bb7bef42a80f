"""Metrics that give a rare class its due. Each is the mean of a term per example.

A term is the metric plus that example's influence on it, so their spread gives its variance.
"""

from collections.abc import Sequence

import numpy as np

from uqbench.metrics.outputs import SplitOutputs
from uqbench.metrics.ranking import auroc_terms

SUMMARIES = ("class_auroc", "average_precision", "balanced_accuracy")
PREFIXES = RECALL, PRECISION, COVERAGE = (
    "recall_",
    "precision_",
    "lac_coverage_",
)  # each with a class's name
_IMBALANCED_FROM = 2  # times the rarest class
_CLASSES_IN_HEADLINE = 4


def class_terms(split: SplitOutputs, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Each class stands against the rest, and counts equally. One with no example is left out."""
    counts = np.bincount(split.labels, minlength=len(names))
    present = np.flatnonzero(counts).tolist()
    if len(present) < 2:
        return {}
    is_class = {k: split.labels == k for k in present}
    # Of two classes, the rarer is the one to find.
    sought = [int(counts[1] <= counts[0])] if len(names) == 2 else present
    pairs = [(split.log_probs[:, k], is_class[k]) for k in sought]
    recalls = {RECALL + names[k]: within(split.correct[rows], rows) for k, rows in is_class.items()}
    return {
        "class_auroc": np.mean([_auroc_terms(*pair) for pair in pairs], axis=0),
        "average_precision": np.mean([_precision_terms(*pair) for pair in pairs], axis=0),
        "balanced_accuracy": np.mean(list(recalls.values()), axis=0),
        **recalls,
        **{
            PRECISION + names[k]: within(split.correct[rows], rows)
            for k in sought
            if (rows := split.log_probs.argmax(axis=1) == k).any()
        },
    }


def headline_names(
    names: Sequence[str], training_counts: Sequence[int], conformal: str = "marginal"
) -> list[str]:
    """The metrics that a leaderboard shows for these classes: none while they are balanced."""
    rarest = [names[k] for k in np.argsort(training_counts, kind="stable")[:_CLASSES_IN_HEADLINE]]
    coverages = [COVERAGE + name for name in rarest if conformal != "marginal"]
    if not names or max(training_counts) < _IMBALANCED_FROM * min(training_counts):
        return coverages if conformal == "per_class" else []
    return [*SUMMARIES, *(RECALL + name for name in rarest), PRECISION + rarest[0], *coverages]


def within(values: np.ndarray, is_member: np.ndarray) -> np.ndarray:
    """The terms, over all examples, of the mean of the members' values."""
    terms = np.full(len(is_member), values.mean())
    terms[is_member] += (values - values.mean()) / is_member.mean()
    return terms


def _auroc_terms(scores: np.ndarray, is_member: np.ndarray) -> np.ndarray:
    others, members = auroc_terms(scores[~is_member], scores[is_member])
    return within(others, ~is_member) + within(members, is_member) - members.mean()


def _precision_terms(scores: np.ndarray, is_member: np.ndarray) -> np.ndarray:
    """An example also moves the precision at each member whose score is at or below its own."""
    _, place = np.unique(scores, return_inverse=True)
    members, everyone = np.bincount(place, is_member), np.bincount(place)
    flagged = everyone[::-1].cumsum()[::-1]
    precision = members[::-1].cumsum()[::-1] / flagged
    reach, expected = np.cumsum(members / flagged), np.cumsum(members * precision / flagged)
    on_others = (is_member * reach[place] - expected[place]) / is_member.mean()
    return within(precision[place[is_member]], is_member) + on_others
