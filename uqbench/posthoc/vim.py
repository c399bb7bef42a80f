"""Wang et al. (2022), ViM: Out-Of-Distribution with Virtual-logit Matching.

The part of the features outside their principal subspace becomes a virtual logit, scaled to match
the real ones. The score is that logit minus the log-sum-exp of the others.

Unlike the paper, the subspace takes a share of the directions in which training features vary, so
that dead units cannot leave the residual empty.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from uqbench.core.data import TaskKind
from uqbench.core.method import Blueprint
from uqbench.core.network import Network
from uqbench.core.options import Fraction
from uqbench.core.posthoc import Score
from uqbench.maths.gaussians import scatter_matrix
from uqbench.maths.precision import as_float64, fitted_buffer

_ROWS_AT_ONCE = 8192
_RANK_TOLERANCE = 1e-12  # eigenvalues below this share of the largest are float32 noise


class VirtualLogit(nn.Module):
    """The scaled length of the features' residual, minus the log-sum-exp of a head's logits."""

    def __init__(self, head: nn.Linear, principal_share: float) -> None:
        super().__init__()
        self.head = head
        self.principal_share = principal_share
        self.origin = fitted_buffer()  # [D], the features at which all logits are 0
        self.residual_basis = fitted_buffer()  # [D, R], the directions of least variance
        self.scale = fitted_buffer()  # makes the mean virtual logit equal the mean top logit

    @torch.no_grad()
    def fit(self, features: Tensor, labels: Tensor) -> dict[str, float]:
        weight = as_float64(self.head.weight)
        bias = as_float64(self.head(torch.zeros_like(features[0])))  # also of a head without one
        self.origin = -weight.pinverse() @ bias
        eigenvalues, eigenvectors = torch.linalg.eigh(scatter_matrix(features, self.origin))
        rank = int((eigenvalues > _RANK_TOLERANCE * eigenvalues[-1]).sum())
        n_residual = len(eigenvalues) - int(self.principal_share * rank)
        self.residual_basis = eigenvectors[:, :n_residual].contiguous()
        norms = torch.cat([self._residual_norm(part) for part in features.split(_ROWS_AT_ONCE)])
        self.scale = as_float64(self.head(features).amax(1)).mean() / norms.mean()
        return {"residual_dimensions": n_residual, "logit_scale": self.scale.item()}

    def forward(self, features: Tensor) -> Tensor:
        virtual_logit = self.scale * self._residual_norm(features)
        return virtual_logit - as_float64(self.head(features)).logsumexp(1)

    def _residual_norm(self, features: Tensor) -> Tensor:
        return ((as_float64(features) - self.origin) @ self.residual_basis).norm(dim=1)


@dataclass(frozen=True, kw_only=True)
class ViM(Score):
    """A score that is high where the features leave the directions seen in training."""

    supported_tasks: ClassVar[tuple[TaskKind, ...]] = ("classification",)
    needs_linear_head = True

    principal_share: Fraction

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_covariances(1)

    def build(self, blueprint: Blueprint, network: Network | None) -> nn.Module:
        assert network
        return VirtualLogit(network.head, self.principal_share)
