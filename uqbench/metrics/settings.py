"""What a run is scored with, and the rows that come of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from uqbench.core.data import Task
from uqbench.core.options import Fraction, Many, NonNegative, Options, Probability
from uqbench.runtime.columns import UNKNOWN, Spellings
from uqbench.runtime.rules import REVIEW
from uqbench.system.errors import UserError
from uqbench.system.wording import listed


@dataclass(frozen=True, kw_only=True)
class Costs(Options):
    """Of one case. For two classes, a right decision is free, and an error costs 1 unless set."""

    missed: NonNegative | None = None
    false_alarm: NonNegative | None = None
    review: NonNegative | None = None
    matrix: list[list[NonNegative]] | None = None  # [true classes, decisions]

    def as_matrix(self, names: Sequence[str], positive: int) -> "Costs":
        count, matrix = len(names), self.matrix
        errors = [1.0 if cost is None else cost for cost in (self.false_alarm, self.missed)]
        if (self.missed, self.false_alarm) != (None, None):
            if matrix or count != 2:
                raise UserError(
                    "metrics.costs.missed and false_alarm are for two classes without a matrix. "
                    f"For {listed(names)}, set only metrics.costs.matrix."
                )
            matrix = [[0, errors[positive == 0]], [errors[positive == 1], 0]]
        matrix = matrix or [[float(i != j) for i in range(count)] for j in range(count)]
        if [len(row) for row in matrix] != [count] * count:
            raise UserError(
                f"metrics.costs.matrix needs {count} rows of {count} costs: a row for each true "
                f"class and a column for each decision, in the order {listed(names)}."
            )
        if self.review is not None and REVIEW in names:
            raise UserError(f"A class is called {REVIEW}, as a person's decision is. Rename it.")
        return Costs(matrix=matrix, review=self.review)


@dataclass(frozen=True, kw_only=True)
class MetricSettings(Options):
    bins: Many
    alpha: Probability
    risk: Fraction
    false_alarm_rate: Probability
    conformal: Literal["auto", "marginal", "per_class"] = "marginal"
    empty_sets: bool | Literal["auto"] = True
    max_error: Probability | None = None
    by: tuple[str, ...] = ()
    costs: Costs = Costs()
    positive: str | bool | None = None

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "MetricSettings":
        parts = {
            "by": tuple(map(str, stored.get("by", ()))),
            "costs": Costs(**stored.get("costs", {})),
        }
        return cls(**{**stored, **parts})

    def settled(self, task: Task) -> "MetricSettings":
        """With its costs as a matrix over these classes, which is how scoring takes them."""
        names, has_costs = task.class_names, self.costs != Costs()
        if task.target and (has_costs or self.positive is not None):
            raise UserError(f"metrics.costs is for classes, and {task.target.name} is a number.")
        positive = rarer_class(task.class_counts)
        if self.positive is not None:
            if not has_costs:
                raise UserError(
                    "metrics.positive names the class of metrics.costs.missed. Add that."
                )
            if (positive := Spellings.of(names).find(str(self.positive))) == UNKNOWN:
                raise UserError(f"metrics.positive={self.positive} is not one of: {listed(names)}.")
        return replace(self, costs=self.costs.as_matrix(names, positive)) if has_costs else self

    @property
    def prices(self) -> dict[str, Any] | None:
        """Of settled settings, as a saved model has them."""
        matrix, review = self.costs.matrix, self.costs.review
        return {"matrix": matrix, "review": review} if matrix else None

    @property
    def is_per_class(self) -> bool:
        return self.conformal != "marginal"

    @property
    def sets_may_be_empty(self) -> bool:
        return self.conformal != "auto" if self.empty_sets == "auto" else self.empty_sets

    def require_fit(self, task: Task, can_calibrate: bool) -> None:
        self.settled(task)
        if task.target and (self.max_error or self.conformal == "per_class"):
            option = "max_error" if self.max_error else "conformal=per_class"
            raise UserError(f"metrics.{option} is for classes, and {task.target.name} is a number.")
        if self.max_error and not can_calibrate:
            raise UserError("metrics.max_error needs dataset.val and dataset.cal above 0.")

    def identity(self) -> dict[str, Any]:
        return {name: value for name, value in super().identity().items() if name != "class"}


def rarer_class(counts: Sequence[int]) -> int:
    """Of equals, the last, as 1 is of 0 and 1."""
    return min(reversed(range(len(counts))), key=counts.__getitem__, default=0)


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
