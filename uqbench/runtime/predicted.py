"""Read the columns of a table that hold another model's predictions."""

from dataclasses import dataclass

import numpy as np

from uqbench.runtime.cells import Cells, common_decimal_mark
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import DecimalMark

_MIN_PROBABILITY = 1e-15
# A row's probabilities may miss a sum of 1 by this much, and by a little more for each class,
# since each may have been rounded.
_SUM_TOLERANCE = 0.01
_ROUNDING_PER_CLASS = 5e-4


@dataclass(frozen=True)
class Predicted:
    """The columns of a wrapped model's class probabilities, or the one of its predicted number."""

    # For classes, a column for each. An empty name stands for 1 less the other probabilities.
    names: list[str]
    scaling: list[float] | None = None  # for a number, the target's mean and standard deviation
    is_computed: bool = False  # whether an object gives the columns, so that no file has them

    def read(self, sheet: Sheet, decimal_mark: DecimalMark | None) -> np.ndarray:
        """Return log-probabilities [N, C], or the number [N, 1] in the target's standard units.

        `decimal_mark` applies unless these columns show their own.
        """
        positions = [sheet.find(name, "holds predictions") for name in self.names if name]
        columns = [Cells(sheet, position, ()) for position in positions]
        mark = common_decimal_mark(columns) or decimal_mark
        values = np.column_stack([cells.numbers(mark, "Correct it.") for cells in columns])
        sheet.reject(sheet.rows[np.isnan(values).any(axis=1)], "it has no prediction.")
        if self.scaling:
            mean, deviation = self.scaling
            return np.nan_to_num((values - mean) / deviation)
        if "" in self.names:
            values = np.insert(values, self.names.index(""), 1 - values.sum(axis=1), axis=1)
        _require_probabilities(values, sheet)
        probs = np.nan_to_num(values).clip(min=_MIN_PROBABILITY)
        return np.log(probs / probs.sum(axis=1, keepdims=True))


def _require_probabilities(values: np.ndarray, sheet: Sheet) -> None:
    """Refuse the rows of `values` [N, C] that are negative somewhere, or do not sum to 1."""
    sums = values.sum(axis=1)
    tolerance = _SUM_TOLERANCE + _ROUNDING_PER_CLASS * values.shape[1]
    is_invalid = (values < -1e-6).any(axis=1) | (abs(sums - 1) > tolerance)
    for row in np.flatnonzero(is_invalid):
        fault = f"sum to {sums[row]:.4g}, not 1" if values[row].min() >= 0 else "leave 0 to 1"
        problem = f"its probabilities {fault}. Turn logits or scores into probabilities first."
        sheet.reject([sheet.rows[row]], problem)
