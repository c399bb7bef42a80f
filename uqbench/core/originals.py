"""The user's own rows behind a batch of encoded inputs.

A predictor maps a tensor to a prediction, and bags, blends and scores hand that tensor on. A user's
estimator needs the rows as they were given, so the engine links them to each batch's tensor.
"""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from uqbench.core.rejection import OnRejection
from uqbench.runtime.raw import RawColumns

_LINKED = WeakIdKeyDictionary()


@dataclass(frozen=True, eq=False)
class Originals:
    """A selection of rows. Nothing is copied until it is read, since most methods never do."""

    all_values: np.ndarray  # as a `Split` holds them, before any scaling or stem
    all_raw: RawColumns | None  # None for arrays, and for rows that were made up after encoding
    rows: np.ndarray
    on_rejection: OnRejection | None = None  # it takes a place in `all_values`

    @classmethod
    def of(
        cls, values: np.ndarray, raw: RawColumns | None, on_rejection: OnRejection | None = None
    ) -> "Originals":
        return cls(values, raw, np.arange(len(values)), on_rejection)

    @property
    def values(self) -> np.ndarray:
        return self.all_values[self.rows]

    @property
    def raw(self) -> RawColumns | None:
        return None if self.all_raw is None else self.all_raw.take(self.rows)

    def take(self, rows: np.ndarray | slice) -> "Originals":
        return replace(self, rows=self.rows[rows])


def link(inputs: Tensor, originals: Originals | None) -> Tensor:
    """Return the batch, for which `originals_of` now gives these rows."""
    if originals is not None:
        _LINKED[inputs] = originals
    return inputs


def originals_of(inputs: Tensor) -> Originals | None:
    return _LINKED.get(inputs)
