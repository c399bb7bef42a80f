"""A wave with noise of known size, which grows from left to right, and a gap in its middle."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from uqbench.core.data import Data, Evaluated, Preprocessing, Split
from uqbench.data.builtin.drawn import Drawn

_KNOWN, _OOD = (1.0, 4.0), {"gap": (0.0, 0.6), "far": (5.0, 8.0)}  # on either side of 0
_NOISE = (0.05, 0.4)  # at the two ends


@dataclass(frozen=True, kw_only=True)
class Sine(Drawn):
    target: Literal["y"]

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        splits = {}
        for name, ids in self.ids(evaluate).items():
            random = self.generator(name)
            x = _inputs(_KNOWN, len(ids), random)
            mean, noise = np.sin(1.5 * x[:, 0]), np.interp(x[:, 0], (-_KNOWN[1], _KNOWN[1]), _NOISE)
            truth = np.stack([mean, noise], axis=1)
            splits[name] = Split(x, random.normal(mean, noise), ids, truth)
        for name, span in _OOD.items():
            random = self.generator(name, evaluate)
            splits[f"ood_{name}"] = Split.unlabelled(_inputs(span, self.far, random))
        return Data(splits, (), "vector", Preprocessing(scale=(2.0,)), target_name=self.target)


def _inputs(span: tuple[float, float], size: int, random: np.random.Generator) -> np.ndarray:
    return (random.choice([-1, 1], (size, 1)) * random.uniform(*span, (size, 1))).astype(np.float32)
