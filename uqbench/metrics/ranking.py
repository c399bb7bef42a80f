"""The metrics of how a score orders examples: OOD detection and abstention.

All follow from one sort, where scikit-learn sorts again for each; the tests hold them to it.
"""

from typing import NamedTuple

import numpy as np

ABSTENTION_METRICS = ("aurc", "eaurc", "augrc", "coverage_at_risk", "error_auroc", "ause")
SCOD_AURC = "scod_aurc"
_OOD_COST = 0.5  # of keeping an OOD input, as in the papers on SCOD; an error costs the rest


class Ranking(NamedTuple):
    """The counts of negatives and of positives at each distinct score, in increasing order."""

    negatives: np.ndarray
    positives: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, is_positive: np.ndarray) -> "Ranking":
        values, counts = np.unique(scores, return_counts=True)
        # Searching for sorted keys is several times faster than for shuffled ones.
        indices = np.searchsorted(values, np.sort(scores[is_positive]))
        positives = np.bincount(indices, minlength=len(values))
        return cls(counts - positives, positives)

    @classmethod
    def between(cls, negative_scores: np.ndarray, positive_scores: np.ndarray) -> "Ranking":
        scores = np.concatenate([negative_scores, positive_scores])
        return cls.of(scores, np.arange(len(scores)) >= len(negative_scores))

    def flipped(self) -> "Ranking":
        """Return the ranking of the negated score, with the other class as the positive one."""
        return Ranking(self.positives[::-1], self.negatives[::-1])

    def auroc(self) -> float:
        """Return the chance that a positive scores higher than a negative. A tie counts half."""
        negatives_below = np.cumsum(self.negatives) - self.negatives / 2
        ordered_pairs = (self.positives * negatives_below).sum()
        return float(ordered_pairs / self.positives.sum() / self.negatives.sum())

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the false and the true positive rates, as the threshold falls."""
        false_positives, true_positives = self._cumulative_counts()
        return false_positives / false_positives[-1], true_positives / true_positives[-1]

    def average_precision(self) -> float:
        false_positives, true_positives = self._cumulative_counts()
        weighted = self.positives[::-1] * true_positives / (true_positives + false_positives)
        return float(weighted.sum() / true_positives[-1])

    def fpr95(self) -> float:
        """Return the false positive rate at the first threshold that catches 95% of positives."""
        false_positives, true_positives = self._cumulative_counts()
        first = np.argmax(20 * true_positives >= 19 * true_positives[-1])  # exact, in integers
        return float(false_positives[first] / false_positives[-1])

    def _cumulative_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of false and of true positives, as the threshold falls."""
        return np.cumsum(self.negatives[::-1]), np.cumsum(self.positives[::-1])


def ood_metrics(id_scores: np.ndarray, ood_scores: np.ndarray) -> dict[str, float]:
    """Return the metrics of telling OOD inputs from in-distribution ones by a higher score."""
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
    """Return DeLong's placements of the negatives' scores and of the positives'.

    An example's placement is the share of the other set that it is rightly ordered with. The mean
    over either set is the AUROC.
    """
    values, ranks = np.unique(np.concatenate([negatives, positives]), return_inverse=True)
    negative_ranks, positive_ranks = ranks[: len(negatives)], ranks[len(negatives) :]

    def share_below(set_ranks: np.ndarray) -> np.ndarray:
        counts = np.bincount(set_ranks, minlength=len(values))
        return (np.cumsum(counts) - counts / 2) / counts.sum()

    return (
        1 - share_below(positive_ranks)[negative_ranks],
        share_below(negative_ranks)[positive_ranks],
    )


