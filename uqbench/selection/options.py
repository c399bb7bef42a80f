"""The options of `choose`. Nothing here imports torch, so that the clock starts at once."""

import math
import time
from dataclasses import dataclass, field

from uqbench.reporting.decisions import GOALS, Goal
from uqbench.system.errors import UserError

# The rest of the time is for the blend and the report.
_MEMBERS_SHARE = 0.85
_CLOSING_SECONDS = 5


@dataclass(frozen=True)
class ChooseOptions:
    goal: Goal = "probabilities"
    is_single: bool = False  # whether to keep the best member, and try no blend
    seconds: float | None = None  # the time limit
    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        if self.goal not in GOALS:
            raise UserError(f"goal={self.goal!r} is not one of: {', '.join(GOALS)}.")
        if self.seconds is not None and not 0 < self.seconds < math.inf:
            raise UserError(f"The time must be a positive number of seconds, not {self.seconds}.")

    @property
    def members_deadline(self) -> float | None:
        """The time on the monotonic clock by which the members have to be fitted."""
        if self.seconds is None:
            return None
        return self.started + _MEMBERS_SHARE * self.seconds - _CLOSING_SECONDS
