"""A job as another process takes it on."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache
from multiprocessing.util import Finalize
from typing import Any, Generic, NamedTuple, TypeVar

import psutil

from uqbench.pipeline.job import Job, job_of
from uqbench.pipeline.plan import Request
from uqbench.pipeline.session import session
from uqbench.system.memory import keep_freed_memory
from uqbench.system.progress import hide_bars
from uqbench.system.terminal import say

GPUS = "CUDA_VISIBLE_DEVICES"
T = TypeVar("T")
Work = Callable[[Job, Callable[[str], None]], T]


class Parent(NamedTuple):
    pid: int
    gpus: str | None  # those that it may use

    @classmethod
    def this(cls) -> "Parent":
        return cls(os.getpid(), os.getenv(GPUS))


@dataclass(frozen=True)
class Assignment(Generic[T]):
    work: Work[T]
    request: Request
    keeps_log: bool = False  # a cluster's job has a log file of its own
    parent: Parent | None = None  # None on another machine

    def __call__(self, worker: int | None = None) -> tuple[T, list[str]]:
        """The result, and the notes that were made on the way. A worker keeps to one GPU."""
        request = self.request if worker is None else replace(self.request, number=worker)
        _settle_in(request.import_dirs, self.parent)
        job, notes = job_of(request), list[str]()
        result = self.work(job, say if self.keeps_log else notes.append)
        if self.keeps_log:
            say(f"{job.key}: {getattr(result, 'status', 'tuned')}")
        return result, notes

    def checkpoint(self) -> Any:
        """submitit requeues this when the job is pre-empted or runs out of time."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


@cache
def _settle_in(import_dirs: tuple[str, ...], parent: Parent | None) -> None:
    """A worker serves one sweep, so its session lasts as long as it does."""
    if parent:
        threading.Thread(target=_end_with, args=(parent.pid,), daemon=True).start()
        os.environ.pop(GPUS, None)  # submitit hides them all from a local job
        os.environ.update({} if parent.gpus is None else {GPUS: parent.gpus})
    keep_freed_memory()
    hide_bars()
    (stack := ExitStack()).enter_context(session(import_dirs))
    Finalize(None, stack.close, exitpriority=0)  # a forked process skips `atexit`


def _end_with(pid: int) -> None:
    """A parent that is killed cannot stop its workers. Their work resumes with the next command."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)
