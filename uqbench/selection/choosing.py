"""Finds the best model: evaluates a bag of each member, blends them, and picks the scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from uqbench.core.roles import Role
from uqbench.pipeline.comparing import evaluate_all
from uqbench.pipeline.executor import Executor
from uqbench.pipeline.job import Job
from uqbench.pipeline.outcome import Listener, Outcome
from uqbench.reporting.board import leaderboard
from uqbench.results.result import Result
from uqbench.selection.options import ChooseOptions
from uqbench.selection.portfolio import Portfolio, with_all_rows
from uqbench.selection.sampler import Values
from uqbench.selection.scores import Scores, best_scores
from uqbench.selection.study import NO_OOD
from uqbench.selection.tuning import expected_fits, tune
from uqbench.selection.verdict import Candidate, Verdict
from uqbench.system.errors import UserError
from uqbench.system.wording import in_words


@dataclass(frozen=True)
class Selection:
    """The best model, which is still to be evaluated, and the evidence for it."""

    job: Job  # a bag or a blend, with its best scores
    verdict: Verdict
    scores: Scores
    tuned: Values  # what tuning chose for the members


def select(
    portfolio: Portfolio, options: ChooseOptions, executor: Executor, listener: Listener
) -> Selection:
    """Compare the members and their blend without any test data. No run is stored."""
    _require_one_decision(portfolio.members, options)
    # The blend and the final model are two more fits.
    listener.expect(expected_fits(portfolio.members) + len(portfolio.members) + 2)
    tuned, ended = tune([_for_tuning(job) for job in portfolio.members], executor, listener)
    members = [job for index, job in enumerate(tuned) if index not in ended]
    for message in with_all_rows(portfolio.members[0]).experiment.data().notes:
        listener.note(message)

    listener.note("Fitting each member on folds of the rows.")
    bags = [portfolio.bag(member) for member in members]
    candidates, absent = _evaluate(bags, executor, listener, options.members_deadline)
    absent = [*ended.values(), *absent]
    for outcome in absent:
        if outcome.status == "left out":
            listener.note(f"Left out: {outcome.error}")
    failures = [_about_failure(outcome) for outcome in absent if outcome.status == "failed"]
    if not candidates:
        reason = failures[0] if failures else absent[0].error
        raise UserError(f"No member could be fitted. {reason}")

    if len(candidates) > 1 and not options.is_single:
        blend = portfolio.blend_of([candidate.job for candidate in candidates])
        blended, failed = _evaluate([blend], executor, listener)
        if failed:
            raise failure_of_last_step(failed[0])
        candidates += blended

    results = [candidate.result for candidate in candidates]
    board, *other_boards = leaderboard(results, bags[0].settings.margins)
    if other_boards:
        raise UserError("The candidates differ in their data or metrics. Give those one value.")
    late = [outcome.key.method for outcome in absent if outcome.status == "out of time"]
    task = with_all_rows(bags[0]).experiment.data().task
    verdict = Verdict(board, candidates, options, task, failures, late)
    scores = best_scores(verdict, portfolio.named_score)
    job = verdict.candidate(verdict.pick).job.with_options(
        {"method.ood_score": scores.ood_score, "method.error_score": scores.error_score}
    )
    return Selection(job, verdict, scores, _tuned_values(members))


def failure_of_last_step(outcome: Outcome) -> UserError:
    return UserError(f"The members are fitted, but {outcome.key.method} failed: {outcome.error}")


def _evaluate(
    jobs: Sequence[Job], executor: Executor, listener: Listener, until: float | None = None
) -> tuple[list[Candidate], list[Outcome]]:
    """Evaluate the jobs on validation rows, and return those with a result and those without."""
    # A portfolio lists the cheapest first. Without a time limit, the longest should start first.
    on_validation = [_for_comparison(job) for job in jobs]
    if until is None:
        endings = evaluate_all(on_validation[::-1], executor, listener)[::-1]
    else:
        endings = evaluate_all(on_validation, executor, listener, until)
    candidates, absent = [], []
    for job, ending in zip(jobs, endings, strict=True):
        if isinstance(ending, Result):
            candidates.append(Candidate(job, ending))
        else:
            absent.append(ending)
    return candidates, absent


def _for_tuning(job: Job) -> Job:
    """Return the job with the test rows of the final model, and with a val split for the trials."""
    if not job.experiment.tune.is_due:
        return job
    return with_all_rows(job, keeps_val=True).with_options({"evaluate": job.experiment.evaluate})


def _for_comparison(job: Job) -> Job:
    # As the only inner fold it has the same rows, but needs no splits for thresholds.
    dataset = replace(job.experiment.dataset, inner_fold=(0, 1))
    return job.with_experiment(
        replace(job.experiment, dataset=dataset, evaluate="val", shift=False)
    )


def _tuned_values(members: Sequence[Job]) -> Values:
    """Return the chosen values by dotted name, those of a method under its member's name."""
    values: Values = {}
    for member in members:
        prefix = f"method.members.{member.experiment.method.name}."
        for name, value in (member.experiment.tune.chosen or {}).items():
            values[name.replace("method.", prefix)] = value
    return values


def _about_failure(outcome: Outcome) -> str:
    return f"{outcome.key.method} failed, and is no candidate: {outcome.error.removesuffix('.')}."


def _require_one_decision(members: Sequence[Job], options: ChooseOptions) -> None:
    """Refuse members that cannot be compared, or cannot be blended."""
    experiments = [member.experiment for member in members]
    first = experiments[0]

    def differ_in(name: str) -> bool:
        return any(getattr(other, name) != getattr(first, name) for other in experiments)

    if first.fold is not None or first.evaluate != "test":
        raise UserError(
            "choose cross-validates by itself, and keeps one test split for the end. Leave out "
            "dataset.folds and evaluate."
        )
    if first.active.budget:
        raise UserError("choose learns from all labels. For active.budget, use uqbench -m.")
    swept = [name for name in ("dataset", "seed", "metrics") if differ_in(name)]
    if len({member.store for member in members}) > 1:
        swept.append("output_dir")
    if swept:
        raise UserError(f"choose makes one decision, so it takes one {swept[0]}, not a sweep.")
    if options.goal == "ood" and not with_all_rows(members[0]).experiment.data().splits_with_role(
        Role.OOD
    ):
        message = f"To choose for OOD detection, uqbench needs {NO_OOD}"
        if first.dataset.ood:
            message += " The sets in dataset.ood are kept for the final test."
        raise UserError(message)
    if options.seconds and first.tune.trials:
        raise UserError("--time cannot bound the tuning. Leave out either it or tune.trials.")

    differing = [name for name in ("backbone", "trainer") if differ_in(name)]
    has_repeats = len({experiment.title for experiment in experiments}) < len(experiments)
    if (differing or has_repeats) and not options.is_single:
        what = in_words(differing) if differing else "setting of each method"
        raise UserError(f"A blend takes one {what}. To choose among several, add --single.")
