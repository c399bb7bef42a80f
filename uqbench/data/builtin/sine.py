"""A wave with noise of known size, which grows from left to right, and a gap in its middle."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from uqbench.core.data import Data, Evaluated, Preprocessing, Split
from uqbench.core.options import Count, Natural
from uqbench.data.source import Source
from uqbench.system.fingerprint import derive_seed
from uqbench.system.memory import require_memory

_KNOWN, _OOD = (1.0, 4.0), {"gap": (0.0, 0.6), "far": (5.0, 8.0)}  # on either side of 0
_NOISE = (0.05, 0.4)  # at the two ends
_IDS_PER_SPLIT = 10**9


@dataclass(frozen=True, kw_only=True)
class Sine(Source):
    unhashed = (*Source.unhashed, "test", "cal", "far")  # each split is drawn on its own

    target: Literal["y"]
    train: Count
    val: Natural
    cal: Natural
    test: Count
    far: Count
    split_seed: Natural

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        sizes = {name: getattr(self, name) for name in ("train", "val", "cal", evaluate)}
        what = "Drawing dataset.train, val, cal, test and far"
        require_memory(100 * (sum(sizes.values()) + 2 * self.far), what, "Lower them.")
        splits = {}
        for index, (name, size) in enumerate(sizes.items()):
            random = np.random.default_rng(derive_seed(self.split_seed, name))
            x = _inputs(_KNOWN, size, random)
            mean, noise = np.sin(1.5 * x[:, 0]), np.interp(x[:, 0], (-_KNOWN[1], _KNOWN[1]), _NOISE)
            ids, truth = index * _IDS_PER_SPLIT + np.arange(size), np.stack([mean, noise], axis=1)
            splits[name] = Split(x, random.normal(mean, noise), ids, truth)
        for name, span in _OOD.items():
            random = np.random.default_rng(derive_seed(self.split_seed, name, evaluate))
            splits[f"ood_{name}"] = Split.unlabelled(_inputs(span, self.far, random))
        return Data(splits, (), "vector", Preprocessing(scale=(2.0,)), target_name=self.target)


def _inputs(span: tuple[float, float], size: int, random: np.random.Generator) -> np.ndarray:
    return (random.choice([-1, 1], (size, 1)) * random.uniform(*span, (size, 1))).astype(np.float32)
