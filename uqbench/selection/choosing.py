"""From data to one method: tune, compare without the test split, and test only the winner."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

import yaml

from uqbench.config import CONF
from uqbench.config.composer import Composer
from uqbench.core.roles import Role
from uqbench.pipeline.executor import Executor
from uqbench.pipeline.job import Job, job_of
from uqbench.pipeline.outcome import Listener, Outcome
from uqbench.pipeline.plan import Plan, key_of
from uqbench.pipeline.sweep import Completed, run_jobs, started
from uqbench.reporting.board import Board, build_boards
from uqbench.reporting.decisions import Decision, Goal
from uqbench.reporting.grouping import Entry
from uqbench.reporting.metrics import Margins
from uqbench.reporting.render.folder import Report, write_report
from uqbench.reporting.runs import read_runs
from uqbench.results.choice import Candidate, ChoiceRecord, Member, store_choice
from uqbench.results.record import RunKey
from uqbench.selection.account import account_of
from uqbench.selection.other_split import about_other_rows
from uqbench.selection.study import NO_OOD, inner_folds, off_the_test_set
from uqbench.selection.tuning import expected_fits, tune
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

_FOLDS = 5
_CONTENDERS = 3
_FURTHER_SEEDS = 2


class Chosen(NamedTuple):
    record: ChoiceRecord
    decision: Decision
    final: Completed  # the winner's run
    report: Report
    failures: list[str]


class _Incomplete(Decision):
    """One among fewer candidates than were asked for. A missing one may be the best."""

    @property
    def is_settled(self) -> bool:
        return False


class Pick(Protocol):
    """What a choice records of the way it was made."""

    @property
    def pick(self) -> Entry: ...

    @property
    def is_settled(self) -> bool: ...


def defaults() -> dict[str, Any]:
    return yaml.safe_load((CONF / "choose.yaml").read_text(encoding="utf-8"))


def with_defaults(
    overrides: Sequence[str], goal: Goal, config_dir: str | None, has_own_methods: bool = False
) -> list[str]:
    """The overrides of a sweep over the candidates, with the plain network among them."""
    usual, plain = defaults(), Composer(config_dir).plain_method(overrides)
    named = [word.removeprefix("method=") for word in overrides if word.startswith("method=")]
    if not named:  # as a pattern, so that those that do not apply are left out
        listed = usual["candidates" if plain in usual["candidates"][goal] else "for_a_target"]
        methods = plain if has_own_methods else f"glob([{','.join(listed[goal])}])"
    elif "(" in named[-1]:
        methods = named[-1]
    else:
        methods = ",".join(dict.fromkeys([plain, *map(str.strip, named[-1].split(","))]))
    rest = [word for word in overrides if not word.startswith("method=")]
    budget = [] if "tune.trials" in map(key_of, rest) else [f"tune.trials={usual['trials']}"]
    return [f"method={methods}", *rest, *budget]


def choose(plan: Plan, goal: Goal, listener: Listener) -> Chosen:
    """Each request of the plan is a candidate."""
    with started(plan, listener) as (jobs, executor):
        require_one_decision(jobs, goal, unseen := off_the_test_set(jobs[0]))
        for message in jobs[0].data().notes:
            listener.note(message)
        folds = inner_folds(unseen, _FOLDS)
        first_seeds = range(1 if folds > 1 else 2)  # folds give a spread with a single seed
        more_seeds = range(len(first_seeds) + _FURTHER_SEEDS)
        comparing = folds * (len(jobs) * len(first_seeds) + _CONTENDERS * len(more_seeds))
        listener.expect(expected_fits(jobs) + comparing + 1)

        tuned, ended = tune(jobs, executor, listener)
        listener.expect(-folds * len(first_seeds) * len(ended))
        comparison = _Comparison(folds, goal, executor, listener, list(ended.values()))
        listener.note("Comparing the candidates, without the test split.")
        decision = comparison.add(
            [job for place, job in enumerate(tuned) if place not in ended], first_seeds
        )

        contenders = decision.having("best", "tied", "unsettled")[:_CONTENDERS]
        contenders = contenders if len(contenders) > 1 else []
        listener.expect(folds * len(more_seeds) * (len(contenders) - _CONTENDERS))
        if contenders:
            listener.note(f"Spending more seeds on {', '.join(e.label for e in contenders)}.")
            best = [comparison.candidates[entry.first.record.key] for entry in contenders]
            decision = comparison.add(best, more_seeds)

        job = comparison.candidates[decision.pick.first.record.key]
        listener.note(f"Testing {decision.pick.label}, once.")
        final = run_jobs([job], executor, listener)
        failures = list(dict.fromkeys(comparison.failures.values()))
        if not (outcome := final.outcomes[0]).record:
            raise UserError(
                f"{decision.pick.label} was chosen, but its last run failed: {outcome.error}"
            )
        evidence = f"This rests on {decision.board.evidence}. The choice never saw the test split."
        reasons = [decision.headline, *failures, *decision.reasons, evidence]
        tuned_values, others = job.tune.chosen or {}, about_other_rows(job, "it")
        return concluded(decision, final, failures, reasons, decision, tuned_values, others)


class _Comparison:
    """The candidates' runs on the examples that are never tested on."""

    def __init__(
        self,
        folds: int,
        goal: Goal,
        executor: Executor,
        listener: Listener,
        ended: Sequence[Outcome],
    ) -> None:
        self._folds, self._goal, self._executor, self._listener = folds, goal, executor, listener
        self._outcomes = dict[RunKey, Outcome]()
        self.candidates = dict[RunKey, Job]()  # behind each run
        self.failures = {own.key: failure(own) for own in ended if own.status == "failed"}

    def add(self, candidates: Sequence[Job], seeds: range) -> Decision:
        pairs = [
            (job, self._run_of(job, fold, seed))
            for fold in range(self._folds)
            for seed in seeds
            for job in candidates
        ]
        self.candidates |= {run.key: candidate for candidate, run in pairs}
        outcomes = run_jobs([run for _, run in pairs], self._executor, self._listener).outcomes
        self._outcomes |= {outcome.key: outcome for outcome in outcomes}
        for own in outcomes:
            if own.status == "failed":
                self.failures.setdefault(self.candidates[own.key].key, failure(own))

        # A candidate that fails on any fold or seed is out, since its other runs would flatter it.
        out = [self.candidates[key] for key, own in self._outcomes.items() if not own.record]
        kept = [own for key, own in self._outcomes.items() if self.candidates[key] not in out]
        if not kept:
            causes = [*self.failures.values(), *(outcome.error for outcome in outcomes)]
            raise UserError(f"The candidates cannot be compared. {causes[0]}")
        board = board_of(kept, candidates[0].margins)
        return (_Incomplete if self.failures else Decision)(board, self._goal)

    def _run_of(self, job: Job, fold: int, seed: int) -> Job:
        request = job.request.overridden(
            "evaluate=val", f"+dataset.inner_fold=[{fold},{self._folds}]", f"seed={job.seed + seed}"
        ).having({"figures": False, "wandb.mode": "disabled"})
        return job_of(request)


