"""Runs those jobs of a command that are not done, and ranks the results."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from uqbench.pipeline.execute import execute, record_failure, skip_or_announce, will_train
from uqbench.pipeline.executor import Executor
from uqbench.pipeline.job import Job
from uqbench.pipeline.outcome import Listener, Outcome, Status
from uqbench.reporting.warnings import merged_warnings
from uqbench.results.store import Store
from uqbench.results.wandb_logger import WandbLogger
from uqbench.system.errors import UserError, cause
from uqbench.system.wording import distinguishing_words

if TYPE_CHECKING:
    from uqbench.reporting.board import Board
    from uqbench.reporting.render.folder import Report

_COUNTED: tuple[Status, ...] = ("finished", "skipped", "failed")


@dataclass
class Completed:
    """The jobs of a command, how each ended, and what was made of their runs."""

    jobs: list[Job]
    outcomes: list[Outcome]  # in the order of the jobs
    boards: "list[Board]" = field(default_factory=list)  # of these jobs' runs
    reports: "list[Report]" = field(default_factory=list)  # each of a whole output folder
    warnings: list[str] = field(default_factory=list)

    def counts(self) -> str:
        counts = Counter(outcome.status for outcome in self.outcomes)
        return ", ".join(f"{counts[status]} {status}" for status in _COUNTED)

    def all_warnings(self) -> list[str]:
        """Return the warnings of the runs, of the ranking and of the reports, each once."""
        records = [outcome.record for outcome in self.outcomes if outcome.record]
        if len({record.dataset for record in records}) > 1:
            labelled = [(f"{record.title} on {record.dataset}", record) for record in records]
        else:
            labelled = [(record.title, record) for record in records]
        of_runs = map(str, merged_warnings(labelled))
        damaged = [message for report in self.reports for message in report.survey.damaged]
        return list(dict.fromkeys([*of_runs, *self.warnings, *damaged]))


def run_jobs(
    jobs: Sequence[Job], executor: Executor, listener: Listener, ended: Mapping[int, Outcome] = {}
) -> Completed:
    """Execute the jobs, but for those whose outcomes `ended` has by their index.

    A single run that fails raises `UserError`. In a sweep, a failure is an outcome.
    """
    outcomes: dict[int, Outcome] = {}

    def record(index: int, outcome: Outcome) -> None:
        if outcome.status == "failed" and not jobs[index].command.in_sweep:
            raise UserError(outcome.error)
        outcomes[index] = outcome
        listener.job_ended(outcome)

    for index, job in enumerate(jobs):
        if index in ended:
            record(index, ended[index])
        elif executor.has_workers and (skipped := skip_or_announce(job, listener.note)):
            record(index, skipped)

    pending = {index: job for index, job in enumerate(jobs) if index not in outcomes}
    stragglers = executor.divisible_stragglers(list(pending.values()))
    executor.train_ahead([job] for job in stragglers if will_train(job))
    tasks = {index: (execute, job) for index, job in pending.items()}
    for index, ending in executor.results(tasks):
        record(index, _lost(jobs[index], ending) if isinstance(ending, Exception) else ending)

    for store in dict.fromkeys(job.store for job in jobs):
        store.refresh_table(job.key for job in jobs)
    return Completed(list(jobs), [outcomes[index] for index in range(len(jobs))])


def conclude(completed: Completed, ranks: bool) -> Completed:
    """Add the leaderboards if `ranks`, and write the reports that the jobs ask for."""
    for store in dict.fromkeys(job.store for job in completed.jobs):
        try:
            _conclude(store, completed, ranks)
        except Exception as error:  # hours of stored work must not end in a traceback
            completed.warnings.append(
                f"The runs are stored, but ranking them failed ({cause(error)}). "
                f"Try again with: uqbench report {store.root}"
            )
    return completed


def distinct(jobs: Sequence[Job]) -> list[Job]:
    """Return the jobs without repeats, and refuse those that would replace each other's result."""
    by_result: dict[object, Job] = {}
    for job in jobs:
        key, shaping = job.key, job.experiment.identity()
        # A method that trains no network runs once, whatever the trainers and backbones.
        if "backbone" not in shaping:
            key = replace(key, backbone="")
        first = by_result.setdefault((job.store, key), job)
        if first is job:
            continue
        unused = [name for name in ("backbone", "trainer") if name not in shaping]
        alike = replace(
            job.experiment, **{name: getattr(first.experiment, name) for name in unused}
        )
        if (first.experiment, first.settings) != (alike, job.settings):
            ours, theirs = distinguishing_words([first.command.overrides, job.command.overrides])
            raise UserError(
                f"Jobs that differ only in {', '.join(ours + theirs)} share one run folder. Give "
                "each its own output_dir or dataset.name, or choose one of them; metrics.csv has "
                "every score."
            )
    return list(by_result.values())


def _lost(job: Job, crash: Exception) -> Outcome:
    error = UserError("Its worker was killed or never started. It may have run out of memory.")
    error.__cause__ = crash
    with job.store.lock(job.key):
        return record_failure(job, error)


def _conclude(store: Store, completed: Completed, ranks: bool) -> None:
    pairs = list(zip(completed.jobs, completed.outcomes, strict=True))
    jobs = [job for job, _ in pairs if job.store == store]
    outcomes = [outcome for job, outcome in pairs if job.store == store]
    folders = [outcome.folder for outcome in outcomes if outcome.folder and outcome.record]
    if not folders:
        return
    command, settings = jobs[0].command, jobs[0].settings
    if ranks:
        # These import SciPy and matplotlib, which a single run need not wait for.
        from uqbench.reporting.board import build_boards
        from uqbench.reporting.render.tables import as_values
        from uqbench.reporting.runs import read_runs

        reading = read_runs(folders)
        boards = build_boards(reading.runs, margins=settings.margins)
        completed.warnings += reading.damaged
        completed.boards += boards
        if command.in_sweep and any(outcome.status == "finished" for outcome in outcomes):
            name = "leaderboard"
            logger = WandbLogger(settings.wandb, store.root, name, {}, command.invocation, name)
            logger.log_table(name, *as_values(boards, redacted=True))
            logger.finish()
    if any(job.settings.report for job in jobs):
        from uqbench.reporting.render.folder import write_report

        completed.reports.append(write_report(store, margins=settings.margins))
