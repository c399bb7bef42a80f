"""What a run is scored with, and the rows that come of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from uqbench.core.options import Fraction, Many, Options, Probability


@dataclass(frozen=True, kw_only=True)
class MetricSettings(Options):
    bins: Many
    alpha: Probability
    risk: Fraction
    false_alarm_rate: Probability
    conformal: Literal["marginal", "per_class"] = "marginal"
    empty_sets: bool = True
    max_error: Probability | None = None

    @property
    def is_per_class(self) -> bool:
        return self.conformal == "per_class"

    def identity(self) -> dict[str, Any]:
        return {name: value for name, value in super().identity().items() if name != "class"}


class Declared(NamedTuple):
    """The scores that a method is judged by, which it names before it sees any result."""

    ood_score: str
    error_score: str


class Row(NamedTuple):
    split: str
    score: str  # empty where none applies
    metric: str
    value: float


def rows_of(split: str, score: str, metrics: Mapping[str, float]) -> list[Row]:
    return [Row(split, score, metric, value) for metric, value in metrics.items()]
