"""Check every job of a plan, run those that are not done, and rank the results."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import chain
from typing import TYPE_CHECKING

from uqbench.pipeline.execute import execute, record_failure, skip_or_announce, will_train
from uqbench.pipeline.executor import Executor
from uqbench.pipeline.job import Job, job_of
from uqbench.pipeline.outcome import Listener, Outcome, Status
from uqbench.pipeline.plan import Plan
from uqbench.pipeline.resources import resources_for
from uqbench.pipeline.session import session
from uqbench.reporting.warnings import merged_warnings
from uqbench.results.store import Store
from uqbench.results.wandb_client import is_disabled
from uqbench.results.wandb_logger import WandbLogger
from uqbench.system.errors import UserError, cause
from uqbench.system.wording import own_words

if TYPE_CHECKING:
    from uqbench.reporting.board import Board
    from uqbench.reporting.render.folder import Report

_COUNTED: tuple[Status, ...] = ("finished", "skipped", "failed")


@dataclass
class Completed:
    jobs: list[Job]
    outcomes: list[Outcome]  # in the order of the jobs
    boards: "list[Board]" = field(default_factory=list)  # of these jobs' runs
    reports: "list[Report]" = field(default_factory=list)  # each of a whole output folder
    warnings: list[str] = field(default_factory=list)

    def counts(self) -> str:
        counts = Counter(outcome.status for outcome in self.outcomes)
        return ", ".join(f"{counts[status]} {status}" for status in _COUNTED)

    def all_warnings(self) -> list[str]:
        """With those of its runs, each once."""
        records = [outcome.record for outcome in self.outcomes if outcome.record]
        has_several = len({record.dataset for record in records}) > 1
        runs = [
            (record.title + f" on {record.dataset}" * has_several, record) for record in records
        ]
        damaged = [message for report in self.reports for message in report.reading.damaged]
        return list(dict.fromkeys([*map(str, merged_warnings(runs)), *self.warnings, *damaged]))


@contextmanager
def started(plan: Plan, listener: Listener) -> Iterator[tuple[list[Job], Executor]]:
    """A session with the plan's checked jobs, and the executor that will run them."""
    with session(plan.requests[0].import_dirs):
        jobs = _distinct(list(map(job_of, plan.requests)))
        for store in dict.fromkeys(job.store for job in jobs):
            store.require_writable()
        with Executor(resources_for(plan, jobs), listener.note) as executor:
            if executor.has_workers:
                _import_ahead(jobs[0])
            yield jobs, executor


def run_jobs(
    jobs: Sequence[Job],
    executor: Executor,
    listener: Listener,
    ended: Mapping[int, Outcome] = {},
    until: float | None = None,
) -> Completed:
    """Call in a session. `ended` has the outcomes, by place, of jobs that need not run.

    A single run that fails raises `UserError`. In a sweep, the failure is an outcome, and so
    is a job that has not ended by `until` on the monotonic clock, once another has a result.
    """
    outcomes = dict(ended)
    for place, job in enumerate(jobs) if executor.has_workers else ():
        if place not in ended and (skipped := skip_or_announce(job, listener.note)):
            outcomes[place] = skipped
    tasks = {place: (execute, job) for place, job in enumerate(jobs) if place not in outcomes}
    if (resources := executor.resources).places > 1 and until is None:
        long = resources.holding_up([job for _, job in tasks.values()])
        divisible = [job for job in long if job.method.independent_fits() and not job.active.budget]
        executor.prefetch([job] for job in divisible if will_train(job))

    def deadline() -> float | None:
        return until if any(outcome.record for outcome in outcomes.values()) else None

    endings = executor.results(tasks, None if until is None else deadline)
    for place, ending in chain(list(outcomes.items()), endings):
        outcome = ending if isinstance(ending, Outcome) else _lost(jobs[place], ending)
        if outcome.status == "failed" and not jobs[place].request.in_sweep:
            raise UserError(outcome.error)
        outcomes[place] = outcome
        listener.job_ended(outcome)
    for store in dict.fromkeys(job.store for job in jobs):
        store.refresh_table(job.key for job in jobs)
    late = {place: Outcome(job.key, "out of time", None) for place, job in enumerate(jobs)}
    return Completed(list(jobs), list((late | outcomes).values()))


def conclude(completed: Completed, ranks: bool) -> Completed:
    """Adds the leaderboards and the reports."""
    for store in dict.fromkeys(job.store for job in completed.jobs):
        try:
            _conclude(store, completed, ranks)
        except Exception as error:
            completed.warnings.append(
                f"The runs are stored, but ranking them failed ({cause(error)}). "
                f"Try again with: uqbench report {store.root}"
            )
    return completed


def _import_ahead(job: Job) -> None:
    """Once, before workers are forked, in place of in each and then again for the leaderboard."""
    if not is_disabled(job.wandb.mode):
        import_module("wandb")
        import_module("pandas")  # for W&B's tables
    if job.figures:
        import_module("uqbench.figures.run")


def _lost(job: Job, crash: Exception) -> Outcome:
    error = UserError("Its worker was killed or never started. It may have run out of memory.")
    error.__cause__ = crash
    with job.store.lock(job.key):
        return record_failure(job, error)


def _conclude(store: Store, completed: Completed, ranks: bool) -> None:
    pairs = zip(completed.jobs, completed.outcomes, strict=True)
    own = [(job, outcome) for job, outcome in pairs if job.store == store]
    folders = [outcome.folder for _, outcome in own if outcome.folder and outcome.record]
    if ranks and folders:
        # These import SciPy and matplotlib, which a single run need not wait for.
        from uqbench.reporting.board import build_boards
        from uqbench.reporting.render.tables import as_values
        from uqbench.reporting.runs import read_runs

        reading, (job, _) = read_runs(folders), own[0]
        completed.warnings += reading.damaged
        completed.boards += (boards := build_boards(reading.runs, margins=job.margins))
        if job.request.in_sweep and any(outcome.status == "finished" for _, outcome in own):
            sweep = job.request.invocation
            logger = WandbLogger(
                job.wandb, store.root, "leaderboard", {}, sweep, job_type="leaderboard"
            )
            logger.log_table("leaderboard", *as_values(boards))
            logger.finish()
    if folders and any(job.report for job, _ in own):
        from uqbench.reporting.render.folder import write_report

        completed.reports.append(write_report(store, margins=own[0][0].margins))


def _distinct(jobs: list[Job]) -> list[Job]:
    """Refuse jobs that would replace each other's result."""
    places: dict[object, Job] = {}
    for job in jobs:
        key = job.key
        place: tuple[object, ...] = job.store, key.dataset, key.method, key.config_id, key.seed
        # A method that trains no network runs once, whatever the trainers and backbones.
        place += (key.backbone,) if "backbone" in job.options else ()
        first = places.setdefault(place, job)
        unused = {
            name: getattr(first, name)
            for name in ("backbone", "trainer")
            if name not in job.options
        }
        if first != replace(job, **unused):
            ours, theirs = own_words([first.request.overrides, job.request.overrides])
            raise UserError(
                f"Jobs that differ only in {', '.join(ours + theirs)} share one run folder. Give "
                "each its own output_dir or dataset.name, or choose one of them; metrics.csv has "
                "every score."
            )
    return list(places.values())
