"""Does work on jobs: in this process, in others on this machine, or on a cluster."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from uqbench.core.launcher import Launcher
from uqbench.pipeline.encoding import encode_ahead
from uqbench.pipeline.evaluate import train_ahead
from uqbench.pipeline.job import Job
from uqbench.pipeline.outcome import OnNote
from uqbench.pipeline.processes import Deadline, Processes
from uqbench.pipeline.resources import CLUSTERS, Resources, starting_order
from uqbench.pipeline.worker import Assignment, Parent, Reply, T, Work
from uqbench.system.errors import UserError, cause, import_extra
from uqbench.system.progress import progress_bar
from uqbench.system.wording import counted

# submitit knows these by their plain names, and wants its cluster's name before any other.
_PLAIN_SETTINGS = (
    "timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node", "mem_gb", "nodes", "name",
    "stderr_to_stdout",
)  # fmt: skip


class Executor:
    """Runs tasks, each a function of a job, on the given resources. Use it in a `with` block."""

    def __init__(self, resources: Resources, note: OnNote) -> None:
        self.resources, self._note = resources, note
        self._processes = Processes(max(resources.workers, resources.slots))
        self._is_serial = resources.workers == 1 and not resources.cluster
        self.has_workers = not self._is_serial or resources.slots > 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._processes.close(kills=error is not None)

    def results(
        self, tasks: Mapping[int, tuple[Work[T], Job]], deadline: Deadline | None = None
    ) -> Iterator[tuple[int, T | Exception]]:
        """Yield each task's key and result as it ends, or an exception if its worker died.

        At the deadline, the workers are stopped, and the remaining tasks yield nothing.
        """
        if not tasks or (self._is_serial and deadline is None):
            for key, (work, job) in tasks.items():
                yield key, work(job, self._note)
            return

        if not self.resources.cluster:
            encode_ahead(job for _, job in tasks.values())
        keys = list(tasks)
        keys = [keys[index] for index in starting_order([job for _, job in tasks.values()])]
        for index, reply in self._replies([tasks[key] for key in keys], deadline):
            key = keys[index]
            if isinstance(reply, Exception):
                yield key, reply
            else:
                yield key, self._receive(reply, tasks[key][1])

    def divisible_stragglers(self, jobs: Sequence[Job]) -> list[Job]:
        """Return the jobs that would keep one worker busy alone, and have independent parts."""
        if self.resources.slots == 1:
            return []
        return [
            job
            for job in self.resources.stragglers(jobs)
            if job.experiment.method.independent_fits() and not job.experiment.active.budget
        ]

    def train_ahead(self, jobs_by_task: Iterable[Sequence[Job]]) -> None:
        """Spread the training that some later tasks need over all workers, to fill the cache.

        A part that fails leaves nothing in the cache, so its own task repeats and reports it.
        """
        parts: list[tuple[Work[None], Job]] = []
        for jobs in jobs_by_task:
            of_task = [part for job in jobs for part in _training_parts(job)]
            if len(of_task) > 1:  # they divide the threads of one job
                encode_ahead(jobs)
                threads = max((self.resources.threads or 1) // len(of_task), 1)
                parts += [(work, replace(job, share_of_threads=threads)) for work, job in of_task]
        assignments = [Assignment.of(work, job, Parent.this()) for work, job in parts]
        with progress_bar("training side by side", len(parts), delay=1) as bar:
            for index, reply in self._processes.results(assignments, self.resources.slots):
                if not isinstance(reply, Exception):
                    self._receive(reply, parts[index][1])
                bar.update()

    def _receive(self, reply: Reply[T], job: Job) -> T:
        for message in reply.notes:
            self._note(message)
        job.cache.adopt(reply.cache_entries)
        return reply.result

    def _replies(
        self, tasks: Sequence[tuple[Work[T], Job]], deadline: Deadline | None
    ) -> Iterator[tuple[int, Reply[T] | Exception]]:
        workers, threads, _, cluster = self.resources
        parent = None if cluster and cluster.kind == "SlurmLauncher" else Parent.this()
        assignments = [
            Assignment.of(
                work,
                replace(job, worker=number, share_of_threads=threads),
                parent,
                keeps_log=cluster is not None,
            )
            for number, (work, job) in enumerate(tasks)
        ]
        if cluster is None:
            if len(tasks) > 1:
                self._note(f"Running {min(workers, len(tasks))} jobs at a time.")
            return self._try_twice(assignments, deadline)
        if deadline is not None:
            raise UserError("--time cannot bound a cluster's queue. Set its own limit instead.")
        _, job = tasks[0]
        folder = job.store.root.resolve() / "sweeps" / job.command.invocation
        self._note(f"Submitting {counted(len(tasks), 'job')}. Their logs are in {folder}")
        return enumerate(_submit(assignments, cluster, folder, workers))

    def _try_twice(
        self, assignments: Sequence[Assignment[T]], deadline: Deadline | None
    ) -> Iterator[tuple[int, Reply[T] | Exception]]:
        """Run them, and repeat the lost ones one at a time, since most kills are for memory."""
        lost = []
        for index, reply in self._processes.results(assignments, self.resources.workers, deadline):
            if isinstance(reply, Exception):
                lost.append(index)
            else:
                yield index, reply
        if lost:
            self._note(f"Trying {counted(len(lost), 'job')} again, after the loss of a worker.")
        for number, reply in self._processes.results([assignments[index] for index in lost], 1):
            yield lost[number], reply


def _training_parts(job: Job) -> list[tuple[Work[None], Job]]:
    """Return a task for each of the method's independent fits, or else one for the whole fit."""
    parts = range(len(job.experiment.method.independent_fits())) or [None]
    return [(partial(_train_part, part), job) for part in parts]


def _train_part(part: int | None, job: Job, _: OnNote) -> None:
    train_ahead(job.experiment, part, job.cache, job.hardware)


def _submit(
    assignments: Sequence[Assignment[T]], launcher: Launcher, folder: Path, at_once: int
) -> Iterator[Reply[T] | Exception]:
    """Yield each assignment's reply, in order, or the error with which the cluster lost it."""
    executor = submitit_executor(launcher, folder)
    for first in range(0, len(assignments), at_once):  # the local cluster would start them all
        batch = assignments[first : first + at_once]
        try:
            submitted = executor.submit_array(batch)
        except Exception as error:
            yield from [error] * len(batch)
            continue
        for job in submitted:
            try:
                reply = job.results()[0]
            except Exception as error:
                reply = error
            yield reply


def submitit_executor(launcher: Launcher, folder: Path) -> Any:
    """Return submitit's executor with the launcher's settings, logging into the sweep's folder."""
    cluster = CLUSTERS[launcher.kind]
    settings = {
        name if name in _PLAIN_SETTINGS else f"{cluster}_{name}": value
        for name, value in launcher.settings.items()
        if name != "submitit_folder"
    }
    requeues = {}
    if "slurm_max_num_timeout" in settings:  # only the constructor takes it
        requeues["slurm_max_num_timeout"] = settings.pop("slurm_max_num_timeout")
    logs = launcher.setting_in("submitit_folder", folder)
    try:
        executor = import_extra("submitit", "slurm").AutoExecutor(logs, cluster, **requeues)
    except RuntimeError as error:
        raise UserError(f"Jobs cannot be submitted to {cluster} here ({cause(error)}).") from error
    executor.update_parameters(**settings)
    return executor
