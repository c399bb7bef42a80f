"""The user's own rows behind a batch of encoded inputs.

A predictor maps a tensor to a prediction, and bags, blends and scores hand that tensor on. Only a
user's estimator needs the rows as they were given. So that no signature in between has to carry
them, the engine links them to each batch's tensor, and the estimator looks them up by it. A tensor
that is computed from a batch has no link, and a link ends with its tensor.
"""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from uqbench.core.rejection import OnRejection
from uqbench.runtime.table import Table

_ORIGINALS_BY_TENSOR = WeakIdKeyDictionary()


@dataclass(frozen=True, eq=False)
class Originals:
    """Some rows of a split. Nothing is copied until they are read, since most methods never do."""

    all_values: np.ndarray  # the split's inputs, before any scaling or stem
    all_raw: Table | None  # its raw columns; None for arrays, and for rows that were made up
    rows: np.ndarray  # the indices of the selected rows in both
    on_rejection: OnRejection | None = None  # is called with such an index

    @classmethod
    def of(
        cls, values: np.ndarray, raw: Table | None, on_rejection: OnRejection | None = None
    ) -> "Originals":
        """Select all rows of these inputs and raw columns."""
        return cls(values, raw, np.arange(len(values)), on_rejection)

    @property
    def values(self) -> np.ndarray:
        """The selected rows' inputs, before any scaling or stem."""
        return self.all_values[self.rows]

    @property
    def raw(self) -> Table | None:
        """The selected rows' raw columns, if they came from a table."""
        return None if self.all_raw is None else self.all_raw.take(self.rows)

    def take(self, rows: np.ndarray | slice) -> "Originals":
        return replace(self, rows=self.rows[rows])


def link_originals(batch: Tensor, originals: Originals | None) -> Tensor:
    """Link a batch to the rows that it encodes, and return the batch."""
    if originals is not None:
        _ORIGINALS_BY_TENSOR[batch] = originals
    return batch


def linked_originals(batch: Tensor) -> Originals | None:
    """Return the rows that this very tensor has been linked to, if any."""
    return _ORIGINALS_BY_TENSOR.get(batch)
