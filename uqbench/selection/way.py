"""How `choose` was asked to go about it. It imports torch late, since the clock is running."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from uqbench.pipeline.outcome import Listener
from uqbench.pipeline.plan import Plan
from uqbench.reporting.decisions import GOALS, Goal
from uqbench.system.errors import UserError

if TYPE_CHECKING:
    from uqbench.selection.choosing import Chosen

_MEMBERS_SHARE, _CLOSING_SECONDS = 0.85, 5  # the rest of the time is for the blend and the report


@dataclass(frozen=True)
class Way:
    goal: Goal
    is_single: bool
    seconds: float | None
    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        if self.goal not in GOALS:
            raise UserError(f"goal={self.goal!r} is not one of: {', '.join(GOALS)}.")
        if self.seconds is not None and not 0 < self.seconds < math.inf:
            raise UserError(f"The time must be a positive number of seconds, not {self.seconds}.")
        if self.seconds and self.is_single:
            raise UserError(
                "A time limit is for a blend, and not for the choice of a single method."
            )

    def with_defaults(
        self, overrides: Sequence[str], config_dir: str | None, has_own_methods: bool = False
    ) -> list[str]:
        from uqbench.selection import blending, choosing

        if self.is_single:
            return choosing.with_defaults(overrides, self.goal, config_dir, has_own_methods)
        return blending.with_defaults(overrides, has_own_methods)

    def choose(self, plan: Plan, listener: Listener) -> "Chosen":
        from uqbench.selection import blending, choosing

        if self.is_single:
            return choosing.choose(plan, self.goal, listener)
        until = self.seconds and self.started + _MEMBERS_SHARE * self.seconds - _CLOSING_SECONDS
        return blending.blend(plan, self.goal, listener, until)
