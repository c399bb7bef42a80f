"""How many of a sweep's jobs run at once on this machine, and in which order."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil
import torch

from uqbench.config.composer import Launcher
from uqbench.pipeline.job import Job
from uqbench.pipeline.plan import Plan
from uqbench.system.memory import usable_bytes

SERIAL = Launcher("BasicLauncher", {})
_PROCESS_BYTES = 0.8e9  # torch, a small network and its figures
_COPIES_OF_DATA = 6  # as read, as float32, and as features
_USUAL_DEPTH = 2
_USUAL_ROWS = 10_000


def cores() -> int:
    """Physical ones, within this process's affinity and its cgroup's quota."""
    from joblib import cpu_count

    return int(min(cpu_count(), psutil.cpu_count(logical=False) or math.inf))


class Staff(NamedTuple):
    launcher: Launcher
    places: int = 1  # for workers on this machine, which errands may fill where jobs do not
    job_cores: int = 1

    def holds_up(self, job: Job, jobs: Sequence[Job]) -> bool:
        """Whether other workers would be left idle while one does this job."""
        fair_share = sum(own.method.training_effort for own in jobs) / self.places
        return len(jobs) < self.places or job.method.training_effort > fair_share


def staff_for(plan: Plan, jobs: Sequence[Job]) -> Staff:
    """A launcher that the user names stands, and otherwise `workers` decides.

    It counts finished jobs too, so that a resumed sweep has the threads of an unbroken one.
    """
    if plan.launcher and (plan.names_launcher or plan.launcher.kind != SERIAL.kind):
        return Staff(plan.launcher)
    first, free = jobs[0], min(cores(), torch.get_num_threads())
    if len(jobs) == 1 and not (first.tune.is_due or first.method.independent_fits()):
        return Staff(SERIAL)
    if (places := first.workers) == "auto":
        # A class from a notebook may rest on state that another process would not share.
        is_bound = bool(plan.requests[0].objects.classes)
        places = 1 if is_bound else max(min(_places(first, free), _room_for(jobs)), 1)
    workers = min(places, len(jobs))
    threads = max(free // workers, 1)
    local = Launcher("JoblibLauncher", {"n_jobs": workers, "threads": threads})
    return Staff(local if workers > 1 else SERIAL, places, threads)


def starting_order(jobs: Sequence[Job]) -> list[int]:
    """Their places, data set by data set so that each is read once, and the longest jobs first.

    Jobs that only add to the plain network so come last, when they need not wait for it.
    """
    turns = {data: turn for turn, data in enumerate(dict.fromkeys(repr(j.dataset) for j in jobs))}
    keys = [(turns[repr(job.dataset)], -_length(job)) for job in jobs]
    return sorted(range(len(jobs)), key=keys.__getitem__)


def _length(job: Job) -> float:
    """A guess that only orders jobs on the same data, and so need not read them."""
    depth = getattr(job.backbone, "depth", None)
    layers = depth if isinstance(depth, int) else _USUAL_DEPTH
    return job.method.training_effort * layers * job.trainer.epochs_for(_USUAL_ROWS)


def _places(job: Job, free_cores: int) -> int:
    if job.device in ("auto", "cuda") and (gpus := torch.cuda.device_count()):
        return gpus
    if job.device == "cpu" or (job.device == "auto" and not torch.backends.mps.is_available()):
        return free_cores // (job.threads or 1)
    return 1


def _room_for(jobs: Sequence[Job]) -> int:
    """Workers that fit in memory beside this process."""
    largest = 0
    for job in {job.dataset.name: job for job in reversed(jobs)}.values():
        with suppress(Exception):  # its job meets the same error, and records it
            largest = max(largest, sum(own.inputs.nbytes for own in job.data().splits.values()))
    each = _PROCESS_BYTES + _COPIES_OF_DATA * largest
    return int((usable_bytes() - _PROCESS_BYTES - largest) // each)
