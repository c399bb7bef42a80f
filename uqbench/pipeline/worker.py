"""A job as another process takes it on."""

import atexit
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any

from uqbench.pipeline.execute import execute
from uqbench.pipeline.job import job_of
from uqbench.pipeline.outcome import Outcome
from uqbench.pipeline.plan import Request
from uqbench.pipeline.session import session
from uqbench.system.memory import keep_freed_memory
from uqbench.system.terminal import say


@dataclass(frozen=True)
class Assignment:
    request: Request

    def __call__(self) -> Outcome:
        _settle_in(self.request.import_dirs)
        outcome = execute(job_of(self.request), self.request, _log_once)
        say(f"{outcome.key}: {outcome.status}")
        return outcome

    def checkpoint(self) -> Any:
        """submitit requeues this when the job is pre-empted or runs out of time."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


@cache
def _settle_in(import_dirs: tuple[str, ...]) -> None:
    """A worker serves one sweep, so its session lasts as long as it does."""
    keep_freed_memory()
    stack = ExitStack()
    stack.enter_context(session(import_dirs))
    atexit.register(stack.close)


@cache
def _log_once(message: str) -> None:
    say(message)
