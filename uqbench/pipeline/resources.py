"""Decides how many of a command's jobs run at once on this machine, and in which order."""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import psutil
import torch

from uqbench.core.launcher import Launcher
from uqbench.pipeline.datasets import DATA_ERRORS
from uqbench.pipeline.experiment import Experiment
from uqbench.pipeline.job import Job
from uqbench.system.errors import UserError
from uqbench.system.memory import usable_bytes

CLUSTERS = {"LocalLauncher": "local", "SlurmLauncher": "slurm"}
_LARGEST_ARRAY = 1000  # under Slurm's default MaxArraySize
_PROCESS_BYTES = 0.8e9  # torch, a small network and its figures
_COPIES_OF_DATA = 6  # as read, as float32, and as features
_TOLERATED_OVERRUN = 1.1
_LARGE_SHARE = 1 / 3  # so at most two jobs take a data set out of its turn
_LEARNERS_PER_GPU = 4  # they fit on the CPU, but each process takes some of the GPU's memory
_TYPICAL_DEPTH = 2
_TYPICAL_ROWS = 10_000


def cores() -> int:
    """Count the physical cores within this process's affinity and its cgroup's quota."""
    from joblib import cpu_count

    return int(min(cpu_count(), psutil.cpu_count(logical=False) or math.inf))


class Resources(NamedTuple):
    """The processes and threads of a command. The default is this process alone."""

    workers: int = 1  # jobs at once; on this machine, one means this process
    threads: int | None = None  # of each
    slots: int = 1  # local processes; those that no job fills train single folds or members
    cluster: Launcher | None = None

    def stragglers(self, jobs: Sequence[Job]) -> Iterator[Job]:
        """Yield the jobs that one worker would still be doing well after the others had none."""
        efforts = [job.experiment.method.training_effort for job in jobs]
        fair_share = sum(efforts) / self.slots
        busy_until = [0.0] * self.slots  # a heap, with the first worker to be free on top
        for index in starting_order(jobs):
            end = busy_until[0] + efforts[index]
            heapq.heapreplace(busy_until, end)
            if end > _TOLERATED_OVERRUN * fair_share:
                yield jobs[index]


def resources_for(jobs: Sequence[Job], launcher: Launcher | None) -> Resources:
    """Return what a launcher that the user names gives, or else what `workers` does.

    Finished jobs count too, so that a resumed sweep has the threads of an unbroken one.
    """
    if launcher and (launcher.is_named or launcher.kind != "BasicLauncher"):
        return _of_launcher(launcher, len(jobs))
    first = jobs[0]
    has_parts = first.experiment.tune.is_due or first.experiment.method.independent_fits()
    if len(jobs) == 1 and not has_parts:
        return Resources()
    free_cores = min(cores(), torch.get_num_threads())
    if first.settings.workers != "auto":
        slots = first.settings.workers
    elif first.command.has_classes_in_memory:
        slots = 1  # a notebook's class may rest on state that another process would not share
    else:
        slots = max(min(_slots_on_devices(jobs, free_cores), _slots_in_memory(jobs)), 1)
    workers = min(slots, len(jobs))
    return Resources(workers, max(free_cores // workers, 1), slots)


def starting_order(jobs: Sequence[Job]) -> list[int]:
    """Return the jobs' indices by data set, so that each is read once, and then the longest first.

    Jobs that only add to the plain network so come last, when they need not wait for it. One that
    is much of the whole sweep does not wait for its data set's turn, or it would end alone.
    """
    datasets = [repr(job.experiment.dataset) for job in jobs]
    turns = {dataset: turn for turn, dataset in enumerate(dict.fromkeys(datasets))}
    durations = [_relative_duration(job.experiment) for job in jobs]
    much = _LARGE_SHARE * sum(durations)

    def priority(index: int) -> tuple[int, float]:
        turn = -1 if durations[index] > much else turns[datasets[index]]
        return turn, -durations[index]

    return sorted(range(len(jobs)), key=priority)


def _of_launcher(launcher: Launcher, n_jobs: int) -> Resources:
    settings = launcher.settings
    match launcher.kind:
        case "BasicLauncher":
            return Resources()
        case "SlurmLauncher":
            return Resources(_LARGEST_ARRAY, settings.get("cpus_per_task"), cluster=launcher)
        case "JoblibLauncher":
            wanted = settings["n_jobs"]
            if wanted <= 0:  # as in joblib, -1 is all cores
                wanted += cores() + 1
        case "LocalLauncher":
            wanted = cores() // (settings["cpus_per_task"] or 1)
        case _:
            raise UserError(
                f"uqbench cannot use {launcher.kind}. Set hydra/launcher to joblib, slurm or "
                "submitit_local."
            )
    workers = min(max(wanted, 1), n_jobs)
    threads = max(cores() // workers, 1)  # oversubscribed, torch can run 20 times slower
    return Resources(workers, threads, cluster=launcher if launcher.kind in CLUSTERS else None)


def _relative_duration(experiment: Experiment) -> float:
    """Guess how long it takes, without reading its data, only to order the jobs."""
    depth = getattr(experiment.backbone, "depth", None)
    layers = depth if isinstance(depth, int) else _TYPICAL_DEPTH
    return experiment.method.training_effort * layers * experiment.trainer.epochs_for(_TYPICAL_ROWS)


def _slots_on_devices(jobs: Sequence[Job], free_cores: int) -> int:
    """Return one for each GPU if the jobs train networks on them, and else one for each core."""
    device = jobs[0].settings.device
    by_cores = free_cores // (jobs[0].settings.threads or 1)
    gpus = torch.cuda.device_count() if device in ("auto", "cuda") else 0
    if device == "cpu" or (device == "auto" and not gpus and not torch.backends.mps.is_available()):
        return by_cores
    if any(job.experiment.method.trains_network for job in jobs):
        return max(gpus, 1)
    return min(by_cores, _LEARNERS_PER_GPU * max(gpus, 1))


def _slots_in_memory(jobs: Sequence[Job]) -> int:
    """Count the workers that fit in memory beside this process."""
    one_for_each_dataset = {job.experiment.dataset.name: job.experiment for job in reversed(jobs)}
    largest = max(map(_data_bytes, one_for_each_dataset.values()))
    worker_bytes = _PROCESS_BYTES + _COPIES_OF_DATA * largest
    return int((usable_bytes() - _PROCESS_BYTES - largest) // worker_bytes)


def _data_bytes(experiment: Experiment) -> int:
    try:
        return sum(split.inputs.nbytes for split in experiment.data().splits.values())
    except DATA_ERRORS:
        return 0  # its job records the error
