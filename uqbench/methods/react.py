"""Sun, Guo and Li (2021), ReAct: Out-of-distribution Detection With Rectified Activations.

The score is the energy at min(h, t), with t a quantile of all training activations: unfamiliar
inputs often owe their confidence to a few extreme ones.

Unlike the paper, only the score is clipped. The probabilities are the plain network's.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.options import Probability
from uqbench.core.prediction import LogitScore
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.stage import Stage
from uqbench.maths.precision import precise


class ClippedEnergy(nn.Module):
    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head
        self.limit: Tensor = nn.Buffer(torch.tensor(0.0))

    def fit(self, features: Tensor, quantile: float) -> None:
        # torch's quantile refuses more than 16 million values.
        self.limit = features.new_tensor(np.quantile(features.cpu().numpy(), quantile))

    def forward(self, features: Tensor) -> Tensor:
        return -precise(self.head(features.minimum(self.limit))).logsumexp(1)


@dataclass(frozen=True, kw_only=True)
class ReAct(Method):
    """The plain network, which scores inputs with its largest activations capped."""

    training_effort = 0

    ood_score: Literal["clipped_energy", LogitScore]
    quantile: Probability

    def fit(self, ctx: Context) -> Predictor:
        trained = ctx.train(Stage())
        network = trained.network()
        score = ClippedEnergy(network.head)
        score.fit(trained.features("train").inputs, self.quantile)
        ctx.note(activation_limit=score.limit.item())
        return ScoredNetwork(network, clipped_energy=score)

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        network = blueprint.network()
        return ScoredNetwork(network, clipped_energy=ClippedEnergy(network.head))
