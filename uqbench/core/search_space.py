"""The values that tuning may give each option."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Subject = Literal["trainer", "method", "score", "calibrator"]  # in the order of their tuning
Effect = Literal["probabilities", "score"]  # what an option shapes


class Range(NamedTuple):
    """The numbers between two bounds. They are whole if both bounds are."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Dimension:
    """One option of a search space."""

    name: str  # dotted, as in method.coefficient
    effect: Effect
    start: object  # the configured value
    values: Range | list[object]

    def extremes(self) -> list[object]:
        """Return the values whose validity implies that of all others."""
        if isinstance(self.values, Range):
            return [self.values.low, self.values.high]
        return self.values
