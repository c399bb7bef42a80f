"""Linear heads for the features of frozen encoders: a logistic probe, and shrunk LDA.

Both read the features' `Directions`, and try a few strengths of their prior. They judge each at its
best temperature, since a strong prior ranks the classes well but is far too unsure.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear

from uqbench.core.data import Task
from uqbench.core.learner import (
    Examples,
    HistoryRow,
    Learned,
    Learner,
    State,
    kept_fold_indices,
    stopping_losses,
)
from uqbench.core.method import Predictor
from uqbench.core.network import Network
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.splitting import Fold
from uqbench.maths.clusters import MIN_ROWS_PER_MEAN
from uqbench.maths.embeddings import ClassMoments, Directions, row_space
from uqbench.maths.logistic_path import LinearFits, logistic_path
from uqbench.methods.learners import LogitLearnerMethod
from uqbench.posthoc.temperature import WIDE_PRIOR, calibration_subset, fit_temperature

# Both run from the strongest prior to the weakest, and are for features of total variance 1.
_PENALTIES = (1.5, 0.3, 0.06, 0.012)
_RIDGES_TIMES_ROWS = (6.0, 2.0, 0.6, 0.2)
_WITHOUT_SCORED_ROWS = 1  # the index of the strength that is then taken
_MIN_RIDGE = 1e-5  # with which float32 still factorises a covariance
_ABSENT_CLASS_COUNT = 1e-3


def linear_network(task: Task, state: State | None) -> Network:
    """Return the network of a learned state, or one to load a saved state."""
    (width,) = task.input_shape
    network = Network(Directions(task.vector_blocks), nn.Linear(width, task.n_classes), width)
    if state is not None:
        network.load_state_dict(state)
    return network


def fit_directions(examples: Examples, folds: Sequence[Fold], task: Task) -> Directions:
    """Fit the directions to the rows that any fold trains on. They use no labels."""
    rows = np.unique(np.concatenate([fold.train for fold in folds]))
    return Directions(task.vector_blocks).fit(torch.from_numpy(examples.inputs[rows]))


def are_tiny_classes(task: Task) -> Tensor:
    """Return which classes have so few rows that their mean would give those away."""
    return torch.tensor(task.class_counts) < MIN_ROWS_PER_MEAN


@dataclass(frozen=True, kw_only=True)
class PathLearner(Learner):
    """A linear model on each fold, with the strength of prior that suits the other folds best."""

    @abstractmethod
    def path(
        self, points: Tensor, labels: Tensor, rows: Sequence[Tensor], task: Task
    ) -> Iterator[LinearFits]:
        """Yield a model for each set of training rows, under ever weaker priors."""

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        inputs, labels = map(torch.from_numpy, examples)
        directions = fit_directions(examples, folds, task)
        points = directions(inputs)
        scored_points = [points[fold.scored] for fold in folds]
        scored_labels = torch.cat([labels[fold.scored] for fold in folds])
        sizes = [len(fold.scored) for fold in folds]

        path, logits, losses = [], [], []  # by strength, and then by fold
        for fits in self.path(points, labels, [torch.from_numpy(f.train) for f in folds], task):
            raw_logits = torch.cat(list(map(linear, scored_points, *fits)))
            temperature = _best_temperature(raw_logits, scored_labels)
            row_losses = cross_entropy(raw_logits / temperature, scored_labels, reduction="none")
            path.append(LinearFits(fits.weights / temperature, fits.biases / temperature))
            logits.append((raw_logits / temperature).split(sizes))
            losses.append([part.sum().item() for part in row_losses.split(sizes)])

        best = np.full(len(folds), _WITHOUT_SCORED_ROWS)
        history: list[HistoryRow] = [{"epoch": step + 1} for step in range(len(path))]
        if len(scored_labels):
            best = stopping_losses(np.array(losses), folds).argmin(axis=0)
            for row, fold_losses in zip(history, losses, strict=True):
                row["val_nll"] = sum(fold_losses) / len(scored_labels)
        states = [
            directions.state_dict(prefix="encoder.")
            | {
                "head.weight": path[best[index]].weights[index].clone(),
                "head.bias": path[best[index]].biases[index].clone(),
            }
            for index in kept_fold_indices(folds)
        ]
        outputs = torch.cat([logits[step][index] for index, step in enumerate(best)])
        return Learned(states, outputs, self.describe(best[-1], len(folds[-1].train)), history)

    @abstractmethod
    def describe(self, step: int, n_rows: int) -> dict[str, float]:
        """Return the strength of the prior at this step of the path, for run.json."""


def _best_temperature(logits: Tensor, labels: Tensor) -> float:
    if not len(labels):
        return 1.0
    rows = calibration_subset(torch.arange(len(labels)))
    return fit_temperature(logits[rows], labels[rows], WIDE_PRIOR)


@dataclass(frozen=True, kw_only=True)
class BlockRegression(PathLearner):
    """A logistic regression on each block, with their logits added.

    One regression on all blocks would lean on the easiest, and learn less from the others.
    """

    def path(
        self, points: Tensor, labels: Tensor, rows: Sequence[Tensor], task: Task
    ) -> Iterator[LinearFits]:
        blocks = points.split(list(task.vector_blocks), 1)
        paths = [logistic_path(block, labels, task.n_classes, rows, _PENALTIES) for block in blocks]
        for fits in zip(*paths, strict=True):
            weights, biases = zip(*fits, strict=True)
            yield LinearFits(torch.cat(weights, 2), torch.stack(biases).sum(0))

    def describe(self, step: int, n_rows: int) -> dict[str, float]:
        return {"penalty": _PENALTIES[step]}


@dataclass(frozen=True, kw_only=True)
class ShrunkAnalysis(PathLearner):
    """Bayes' rule for Gaussian classes that share a covariance, with a ridge on its diagonal."""

    def path(
        self, points: Tensor, labels: Tensor, rows: Sequence[Tensor], task: Task
    ) -> Iterator[LinearFits]:
        axes = row_space(points)
        coordinates, is_tiny = points @ axes, are_tiny_classes(task)
        by_fold = [ClassMoments.from_points(coordinates[r], labels[r], is_tiny) for r in rows]
        for step in range(len(_RIDGES_TIMES_ROWS)):
            weights, biases = [], []
            for moments, fold_rows in zip(by_fold, rows, strict=True):
                factor = moments.cholesky(_ridge(step, len(fold_rows)))
                weights.append(torch.cholesky_solve(moments.means.T, factor).T)
                log_counts = moments.counts.clamp(min=_ABSENT_CLASS_COUNT).log()
                biases.append(log_counts - (weights[-1] * moments.means).sum(1) / 2)
            yield LinearFits(torch.stack(weights) @ axes.T, torch.stack(biases))

    def describe(self, step: int, n_rows: int) -> dict[str, float]:
        return {"ridge": _ridge(step, n_rows)}


def _ridge(step: int, n_rows: int) -> float:
    return max(_RIDGES_TIMES_ROWS[step] / n_rows, _MIN_RIDGE)


@dataclass(frozen=True, kw_only=True)
class LinearHead(LogitLearnerMethod):
    """The base of the methods that are one linear layer on the features' directions."""

    training_effort = 0.2

    def predictor(self, task: Task, state: State | None) -> Predictor:
        return ScoredNetwork(linear_network(task, state))


@dataclass(frozen=True, kw_only=True)
class Probe(LinearHead):
    """Logistic regression on each frozen encoder's features, with their logits added."""

    @property
    def learner(self) -> Learner:
        return BlockRegression()


@dataclass(frozen=True, kw_only=True)
class LDA(LinearHead):
    """Linear discriminant analysis of frozen features, with a shrunk covariance."""

    @property
    def learner(self) -> Learner:
        return ShrunkAnalysis()
