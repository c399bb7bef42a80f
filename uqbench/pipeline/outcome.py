"""How a job ended, and whom the pipeline tells as it goes."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished, RunKey

Status = Literal["finished", "skipped", "failed", "left out", "out of time"]


class Outcome(NamedTuple):
    key: RunKey
    status: Status
    folder: RunFolder | None  # None if nothing was stored
    record: Finished | None = None  # None if it failed or was left out
    error: str = ""


@dataclass(frozen=True)
class Tuned:
    """How a study ended."""

    subject: str  # the config group
    key: RunKey
    values: dict[str, Any] = field(default_factory=dict)  # by dotted name
    trials: int = 0
    figures: dict[str, tuple[float, ...]] = field(default_factory=dict)  # before and after
    error: str = ""
    is_left_out: bool = False


class Listener(Protocol):
    def note(self, message: str) -> None:
        """What was read, or is about to be done."""

    def expect(self, fits: int) -> None:
        """About so many more models are to be fitted. A negative count takes some back."""

    def study_ended(self, tuned: Tuned, fits: int) -> None:
        """Called for each trainer and method that was tuned."""

    def job_ended(self, outcome: Outcome) -> None:
        """Called for each job of a sweep."""
