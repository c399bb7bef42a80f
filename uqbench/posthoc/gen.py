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
from uqbench.maths.precision import as_float64


class GeneralisedEntropy(nn.Module):
    """The sum of (p (1 - p))^gamma over the `n_classes` largest probabilities p of a head."""

    def __init__(self, head: nn.Module, gamma: float, n_classes: int) -> None:
        super().__init__()
        self.head = head
        self.gamma = gamma
        self.n_classes = n_classes

    def forward(self, features: Tensor) -> Tensor:
        log_probs = as_float64(self.head(features)).log_softmax(1).sort(1, descending=True).values
        log_complements = (-log_probs.exp()).log1p()
        # For the likeliest class, 1 - p would round to 0.
        log_complements[:, 0] = log_probs[:, 1:].logsumexp(1)
        return (self.gamma * (log_probs + log_complements))[:, : self.n_classes].exp().sum(1)


@dataclass(frozen=True, kw_only=True)
class GEN(Score):
    """An entropy that gives small probabilities more weight."""

    supported_tasks: ClassVar[tuple[TaskKind, ...]] = ("classification",)
    reads = "log_probs"

    gamma: Probability
    classes: Count

    def build(self, blueprint: Blueprint, network: Network | None) -> nn.Module:
        # method=gen gives it features and their network, and score=gen log-probabilities.
        head = network.head if network else nn.Identity()
        return GeneralisedEntropy(head, self.gamma, self.classes)
