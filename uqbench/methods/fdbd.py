"""Liu and Qin (2024), Fast Decision Boundary based Out-of-Distribution Detector.

With c the predicted class, (z_c - z_k) / |w_c - w_k| is the distance of the features h to the
boundary with class k. The score is minus its mean over k, divided by the distance of h from the
training mean: familiar inputs lie far from the boundaries for how far out they are.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.prediction import LogitScore
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.stage import Stage
from uqbench.maths.precision import fitted_buffer, precise

_TINY = 1e-12


class BoundaryDistance(nn.Module):
    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.head = head
        self.mean, self.gaps = fitted_buffer(), fitted_buffer()  # [D], and |w_c - w_k| [C, C]

    @torch.no_grad()
    def fit(self, features: Tensor) -> None:
        weight = precise(self.head.weight)
        self.mean, self.gaps = precise(features.mean(0)), torch.cdist(weight, weight)

    def forward(self, features: Tensor) -> Tensor:
        logits = precise(self.head(features))
        top, predicted = logits.max(1, keepdim=True)
        distances = (top - logits) / self.gaps[predicted[:, 0]].clamp(min=_TINY)  # 0 at k = c
        reach = (precise(features) - self.mean).norm(dim=1).clamp(min=_TINY)
        return -distances.sum(1) / (logits.shape[1] - 1) / reach


@dataclass(frozen=True, kw_only=True)
class FDBD(Method):
    """The plain network, which flags inputs that lie near its decision boundaries."""

    training_effort = 0

    ood_score: Literal["neg_boundary_distance", LogitScore]

    def fit(self, ctx: Context) -> Predictor:
        trained = ctx.train(Stage())
        network = trained.network()
        score = BoundaryDistance(network.head)
        score.fit(trained.features("train").inputs)
        return ScoredNetwork(network, neg_boundary_distance=score)

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        network = blueprint.network()
        return ScoredNetwork(network, neg_boundary_distance=BoundaryDistance(network.head))
