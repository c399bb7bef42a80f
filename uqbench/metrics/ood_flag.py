"""Fit the thresholds of the OOD flag, which raises false alarms at a stated rate."""

from collections.abc import Mapping
from statistics import NormalDist

import numpy as np

from uqbench.metrics.conformal import conformal_quantile, conformal_rank, with_rounding_margin
from uqbench.metrics.outputs import Outputs
from uqbench.runtime.thresholds import NOVELTY, UNFAMILIARITY, OODFlag

# These scores are highest between the classes, or where the noise is, and not far from the data.
# An ambiguous input is no new one, so the flag does not go by them.
AMBIGUITY_SCORES = {
    "entropy", "one_minus_max_prob", "neg_max_logit", "energy", "generalised_entropy",
    "clipped_energy", "neg_boundary_distance", "dempster_shafer", "expected_entropy",
    "mutual_information", "top_class_variance", "mean_sample_entropy", "noise_variance",
    "vacuity", "dirichlet_entropy", "spread", "aleatoric", "gen", "fdbd", "react", "scale",
}  # fmt: skip


def fit_ood_flag(
    predictions: Mapping[str, Outputs], ood_score: str, false_alarm_rate: float
) -> OODFlag:
    """Return thresholds on the unfamiliarity, and on `ood_score` if that is a distance too.

    They are conformal quantiles of the scores on val and cal. The novelty serves alone where there
    is one, since the unfamiliarity would flag a rare class for its thin cluster.
    """
    scores = next(iter(predictions.values())).scores
    if NOVELTY in scores:
        return _fit_on_novelty(_held_out_scores(predictions, NOVELTY), false_alarm_rate)
    if UNFAMILIARITY not in scores:
        return _fit_without_unfamiliarity(predictions, ood_score, false_alarm_rate)
    unfamiliarity = _held_out_scores(predictions, UNFAMILIARITY)
    count = len(unfamiliarity)
    if count and not unfamiliarity.any():  # the table had nothing but another model's predictions
        return OODFlag()

    # This many held-out examples may lie at or above a threshold.
    max_alarms = count + 1 - conformal_rank(count, false_alarm_rate)
    if max_alarms == 0:
        # With a tail as heavy as 1 / t, the rate is reached this far beyond the largest score.
        threshold = max(unfamiliarity.max(initial=0), 1) / ((count + 1) * false_alarm_rate)
        return OODFlag(false_alarm_rate, with_rounding_margin(threshold))
    if max_alarms == 1 or ood_score in AMBIGUITY_SCORES:
        threshold = conformal_quantile(unfamiliarity, false_alarm_rate)
        return OODFlag(false_alarm_rate, with_rounding_margin(threshold))
    both_scores = np.column_stack([unfamiliarity, _held_out_scores(predictions, ood_score)])
    on_unfamiliarity, on_score = map(
        with_rounding_margin, _joint_thresholds(both_scores, max_alarms)
    )
    return OODFlag(false_alarm_rate, on_unfamiliarity, on_score)


def _fit_on_novelty(novelty: np.ndarray, false_alarm_rate: float) -> OODFlag:
    threshold = conformal_quantile(novelty, false_alarm_rate)
    if threshold == np.inf:
        # The rows are too few for a quantile. The score is standardised, so a Gaussian's stands in.
        threshold = novelty.max(initial=NormalDist().inv_cdf(1 - false_alarm_rate))
    return OODFlag(false_alarm_rate, novelty_threshold=with_rounding_margin(threshold))


def _fit_without_unfamiliarity(
    predictions: Mapping[str, Outputs], ood_score: str, false_alarm_rate: float
) -> OODFlag:
    """Fit the flag of an imported run or one of format 1, which have only their own score."""
    if "cal" not in predictions:
        return OODFlag()
    threshold = conformal_quantile(predictions["cal"].scores[ood_score], false_alarm_rate)
    return OODFlag(false_alarm_rate, score_threshold=with_rounding_margin(threshold))


def _held_out_scores(predictions: Mapping[str, Outputs], score: str) -> np.ndarray:
    parts = [predictions[name].scores[score] for name in ("val", "cal") if name in predictions]
    return np.concatenate([np.empty(0), *parts])


def _joint_thresholds(scores: np.ndarray, max_alarms: int) -> list[float]:
    """Return a threshold for each column of `scores` [N, 2], all at the same rank from the top.

    It is the lowest rank at which at most `max_alarms` rows reach either threshold.
    """
    order = np.argsort(-scores, axis=0, kind="stable")
    highest_ranks = np.argsort(order, axis=0).min(axis=1)
    rank = np.sort(highest_ranks)[max_alarms] - 1
    return [scores[order[rank, column], column] for column in range(scores.shape[1])]
