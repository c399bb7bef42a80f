"""What a run is scored with, and the rows that come of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from uqbench.core.data import Task
from uqbench.core.options import Fraction, Many, Options, Probability
from uqbench.system.errors import UserError


@dataclass(frozen=True, kw_only=True)
class MetricSettings(Options):
    bins: Many
    alpha: Probability
    risk: Fraction
    false_alarm_rate: Probability
    conformal: Literal["auto", "marginal", "per_class"] = "marginal"
    empty_sets: bool | Literal["auto"] = True
    max_error: Probability | None = None

    @property
    def is_per_class(self) -> bool:
        return self.conformal != "marginal"

    @property
    def sets_may_be_empty(self) -> bool:
        return self.conformal != "auto" if self.empty_sets == "auto" else self.empty_sets

    def require_fit(self, task: Task, can_calibrate: bool) -> None:
        if task.target and (self.max_error or self.conformal == "per_class"):
            option = "max_error" if self.max_error else "conformal=per_class"
            raise UserError(f"metrics.{option} is for classes, and {task.target.name} is a number.")
        if self.max_error and not can_calibrate:
            raise UserError("metrics.max_error needs dataset.val and dataset.cal above 0.")

    def identity(self) -> dict[str, Any]:
        return {name: value for name, value in super().identity().items() if name != "class"}


class Declared(NamedTuple):
    """The scores that a method is judged by, which it names before it sees any result."""

    ood_score: str
    error_score: str


class MetricRow(NamedTuple):
    split: str
    score: str  # empty where none applies
    metric: str
    value: float


def rows_of(split: str, score: str, metrics: Mapping[str, float]) -> list[MetricRow]:
    return [MetricRow(split, score, metric, value) for metric, value in metrics.items()]
