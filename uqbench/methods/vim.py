"""Wang et al. (2022), ViM: Out-Of-Distribution with Virtual-logit Matching.

The part of the features outside their principal subspace becomes a virtual logit, scaled to match
the real ones. The score is that logit minus the log-sum-exp of the others.

Unlike the paper, the subspace takes a share of the directions in which training features vary, so
that dead units cannot leave the residual empty.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.options import Fraction
from uqbench.core.prediction import LogitScore
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.stage import Stage
from uqbench.maths.gaussians import scatter_about
from uqbench.maths.precision import fitted_buffer, precise

_ROWS_AT_ONCE = 8192
_ROUNDING = 1e-12  # eigenvalues below this share of the largest are float32 noise


class VirtualLogit(nn.Module):
    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.head = head
        self.origin, self.residual_basis = fitted_buffer(), fitted_buffer()
        self.scale = fitted_buffer()

    @torch.no_grad()
    def fit(self, features: Tensor, principal_share: float) -> None:
        weight, bias = precise(self.head.weight), precise(self.head(torch.zeros_like(features[0])))
        self.origin = -weight.pinverse() @ bias
        values, vectors = torch.linalg.eigh(scatter_about(features, self.origin))
        rank = int((values > _ROUNDING * values[-1]).sum())
        self.residual_basis = vectors[:, : len(values) - int(principal_share * rank)].contiguous()
        residuals = torch.cat([self._residual(part) for part in features.split(_ROWS_AT_ONCE)])
        self.scale = precise(self.head(features).amax(1)).mean() / residuals.mean()

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * self._residual(features) - precise(self.head(features)).logsumexp(1)

    def _residual(self, features: Tensor) -> Tensor:
        return ((precise(features) - self.origin) @ self.residual_basis).norm(dim=1)


@dataclass(frozen=True, kw_only=True)
class ViM(Method):
    """The plain network, which flags features that leave the directions seen in training."""

    training_effort = 0

    ood_score: Literal["vim", LogitScore]
    principal_share: Fraction

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_covariances(1)

    def fit(self, ctx: Context) -> Predictor:
        trained = ctx.train(Stage())
        network = trained.network()
        score = VirtualLogit(network.head)
        score.fit(trained.features("train").inputs, self.principal_share)
        ctx.note(residual_dimensions=score.residual_basis.shape[1], logit_scale=score.scale.item())
        return ScoredNetwork(network, vim=score)

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        network = blueprint.network()
        return ScoredNetwork(network, vim=VirtualLogit(network.head))
