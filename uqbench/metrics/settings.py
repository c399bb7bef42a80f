"""The `metrics` options that a run is scored with, and the rows of metrics.csv."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from uqbench.core.data import Task
from uqbench.core.options import Fraction, Many, NonNegative, Options, Probability
from uqbench.runtime.columns import UNKNOWN, Spellings
from uqbench.runtime.rules import REVIEW
from uqbench.runtime.thresholds import CostMatrix
from uqbench.system.errors import UserError
from uqbench.system.wording import listed

ConformalKind = Literal["auto", "marginal", "per_class"]


@dataclass(frozen=True, kw_only=True)
class Costs(Options):
    """What the decision on one case costs, as a user sets it in `metrics.costs`.

    A right decision is free and an error costs 1, unless they are set otherwise: by `missed` and
    `false_alarm` for two classes, or by `matrix` for any number.
    """

    missed: NonNegative | None = None
    false_alarm: NonNegative | None = None
    review: NonNegative | None = None  # if it is set, a person's review is a further decision
    matrix: list[list[NonNegative]] | None = None  # [true classes, decisions]

    def as_matrix(self, class_names: Sequence[str], positive: int) -> "Costs":
        """Return the same costs as a matrix. `positive` is the class that may be `missed`."""
        count = len(class_names)
        if self.missed is not None or self.false_alarm is not None:
            if self.matrix or count != 2:
                raise UserError(
                    "metrics.costs.missed and false_alarm are for two classes without a matrix. "
                    f"For {listed(class_names)}, set only metrics.costs.matrix."
                )
            matrix = self._two_class_matrix(positive)
        elif self.matrix:
            matrix = self.matrix
        else:
            matrix = [[float(i != j) for i in range(count)] for j in range(count)]
        if len(matrix) != count or any(len(row) != count for row in matrix):
            raise UserError(
                f"metrics.costs.matrix needs {count} rows of {count} costs: a row for each true "
                f"class and a column for each decision, in the order {listed(class_names)}."
            )
        if self.review is not None and REVIEW in class_names:
            raise UserError(f"A class is called {REVIEW}, as a person's decision is. Rename it.")
        return Costs(matrix=matrix, review=self.review)

    def _two_class_matrix(self, positive: int) -> list[list[float]]:
        missed = 1.0 if self.missed is None else self.missed
        false_alarm = 1.0 if self.false_alarm is None else self.false_alarm
        if positive == 1:
            return [[0, false_alarm], [missed, 0]]
        return [[0, missed], [false_alarm, 0]]


@dataclass(frozen=True, kw_only=True)
class MetricSettings(Options):
    """The options of `metrics`. They shape a run's metrics and thresholds, but not its model."""

    bins: Many  # for the calibration error
    alpha: Probability  # the share of labels that conformal sets or intervals may miss
    risk: Fraction  # the error rate of `coverage_at_risk`
    false_alarm_rate: Probability  # the share of familiar inputs that the OOD flag may catch
    conformal: ConformalKind = "marginal"
    empty_sets: bool | Literal["auto"] = True
    max_error: Probability | None = None  # the error rate among the cases that are not deferred
    by: tuple[str, ...] = ()  # the columns whose groups get thresholds and metrics of their own
    costs: Costs = Costs()
    positive: str | bool | None = None  # the class of `costs.missed`; by default the rarer

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "MetricSettings":
        """Read the `metrics` section of a stored config, without checking it again."""
        options = dict(stored)
        options["by"] = tuple(map(str, stored.get("by", ())))
        options["costs"] = Costs(**stored.get("costs", {}))
        return cls(**options)

    def with_cost_matrix(self, task: Task) -> "MetricSettings":
        """Return these settings with any costs as a matrix, which is how scoring takes them."""
        has_costs = self.costs != Costs()
        if task.target and (has_costs or self.positive is not None):
            raise UserError(f"metrics.costs is for classes, and {task.target.name} is a number.")
        if has_costs:
            costs = self.costs.as_matrix(task.class_names, self._positive_class(task))
            return replace(self, costs=costs)
        if self.positive is not None:
            raise UserError("metrics.positive names the class of metrics.costs.missed. Add that.")
        return self

    def _positive_class(self, task: Task) -> int:
        if self.positive is None:
            return rarest_class(task.class_counts)
        positive = Spellings.of(task.class_names).find(str(self.positive))
        if positive == UNKNOWN:
            raise UserError(
                f"metrics.positive={self.positive} is not one of: {listed(task.class_names)}."
            )
        return positive

    @property
    def cost_matrix(self) -> CostMatrix | None:
        """The costs as a saved model has them, once `with_cost_matrix` has made them a matrix."""
        return CostMatrix(self.costs.matrix, self.costs.review) if self.costs.matrix else None

    @property
    def is_per_class(self) -> bool:
        return self.conformal != "marginal"

    @property
    def sets_may_be_empty(self) -> bool:
        if self.empty_sets == "auto":
            return self.conformal != "auto"
        return self.empty_sets

    def require_compatible(self, task: Task, can_calibrate: bool) -> None:
        """Raise a `UserError` if these settings do not suit the task or its splits."""
        self.with_cost_matrix(task)
        if task.target and (self.max_error or self.conformal == "per_class"):
            option = "max_error" if self.max_error else "conformal=per_class"
            raise UserError(f"metrics.{option} is for classes, and {task.target.name} is a number.")
        if self.max_error and not can_calibrate:
            raise UserError("metrics.max_error needs dataset.val and dataset.cal above 0.")

    def identity(self) -> dict[str, object]:
        return {name: value for name, value in super().identity().items() if name != "class"}


def rarest_class(counts: Sequence[int]) -> int:
    """Return the class with the fewest examples. A tie goes to the last, such as 1 of 0 and 1."""
    return min(reversed(range(len(counts))), key=counts.__getitem__, default=0)


class DeclaredScores(NamedTuple):
    """The scores that a method is judged by, which it names before it sees any result."""

    ood_score: str
    error_score: str


class MetricRow(NamedTuple):
    """One row of metrics.csv."""

    split: str
    score: str  # the uncertainty score that the metric judges, or empty if it judges none
    metric: str
    value: float


def metric_rows(split: str, score: str, metrics: Mapping[str, float]) -> list[MetricRow]:
    return [MetricRow(split, score, metric, value) for metric, value in metrics.items()]
