"""Sun et al. (2022), Out-of-Distribution Detection with Deep Nearest Neighbors.

The score is the distance from the unit-length features to their k-th nearest training neighbour.
With `neighbours=means`, the means of clusters of about ten examples stand in for the examples, and
each counts for ten.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from uqbench.core.method import Blueprint, Normalise
from uqbench.core.network import Network, has_weights
from uqbench.core.options import Count
from uqbench.core.posthoc import Score
from uqbench.maths.clusters import USUAL_SIZE, cluster_means
from uqbench.maths.exporting import chunks
from uqbench.maths.gaussians import Directions
from uqbench.maths.precision import precise
from uqbench.system.errors import UserError

_VALUES_AT_ONCE = 2**23
_GROUP = 32
_MOST_CLUSTERED = 10_000


class NeighbourDistance(nn.Module):
    def __init__(self, k: int, normalise: bool = True, of_means: bool = False) -> None:
        super().__init__()
        self.k = math.ceil(k / USUAL_SIZE) if of_means else k
        self.scale, self.of_means = Directions() if normalise else nn.Identity(), of_means
        if not of_means:
            self.held_rows = "the neighbours of knn, which score=knn score.neighbours=means avoids"
        self.bank: Tensor = nn.Buffer(torch.empty(0))

    def fit(self, features: Tensor, labels: Tensor) -> None:
        self.bank = self.scale(features)
        if self.of_means:
            self.bank = cluster_means(self.bank[torch.randperm(len(features))[:_MOST_CLUSTERED]])

    def forward(self, features: Tensor) -> Tensor:
        queries = self.scale(features)
        offsets = -self.bank.square().sum(1) / 2  # not constant: all-zero features stay zero
        parts = chunks(queries, _VALUES_AT_ONCE // len(self.bank))
        k = min(self.k, len(self.bank))
        rows = torch.cat([kth_largest(offsets.addmm(part, self.bank.T), k) for part in parts])
        # From the difference, since the similarity of close neighbours rounds to 1.
        return (precise(queries) - precise(self.bank[rows])).norm(dim=1)


def kth_largest(values: Tensor, k: int) -> Tensor:
    """Its column in each row. The top k lie in the k groups with the largest maxima."""
    count, groups = values.shape[1], values.shape[1] // _GROUP
    if groups <= k:
        return values.topk(k).indices[:, -1]
    grouped = groups * _GROUP  # group g holds the columns g, g + groups, and so on
    best = values[:, :grouped].unflatten(1, (_GROUP, groups)).amax(1).topk(k, sorted=False).indices
    members = best[:, :, None] + torch.arange(0, grouped, groups, device=values.device)
    rest = torch.arange(grouped, count, device=values.device).expand(values.shape[0], -1)
    columns = torch.cat([members.flatten(1), rest], 1)
    return columns.gather(1, values.gather(1, columns).topk(k).indices[:, -1:])[:, 0]


@dataclass(frozen=True, kw_only=True)
class KNN(Score):
    k: Count
    normalise: Normalise = True
    neighbours: Literal["examples", "means"] = "examples"

    def check(self, blueprint: Blueprint) -> None:
        if self.k > (count := blueprint.task.n_train):
            raise UserError(
                f"{self.group}.k={self.k} exceeds the {count} training examples. Lower it."
            )

    def build(self, blueprint: Blueprint, network: Network | None) -> nn.Module:
        are_learned = network is not None and has_weights(network.encoder)
        is_unit = blueprint.normalises(self.normalise) or (self.normalise == "auto" and are_learned)
        return NeighbourDistance(self.k, is_unit, of_means=self.neighbours == "means")
