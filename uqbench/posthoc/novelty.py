"""A score that joins the largest logit with a distance, and so notices new classes and far inputs.

It is z(log d) - z(l), where z centres and scales a term on rows that the fit has not seen.

- l is the lead of the largest logit over the mean logit, once each class's log frequency is taken
  off its logit (Menon et al., 2021).
- d is the least squared Mahalanobis distance to a class's mean, over 1 + 1 / n for a class of n
  rows. By that factor a new row lies further from the estimated mean than from the true one.

Without those two corrections, a rare class would look novel. And z(l) counts up to 1 at most, since
logits can grow without bound far from the data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from uqbench.core.data import TaskKind
from uqbench.core.method import Blueprint, Normalise
from uqbench.core.network import Network, has_weights
from uqbench.core.posthoc import Score
from uqbench.maths.clusters import MIN_ROWS_PER_MEAN
from uqbench.maths.embeddings import ClassMoments, Directions
from uqbench.maths.precision import as_float64

_RIDGE = 0.005  # as a share of the total variance; it also keeps bfloat16's rounding from counting
_MIN_DISTANCE = 1e-3  # of its square, whose logarithm is taken
_MIN_LOG_PROB = -1000.0  # a tree may rule a class out
_MIN_STD = 1e-6
_MAX_LEAD = 1.0  # in standard deviations


class ClassDistance(nn.Module):
    """The distance d of centred points, whose variances add up to about 1, to the nearest class."""

    def __init__(self) -> None:
        super().__init__()
        self.whitening: Tensor = nn.Buffer(torch.empty(0))  # [D, D]
        self.centres: Tensor = nn.Buffer(torch.empty(0))  # [K, D], whitened
        self.widths: Tensor = nn.Buffer(torch.empty(0))  # [K], squared

    def fit(self, points: Tensor, labels: Tensor, class_counts: Sequence[int]) -> Self:
        """Fit the means and the covariance, without the classes whose mean would show a row."""
        is_tiny = labels.new_tensor(class_counts) < MIN_ROWS_PER_MEAN
        moments = ClassMoments.from_points(points, labels, is_tiny)
        identity = torch.eye(points.shape[1], device=points.device)
        inverse = torch.linalg.solve_triangular(moments.cholesky(_RIDGE), identity, upper=False)
        self.whitening = inverse.T.contiguous()
        has_mean = ~is_tiny & (moments.counts > 0)
        if not has_mean.any():  # the mean of all rows then stands in
            has_mean = moments.counts > 0
        self.centres = moments.means[has_mean] @ self.whitening
        self.widths = 1 + 1 / moments.counts[has_mean]
        return self

    def forward(self, points: Tensor) -> Tensor:
        whitened = as_float64(points @ self.whitening)
        squares = torch.cdist(whitened, as_float64(self.centres)).square()
        return (squares / as_float64(self.widths)).amin(1)


class NoveltyScore(nn.Module):
    """The score of features [N, D] and their logits [N, C], in standard deviations of known rows.

    Log-probabilities serve as well as logits, since a constant in each row cancels.
    """

    def __init__(self, directions: Directions, class_counts: Sequence[int]) -> None:
        super().__init__()
        self.directions = directions
        self.distance = ClassDistance()
        self.class_counts = class_counts
        self.log_counts: Tensor = nn.Buffer(torch.tensor(class_counts).double().clamp(min=1).log())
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
        balanced = as_float64(logits).clamp(min=_MIN_LOG_PROB) - self.log_counts
        lead = balanced.amax(1) - balanced.mean(1)
        return torch.stack([(distances + _MIN_DISTANCE).log(), lead], 1)

    def _sum(self, terms: Tensor) -> Tensor:
        log_distance, lead = ((terms - self.means) / self.stds).unbind(1)
        return log_distance - lead.clamp(max=_MAX_LEAD)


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
