"""The geometry of an encoder's features: their directions, and the classes' shared covariance."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

# Centring fully sets the classes furthest apart, but then another kind of image can pass for a
# familiar one. What remains of the mean keeps it far away.
_CENTRING = 0.75


class Directions(nn.Module):
    """A layer that centres features, and scales them so that their variances add up to 1.

    Args:
        blocks: The widths of the parts that different encoders gave. Each gets the same variance.
        unit_length: Whether each block is first reduced to its direction, as seen from a point
            near the training mean.
    """

    def __init__(self, blocks: Sequence[int], unit_length: bool = True) -> None:
        super().__init__()
        self.blocks = list(blocks)
        self.unit_length = unit_length
        self.origin: Tensor = nn.Buffer(torch.zeros(sum(blocks)))
        self.mean: Tensor = nn.Buffer(torch.zeros(sum(blocks)))
        self.unit: Tensor = nn.Buffer(torch.ones(sum(blocks)))

    def fit(self, features: Tensor) -> Self:
        """Learn the origin, the mean and the scale from training features [N, D]."""
        self.origin = _CENTRING * self._normalised(features).mean(0)
        directions = self._directions(features)
        self.mean = directions.mean(0)
        variances = directions.var(0, correction=0).split(self.blocks)
        totals = torch.cat([block.sum().expand_as(block) for block in variances])
        self.unit = torch.where(totals > 1e-12, len(self.blocks) * totals, 1).sqrt()
        return self

    def forward(self, features: Tensor) -> Tensor:
        return (self._directions(features) - self.mean) / self.unit

    def _directions(self, features: Tensor) -> Tensor:
        return self._normalised(self._normalised(features) - self.origin)

    def _normalised(self, features: Tensor) -> Tensor:
        if not self.unit_length:
            return features
        return torch.cat([normalize(block) for block in features.split(self.blocks, 1)], 1)


def row_space(points: Tensor) -> Tensor:
    """Return orthonormal axes [D, min(N, D)] whose span holds all points [N, D].

    A model with a spherical prior is the same in these coordinates, and quicker to fit.
    """
    n_points, width = points.shape
    if n_points >= width:
        return torch.eye(width)
    return torch.linalg.qr(points.T).Q


class ClassMoments(NamedTuple):
    """Each class's size and mean, and the covariance about those means."""

    counts: Tensor  # [C]
    means: Tensor  # [C, D]
    covariance: Tensor  # [D, D]

    @classmethod
    def from_points(cls, points: Tensor, labels: Tensor, is_hidden: Tensor) -> Self:
        """Compute them from centred points [N, D].

        The classes of the mask `is_hidden` [C] get the mean 0 and add nothing to the covariance.
        That is for classes so small that their moments would give their rows away.
        """
        indicators = one_hot(labels, len(is_hidden)).to(points)
        counts = indicators.sum(0)
        means = indicators.T @ points / counts.clamp(min=1)[:, None] * ~is_hidden[:, None]
        residuals = (points - means[labels]) * ~is_hidden[labels, None]
        return cls(counts, means, residuals.T @ residuals / len(points))

    def cholesky(self, ridge: float) -> Tensor:
        """Return the lower Cholesky factor of the covariance with `ridge` added to its diagonal."""
        shrunk = self.covariance.clone()
        shrunk.diagonal().add_(ridge)
        return torch.linalg.cholesky(shrunk)
