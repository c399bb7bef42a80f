"""What the generated data sets share."""

from dataclasses import dataclass

import numpy as np

from uqbench.core.data import Evaluated
from uqbench.core.options import Count, Natural
from uqbench.data.source import Source
from uqbench.system.fingerprint import derive_seed
from uqbench.system.memory import require_memory

_BYTES_PER_POINT = 200
_IDS_PER_SPLIT = 10**9


@dataclass(frozen=True, kw_only=True)
class Drawn(Source):
    unhashed = (*Source.unhashed, "test", "cal", "far")  # each split is drawn on its own

    train: Count
    val: Natural
    cal: Natural
    test: Count
    far: Count
    split_seed: Natural

    def ids(self, evaluate: Evaluated) -> dict[str, np.ndarray]:
        """Of each labelled split's examples."""
        sizes = {name: getattr(self, name) for name in ("train", "val", "cal", evaluate)}
        what = "Drawing dataset.train, val, cal, test and far"
        require_memory(_BYTES_PER_POINT * (sum(sizes.values()) + 2 * self.far), what, "Lower them.")
        return {name: k * _IDS_PER_SPLIT + np.arange(sizes[name]) for k, name in enumerate(sizes)}

    def generator(self, *purpose: str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.split_seed, *purpose))
