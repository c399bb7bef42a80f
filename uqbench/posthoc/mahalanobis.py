"""Lee et al. (2018), A Simple Unified Framework for Detecting Out-of-Distribution Samples.

The score of the features h is min_k (h - mu_k)^T Sigma^-1 (h - mu_k), with mu_k the mean of class
k, and one covariance Sigma that is pooled over the classes.

The relative form (Ren et al., 2021) subtracts the same distance under one Gaussian of all features.
The normalised form (Mahalanobis++, 2025) takes h / |h| in place of h.

Unlike the paper, it uses the last layer alone, and does not perturb the input.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uqbench.core.method import Blueprint, Normalise
from uqbench.core.network import Network
from uqbench.core.options import NonNegative
from uqbench.core.posthoc import Score
from uqbench.maths.gaussians import Shrinkage, UnitLength, moments, shrink, whiten
from uqbench.maths.precision import as_float64, fitted_buffer


class PooledDistance(nn.Module):
    """The squared Mahalanobis distance to the nearest group's mean, under a pooled covariance."""

    def __init__(self) -> None:
        super().__init__()
        self.whitener = fitted_buffer()  # [D, D]
        self.centres = fitted_buffer()  # [groups, D], the whitened means

    def fit(self, groups: list[Tensor], jitter: float, shrinkage: Shrinkage) -> dict[str, float]:
        """Fit each group's mean and one covariance, and return the jitter and shrinkage used."""
        means = []
        pooled_scatter = torch.tensor(0.0)
        for mean, scatter in map(moments, groups):
            means.append(mean)
            pooled_scatter = pooled_scatter + scatter
        used_shrinkage = shrink(pooled_scatter, list(zip(groups, means, strict=True)), shrinkage)
        self.whitener, used_jitter = whiten(pooled_scatter / sum(map(len, groups)), jitter)
        self.centres = torch.stack(means) @ self.whitener
        return used_jitter | {"shrinkage": used_shrinkage}

    def forward(self, features: Tensor) -> Tensor:
        return torch.cdist(as_float64(features) @ self.whitener, self.centres).amin(1).square()


class MahalanobisScore(nn.Module):
    """The distance to the nearest class, less that to all features if it is `relative`."""

    holds_class_means = True  # read by serve/shipping/training_rows.py

    def __init__(
        self, relative: bool, normalise: bool = False, jitter: float = 0, shrinkage: Shrinkage = 0
    ) -> None:
        super().__init__()
        self.scale = UnitLength() if normalise else nn.Identity()
        self.classes = PooledDistance()
        self.background = PooledDistance() if relative else None
        self.jitter = jitter
        self.shrinkage = shrinkage

    def fit(self, features: Tensor, labels: Tensor) -> dict[str, float]:
        features = self.scale(features)
        if self.background is not None:
            self.background.fit([features], self.jitter, self.shrinkage)
        classes = [features[labels == label] for label in labels.unique()]
        return self.classes.fit(classes, self.jitter, self.shrinkage)

    def forward(self, features: Tensor) -> Tensor:
        features = self.scale(features)
        distance = self.classes(features)
        return distance if self.background is None else distance - self.background(features)


@dataclass(frozen=True, kw_only=True)
class Mahalanobis(Score):
    """The squared Mahalanobis distance of the features to the nearest class's mean."""

    relative: bool
    jitter: NonNegative
    shrinkage: Shrinkage = 0.0
    normalise: Normalise = False

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_covariances(2 if self.relative else 1)

    def build(self, blueprint: Blueprint, network: Network | None) -> nn.Module:
        normalise = blueprint.normalises(self.normalise)
        return MahalanobisScore(self.relative, normalise, self.jitter, self.shrinkage)
