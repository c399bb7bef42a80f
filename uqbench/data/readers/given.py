"""Further inputs, once they are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from uqbench.system.errors import UserError

if TYPE_CHECKING:
    from uqbench.data.readers.tabular.sheet import Sheet


@dataclass(frozen=True)
class Inputs:
    values: np.ndarray  # as a `Split` holds them
    names: Sequence[Any] | np.ndarray  # each one's row number, file name or index
    notes: list[str] = field(default_factory=list)
    faults: Mapping[int, str] = field(default_factory=dict)  # by place; their values mean nothing
    sheet: "Sheet | None" = None  # if they came from a table
    index: Any = None  # if they came from a DataFrame

    def column(self, name: str) -> np.ndarray:
        """Of their table, as it was given."""
        if self.sheet is None:
            raise UserError(f"These inputs are no table, so they have no column {name} to keep.")
        return self.sheet.cells[self.sheet.find(name, "is to be kept")].to_numpy()
