"""The columns that hold another model's predictions, as inputs that are passed on unscaled."""

from dataclasses import dataclass

import numpy as np

from uqbench.runtime.cells import Cells, common_mark
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import Mark

LEAST_PROBABILITY = 1e-15
_SUM_TOLERANCE = 0.01  # for each row; more where many classes are each rounded


@dataclass(frozen=True)
class Predicted:
    """Log-probabilities, or a number in the target's standardised units."""

    names: list[str]  # one for each class, of which an empty one has what the others leave
    scaling: list[float] | None = None  # the mean and deviation of a target
    is_computed: bool = False  # whether an object gives the columns, so that no file has them

    def read(self, sheet: Sheet, mark: Mark | None) -> np.ndarray:
        places = [sheet.find(name, "holds predictions") for name in self.names if name]
        columns = [Cells(sheet, place, ()) for place in places]
        mark = common_mark(columns) or mark
        values = np.column_stack([cells.numbers(mark, "Correct it.") for cells in columns])
        sheet.refuse(sheet.rows[np.isnan(values).any(axis=1)], "it has no prediction.")
        if self.scaling:
            return np.nan_to_num((values - self.scaling[0]) / self.scaling[1])
        if "" in self.names:
            values = np.insert(values, self.names.index(""), 1 - values.sum(axis=1), axis=1)
        sums, slack = values.sum(axis=1), _SUM_TOLERANCE + 5e-4 * len(self.names)
        for row in np.flatnonzero((values < -1e-6).any(axis=1) | (abs(sums - 1) > slack)):
            found = f"sum to {sums[row]:.4g}, not 1" if values[row].min() >= 0 else "leave 0 to 1"
            problem = f"its probabilities {found}. Turn logits or scores into probabilities first."
            sheet.refuse([sheet.rows[row]], problem)
        values = np.nan_to_num(values).clip(min=LEAST_PROBABILITY)
        return np.log(values / values.sum(axis=1, keepdims=True))
