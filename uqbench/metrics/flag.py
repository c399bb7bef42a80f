"""The thresholds of the OOD flag, which raises false alarms at a stated rate."""

from collections.abc import Mapping

import numpy as np

from uqbench.metrics.conformal import conformal_quantile, past_ties, rank_of
from uqbench.metrics.outputs import Outputs
from uqbench.runtime.rules import UNFAMILIARITY

# These are highest between the classes, or where the noise is: a doubtful input is no new one.
DOUBTS = {
    "entropy", "one_minus_max_prob", "neg_max_logit", "energy", "generalised_entropy",
    "clipped_energy", "neg_boundary_distance", "dempster_shafer", "expected_entropy",
    "mutual_information", "top_class_variance", "mean_sample_entropy", "noise_variance",
    "vacuity", "dirichlet_entropy", "spread", "aleatoric", "gen", "fdbd", "react",
}  # fmt: skip


def flag_thresholds(
    predictions: Mapping[str, Outputs], ood_score: str, rate: float
) -> dict[str, float]:
    """On the unfamiliarity, and on the method's own score if that is a distance too."""
    if UNFAMILIARITY not in next(iter(predictions.values())).scores:  # imported, or of format 1
        if "cal" not in predictions:
            return {}
        limit = conformal_quantile(predictions["cal"].scores[ood_score], rate)
        return {"false_alarm_rate": rate, "ood": past_ties(limit)}
    held_out = [predictions[name].scores for name in ("val", "cal") if name in predictions]
    distances, declared = (
        np.concatenate([np.empty(0), *(scores[name] for scores in held_out)])
        for name in (UNFAMILIARITY, ood_score)
    )
    if len(distances) and not distances.any():  # of a table with nothing but predictions
        return {}
    alarms = len(declared) + 1 - rank_of(len(declared), rate)
    if not alarms:
        # With a tail as heavy as 1 / t, this is how far beyond the largest the rate is reached.
        limits = [max(distances.max(initial=0), 1) / ((len(declared) + 1) * rate)]
    elif alarms == 1 or ood_score in DOUBTS:
        limits = [conformal_quantile(distances, rate)]
    else:
        limits = _joint(np.column_stack([distances, declared]), alarms)
    found = zip(("unfamiliar", "ood"), past_ties(np.array(limits)), strict=False)
    return {"false_alarm_rate": rate, **dict(found)}


def _joint(scores: np.ndarray, alarms: int) -> list[float]:
    """The same rank from the top in each column, as low as leaves `alarms` rows at or above."""
    order = np.argsort(-scores, axis=0, kind="stable")
    ranks = np.argsort(order, axis=0).min(axis=1)
    rank = np.sort(ranks)[alarms] - 1
    return [scores[order[rank, k], k] for k in range(scores.shape[1])]
