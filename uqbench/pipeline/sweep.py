"""Carry out a plan: check every job, run those that are not done, and rank the results."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING

from uqbench.pipeline.execute import execute, record_failure, skip_or_announce, will_train
from uqbench.pipeline.job import Job, job_of
from uqbench.pipeline.launch import Crew
from uqbench.pipeline.outcome import Listener, Outcome, Status
from uqbench.pipeline.plan import Plan, Request
from uqbench.pipeline.session import session
from uqbench.pipeline.staffing import staff_for
from uqbench.pipeline.tuning import Pair, expected_fits, tune
from uqbench.report.warnings import merged_warnings
from uqbench.results.mirror import Mirror
from uqbench.results.store import Store
from uqbench.system.errors import UserError, cause
from uqbench.system.wording import own_words

if TYPE_CHECKING:
    from uqbench.report.board import Board
    from uqbench.report.render.folder import Report

_COUNTED: tuple[Status, ...] = ("finished", "skipped", "failed")


@dataclass
class Completed:
    jobs: list[tuple[Job, Request]]
    outcomes: list[Outcome]  # in the order of the jobs
    boards: "list[Board]" = field(default_factory=list)  # of these jobs' runs
    reports: "list[Report]" = field(default_factory=list)  # each of a whole output folder
    warnings: list[str] = field(default_factory=list)

    def tally(self) -> str:
        counts = Counter(outcome.status for outcome in self.outcomes)
        return ", ".join(f"{counts[status]} {status}" for status in _COUNTED)

    def all_warnings(self) -> list[str]:
        """With those of its runs, each once."""
        runs = [(outcome.key.method, outcome.record) for outcome in self.outcomes if outcome.record]
        damaged = [message for report in self.reports for message in report.reading.damaged]
        return list(dict.fromkeys([*map(str, merged_warnings(runs)), *self.warnings, *damaged]))


def carry_out(plan: Plan, listener: Listener, ranks: bool) -> Completed:
    """A single run that fails raises `UserError`. In a sweep, the failure is an outcome."""
    with staffed(plan, listener) as (jobs, crew):
        listener.expect(len(jobs) + expected_fits(jobs))
        completed = run_jobs(jobs, crew, listener)
        for store in dict.fromkeys(job.store for job, _ in completed.jobs):
            try:
                _conclude(store, completed, ranks)
            except Exception as error:
                completed.warnings.append(
                    f"The runs are stored, but ranking them failed ({cause(error)}). "
                    f"Try again with: uqbench report {store.root}"
                )
    return completed


@contextmanager
def staffed(plan: Plan, listener: Listener) -> Iterator[tuple[list[Pair], Crew]]:
    """A session with the plan's checked jobs, and those who will run them."""
    with session(plan.requests[0].import_dirs):
        jobs = _distinct([(job_of(request), request) for request in plan.requests])
        for store in dict.fromkeys(job.store for job, _ in jobs):
            store.require_writable()
        with Crew(staff_for(plan, [job for job, _ in jobs]), listener.note) as crew:
            yield jobs, crew


def run_jobs(jobs: Sequence[tuple[Job, Request]], crew: Crew, listener: Listener) -> Completed:
    """Call in a session."""
    jobs, outcomes = list(jobs), dict[int, Outcome]()
    for place, tuned in enumerate(tune(jobs, crew, listener)):
        if isinstance(tuned, Outcome):
            outcomes[place] = tuned
        else:
            jobs[place] = tuned
            if crew.has_workers and (skipped := skip_or_announce(tuned[0], listener.note)):
                outcomes[place] = skipped
    tasks = {place: (execute, *pair) for place, pair in enumerate(jobs) if place not in outcomes}
    if crew.staff.places > 1:
        left = [jobs[place][0] for place in tasks]
        crew.work_ahead(
            [(job, request)]
            for _, job, request in tasks.values()
            if job.method.independent_fits() and crew.staff.holds_up(job, left) and will_train(job)
        )
    for place, ending in chain(list(outcomes.items()), crew.results(tasks)):
        job, request = jobs[place]
        outcome = ending if isinstance(ending, Outcome) else _lost(job, request, ending)
        if outcome.status == "failed" and not request.in_sweep:
            raise UserError(outcome.error)
        outcomes[place] = outcome
        listener.job_ended(outcome)
    for store in dict.fromkeys(job.store for job, _ in jobs):
        store.refresh_table(job.key for job, _ in jobs)
    return Completed(jobs, [outcomes[place] for place in range(len(jobs))])


def _lost(job: Job, request: Request, crash: Exception) -> Outcome:
    error = UserError(f"Its worker was killed or never started ({cause(crash)}).")
    error.__cause__ = crash
    with job.store.lock(job.key):
        return record_failure(job, request, error)


def _conclude(store: Store, completed: Completed, ranks: bool) -> None:
    pairs = zip(completed.jobs, completed.outcomes, strict=True)
    own = [(*pair, outcome) for pair, outcome in pairs if pair[0].store == store]
    folders = [outcome.folder for _, _, outcome in own if outcome.folder and outcome.record]
    if ranks and folders:
        # These import SciPy and matplotlib, which a single run need not wait for.
        from uqbench.report.board import build_boards
        from uqbench.report.render.tables import as_values
        from uqbench.report.runs import read_runs

        reading, (job, request, _) = read_runs(folders), own[0]
        completed.warnings += reading.damaged
        completed.boards += (boards := build_boards(reading.runs, margins=job.margins))
        if request.in_sweep and any(outcome.status == "finished" for _, _, outcome in own):
            sweep = request.invocation
            mirror = Mirror(job.wandb, store.root, "leaderboard", {}, sweep, job_type="leaderboard")
            mirror.log_table("leaderboard", *as_values(boards))
            mirror.finish()
    if folders and any(job.report for job, _, _ in own):
        from uqbench.report.render.folder import write_report

        completed.reports.append(write_report(store, margins=own[0][0].margins))


def _distinct(jobs: list[tuple[Job, Request]]) -> list[tuple[Job, Request]]:
    """Refuse jobs that would replace each other's result."""
    places: dict[object, tuple[Job, Request]] = {}
    for job, request in jobs:
        key = job.key
        place: tuple[object, ...] = job.store, key.dataset, key.method, key.config_id, key.seed
        # A method that trains no network runs once, whatever the trainers and backbones.
        place += (key.backbone,) if "backbone" in job.options else ()
        first, first_request = places.setdefault(place, (job, request))
        unused = {
            name: getattr(first, name)
            for name in ("backbone", "trainer")
            if name not in job.options
        }
        if first != replace(job, **unused):
            ours, theirs = own_words([first_request.overrides, request.overrides])
            raise UserError(
                f"Jobs that differ only in {', '.join(ours + theirs)} share one run folder. Give "
                "each its own output_dir or dataset.name, or choose one of them; metrics.csv has "
                "every score."
            )
    return list(places.values())
