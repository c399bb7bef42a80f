"""A wave with noise of known size, which grows from left to right, and a gap in its middle."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from uqbench.core.data import Data, Evaluated, Preprocessing, Split
from uqbench.data.builtin.synthetic import Synthetic

# These are ranges of |x|.
_LABELLED_RANGE = (1.0, 4.0)
_OOD_RANGES = {"gap": (0.0, 0.6), "far": (5.0, 8.0)}
_NOISE_STD_AT_ENDS = (0.05, 0.4)


@dataclass(frozen=True, kw_only=True)
class Sine(Synthetic):
    """The regression y = sin(1.5 x) + noise, whose true mean and deviation are its soft labels."""

    target: Literal["y"]

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        _, end = _LABELLED_RANGE
        splits = {}
        for name, ids in self.split_ids(evaluate).items():
            random = self.generator(name)
            x = _draw_inputs(_LABELLED_RANGE, len(ids), random)
            mean = np.sin(1.5 * x[:, 0])
            std = np.interp(x[:, 0], (-end, end), _NOISE_STD_AT_ENDS)
            truth = np.stack([mean, std], axis=1)
            splits[name] = Split(x, random.normal(mean, std), ids, soft_labels=truth)
        for name, magnitudes in _OOD_RANGES.items():
            x = _draw_inputs(magnitudes, self.far, self.generator(name, evaluate))
            splits[f"ood_{name}"] = Split.unlabelled(x)
        return Data(splits, (), "vector", Preprocessing(scale=(2.0,)), target_name=self.target)


def _draw_inputs(
    magnitudes: tuple[float, float], size: int, random: np.random.Generator
) -> np.ndarray:
    signs = random.choice([-1, 1], (size, 1))
    return (signs * random.uniform(*magnitudes, (size, 1))).astype(np.float32)
