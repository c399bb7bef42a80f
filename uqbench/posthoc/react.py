"""Sun, Guo and Li (2021), ReAct: Out-of-distribution Detection With Rectified Activations.

The score is the energy of the logits at min(h, t), with h the features and t a quantile of all
training activations. Unfamiliar inputs often owe their confidence to a few extreme ones.

Unlike the paper, only the score is clipped. The probabilities stay as they are.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import TaskKind
from uqbench.core.method import Blueprint
from uqbench.core.network import Network
from uqbench.core.options import Probability
from uqbench.core.posthoc import Score
from uqbench.maths.precision import as_float64


class ClippedEnergy(nn.Module):
    """The energy, -logsumexp(logits), that a head gives to features capped at a limit."""

    def __init__(self, head: nn.Module, quantile: float) -> None:
        super().__init__()
        self.head = head
        self.quantile = quantile
        self.limit: Tensor = nn.Buffer(torch.tensor(0.0))

    def fit(self, features: Tensor, labels: Tensor) -> dict[str, float]:
        # torch's quantile refuses more than 16 million values.
        self.limit = features.new_tensor(np.quantile(features.cpu().numpy(), self.quantile))
        return {"activation_limit": self.limit.item()}

    def forward(self, features: Tensor) -> Tensor:
        return -as_float64(self.head(features.minimum(self.limit))).logsumexp(1)


@dataclass(frozen=True, kw_only=True)
class ReAct(Score):
    """The energy score, with the largest activations capped."""

    supported_tasks: ClassVar[tuple[TaskKind, ...]] = ("classification",)
    needs_linear_head = True

    quantile: Probability

    def build(self, blueprint: Blueprint, network: Network | None) -> nn.Module:
        assert network
        return ClippedEnergy(network.head, self.quantile)
