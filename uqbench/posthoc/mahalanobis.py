"""Lee et al. (2018), A Simple Unified Framework for Detecting Out-of-Distribution Samples.

The score is min_k (h - mu_k)^T Sigma^-1 (h - mu_k), with one covariance pooled over the classes.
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
from uqbench.maths.gaussians import Directions, Shrinkage, moments, shrink, whiten
from uqbench.maths.precision import fitted_buffer, precise


class PooledDistance(nn.Module):
    """The squared distance to the nearest group's mean."""

    def __init__(self) -> None:
        super().__init__()
        self.whitener, self.centres = fitted_buffer(), fitted_buffer()  # [D, D], [groups, D]

    def fit(self, groups: list[Tensor], jitter: float, shrinkage: Shrinkage) -> dict[str, float]:
        means, pooled = [], torch.tensor(0.0)
        for mean, scatter in map(moments, groups):
            means.append(mean)
            pooled = pooled + scatter
        share = shrink(pooled, list(zip(groups, means, strict=True)), shrinkage)
        self.whitener, used = whiten(pooled / sum(map(len, groups)), jitter)
        self.centres = torch.stack(means) @ self.whitener
        return used | {"shrinkage": share}

    def forward(self, features: Tensor) -> Tensor:
        return torch.cdist(precise(features) @ self.whitener, self.centres).amin(1).square()


class MahalanobisScore(nn.Module):
    holds_class_means = True

    def __init__(
        self, relative: bool, normalise: bool = False, jitter: float = 0, shrinkage: Shrinkage = 0
    ) -> None:
        super().__init__()
        self.scale = Directions() if normalise else nn.Identity()
        self.classes = PooledDistance()
        self.background = PooledDistance() if relative else None
        self.conditioning = jitter, shrinkage

    def fit(self, features: Tensor, labels: Tensor) -> dict[str, float]:
        features = self.scale(features)
        if self.background is not None:
            self.background.fit([features], *self.conditioning)
        classes = [features[labels == k] for k in labels.unique()]
        return self.classes.fit(classes, *self.conditioning)

    def forward(self, features: Tensor) -> Tensor:
        features = self.scale(features)
        distance = self.classes(features)
        return distance if self.background is None else distance - self.background(features)


@dataclass(frozen=True, kw_only=True)
class Mahalanobis(Score):
    relative: bool
    jitter: NonNegative
    shrinkage: Shrinkage = 0.0
    normalise: Normalise = False

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_covariances(1 + self.relative)

    def build(self, blueprint: Blueprint, network: Network | None) -> nn.Module:
        normalise = blueprint.normalises(self.normalise)
        return MahalanobisScore(self.relative, normalise, self.jitter, self.shrinkage)
