"""A job as another process takes it on."""

import atexit
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

from uqbench.pipeline.job import Job, job_of
from uqbench.pipeline.plan import Request
from uqbench.pipeline.session import session
from uqbench.system.memory import keep_freed_memory
from uqbench.system.progress import hide_bars
from uqbench.system.terminal import say

T = TypeVar("T")
Work = Callable[[Job, Request, Callable[[str], None]], T]


@dataclass(frozen=True)
class Assignment(Generic[T]):
    work: Work[T]
    request: Request
    keeps_log: bool = False  # a cluster's job has a log file of its own

    def __call__(self) -> tuple[T, list[str]]:
        """The result, and the notes that were made on the way."""
        _settle_in(self.request.import_dirs)
        job, notes = job_of(self.request), list[str]()
        result = self.work(job, self.request, say if self.keeps_log else notes.append)
        if self.keeps_log:
            say(f"{job.key}: {getattr(result, 'status', 'tuned')}")
        return result, notes

    def checkpoint(self) -> Any:
        """submitit requeues this when the job is pre-empted or runs out of time."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


@cache
def _settle_in(import_dirs: tuple[str, ...]) -> None:
    """A worker serves one sweep, so its session lasts as long as it does."""
    keep_freed_memory()
    hide_bars()
    stack = ExitStack()
    stack.enter_context(session(import_dirs))
    atexit.register(stack.close)
