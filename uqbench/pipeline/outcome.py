"""How a job or a study ended, and whom the pipeline tells as it goes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from uqbench.core.search_space import Subject
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished, RunKey
from uqbench.system.notice import Notice

Status = Literal["finished", "skipped", "failed", "left out", "out of time"]
OnNote = Callable[[Notice | str], None]


@dataclass(frozen=True)
class Outcome:
    """How a job ended."""

    key: RunKey
    status: Status
    folder: RunFolder | None = None  # None if nothing was stored
    record: Finished | None = None  # None unless it finished or was skipped
    error: str = ""


@dataclass(frozen=True)
class Tuned:
    """How a study ended."""

    subject: Subject
    key: RunKey
    values: dict[str, object] = field(default_factory=dict)  # by dotted name
    trials: int = 0
    figures: dict[str, tuple[float, float]] = field(default_factory=dict)  # before and after
    error: str = ""
    is_left_out: bool = False


class Listener:
    """Callbacks for a command's progress. The defaults do nothing."""

    def note(self, message: Notice | str) -> None:
        """Take a note on what was read, or is about to be done."""

    def expect(self, fits: int) -> None:
        """Add about this many fits to those that are expected."""

    def study_ended(self, tuned: Tuned, fits: int) -> None:
        """Take the end of the tuning of a trainer, a method or one of its parts."""

    def job_ended(self, outcome: Outcome) -> None:
        """Take the outcome of a sweep's job, or of a portfolio's member."""
