"""Two interleaved half circles with Gaussian noise, whose Bayes posterior is known."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uqbench.core.data import Data, Evaluated, Split
from uqbench.core.options import NonNegative, Positive
from uqbench.data.builtin.synthetic import Synthetic

_POINTS_PER_ARC = 500  # of the quadrature
_BATCH_SIZE = 256
_MIN_LOG_DENSITY = -600  # clear of denormals, which torch's settings would flush to zero
_CENTRE = (0.5, 0.25)
_RING_RADII = (3, 5)


@dataclass(frozen=True, kw_only=True)
class Moons(Synthetic):
    """Points around two arcs, one for each class, with a ring far around them as the OOD set."""

    @abstractmethod
    def noise_std(self, angles: np.ndarray) -> np.ndarray:
        """Return the noise's standard deviation at these angles along either arc."""

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        splits = {}
        for name, ids in self.split_ids(evaluate).items():
            points, labels = self.sample(len(ids), self.generator(name), evenly=name == "train")
            posterior = None if name == "train" else self.posterior(points)
            splits[name] = Split(points, labels, ids, soft_labels=posterior)
        splits["ood_far"] = Split.unlabelled(_ring(self.far, self.generator(f"far_{evaluate}")))
        if evaluate == "test":
            splits["valood_far"] = Split.unlabelled(_ring(self.far, self.generator("far_val")))
        return Data(splits, ("upper", "lower"), "vector")

    def sample(
        self, size: int, random: np.random.Generator, evenly: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw points [size, 2] and their labels.

        With `evenly`, their angles are evenly spaced, as in scikit-learn's `make_moons`.
        """
        index_in_class, labels = np.divmod(random.permutation(size), 2)
        angles = random.uniform(0, np.pi, size)
        if evenly:
            angles = np.pi * index_in_class / max((size - 1) // 2, 1)
        noise = self.noise_std(angles)[:, None] * random.standard_normal((size, 2))
        return (_on_arc(angles, labels) + noise).astype(np.float32), labels

    def posterior(self, points: np.ndarray) -> np.ndarray:
        """Return p(class | x). A class's density is the noise density, averaged over its arc."""
        angles = (np.arange(_POINTS_PER_ARC) + 0.5) * np.pi / _POINTS_PER_ARC
        arcs = [_on_arc(angles, np.full(_POINTS_PER_ARC, label)) for label in (0, 1)]
        centres = np.concatenate(arcs)
        variances = np.tile(self.noise_std(angles) ** 2, 2)
        densities = np.empty((len(points), 2))
        for start in range(0, len(points), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            x, y = points[batch, :1], points[batch, 1:]
            squared_distances = (x - centres[:, 0]) ** 2 + (y - centres[:, 1]) ** 2  # [B, centres]
            log_density = -squared_distances / (2 * variances) - np.log(variances)
            log_density -= log_density.max(axis=1, keepdims=True)
            density = np.exp(log_density.clip(min=_MIN_LOG_DENSITY))
            densities[batch] = density.reshape(-1, 2, _POINTS_PER_ARC).sum(axis=2)
        return densities / densities.sum(axis=1, keepdims=True)


@dataclass(frozen=True, kw_only=True)
class TwoMoons(Moons):
    """Two moons with the same noise everywhere."""

    noise: Positive

    def noise_std(self, angles: np.ndarray) -> np.ndarray:
        return np.full_like(angles, self.noise)


@dataclass(frozen=True, kw_only=True)
class NoisyMoons(Moons):
    """Two moons whose noise grows along each arc, from the inner tip to the outer one."""

    noise: Positive
    noise_growth: NonNegative

    def noise_std(self, angles: np.ndarray) -> np.ndarray:
        return self.noise + self.noise_growth * (1 - np.cos(angles)) / 2


def _on_arc(angles: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the points at these angles on the arcs of these classes."""
    upper = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    lower = np.array([1, 0.5]) - upper
    return np.where(labels[:, None] == 0, upper, lower)


def _ring(size: int, random: np.random.Generator) -> np.ndarray:
    """Draw points from a ring that lies far around both arcs."""
    radii = random.uniform(*_RING_RADII, size)
    angles = random.uniform(0, 2 * np.pi, size)
    offsets = radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return (offsets + _CENTRE).astype(np.float32)
