"""What the synthetic data sets share."""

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
class Synthetic(Source):
    """A data set that is drawn from a known distribution. Its options are the splits' sizes."""

    # Each split has a random stream of its own, so these sizes change no training example.
    unhashed = (*Source.unhashed, "test", "cal", "far")

    train: Count
    val: Natural
    cal: Natural
    test: Count
    far: Count  # the size of each OOD set
    split_seed: Natural

    def split_ids(self, evaluate: Evaluated) -> dict[str, np.ndarray]:
        """Return the ids of the examples to draw for each labelled split."""
        sizes = {"train": self.train, "val": self.val, "cal": self.cal}
        if evaluate == "test":
            sizes["test"] = self.test
        n_bytes = _BYTES_PER_POINT * (sum(sizes.values()) + 2 * self.far)
        require_memory(n_bytes, "Drawing dataset.train, val, cal, test and far", "Lower them.")
        return {
            name: index * _IDS_PER_SPLIT + np.arange(size)
            for index, (name, size) in enumerate(sizes.items())
        }

    def generator(self, *purpose: str) -> np.random.Generator:
        """Return a random stream that depends only on `split_seed` and these words."""
        return np.random.default_rng(derive_seed(self.split_seed, *purpose))
