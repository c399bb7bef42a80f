"""Do work on jobs: in this process, in others on this machine, or on a cluster."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from uqbench.config.composer import Launcher
from uqbench.pipeline.evaluate import train_ahead
from uqbench.pipeline.job import Job
from uqbench.pipeline.processes import Deadline, Processes
from uqbench.pipeline.resources import CLUSTERS, Resources, starting_order
from uqbench.pipeline.worker import Assignment, Parent, T, Work
from uqbench.system.errors import UserError, cause, import_extra
from uqbench.system.progress import progress_bar
from uqbench.system.wording import counted

Ending = tuple[Any, list[str]] | Exception
# submitit knows these by their plain names, and wants its cluster's name before any other.
_PLAIN_SETTINGS = (
    "timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node", "mem_gb", "nodes", "name",
    "stderr_to_stdout",
)  # fmt: skip


class Executor:
    def __init__(self, resources: Resources, note: Callable[[str], None]) -> None:
        self.resources, self._note = resources, note
        self._processes = Processes(max(resources.workers, resources.places))
        self._is_serial = resources.workers == 1 and not resources.cluster
        self.has_workers = not self._is_serial or resources.places > 1

    def __enter__(self) -> "Executor":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._processes.close(kills=error is not None)

    def results(
        self, tasks: Mapping[int, tuple[Work[T], Job]], until: Deadline | None = None
    ) -> Iterator[tuple[int, Any]]:
        """Each task's key and result, as it ends. An exception stands for a worker that died.

        At the deadline, this machine's workers are stopped.
        """
        if (self._is_serial and until is None) or not tasks:
            yield from ((key, work(job, self._note)) for key, (work, job) in tasks.items())
            return
        given, (workers, threads, _, cluster) = list(tasks), self.resources
        keys = [given[place] for place in starting_order([job for _, job in tasks.values()])]
        parent = None if cluster and cluster.kind == "SlurmLauncher" else Parent.this()
        assignments = [
            Assignment(work, replace(job.request, number=n, threads=threads), bool(cluster), parent)
            for n, (work, job) in enumerate(tasks[key] for key in keys)
        ]
        endings: Iterator[tuple[int, Ending]]
        if cluster and until is not None:
            raise UserError("--time cannot bound a cluster's queue. Set its own limit instead.")
        if cluster:
            _, job = tasks[keys[0]]
            folder = job.store.root.resolve() / "sweeps" / job.request.invocation
            self._note(f"Submitting {counted(len(tasks), 'job')}. Their logs are in {folder}")
            endings = enumerate(_submit(assignments, cluster, folder, workers))
        else:
            if len(tasks) > 1:
                self._note(f"Running {min(workers, len(tasks))} jobs at a time.")
            endings = self._tried_twice(assignments, until)
        for place, ending in endings:
            result, notes = (ending, []) if isinstance(ending, Exception) else ending
            for message in notes:
                self._note(message)
            yield keys[place], result

    def _tried_twice(
        self, assignments: Sequence[Assignment[T]], until: Deadline | None
    ) -> Iterator[tuple[int, Ending]]:
        """The second try runs alone, since most kills are for want of memory."""
        lost = []
        for place, ending in self._processes.endings(assignments, self.resources.workers, until):
            if isinstance(ending, Exception):
                lost.append(place)
            else:
                yield place, ending
        if lost:
            self._note(f"Trying {counted(len(lost), 'job')} again, after the loss of a worker.")
        for number, ending in self._processes.endings([assignments[own] for own in lost], 1):
            yield lost[number], ending

    def prefetch(self, jobs_by_task: Iterable[Sequence[Job]]) -> None:
        """Spread the training that these tasks will need over all workers, into the cache."""
        calls = []
        for jobs in jobs_by_task:
            parts = [
                (partial(_train_ahead, part), job.request)
                for job in jobs
                for part in range(len(job.method.independent_fits())) or [None]
            ]
            for work, request in parts if len(parts) > 1 else ():  # they divide one job's cores
                threads = max((self.resources.threads or 1) // len(parts), 1)
                calls.append(
                    Assignment(work, replace(request, threads=threads), False, Parent.this())
                )
        with progress_bar("training side by side", len(calls), delay=1) as bar:
            for _ in self._processes.endings(calls, self.resources.places):
                bar.update()


def _train_ahead(part: int | None, job: Job, _: Callable[[str], None]) -> None:
    train_ahead(job, part, job.cache, job.hardware)


def _submit(
    assignments: Sequence[Assignment[T]], launcher: Launcher, folder: Path, at_once: int
) -> Iterator[Ending]:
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
                ending = job.results()[0]
            except Exception as error:
                ending = error
            yield ending


def submitit_executor(launcher: Launcher, folder: Path) -> Any:
    cluster = CLUSTERS[launcher.kind]
    settings = {
        name if name in _PLAIN_SETTINGS else f"{cluster}_{name}": value
        for name, value in launcher.settings.items()
        if name != "submitit_folder"
    }
    requeues = {name: settings.pop(name) for name in ["slurm_max_num_timeout"] if name in settings}
    logs = launcher.setting_in("submitit_folder", folder)
    try:
        executor = import_extra("submitit", "slurm").AutoExecutor(logs, cluster, **requeues)
    except RuntimeError as error:
        raise UserError(f"Jobs cannot be submitted to {cluster} here ({cause(error)}).") from error
    executor.update_parameters(**settings)
    return executor
