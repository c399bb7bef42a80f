"""Picks the OOD score and the error score that a chosen model does best with on validation rows."""

from statistics import fmean
from typing import NamedTuple

from uqbench.core.roles import Role
from uqbench.metrics.ood_flag import AMBIGUITY_SCORES
from uqbench.reporting.metrics import AURC
from uqbench.results.result import Result
from uqbench.runtime.thresholds import NOVELTY, UNFAMILIARITY
from uqbench.selection.verdict import Verdict

_CLEAR_SHARE = 0.02  # by which another score must lower the AURC of the declared one


class Scores(NamedTuple):
    ood_score: str
    error_score: str
    reasons: list[str]


def best_scores(verdict: Verdict, named_score: str | None) -> Scores:
    """Pick both scores. An OOD score that the command has named stands."""
    job, result = verdict.candidate(verdict.pick)
    declared = job.experiment.declared

    if named_score:
        ood_score, reason = named_score, "as the command says"
    elif declared.ood_score == NOVELTY and verdict.options.goal != "ood":
        # An entropy may win on one held-out class, and be blind to another kind of image.
        ood_score, reason = NOVELTY, "which notices both new classes and other kinds of image"
    elif aurocs := _available_aurocs(verdict):
        ood_score = max(aurocs, key=aurocs.__getitem__)
        reason = (
            f"the best of {len(aurocs)} on the validation OOD examples "
            f"(AUROC {aurocs[ood_score]:.3f})"
        )
    else:
        ood_score = UNFAMILIARITY if declared.ood_score in AMBIGUITY_SCORES else declared.ood_score
        reason = "since there are no validation OOD examples to choose another by"

    aurcs = _mean_by_score(result, "aurc", Role.VAL)
    error_score = min(aurcs, key=aurcs.__getitem__)
    if aurcs[error_score] >= (1 - _CLEAR_SHARE) * aurcs[declared.error_score]:
        error_score = declared.error_score
    reasons = [
        f"Its OOD score is {ood_score}, {reason}.",
        f"It ranks errors by {error_score} (AURC {AURC.text(aurcs[error_score])}).",
    ]
    return Scores(ood_score, error_score, reasons)


def _available_aurocs(verdict: Verdict) -> dict[str, float]:
    """Return the AUROC of each score that the picked model has, or can borrow."""
    aurocs = _mean_by_score(verdict.candidate(verdict.pick).result, "auroc", Role.OOD)
    if not aurocs:
        return {}
    # A blend takes a score from the first member that declares it. Any model has the unfamiliarity.
    for _, result in verdict.candidates:
        score = result.record.ood_score
        if verdict.pick is verdict.blend or score == UNFAMILIARITY:
            aurocs.setdefault(score, _mean_by_score(result, "auroc", Role.OOD)[score])
    return aurocs


def _mean_by_score(result: Result, metric: str, role: Role) -> dict[str, float]:
    """Return each score's value of the metric, averaged over the splits of this role."""
    values: dict[str, list[float]] = {}
    for row in result.metric_rows:
        if row.metric == metric and Role.of(row.split) is role:
            values.setdefault(row.score, []).append(row.value)
    return {score: fmean(of_splits) for score, of_splits in values.items()}
