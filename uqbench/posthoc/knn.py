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
from uqbench.maths.clusters import POINTS_PER_CLUSTER, cluster_means
from uqbench.maths.exporting import chunks
from uqbench.maths.gaussians import UnitLength
from uqbench.maths.precision import as_float64
from uqbench.system.errors import UserError

_VALUES_AT_ONCE = 2**23
_GROUP_SIZE = 32
_MAX_CLUSTERED_ROWS = 10_000


class NeighbourDistance(nn.Module):
    """The distance to the k-th nearest entry of a bank of training features, or of their means."""

    def __init__(self, k: int, normalise: bool = True, use_means: bool = False) -> None:
        super().__init__()
        self.k = math.ceil(k / POINTS_PER_CLUSTER) if use_means else k
        self.scale = UnitLength() if normalise else nn.Identity()
        self.use_means = use_means
        if not use_means:
            self.held_rows = "the neighbours of knn, which score=knn score.neighbours=means avoids"
        self.bank: Tensor = nn.Buffer(torch.empty(0))

    def fit(self, features: Tensor, labels: Tensor) -> None:
        self.bank = self.scale(features)
        if self.use_means:
            sample = torch.randperm(len(features))[:_MAX_CLUSTERED_ROWS]
            self.bank = cluster_means(self.bank[sample])

    def forward(self, features: Tensor) -> Tensor:
        queries = self.scale(features)
        # The nearest entry b has the largest q.b - |b|^2 / 2. Even after normalising, |b| is not
        # constant, since all-zero features stay zero.
        offsets = -self.bank.square().sum(1) / 2
        k = min(self.k, len(self.bank))
        parts = chunks(queries, _VALUES_AT_ONCE // len(self.bank))
        neighbours = torch.cat([argmax_kth(offsets.addmm(part, self.bank.T), k) for part in parts])
        # From the difference, since the similarity of close neighbours rounds to 1.
        return (as_float64(queries) - as_float64(self.bank[neighbours])).norm(dim=1)


def argmax_kth(values: Tensor, k: int) -> Tensor:
    """Return the column of the k-th largest value in each row.

    It is quicker than `topk` on long rows. The columns are dealt into groups, and the top k values
    must lie in the k groups with the largest maxima, or in the few columns that are left over.
    """
    n_columns = values.shape[1]
    n_groups = n_columns // _GROUP_SIZE
    if n_groups <= k:
        return values.topk(k).indices[:, -1]
    n_grouped = n_groups * _GROUP_SIZE  # group g holds the columns g, g + n_groups, and so on
    group_maxima = values[:, :n_grouped].unflatten(1, (_GROUP_SIZE, n_groups)).amax(1)
    best_groups = group_maxima.topk(k, sorted=False).indices
    in_groups = best_groups[:, :, None] + torch.arange(0, n_grouped, n_groups, device=values.device)
    left_over = torch.arange(n_grouped, n_columns, device=values.device).expand(values.shape[0], -1)
    candidates = torch.cat([in_groups.flatten(1), left_over], 1)
    kth = values.gather(1, candidates).topk(k).indices[:, -1:]
    return candidates.gather(1, kth)[:, 0]


@dataclass(frozen=True, kw_only=True)
class KNN(Score):
    """The distance of the features to their k-th nearest training neighbour."""

    k: Count
    normalise: Normalise = True
    neighbours: Literal["examples", "means"] = "examples"

    def check(self, blueprint: Blueprint) -> None:
        n_train = blueprint.task.n_train
        if self.k > n_train:
            raise UserError(
                f"{self.group}.k={self.k} exceeds the {n_train} training examples. Lower it."
            )

    def build(self, blueprint: Blueprint, network: Network | None) -> nn.Module:
        normalise = blueprint.normalises(self.normalise)
        if self.normalise == "auto" and network is not None and has_weights(network.encoder):
            normalise = True  # as in the paper, for any features that a network has learned
        return NeighbourDistance(self.k, normalise, use_means=self.neighbours == "means")
