"""Run jobs in other processes, with the settings of hydra/launcher."""

import os
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from uqbench.config.composer import Launcher
from uqbench.pipeline.execute import record_failure
from uqbench.pipeline.job import Job
from uqbench.pipeline.outcome import Outcome
from uqbench.pipeline.plan import Request
from uqbench.pipeline.worker import Assignment
from uqbench.system.errors import UserError, cause, import_extra

Ending = Outcome | BaseException  # the exception stands for a worker that died
# submitit knows these by their plain names, and wants its cluster's name before any other.
_PLAIN_SETTINGS = (
    "timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node", "mem_gb", "nodes", "name",
    "stderr_to_stdout",
)  # fmt: skip
_CLUSTERS = {"LocalLauncher": "local", "SlurmLauncher": "slurm"}


def is_serial(launcher: Launcher) -> bool:
    if launcher.kind not in ("BasicLauncher", "JoblibLauncher", *_CLUSTERS):
        raise UserError(
            f"uqbench cannot use {launcher.kind}. Set hydra/launcher to joblib, slurm or "
            "submitit_local."
        )
    return launcher.kind == "BasicLauncher"


def run_in_workers(
    jobs: Sequence[tuple[Job, Request]], launcher: Launcher, note: Callable[[str], None]
) -> list[Outcome]:
    """A worker that dies loses only its own job."""
    if not jobs:
        return []
    workers, threads = _shares(launcher, len(jobs))
    assignments = [
        Assignment(replace(request, number=number, threads=threads))
        for number, (_, request) in enumerate(jobs)
    ]
    if launcher.kind in _CLUSTERS:
        folder = jobs[0][0].store.root.resolve() / "sweeps" / jobs[0][1].invocation
        note(f"Submitting {len(jobs)} jobs. Their logs are in {folder}")
        endings = _submit(assignments, launcher, folder, workers)
    else:
        note(f"Running {len(jobs)} jobs, {workers} at a time.")
        endings = _in_processes(assignments, workers)
    return [
        ending if isinstance(ending, Outcome) else _lost(*pair, ending)
        for pair, ending in zip(jobs, endings, strict=True)
    ]


def _in_processes(assignments: Sequence[Assignment], workers: int) -> list[Ending]:
    """Each worker is a pool of its own, since a dead one takes its whole pool along."""
    from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

    pools = [ProcessPoolExecutor(1) for _ in range(workers)]
    idle: queue.SimpleQueue[int] = queue.SimpleQueue()
    for place in range(workers):
        idle.put(place)

    def run(assignment: Assignment) -> Ending:
        place = idle.get()
        try:
            return pools[place].submit(assignment).result()
        except Exception as error:
            if isinstance(error, BrokenProcessPool):
                pools[place] = ProcessPoolExecutor(1)
            return error
        finally:
            idle.put(place)

    waiters, is_done = ThreadPoolExecutor(workers), False
    try:
        endings, is_done = list(waiters.map(run, assignments)), True
        return endings
    finally:
        waiters.shutdown(wait=False, cancel_futures=True)
        for pool in pools:
            pool.shutdown(kill_workers=not is_done)


def _submit(
    assignments: Sequence[Assignment], launcher: Launcher, folder: Path, at_once: int
) -> list[Ending]:
    executor, endings = submitit_executor(launcher, folder), list[Ending]()
    for first in range(0, len(assignments), at_once):  # the local cluster would start them all
        batch = assignments[first : first + at_once]
        try:
            submitted = executor.submit_array(batch)
        except Exception as error:
            endings += [error] * len(batch)
            continue
        for job in submitted:
            try:
                endings.append(job.results()[0])
            except Exception as error:
                endings.append(error)
    return endings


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


def _lost(job: Job, request: Request, crash: BaseException) -> Outcome:
    error = UserError(f"Its worker was killed or never started ({cause(crash)}).")
    error.__cause__ = crash
    with job.store.lock(job.key):
        return record_failure(job, request, error)


def _shares(launcher: Launcher, n_jobs: int) -> tuple[int, int | None]:
    """Workers at once, and threads for each. Oversubscribed torch can run 20 times slower."""
    settings = launcher.settings
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = min(filter(None, [visible, psutil.cpu_count(logical=False)]), default=1)
    match launcher.kind:
        case "JoblibLauncher":
            wanted = settings["n_jobs"]
            workers = wanted if wanted > 0 else cores + 1 + wanted
        case "LocalLauncher":
            workers = cores // (settings["cpus_per_task"] or 1)
        case _:
            return n_jobs, settings.get("cpus_per_task")
    workers = min(max(workers, 1), n_jobs)
    return workers, max(cores // workers, 1)
