"""Linear heads for the features of frozen encoders: a logistic probe, and shrunk LDA.

Both read the features' `Directions`, and try a few strengths of their prior. They judge each at its
best temperature, since a strong prior ranks the classes well but is far too unsure.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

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
_PENALTIES = (1.0, 0.2, 0.04, 0.008)
_RIDGES_TIMES_ROWS = (6.0, 2.0, 0.6, 0.2)
_WITHOUT_SCORED_ROWS = 1  # the index of the strength that is then taken
_MIN_RIDGE = 1e-5  # with which float32 still factorises a covariance
_ABSENT_CLASS_COUNT = 1e-3
_WEIGHT_STD = 0.5  # of the prior around 1 on each block's weight
_NEWTON_STEPS = 4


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
    ) -> Iterator[Sequence[LinearFits]]:
        """Yield a model for each set of training rows, under ever weaker priors.

        A model comes in parts, which read consecutive columns and whose logits are to be added.
        """

    @abstractmethod
    def describe(self, step: int, n_rows: int) -> dict[str, float]:
        """Return the strength of the prior at this step of the path, for run.json."""

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        inputs, labels = map(torch.from_numpy, examples)
        directions = fit_directions(examples, folds, task)
        points = directions(inputs)
        training_rows = [torch.from_numpy(fold.train) for fold in folds]
        path = [
            _join(parts, points, labels, folds)
            for parts in self.path(points, labels, training_rows, task)
        ]

        best = np.full(len(folds), _WITHOUT_SCORED_ROWS)
        history: list[HistoryRow] = [{"epoch": step + 1} for step in range(len(path))]
        if n_scored := sum(len(fold.scored) for fold in folds):
            losses = np.array([joined.losses for joined in path])
            best = stopping_losses(losses, folds).argmin(axis=0)
            for row, loss in zip(history, losses.sum(1).tolist(), strict=True):
                row["val_nll"] = loss / n_scored
        states = []
        for index in kept_fold_indices(folds):
            weights, biases = path[best[index]].fits
            head = {"head.weight": weights[index].clone(), "head.bias": biases[index].clone()}
            states.append(directions.state_dict(prefix="encoder.") | head)
        outputs = torch.cat([path[step].logits[index] for index, step in enumerate(best)])
        return Learned(states, outputs, self.describe(best[-1], len(folds[-1].train)), history)


class _Joined(NamedTuple):
    """The folds' models at one strength of the prior, and how each does on its scored rows."""

    fits: LinearFits
    logits: list[Tensor]
    losses: list[float]


def _join(
    parts: Sequence[LinearFits], points: Tensor, labels: Tensor, folds: Sequence[Fold]
) -> _Joined:
    """Add up the parts of each fold's model, with the weights that suit the other folds' rows."""
    blocks = points.split([part.weights.shape[2] for part in parts], 1)
    by_part = [
        torch.cat([linear(block[f.scored], w, b) for f, w, b in zip(folds, *part, strict=True)])
        for block, part in zip(blocks, parts, strict=True)
    ]
    logits = torch.stack(by_part, 2)  # [scored rows, C, parts]
    labels = torch.cat([labels[fold.scored] for fold in folds])
    sizes = [len(fold.scored) for fold in folds]
    fold_of_row = torch.repeat_interleave(torch.tensor(sizes))

    factors = torch.ones(len(folds), len(parts))
    if len(labels):
        sample = calibration_subset(torch.arange(len(labels)))
        temperature = fit_temperature(logits[sample].sum(2), labels[sample], WIDE_PRIOR)
        if len(parts) > 1:
            for index in range(len(folds)):
                # A lone fold has no other rows, and scores a validation split that may be used.
                is_lone = sizes[index] == len(labels)
                rows = sample if is_lone else sample[fold_of_row[sample] != index]
                factors[index] = block_weights(logits[rows] / temperature, labels[rows])
        factors /= temperature

    joined = (logits * factors[fold_of_row, None]).sum(2)
    losses = cross_entropy(joined, labels, reduction="none")
    weights = [part.weights * factors[:, i, None, None] for i, part in enumerate(parts)]
    biases = (torch.stack([part.biases for part in parts], 2) * factors[:, None]).sum(2)
    return _Joined(
        LinearFits(torch.cat(weights, 2), biases),
        list(joined.split(sizes)),
        [fold_losses.sum().item() for fold_losses in losses.split(sizes)],
    )


def block_weights(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the most probable weight [B] of each part in a sum of held-out logits [N, C, B]."""
    weights = torch.ones(logits.shape[2])
    of_labels = logits[torch.arange(len(labels)), labels].sum(0)
    for _ in range(_NEWTON_STEPS):
        probs = (logits @ weights).softmax(1)[:, :, None]
        expected = (probs * logits).sum(1)
        centred = logits - expected[:, None]
        gradient = expected.sum(0) - of_labels + (weights - 1) / _WEIGHT_STD**2
        hessian = (probs * centred).flatten(0, 1).T @ centred.flatten(0, 1)
        hessian.diagonal().add_(1 / _WEIGHT_STD**2)
        step = torch.linalg.solve(hessian, gradient)
        weights = weights - step / step.abs().max().clamp(min=1)  # a long step could overshoot
    return weights


@dataclass(frozen=True, kw_only=True)
class BlockRegression(PathLearner):
    """A logistic regression on each block, whose logits are weighted and added.

    One regression on all blocks would lean on the easiest, and learn less from the others.
    """

    def path(
        self, points: Tensor, labels: Tensor, rows: Sequence[Tensor], task: Task
    ) -> Iterator[Sequence[LinearFits]]:
        blocks = points.split(list(task.vector_blocks), 1)
        penalties = [penalty / len(blocks) for penalty in _PENALTIES]  # as is a block's variance
        paths = [logistic_path(block, labels, task.n_classes, rows, penalties) for block in blocks]
        return zip(*paths, strict=True)

    def describe(self, step: int, n_rows: int) -> dict[str, float]:
        return {"penalty": _PENALTIES[step]}


@dataclass(frozen=True, kw_only=True)
class ShrunkAnalysis(PathLearner):
    """Bayes' rule for Gaussian classes that share a covariance, with a ridge on its diagonal."""

    def path(
        self, points: Tensor, labels: Tensor, rows: Sequence[Tensor], task: Task
    ) -> Iterator[Sequence[LinearFits]]:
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
            yield [LinearFits(torch.stack(weights) @ axes.T, torch.stack(biases))]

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
    """Logistic regression on each frozen encoder's features, with the logits weighted and added."""

    @property
    def learner(self) -> Learner:
        return BlockRegression()


@dataclass(frozen=True, kw_only=True)
class LDA(LinearHead):
    """Linear discriminant analysis of frozen features, with a shrunk covariance."""

    @property
    def learner(self) -> Learner:
        return ShrunkAnalysis()
