"""From data to a decision: tune, compare without the test split, and test only the winner."""

from collections.abc import Sequence
from typing import NamedTuple

import yaml

from uqbench.config import CONF
from uqbench.config.composer import Composer
from uqbench.core.roles import Role
from uqbench.pipeline.executor import Executor
from uqbench.pipeline.job import Job, job_of
from uqbench.pipeline.outcome import Listener, Outcome
from uqbench.pipeline.plan import Plan, key_of
from uqbench.pipeline.sweep import Completed, run_jobs, started
from uqbench.report.board import build_boards
from uqbench.report.decisions import Decision, Goal, about_cost, about_keeping
from uqbench.report.metrics import ACCURACY
from uqbench.report.render.folder import Report, write_report
from uqbench.report.runs import read_runs
from uqbench.results.choice import Candidate, ChoiceRecord, store_choice
from uqbench.results.record import RunKey
from uqbench.selection.study import NO_OOD, inner_folds, off_the_test_set
from uqbench.selection.tuning import expected_fits, tune
from uqbench.system.errors import UserError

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


def with_defaults(
    overrides: Sequence[str], goal: Goal, config_dir: str | None, has_own_methods: bool = False
) -> list[str]:
    """The overrides of a sweep over the candidates, with the plain network among them."""
    defaults = yaml.safe_load((CONF / "choose.yaml").read_text(encoding="utf-8"))
    plain = Composer(config_dir).plain_method(overrides)
    named = [word.removeprefix("method=") for word in overrides if word.startswith("method=")]
    if not named:  # as a pattern, so that those that do not apply are left out
        listed = defaults["candidates" if plain in defaults["candidates"][goal] else "for_a_target"]
        methods = plain if has_own_methods else f"glob([{','.join(listed[goal])}])"
    elif "(" in named[-1]:
        methods = named[-1]
    else:
        methods = ",".join(dict.fromkeys([plain, *map(str.strip, named[-1].split(","))]))
    rest = [word for word in overrides if not word.startswith("method=")]
    budget = [] if "tune.trials" in map(key_of, rest) else [f"tune.trials={defaults['trials']}"]
    return [f"method={methods}", *rest, *budget]


def choose(plan: Plan, goal: Goal, listener: Listener) -> Chosen:
    """Each request of the plan is a candidate."""
    with started(plan, listener) as (jobs, executor):
        folds = _checked_folds(jobs, goal, listener)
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
        record = _recorded(decision, failures, final.outcomes[0], job)
        report = write_report(job.store, margins=job.margins)
    return Chosen(record, decision, final, report, failures)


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
        self.failures = {own.key: _failure(own) for own in ended if own.status == "failed"}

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
                self.failures.setdefault(self.candidates[own.key].key, _failure(own))

        # A candidate that fails on any fold or seed is out, since its other runs would flatter it.
        out = [self.candidates[key] for key, own in self._outcomes.items() if not own.record]
        kept = [own for key, own in self._outcomes.items() if self.candidates[key] not in out]
        reading = read_runs(own.folder for own in kept if own.folder)
        if reading.damaged or not reading.runs:
            causes = [*reading.damaged, *self.failures.values(), *(own.error for own in outcomes)]
            raise UserError(f"The candidates cannot be compared. {causes[0]}")
        board, *others = build_boards(reading.runs, margins=candidates[0].margins)
        if others:
            raise UserError("The candidates differ in their data or metrics. Give those one value.")
        return (_Incomplete if self.failures else Decision)(board, self._goal)

    def _run_of(self, job: Job, fold: int, seed: int) -> Job:
        request = job.request.overridden(
            "evaluate=val", f"+dataset.inner_fold=[{fold},{self._folds}]", f"seed={job.seed + seed}"
        ).having({"figures": False, "wandb.mode": "disabled"})
        return job_of(request)


def _checked_folds(jobs: Sequence[Job], goal: Goal, listener: Listener) -> int:
    """Refuses what leads to no single decision, and says how many folds the data need."""
    job = jobs[0]
    if job.fold is not None or job.evaluate != "test":
        raise UserError(
            "choose cross-validates by itself, and keeps one test split for the end. Leave out "
            "dataset.folds and evaluate."
        )
    for name in ("dataset", "seed", "output_dir", "metrics"):
        if any(getattr(other, name) != getattr(job, name) for other in jobs):
            raise UserError(f"choose makes one decision, so it takes one {name}, not a sweep.")
    unseen = off_the_test_set(job)
    if goal == "ood" and not unseen.data().having(Role.OOD):
        has_tests = " The sets in dataset.ood are kept for the final test." * bool(job.dataset.ood)
        raise UserError(f"To choose for OOD detection, uqbench needs {NO_OOD}{has_tests}")
    for message in job.data().notes:
        listener.note(message)
    return inner_folds(unseen, _FOLDS)


def _failure(outcome: Outcome) -> str:
    return f"{outcome.key.method} failed, and is no candidate: {outcome.error.removesuffix('.')}."


def _recorded(decision: Decision, failures: list[str], outcome: Outcome, job: Job) -> ChoiceRecord:
    if not (outcome.record and outcome.folder):
        raise UserError(
            f"{decision.pick.label} was chosen, but its last run failed: {outcome.error}"
        )
    (test,) = build_boards(read_runs([outcome.folder]).runs)
    pick, (tested,) = decision.pick, test.entries
    metric = test.detection if decision.goal == "ood" else decision.metric
    figures = [f"{metric.title} {metric.text(tested.mean(metric))}"] if metric else []
    plain = test.lineup.plain
    figures.append(
        f"{'accuracy' if plain == ACCURACY else plain.title} {plain.text(tested.mean(plain))}"
    )
    reasons = [
        decision.headline,
        *failures,
        *decision.reasons,
        f"This rests on {decision.board.evidence}. The choice never saw the test split.",
        f"Scored once on the test split, it has {' and '.join(figures)}.",
        *about_keeping(tested),
        about_cost(tested),
    ]
    candidates = [
        Candidate(label=entry.label, value=cell.estimate.mean, standing=cell.standing)
        for entry in decision.board.ranked(decision.metric)
        if (cell := decision.cells[entry])
    ]
    record = ChoiceRecord(
        method=outcome.key.method,
        label=pick.label,
        goal=decision.goal,
        metric=decision.metric.name,
        is_settled=decision.is_settled,
        reasons=reasons,
        tuned=job.tune.chosen or {},
        candidates=candidates,
        test=outcome.record.metrics,
        run=f"runs/{outcome.key.path.as_posix()}",
    )
    store_choice(job.store, outcome.folder, record)
    return record
