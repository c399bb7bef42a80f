"""Carry out a plan: check every job, run those that are not done, and rank the results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from uqbench.config.composer import Launcher
from uqbench.pipeline import launch
from uqbench.pipeline.execute import execute, skip_if_current
from uqbench.pipeline.job import Job, job_of
from uqbench.pipeline.outcome import Listener, Outcome
from uqbench.pipeline.plan import Plan, Request
from uqbench.pipeline.session import session
from uqbench.results.mirror import Mirror
from uqbench.results.store import Store
from uqbench.system.errors import UserError, cause
from uqbench.system.wording import own_words

if TYPE_CHECKING:
    from uqbench.report.board import Board
    from uqbench.report.render.folder import Report


@dataclass
class Completed:
    jobs: list[tuple[Job, Request]]
    outcomes: list[Outcome]  # in the order of the jobs
    boards: "list[Board]" = field(default_factory=list)  # of these jobs' runs
    reports: "list[Report]" = field(default_factory=list)  # each of a whole output folder
    warnings: list[str] = field(default_factory=list)


def carry_out(plan: Plan, listener: Listener, ranks: bool) -> Completed:
    """A single run that fails raises `UserError`. In a sweep, the failure is an outcome."""
    with session(plan.requests[0].import_dirs):
        jobs = _distinct([(job_of(request), request) for request in plan.requests])
        stores = dict.fromkeys(job.store for job, _ in jobs)
        for store in stores:
            store.require_writable()

        outcomes = []
        for outcome in _outcomes(jobs, plan.launcher, listener):
            if outcome.status == "failed" and plan.launcher is None:
                raise UserError(outcome.error)
            outcomes.append(outcome)
            listener.job_ended(outcome, len(outcomes), len(jobs))

        completed = Completed(jobs, outcomes)
        for store in stores:
            store.refresh_table(job.key for job, _ in jobs)
            try:
                _conclude(store, completed, ranks)
            except Exception as error:
                completed.warnings.append(
                    f"The runs are stored, but ranking them failed ({cause(error)}). "
                    f"Try again with: uqbench report {store.root}"
                )
    return completed


def _outcomes(
    jobs: Sequence[tuple[Job, Request]], launcher: Launcher | None, listener: Listener
) -> Iterator[Outcome]:
    if launcher is None or launch.is_serial(launcher):
        yield from (execute(job, request, listener.note) for job, request in jobs)
        return
    skipped = [skip_if_current(job) for job, _ in jobs]
    pending = [pair for pair, outcome in zip(jobs, skipped, strict=True) if outcome is None]
    launched = iter(launch.run_in_workers(pending, launcher, listener.note))
    yield from (outcome or next(launched) for outcome in skipped)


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
        completed.boards += (boards := build_boards(reading.runs))
        if request.in_sweep and any(outcome.status == "finished" for _, _, outcome in own):
            settings = replace(job.wandb, group=job.wandb.group or f"sweep-{request.invocation}")
            mirror = Mirror(settings, store.root, "leaderboard", {}, job_type="leaderboard")
            mirror.log_table("leaderboard", *as_values(boards))
            mirror.finish()
    if folders and any(job.report for job, _, _ in own):
        from uqbench.report.render.folder import write_report

        completed.reports.append(write_report(store))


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
