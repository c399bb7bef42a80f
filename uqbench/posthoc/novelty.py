"""A score that joins the largest logit with a distance, and so notices new classes and far inputs.

It is 0.6 z(log d) - z(l), where z centres and scales a term on rows that the fit has not seen.

- l is the lead of the largest logit over the mean logit. Logits can grow without bound far from the
  data, so z(l) counts up to 1 at most.
- d is the least squared Mahalanobis distance to a class's mean. Few known inputs have a z(log d)
  over 1.5, so any excess over that is added twice more, and outweighs a confident logit.

Two corrections keep a rare class from looking novel. Its logit gains 1.5 times the log of how many
times rarer it is than the median class (after Menon et al., 2021). And the distance to a class of n
rows is divided by 1 + 1 / n, by which a new row lies further from its mean than from the true one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high
from typing import ClassVar, Self, cast

import torch
from torch import Tensor, nn

from uqbench.core.data import TaskKind
from uqbench.core.method import Blueprint, Normalise
from uqbench.core.network import Network, has_weights
from uqbench.core.posthoc import Score
from uqbench.maths.clusters import MIN_ROWS_PER_MEAN
from uqbench.maths.embeddings import ClassMoments, Directions
from uqbench.maths.precision import as_float64

_DISTANCE_WEIGHT = 0.6
_FAR, _FAR_WEIGHT = 1.5, 2.0
# 1 would undo the class's prior. The rest is for how little of the class a few rows can teach.
_RARITY_WEIGHT = 1.5
_RIDGE = 0.01  # as a share of a block's variance; it also keeps bfloat16's rounding from counting
_MIN_DISTANCE = 1e-3  # of its square, whose logarithm is taken
_MIN_LOG_PROB = -1000.0  # a tree may rule a class out
_MIN_STD = 1e-6
_MAX_LEAD = 1.0  # in standard deviations


class BlockDistances(nn.Module):
    """The squared Mahalanobis distances [N, K] of one block's points to K classes' means."""

    def __init__(self) -> None:
        super().__init__()
        self.whitening: Tensor = nn.Buffer(torch.empty(0))  # [D, D]
        self.centres: Tensor = nn.Buffer(torch.empty(0))  # [K, D], whitened

    def fit(self, moments: ClassMoments, has_mean: Tensor, ridge: float) -> None:
        factor = moments.cholesky(ridge)
        identity = torch.eye(len(factor), device=factor.device)
        self.whitening = torch.linalg.solve_triangular(factor, identity, upper=False).T.contiguous()
        self.centres = moments.means[has_mean] @ self.whitening

    def forward(self, points: Tensor) -> Tensor:
        return torch.cdist(as_float64(points @ self.whitening), as_float64(self.centres)).square()


class ClassDistance(nn.Module):
    """The distance d to the nearest class, of points as `Directions` gives them.

    Each block has a covariance of its own. The first counts as much as all others together, since
    it is an encoder's final summary of an image, where a new class shows best.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = list(widths)
        self.blocks = nn.ModuleList(BlockDistances() for _ in widths)
        self.inflation: Tensor = nn.Buffer(torch.empty(0))  # [K], 1 + 1 / n

    def fit(self, points: Tensor, labels: Tensor, class_counts: Sequence[int]) -> Self:
        """Fit the means and the covariances, without the classes whose mean would show a row."""
        is_tiny = labels.new_tensor(class_counts) < MIN_ROWS_PER_MEAN
        counts = labels.bincount(minlength=len(class_counts))
        has_mean = ~is_tiny & (counts > 0)
        if not has_mean.any():  # the mean of all rows then stands in
            has_mean = counts > 0
        self.inflation = 1 + 1 / counts[has_mean]
        for block, columns in zip(self.blocks, points.split(self.widths, 1), strict=True):
            moments = ClassMoments.from_points(columns, labels, is_tiny)
            cast(BlockDistances, block).fit(moments, has_mean, _RIDGE / len(self.widths))
        return self

    def forward(self, points: Tensor) -> Tensor:
        pairs = zip(self.blocks, points.split(self.widths, 1), strict=True)
        squares, *others = (block(columns) for block, columns in pairs)
        if others:
            squares = squares + torch.stack(others).mean(0)
        return (squares / as_float64(self.inflation)).amin(1)


