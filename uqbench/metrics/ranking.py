"""Metrics of how a score orders examples: OOD detection and abstention.

All follow from one sort, where scikit-learn sorts again for each; the tests hold them to it.
"""

from typing import NamedTuple

import numpy as np

ABSTENTION = ("aurc", "eaurc", "augrc", "coverage_at_risk", "error_auroc", "ause")


class Ranking(NamedTuple):
    """Counts of negatives and positives at each distinct score, in increasing order."""

    negatives: np.ndarray
    positives: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, positive: np.ndarray) -> "Ranking":
        values, counts = np.unique(scores, return_counts=True)
        # Searching for sorted keys is several times faster than for shuffled ones.
        places = np.searchsorted(values, np.sort(scores[positive]))
        positives = np.bincount(places, minlength=len(values))
        return cls(counts - positives, positives)

    @classmethod
    def between(cls, negative_scores: np.ndarray, positive_scores: np.ndarray) -> "Ranking":
        scores = np.concatenate([negative_scores, positive_scores])
        return cls.of(scores, np.arange(len(scores)) >= len(negative_scores))

    def flipped(self) -> "Ranking":
        """The other class as positive, with the score negated."""
        return Ranking(self.positives[::-1], self.negatives[::-1])

    def auroc(self) -> float:
        beaten = np.cumsum(self.negatives) - self.negatives / 2
        return float((self.positives * beaten).sum() / self.positives.sum() / self.negatives.sum())

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """False and true positive rates as the threshold falls."""
        false, true = self._flagged()
        return false / false[-1], true / true[-1]

    def average_precision(self) -> float:
        false, true = self._flagged()
        return float((self.positives[::-1] * true / (true + false)).sum() / true[-1])

    def fpr95(self) -> float:
        """At the first threshold that catches 95% of positives, without interpolation."""
        false, true = self._flagged()
        return float(false[np.argmax(20 * true >= 19 * true[-1])] / false[-1])

    def _flagged(self) -> tuple[np.ndarray, np.ndarray]:
        return np.cumsum(self.negatives[::-1]), np.cumsum(self.positives[::-1])


def ood_metrics(id_scores: np.ndarray, ood_scores: np.ndarray) -> dict[str, float]:
    ood_positive = Ranking.between(id_scores, ood_scores)
    id_positive = ood_positive.flipped()
    return {
        "auroc": ood_positive.auroc(),
        "aupr_in": id_positive.average_precision(),
        "aupr_out": ood_positive.average_precision(),
        "fpr95_id_positive": id_positive.fpr95(),
        "fpr95_ood_positive": ood_positive.fpr95(),
    }


def auroc_terms(negatives: np.ndarray, positives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """DeLong's placements: the share of the other set that each example is rightly ordered with.

    The mean of either set's is the AUROC.
    """
    values, place = np.unique(np.concatenate([negatives, positives]), return_inverse=True)
    places = place[: len(negatives)], place[len(negatives) :]
    counts = [np.bincount(at, minlength=len(values)) for at in places]
    negatives_below, positives_below = ((np.cumsum(n) - n / 2) / n.sum() for n in counts)
    return 1 - positives_below[places[0]], negatives_below[places[1]]


def risk_coverage(scores: np.ndarray, losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coverage, and the mean loss of those kept, from the most certain on. Ties share theirs."""
    _, tie, counts = np.unique(scores, return_inverse=True, return_counts=True)
    kept, shared = np.arange(1, len(scores) + 1), np.bincount(tie, losses) / counts
    return kept / len(scores), np.cumsum(np.repeat(shared, counts)) / kept


def aurc_terms(scores: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """An example moves the risk at each coverage k that keeps it, by (loss - risk) / k."""
    _, risks = risk_coverage(scores, losses)
    _, tie, counts = np.unique(scores, return_inverse=True, return_counts=True)

    def from_own_rank_on(values: np.ndarray) -> np.ndarray:
        tails = np.cumsum((values / np.arange(1, len(values) + 1))[::-1])[::-1]
        return (np.add.reduceat(tails, np.cumsum(counts) - counts) / counts)[tie]

    influence = losses * from_own_rank_on(np.ones(len(risks))) - from_own_rank_on(risks)
    return influence + risks.mean()  # the influence sums to zero, so their mean is the AURC


def abstention_metrics(scores: np.ndarray, correct: np.ndarray, risk: float) -> dict[str, float]:
    ranking = Ranking.of(scores, ~correct)
    count, n_correct = len(scores), int(correct.sum())
    kept = np.arange(1, count + 1)
    _, risks = risk_coverage(scores, ~correct)
    errors = risks * kept
    best_risks = np.maximum(kept - n_correct, 0) / kept
    # A threshold keeps all of a tie or none of it, so only the ends of ties are reachable.
    reachable = np.cumsum(ranking.negatives + ranking.positives)
    allowed = reachable[np.cumsum(ranking.positives) / reachable <= risk]
    metrics = {
        "aurc": float(risks.mean()),
        "eaurc": float(risks.mean() - best_risks.mean()),
        "augrc": float((errors.sum() - errors[-1] / 2) / count**2),
        "coverage_at_risk": float(allowed.max(initial=0) / count),
    }
    if 0 < n_correct < count:
        metrics["error_auroc"] = ranking.auroc()
    return metrics


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    """Spearman's correlation with mid-ranks for ties, or None if either side is constant."""
    ranks = []
    for values in (first, second):
        _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(counts) == 1:
            return None
        ranks.append((np.cumsum(counts) - counts / 2)[group])
    return float(np.asarray(np.corrcoef(ranks))[0, 1])