def risk_coverage(scores: np.ndarray, losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the risk-coverage curve, as examples are kept from the most certain on.

    The coverage is the share that is kept, and the risk their mean loss. Examples with the same
    score each count with their mean loss.
    """
    _, ranks, ties = np.unique(scores, return_inverse=True, return_counts=True)
    kept = np.arange(1, len(scores) + 1)
    sorted_losses = np.repeat(np.bincount(ranks, losses) / ties, ties)
    return kept / len(scores), np.cumsum(sorted_losses) / kept


def aurc_terms(scores: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """Return the terms of the area under the risk-coverage curve.

    An example moves the risk of the k most certain by (loss - risk) / k, for each k that keeps it.
    """
    _, risks = risk_coverage(scores, losses)
    _, ranks, ties = np.unique(scores, return_inverse=True, return_counts=True)

    def sum_where_kept(values: np.ndarray) -> np.ndarray:
        """Sum values[k] / k over the k that keep each example, averaged over its ties."""
        tail_sums = np.cumsum((values / np.arange(1, len(values) + 1))[::-1])[::-1]
        return (np.add.reduceat(tail_sums, np.cumsum(ties) - ties) / ties)[ranks]

    influence = losses * sum_where_kept(np.ones(len(risks))) - sum_where_kept(risks)
    return influence + risks.mean()  # the influence sums to zero, so their mean is the AURC


def with_ood_inputs(
    id_scores: np.ndarray, is_error: np.ndarray, ood_scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores and the losses of the risk-coverage curve over errors and OOD inputs.

    That is the curve of selective classification with OOD data (SCOD; Xia and Bouganis, 2022).
    """
    losses = np.concatenate([(1 - _OOD_COST) * is_error, np.full(len(ood_scores), _OOD_COST)])
    return np.concatenate([id_scores, ood_scores]), losses


def abstention_metrics(scores: np.ndarray, correct: np.ndarray, risk: float) -> dict[str, float]:
    """Return the metrics of finding errors by a higher score. docs/metrics.md defines them."""
    count, n_correct = len(scores), int(correct.sum())
    kept = np.arange(1, count + 1)
    _, risks = risk_coverage(scores, ~correct)
    errors = risks * kept
    oracle_risks = np.maximum(kept - n_correct, 0) / kept
    # A threshold keeps all examples of one score or none, so only some coverages can be reached.
    ranking = Ranking.of(scores, ~correct)
    kept_at_score = np.cumsum(ranking.negatives + ranking.positives)
    is_within_risk = np.cumsum(ranking.positives) / kept_at_score <= risk
    metrics = {
        "aurc": float(risks.mean()),
        "eaurc": float(risks.mean() - oracle_risks.mean()),
        "augrc": float((errors.sum() - errors[-1] / 2) / count**2),
        "coverage_at_risk": float(kept_at_score[is_within_risk].max(initial=0) / count),
    }
    if 0 < n_correct < count:
        metrics["error_auroc"] = ranking.auroc()
    return metrics


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    """Return Spearman's correlation with mid-ranks for ties, or None if either side is constant."""
    mid_ranks = []
    for values in (first, second):
        _, ranks, ties = np.unique(values, return_inverse=True, return_counts=True)
        if len(ties) == 1:
            return None
        mid_ranks.append((np.cumsum(ties) - ties / 2)[ranks])
    return float(np.asarray(np.corrcoef(mid_ranks))[0, 1])


def rank_correlation_terms(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """Return influence values whose mean is Spearman's correlation, or None as above.

    An example moves the correlation through its own ranks, and by raising those of larger values.
    """
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    ones = np.ones(len(first))
    u, v = (0.5 - _mean_where_larger(values, ones) for values in (first, second))  # centred ranks
    covariance = u * v + _mean_where_larger(first, v) + _mean_where_larger(second, u)
    u_variance = u * u + 2 * _mean_where_larger(first, u)
    v_variance = v * v + 2 * _mean_where_larger(second, v)
    scale = np.sqrt(u.var() * v.var())
    correlation = (u * v).mean() / scale
    influence = covariance / scale - correlation / 2 * (u_variance / u.var() + v_variance / v.var())
    return np.asarray(influence - influence.mean() + correlation)


def _mean_where_larger(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return for each value the sum of the larger ones' weights, over N. A tie counts half."""
    _, ranks = np.unique(values, return_inverse=True)
    by_rank = np.bincount(ranks, weights)
    return (by_rank.sum() - np.cumsum(by_rank) + by_rank / 2)[ranks] / len(values)