class NoveltyScore(nn.Module):
    """The score of features [N, D] and their logits [N, C], in standard deviations of known rows.

    Log-probabilities serve as well as logits, since a constant in each row cancels.
    """

    def __init__(self, directions: Directions, class_counts: Sequence[int]) -> None:
        super().__init__()
        self.directions = directions
        self.distance = ClassDistance(directions.blocks)
        self.class_counts = class_counts
        counts = torch.tensor(class_counts).double().clamp(1, max(median_high(class_counts), 1))
        self.offsets: Tensor = nn.Buffer(_RARITY_WEIGHT * counts.log())
        self.means: Tensor = nn.Buffer(torch.zeros(2, dtype=torch.float64))  # of the two terms
        self.stds: Tensor = nn.Buffer(torch.ones(2, dtype=torch.float64))
        self.sum_mean: Tensor = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.sum_std: Tensor = nn.Buffer(torch.ones((), dtype=torch.float64))

    def fit(self, features: Tensor, labels: Tensor) -> None:
        """Fit the distance to the training examples."""
        self.distance.fit(self.directions.fit(features)(features), labels, self.class_counts)

    def fit_held_out(self, features: Tensor, logits: Tensor) -> None:
        """Centre and scale the terms on examples that `fit` and the classifier have not seen."""
        self.standardise(self.distance(self.directions(features)), logits)

    def standardise(self, distances: Tensor, logits: Tensor) -> None:
        """Give each term, and then their sum, the mean 0 and the deviation 1 on these rows."""
        terms = self._terms(distances, logits)
        self.means, self.stds = _mean_and_std(terms)
        self.sum_mean, self.sum_std = _mean_and_std(self._sum(terms))

    def join(self, distances: Tensor, logits: Tensor) -> Tensor:
        """Return the score of rows whose distances are known."""
        return (self._sum(self._terms(distances, logits)) - self.sum_mean) / self.sum_std

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        return self.join(self.distance(self.directions(features)), logits)

    def _terms(self, distances: Tensor, logits: Tensor) -> Tensor:
        balanced = as_float64(logits).clamp(min=_MIN_LOG_PROB) - self.offsets
        lead = balanced.amax(1) - balanced.mean(1)
        return torch.stack([(distances + _MIN_DISTANCE).log(), lead], 1)

    def _sum(self, terms: Tensor) -> Tensor:
        log_distance, lead = ((terms - self.means) / self.stds).unbind(1)
        excess = (log_distance - _FAR).clamp(min=0)
        return _DISTANCE_WEIGHT * log_distance + _FAR_WEIGHT * excess - lead.clamp(max=_MAX_LEAD)


def _mean_and_std(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return both over the rows. Where those are all alike, the deviation counts as 1."""
    std = values.std(0, correction=0)
    return values.mean(0), torch.where(std > _MIN_STD, std, 1)


@dataclass(frozen=True, kw_only=True)
class Novelty(Score):
    """The largest logit joined with the distance to the nearest class, each scaled on `val`."""

    supported_tasks: ClassVar[tuple[TaskKind, ...]] = ("classification",)
    reads = "both"

    normalise: Normalise

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_validation(f"score={self.name}")
        blueprint.require_covariances(1)

    def build(self, blueprint: Blueprint, network: Network | None) -> nn.Module:
        task = blueprint.task
        blocks = task.vector_blocks
        if network and (has_weights(network.encoder) or network.width != sum(blocks)):
            blocks = (network.width,)
        directions = Directions(blocks, blueprint.normalises(self.normalise))
        return NoveltyScore(directions, task.class_counts)
