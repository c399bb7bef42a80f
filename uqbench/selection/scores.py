"""The OOD score and the error score that a chosen model does best with, on validation examples."""

from statistics import fmean
from typing import NamedTuple

from uqbench.core.roles import Role
from uqbench.metrics.flag import DOUBTS
from uqbench.pipeline.job import Job
from uqbench.reporting.runs import Run
from uqbench.runtime.rules import UNFAMILIARITY
from uqbench.selection.verdict import Verdict

_CLEAR_SHARE = 0.02  # by which another score must lower the AURC of the usual one


class Scores(NamedTuple):
    options: dict[str, str]
    reasons: list[str]


def best_scores(job: Job, verdict: Verdict, named: str | None) -> Scores:
    """Pick both scores. An OOD score that the command has `named` stands."""
    run, usual = verdict.pick.first, job.declared
    aurocs = _figures(run, "auroc", Role.OOD)
    runs = {entry.first.record.method: entry.first for entry in verdict.board.entries}
    in_order = [*job.request.config["method"].get("members", ()), *runs]  # the first one lends
    for other in map(runs.__getitem__, in_order):
        score = other.record.ood_score
        # A blend can give the score of any member, and every model has its unfamiliarity.
        if aurocs and (verdict.pick is verdict.blend or score == UNFAMILIARITY):
            aurocs.setdefault(score, _figures(other, "auroc", Role.OOD)[score])
    if named:
        ood_score, about_ood = named, "as the command says"
    elif aurocs:
        ood_score = max(aurocs, key=aurocs.__getitem__)
        about_ood = f"the best of {len(aurocs)} on the validation OOD examples"
        about_ood += f" (AUROC {aurocs[ood_score]:.3f})"
    else:
        ood_score = UNFAMILIARITY if usual.ood_score in DOUBTS else usual.ood_score
        about_ood = "since there are no validation OOD examples to choose another by"

    aurcs = _figures(run, "aurc", Role.VAL)
    error_score = min(aurcs, key=aurcs.__getitem__)
    if aurcs[error_score] >= (1 - _CLEAR_SHARE) * aurcs[usual.error_score]:
        error_score = usual.error_score
    return Scores(
        {"method.ood_score": ood_score, "method.error_score": error_score},
        [
            f"Its OOD score is {ood_score}, {about_ood}.",
            f"It ranks errors by {error_score} (AURC {aurcs[error_score]:.4g}).",
        ],
    )


def _figures(run: Run, metric: str, role: Role) -> dict[str, float]:
    """By score, the mean over the splits of this role."""
    values: dict[str, list[float]] = {}
    for row in run.folder.metrics():
        if row.metric == metric and Role.of(row.split) is role:
            values.setdefault(row.score, []).append(row.value)
    return {score: fmean(each) for score, each in values.items()}
