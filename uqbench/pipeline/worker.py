"""A task as another process takes it on, and the reply that it sends back."""

import atexit
import gc
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from multiprocessing.util import Finalize
from typing import Generic, NamedTuple, TypeVar

import cloudpickle
import psutil

from uqbench.engine.cache import PrivateEntries
from uqbench.pipeline.job import Job
from uqbench.pipeline.outcome import OnNote
from uqbench.pipeline.session import session
from uqbench.system.memory import keep_freed_memory
from uqbench.system.notice import Notice
from uqbench.system.progress import hide_bars
from uqbench.system.terminal import say

GPUS = "CUDA_VISIBLE_DEVICES"
T = TypeVar("T")
Work = Callable[[Job, OnNote], T]


class Parent(NamedTuple):
    """The process that started a worker on this machine."""

    pid: int
    gpus: str | None  # those that it may use

    @classmethod
    def this(cls) -> "Parent":
        return cls(os.getpid(), os.getenv(GPUS))


@dataclass(frozen=True)
class Reply(Generic[T]):
    result: T
    notes: list[Notice | str]  # for the parent to show
    cache_entries: PrivateEntries  # that it added to a cache in memory


@dataclass(frozen=True)
class Assignment(Generic[T]):
    """Work on a job, to be called in another process."""

    # It is pickled apart, since the user's classes can be imported only in the worker's session.
    pickled_task: Callable[[], bytes]
    import_dirs: tuple[str, ...]
    parent: Parent | None  # None on another machine
    keeps_log: bool  # a cluster's job has a log file of its own

    @classmethod
    def of(
        cls, work: Work[T], job: Job, parent: Parent | None = None, keeps_log: bool = False
    ) -> "Assignment[T]":
        return cls(_PickledLate((work, job)), job.command.import_dirs, parent, keeps_log)

    def __call__(self, worker: int | None = None) -> Reply[T]:
        """Do the work. A local worker gives its own number, so that it keeps to one GPU."""
        _initialise_worker(self.import_dirs, self.parent)
        work, job = cloudpickle.loads(self.pickled_task())
        if worker is not None:
            job = replace(job, worker=worker)
        notes: list[Notice | str] = []
        known = set(job.cache.private_entries())
        result = work(job, say if self.keeps_log else notes.append)
        if self.keeps_log:
            say(f"{job.key}: {getattr(result, 'status', 'done')}")
        entries = job.cache.private_entries()
        return Reply(result, notes, {key: entries[key] for key in entries.keys() - known})

    def checkpoint(self) -> object:
        """Tell submitit to requeue this when its job is pre-empted or runs out of time."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


@dataclass(frozen=True)
class _PickledLate:
    """Gives a value's pickle, made only when it is sent, since each one may hold the data."""

    value: object

    def __call__(self) -> bytes:
        return cloudpickle.dumps(self.value)

    def __reduce__(self) -> tuple[object, ...]:
        return partial, (bytes, self())


@cache
def _initialise_worker(import_dirs: tuple[str, ...], parent: Parent | None) -> None:
    """Set a worker up, once. It serves one command, so its session lasts as long as it does."""
    if parent:
        threading.Thread(target=_end_with, args=(parent.pid,), daemon=True).start()
        os.environ.pop(GPUS, None)  # submitit hides them all from a local job
        if parent.gpus is not None:
            os.environ[GPUS] = parent.gpus
    keep_freed_memory()
    hide_bars()
    atexit.register(gc.freeze)  # the last collection would walk all of torch
    stack = ExitStack()
    stack.enter_context(session(import_dirs, in_worker=True))
    Finalize(None, stack.close, exitpriority=0)  # a forked process skips `atexit`


def _end_with(pid: int) -> None:
    """End this worker with its parent, which cannot stop it if it is killed."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)
