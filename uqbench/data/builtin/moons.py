"""Two interleaved half circles with Gaussian noise, whose Bayes posterior is known."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uqbench.core.data import Data, Evaluated, Split
from uqbench.core.options import NonNegative, Positive
from uqbench.data.builtin.drawn import Drawn

_ARC_POINTS = 500
_ROWS_AT_ONCE = 256
_CENTRE = (0.5, 0.25)
_RING_RADII = (3, 5)


@dataclass(frozen=True, kw_only=True)
class Moons(Drawn):
    @abstractmethod
    def deviation(self, angles: np.ndarray) -> np.ndarray:
        """The noise's standard deviation at these angles along either arc."""

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        splits = {}
        for name, ids in self.ids(evaluate).items():
            points, labels = self.sample(len(ids), self.generator(name), evenly=name == "train")
            truth = None if name == "train" else self.posterior(points)
            splits[name] = Split(points, labels, ids, truth)
        splits["ood_far"] = Split.unlabelled(_ring(self.far, self.generator(f"far_{evaluate}")))
        if evaluate == "test":
            splits["valood_far"] = Split.unlabelled(_ring(self.far, self.generator("far_val")))
        return Data(splits, ("upper", "lower"), "vector")

    def sample(
        self, size: int, generator: np.random.Generator, evenly: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Training points lie `evenly` along the arcs, as scikit-learn's do. Others are random."""
        places = generator.permutation(size)
        labels = places % 2
        angles = generator.uniform(0, np.pi, size)
        if evenly:
            angles = np.pi * (places // 2) / max((size - 1) // 2, 1)
        noise = self.deviation(angles)[:, None] * generator.standard_normal((size, 2))
        return (_arc(angles, labels) + noise).astype(np.float32), labels

    def posterior(self, points: np.ndarray) -> np.ndarray:
        """p(class | x): each class's density is the mean of the noise densities along its arc."""
        angles = (np.arange(_ARC_POINTS) + 0.5) * np.pi / _ARC_POINTS
        centres = np.concatenate([_arc(angles, np.full(_ARC_POINTS, label)) for label in (0, 1)])
        variance = np.tile(self.deviation(angles) ** 2, 2)
        posterior = np.empty((len(points), 2))
        for start in range(0, len(points), _ROWS_AT_ONCE):
            x, y = points[start : start + _ROWS_AT_ONCE].T[:, :, None]
            distance = (x - centres[:, 0]) ** 2 + (y - centres[:, 1]) ** 2
            log_density = -distance / (2 * variance) - np.log(variance)
            # The floor keeps clear of denormals, which torch's settings would flush to zero.
            density = np.exp((log_density - log_density.max(axis=1, keepdims=True)).clip(-600))
            posterior[start : start + _ROWS_AT_ONCE] = density.reshape(-1, 2, _ARC_POINTS).sum(
                axis=2
            )
        return posterior / posterior.sum(axis=1, keepdims=True)


@dataclass(frozen=True, kw_only=True)
class TwoMoons(Moons):
    noise: Positive

    def deviation(self, angles: np.ndarray) -> np.ndarray:
        return np.full_like(angles, self.noise)


@dataclass(frozen=True, kw_only=True)
class NoisyMoons(Moons):
    """The noise grows along each arc, from the inner tip to the outer one."""

    noise: Positive
    noise_growth: NonNegative

    def deviation(self, angles: np.ndarray) -> np.ndarray:
        return self.noise + self.noise_growth * (1 - np.cos(angles)) / 2


def _arc(angles: np.ndarray, labels: np.ndarray) -> np.ndarray:
    upper = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return np.where(labels[:, None] == 0, upper, np.array([1, 0.5]) - upper)


def _ring(size: int, generator: np.random.Generator) -> np.ndarray:
    radii, angles = generator.uniform(*_RING_RADII, size), generator.uniform(0, 2 * np.pi, size)
    offsets = radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return (offsets + _CENTRE).astype(np.float32)