def board_of(outcomes: Sequence[Outcome], margins: Margins) -> Board:
    reading = read_runs(outcome.folder for outcome in outcomes if outcome.folder)
    if reading.damaged:
        raise UserError(f"The candidates cannot be compared. {reading.damaged[0]}")
    board, *others = build_boards(reading.runs, margins=margins)
    if others:
        raise UserError("The candidates differ in their data or metrics. Give those one value.")
    return board


def require_one_decision(jobs: Sequence[Job], goal: Goal, unseen: Job) -> None:
    """`unseen` has the data that the candidates are compared on."""
    job = jobs[0]
    if job.fold is not None or job.evaluate != "test":
        raise UserError(
            "choose cross-validates by itself, and keeps one test split for the end. Leave out "
            "dataset.folds and evaluate."
        )
    if job.active.budget:
        raise UserError("choose learns from all labels. For active.budget, use uqbench -m.")
    for name in ("dataset", "seed", "output_dir", "metrics"):
        if any(getattr(other, name) != getattr(job, name) for other in jobs):
            raise UserError(f"choose makes one decision, so it takes one {name}, not a sweep.")
    if goal == "ood" and not unseen.data().having(Role.OOD):
        has_tests = " The sets in dataset.ood are kept for the final test." * bool(job.dataset.ood)
        raise UserError(f"To choose for OOD detection, uqbench needs {NO_OOD}{has_tests}")


def failure(outcome: Outcome) -> str:
    return f"{outcome.key.method} failed, and is no candidate: {outcome.error.removesuffix('.')}."


def concluded(
    ranking: Decision,
    final: Completed,
    failures: list[str],
    reasons: list[str],
    made: Pick,
    tuned: dict[str, Any],
    about_others: Sequence[str],
) -> Chosen:
    """Stores the choice, and writes the report. The first of the `reasons` is the headline."""
    (job,), (outcome,) = final.jobs, final.outcomes
    assert outcome.record
    assert outcome.folder
    weights = outcome.record.fitted.get("weights", {made.pick.label: 1.0})
    topics = {"The model": reasons[1:]} | account_of(board_of([outcome], Margins()), ranking.goal)
    topics["How well it does"][1:1] = about_others
    leaks = [str(each) for each in job.data().warnings if Notice.of(each).code == "leak"]
    headline = " ".join([reasons[0], *leaks])
    record = ChoiceRecord(
        method=outcome.key.method,
        label=made.pick.label,
        goal=ranking.goal,
        metric=ranking.metric.name,
        is_settled=made.is_settled,
        reasons=[headline, *chain(*topics.values())],
        topics=topics,
        tuned=tuned,
        members=[Member(name=name, weight=weight) for name, weight in weights.items()],
        candidates=[
            Candidate(label=entry.label, value=cell.estimate.mean, standing=cell.standing)
            for entry in ranking.board.ranked(ranking.metric)
            if (cell := ranking.cells[entry])
        ],
        test=outcome.record.metrics,
        run=f"runs/{outcome.key.path.as_posix()}",
    )
    store_choice(job.store, outcome.folder, record)
    return Chosen(record, ranking, final, write_report(job.store, margins=job.margins), failures)
