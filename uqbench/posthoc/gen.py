"""Liu, Lochman and Zach (2023), GEN: Pushing the Limits of Softmax-Based OOD Detection.

The score is the sum of (p (1 - p))^gamma over the likeliest classes. A small gamma lets the
unlikely ones count, where the entropy hardly sees them.
"""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from uqbench.core.data import TaskKind
from uqbench.core.method import Blueprint
from uqbench.core.network import Network
from uqbench.core.options import Count, Probability
from uqbench.core.posthoc import Score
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
class GEN(Score):
    supported_tasks: ClassVar[tuple[TaskKind, ...]] = ("classification",)
    reads = "log_probs"

    gamma: Probability
    classes: Count

    def build(self, blueprint: Blueprint, network: Network | None) -> nn.Module:
        head = network.head if network else nn.Identity()
        return GeneralisedEntropy(head, self.gamma, self.classes)
