"""How many of a sweep's jobs run at once on this machine, and in which order."""

import heapq
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil
import torch

from uqbench.config.composer import Launcher
from uqbench.pipeline.job import Job
from uqbench.pipeline.plan import Plan
from uqbench.system.errors import UserError
from uqbench.system.memory import usable_bytes

CLUSTERS = {"LocalLauncher": "local", "SlurmLauncher": "slurm"}
_LARGEST_ARRAY = 1000  # under Slurm's default MaxArraySize
_PROCESS_BYTES = 0.8e9  # torch, a small network and its figures
_COPIES_OF_DATA = 6  # as read, as float32, and as features
_TOLERATED_OVERRUN = 1.1
_LARGE_SHARE = 1 / 3  # so at most two jobs take a data set out of its turn
_LEARNERS_PER_GPU = 4  # they fit on the CPU, but each process takes some of the GPU's memory
_USUAL_DEPTH = 2
_USUAL_ROWS = 10_000


def cores() -> int:
    """Physical ones, within this process's affinity and its cgroup's quota."""
    from joblib import cpu_count

    return int(min(cpu_count(), psutil.cpu_count(logical=False) or math.inf))


class Resources(NamedTuple):
    workers: int = 1  # jobs at once; on this machine, one means this process
    threads: int | None = None  # of each
    places: int = 1  # for workers on this machine, which prefetching fills where jobs do not
    cluster: Launcher | None = None

    def holding_up(self, jobs: Sequence[Job]) -> Iterator[Job]:
        """Those that one worker would still be doing well after the others ran out of work."""
        fair_share = sum(job.method.training_effort for job in jobs) / self.places
        busy_until = [0.0] * self.places
        for job in (jobs[place] for place in starting_order(jobs)):
            heapq.heapreplace(busy_until, end := busy_until[0] + job.method.training_effort)
            if end > _TOLERATED_OVERRUN * fair_share:
                yield job


def resources_for(plan: Plan, jobs: Sequence[Job]) -> Resources:
    """A launcher that the user names stands, and otherwise `workers` decides.

    It counts finished jobs too, so that a resumed sweep has the threads of an unbroken one.
    """
    if plan.launcher and (plan.names_launcher or plan.launcher.kind != "BasicLauncher"):
        return _of_launcher(plan.launcher, len(jobs))
    first, free = jobs[0], min(cores(), torch.get_num_threads())
    if len(jobs) == 1 and not (first.tune.is_due or first.method.independent_fits()):
        return Resources()
    if (places := first.workers) == "auto":
        # A class from a notebook may rest on state that another process would not share.
        is_bound = bool(first.request.objects.classes)
        places = 1 if is_bound else max(min(_places(jobs, free), _room_for(jobs)), 1)
    workers = min(places, len(jobs))
    return Resources(workers, max(free // workers, 1), places)


def _of_launcher(launcher: Launcher, n_jobs: int) -> Resources:
    settings = launcher.settings
    match launcher.kind:
        case "BasicLauncher":
            return Resources()
        case "SlurmLauncher":
            return Resources(_LARGEST_ARRAY, settings.get("cpus_per_task"), cluster=launcher)
        case "JoblibLauncher":
            wanted = settings["n_jobs"] + (cores() + 1) * (settings["n_jobs"] <= 0)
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


def starting_order(jobs: Sequence[Job]) -> list[int]:
    """Their places, data set by data set so that each is read once, and the longest jobs first.

    Jobs that only add to the plain network so come last, when they need not wait for it. One that
    is much of the whole sweep does not wait for its data set's turn, or it would end alone.
    """
    turns = {data: turn for turn, data in enumerate(dict.fromkeys(repr(j.dataset) for j in jobs))}
    lengths = [_length(job) for job in jobs]
    much = _LARGE_SHARE * sum(lengths)
    keys = [
        (-1 if length > much else turns[repr(job.dataset)], -length)
        for job, length in zip(jobs, lengths, strict=True)
    ]
    return sorted(range(len(jobs)), key=keys.__getitem__)


def _length(job: Job) -> float:
    """A guess that only orders jobs, and so need not read their data."""
    depth = getattr(job.backbone, "depth", None)
    layers = depth if isinstance(depth, int) else _USUAL_DEPTH
    return job.method.training_effort * layers * job.trainer.epochs_for(_USUAL_ROWS)


def _places(jobs: Sequence[Job], free_cores: int) -> int:
    """Return one for each GPU if the jobs train networks on them, and else one for each core."""
    device, by_cores = jobs[0].device, free_cores // (jobs[0].threads or 1)
    gpus = torch.cuda.device_count() if device in ("auto", "cuda") else 0
    if device == "cpu" or (device == "auto" and not gpus and not torch.backends.mps.is_available()):
        return by_cores
    if any(job.method.trains_network for job in jobs):
        return max(gpus, 1)
    return min(by_cores, _LEARNERS_PER_GPU * max(gpus, 1))


def _room_for(jobs: Sequence[Job]) -> int:
    """Workers that fit in memory beside this process."""
    largest = 0
    for job in {job.dataset.name: job for job in reversed(jobs)}.values():
        with suppress(Exception):  # its job meets the same error, and records it
            largest = max(largest, sum(own.inputs.nbytes for own in job.data().splits.values()))
    each = _PROCESS_BYTES + _COPIES_OF_DATA * largest
    return int((usable_bytes() - _PROCESS_BYTES - largest) // each)
