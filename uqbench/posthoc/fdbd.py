"""Liu and Qin (2024), Fast Decision Boundary based Out-of-Distribution Detector.

With z the logits, w the head's weights and c the predicted class, (z_c - z_k) / |w_c - w_k| is the
distance of the features h to the boundary with class k. The score is minus its mean over k, divided
by the distance of h from the training mean: familiar inputs lie far from the boundaries for how far
out they are.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from uqbench.core.data import TaskKind
from uqbench.core.method import Blueprint
from uqbench.core.network import Network
from uqbench.core.posthoc import Score
from uqbench.maths.precision import as_float64, fitted_buffer

_TINY = 1e-12


class BoundaryDistance(nn.Module):
    """Minus the features' relative distance to the decision boundaries of a linear head."""

    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.head = head
        self.mean = fitted_buffer()  # [D]
        self.gaps = fitted_buffer()  # |w_c - w_k| [C, C]

    @torch.no_grad()
    def fit(self, features: Tensor, labels: Tensor) -> None:
        weight = as_float64(self.head.weight)
        self.mean = as_float64(features.mean(0))
        self.gaps = torch.cdist(weight, weight)

    def forward(self, features: Tensor) -> Tensor:
        logits = as_float64(self.head(features))
        top, predicted = logits.max(1, keepdim=True)
        distances = (top - logits) / self.gaps[predicted[:, 0]].clamp(min=_TINY)  # 0 at k = c
        distance_from_mean = (as_float64(features) - self.mean).norm(dim=1).clamp(min=_TINY)
        return -distances.sum(1) / (logits.shape[1] - 1) / distance_from_mean


@dataclass(frozen=True, kw_only=True)
class FDBD(Score):
    """A score that is high where the features lie near the decision boundaries."""

    supported_tasks: ClassVar[tuple[TaskKind, ...]] = ("classification",)
    needs_linear_head = True

    def build(self, blueprint: Blueprint, network: Network | None) -> nn.Module:
        assert network
        return BoundaryDistance(network.head)
