"""Xu et al. (2024), Scaling for Training Time and Post-hoc Out-of-distribution Detection.

The score is the energy of the logits at exp(r) h, with h the features, and r the sum of all their
activations over the sum of the largest. A familiar input spreads its activations more evenly, and
so gets the larger factor.

Unlike in the paper, whose features follow a ReLU, a negative activation counts as 0 in r.
"""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from uqbench.core.data import TaskKind
from uqbench.core.method import Blueprint
from uqbench.core.network import Network
from uqbench.core.options import Probability
from uqbench.core.posthoc import Score
from uqbench.maths.precision import as_float64

_MIN_SUM = 1e-12
_MAX_RATIO = 50  # so that the factor stays finite in float32


class ScaledEnergy(nn.Module):
    """The energy, -logsumexp(logits), that a head gives to features that SCALE has stretched."""

    def __init__(self, head: nn.Module, quantile: float) -> None:
        super().__init__()
        self.head = head
        self.quantile = quantile

    def forward(self, features: Tensor) -> Tensor:
        width = features.shape[1]
        n_largest = max(width - round(self.quantile * width), 1)
        activations = features.relu()
        largest = activations.topk(n_largest).values
        ratio = activations.sum(1) / largest.sum(1).clamp(min=_MIN_SUM)
        factor = ratio.clamp(max=_MAX_RATIO).exp()
        return -as_float64(self.head(factor[:, None] * features)).logsumexp(1)


@dataclass(frozen=True, kw_only=True)
class Scale(Score):
    """The energy score, with each input's features scaled by how evenly they are spread."""

    supported_tasks: ClassVar[tuple[TaskKind, ...]] = ("classification",)
    needs_linear_head = True

    quantile: Probability

    def build(self, blueprint: Blueprint, network: Network | None) -> nn.Module:
        assert network
        return ScaledEnergy(network.head, self.quantile)
