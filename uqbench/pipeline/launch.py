"""Run jobs in other processes, with the settings of hydra/launcher."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from uqbench.config.composer import Launcher
from uqbench.pipeline.errands import errands_for
from uqbench.pipeline.job import Job
from uqbench.pipeline.plan import Request
from uqbench.pipeline.processes import Processes
from uqbench.pipeline.staffing import SERIAL, Staff, cores, starting_order
from uqbench.pipeline.worker import Assignment, Parent, T, Work, leave
from uqbench.system.errors import UserError, cause, import_extra
from uqbench.system.progress import progress_bar
from uqbench.system.wording import counted

Task = tuple[Work[T], Job, Request]
Ending = tuple[Any, list[str]] | Exception
# submitit knows these by their plain names, and wants its cluster's name before any other.
_PLAIN_SETTINGS = (
    "timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node", "mem_gb", "nodes", "name",
    "stderr_to_stdout",
)  # fmt: skip
_CLUSTERS = {"LocalLauncher": "local", "SlurmLauncher": "slurm"}
_LARGEST_ARRAY = 1000  # under Slurm's default MaxArraySize


class Crew:
    """Whoever does a sweep's work: this process, others on this machine, or a cluster."""

    def __init__(self, staff: Staff, note: Callable[[str], None]) -> None:
        self.staff, self._note, self._processes = staff, note, Processes(leave)
        if staff.launcher.kind not in (SERIAL.kind, "JoblibLauncher", *_CLUSTERS):
            raise UserError(
                f"uqbench cannot use {staff.launcher.kind}. Set hydra/launcher to joblib, slurm "
                "or submitit_local."
            )
        self.is_serial = staff.launcher.kind == SERIAL.kind
        self.has_workers = not self.is_serial or staff.places > 1

    def __enter__(self) -> "Crew":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._processes.close(kills=error is not None)

    def results(self, tasks: Mapping[int, Task[T]]) -> Iterator[tuple[int, T | Exception]]:
        """Each task's key and result, as it ends.

        An exception stands for a worker that died, which loses only its own task.
        """
        if self.is_serial or not tasks:
            for key, (work, job, request) in tasks.items():
                yield key, work(job, request, self._note)
            return
        given, launcher = list(tasks), self.staff.launcher
        keys = [given[place] for place in starting_order([job for _, job, _ in tasks.values()])]
        workers, threads = _shares(launcher, len(tasks))
        keeps_log, (_, job, request) = launcher.kind in _CLUSTERS, tasks[keys[0]]
        parent = None if launcher.kind == "SlurmLauncher" else Parent.this()
        assignments = [
            Assignment(work, replace(own, number=number, threads=threads), keeps_log, parent)
            for number, (work, _, own) in enumerate(tasks[key] for key in keys)
        ]
        if launcher.kind in _CLUSTERS:
            folder = job.store.root.resolve() / "sweeps" / request.invocation
            self._note(f"Submitting {counted(len(tasks), 'job')}. Their logs are in {folder}")
            endings: Iterator[tuple[int, Ending]] = enumerate(
                _submit(assignments, launcher, folder, workers)
            )
        else:
            if workers > 1:
                self._note(f"Running {workers} jobs at a time.")
            endings = self._tried_twice(assignments, workers)
        for place, ending in endings:
            result, notes = (ending, []) if isinstance(ending, Exception) else ending
            for message in notes:
                self._note(message)
            yield keys[place], result

    def _tried_twice(
        self, assignments: Sequence[Assignment[T]], workers: int
    ) -> Iterator[tuple[int, Ending]]:
        """The second try runs alone, since most kills are for want of memory."""
        lost = []
        for place, ending in self._processes.endings(assignments, workers):
            if isinstance(ending, Exception):
                lost.append(place)
            else:
                yield place, ending
        if lost:
            self._note(f"Trying {counted(len(lost), 'job')} again, after the loss of a worker.")
        for number, ending in self._processes.endings([assignments[own] for own in lost], 1):
            yield lost[number], ending

    def work_ahead(self, fits_by_task: Iterable[list[tuple[Job, Request]]]) -> None:
        """Spread the training that these tasks will need over all workers."""
        errands = [own for fits in fits_by_task for own in errands_for(fits, self.staff.job_cores)]
        calls = [Assignment(work, request, parent=Parent.this()) for work, _, request in errands]
        with progress_bar("training side by side", len(calls), delay=1) as bar:
            for _ in self._processes.endings(calls, self.staff.places):
                bar.update()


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
    cluster = _CLUSTERS[launcher.kind]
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


def _shares(launcher: Launcher, n_jobs: int) -> tuple[int, int | None]:
    """Workers at once, and threads for each. Oversubscribed torch can run 20 times slower."""
    settings = launcher.settings
    match launcher.kind:
        case "JoblibLauncher":
            wanted = settings["n_jobs"]
            workers = wanted if wanted > 0 else cores() + 1 + wanted
        case "LocalLauncher":
            workers = cores() // (settings["cpus_per_task"] or 1)
        case _:
            return min(n_jobs, _LARGEST_ARRAY), settings.get("cpus_per_task")
    workers = min(max(workers, 1), n_jobs)
    return workers, settings.get("threads") or max(cores() // workers, 1)
