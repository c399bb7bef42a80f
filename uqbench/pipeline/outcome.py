"""How a job ended, and whom the pipeline tells as it goes."""

from typing import Literal, NamedTuple, Protocol

from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished, RunKey


class Outcome(NamedTuple):
    key: RunKey
    status: Literal["finished", "skipped", "failed", "left out"]
    folder: RunFolder | None  # None if nothing was stored
    record: Finished | None = None  # None if it failed or was left out
    error: str = ""


class Listener(Protocol):
    def note(self, message: str) -> None:
        """What was read, or is about to be done."""

    def job_ended(self, outcome: Outcome, number: int, total: int) -> None:
        """Called for each job of a sweep, counted from 1."""
