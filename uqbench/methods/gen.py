"""Liu, Lochman and Zach (2023), GEN: Pushing the Limits of Softmax-Based OOD Detection.

The score is the sum of (p (1 - p))^gamma over the likeliest classes. A small gamma lets the
unlikely ones count, where the entropy hardly sees them.
"""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.network import Network
from uqbench.core.options import Count, Probability
from uqbench.core.prediction import LogitScore
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.stage import Stage
from uqbench.maths.precision import precise


class GeneralisedEntropy(nn.Module):
    def __init__(self, head: nn.Module, gamma: float, classes: int) -> None:
        super().__init__()
        self.head, self.gamma, self.classes = head, gamma, classes

    def forward(self, features: Tensor) -> Tensor:
        log_probs = precise(self.head(features)).log_softmax(1).sort(1, descending=True).values
        log_rests = (-log_probs.exp()).log1p()
        log_rests[:, 0] = log_probs[:, 1:].logsumexp(1)  # 1 - p would round to 0 for the likeliest
        return (self.gamma * (log_probs + log_rests))[:, : self.classes].exp().sum(1)


@dataclass(frozen=True, kw_only=True)
class GEN(Method):
    """The plain network, with an entropy that gives small probabilities more weight."""

    training_effort = 0

    ood_score: Literal["generalised_entropy", LogitScore]
    gamma: Probability
    classes: Count

    def fit(self, ctx: Context) -> Predictor:
        return self._scored(ctx.train(Stage()).network())

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return self._scored(blueprint.network())

    def _scored(self, network: Network) -> Predictor:
        score = GeneralisedEntropy(network.head, self.gamma, self.classes)
        return ScoredNetwork(network, generalised_entropy=score)
