"""Friedman (1989), Regularized Discriminant Analysis, and a temperature.

Each class is a Student's t distribution, whose covariance is shrunk towards the pooled one, and
gets a ridge on its diagonal, which run.json calls `sphere`. It is the density of DDU, on the inputs
in place of a network's features.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.linalg import cholesky, solve_triangular
from torch.nn.functional import cross_entropy, one_hot

from uqbench.core.data import Task
from uqbench.core.learner import (
    Examples,
    Learned,
    Learner,
    State,
    kept_fold_indices,
    stopping_losses,
)
from uqbench.core.method import Blueprint, Predictor
from uqbench.core.options import Count, Positive
from uqbench.core.prediction import ProbabilityScore
from uqbench.core.splitting import Fold
from uqbench.maths.clusters import MIN_ROWS_PER_MEAN
from uqbench.maths.precision import as_float64, fitted_buffer
from uqbench.methods.learners import AsinhScaler, LearnerMethod, with_state
from uqbench.posthoc.temperature import WIDE_PRIOR, fit_temperature

# What is added to each variance, as a share of their mean. Without scored rows, the first is taken.
_RIDGES = (0.1, 0.01, 1.0)


class ClassDensities(nn.Module):
    """A Student's t density for each class, which maps inputs to log N_k p(x | k) + a constant.

    A class with fewer than `least_rows` rows contributes no mean and no scatter, since those would
    give its rows away.
    """

    def __init__(self, least_rows: int = 1) -> None:
        super().__init__()
        self.least_rows = least_rows
        self.holds_class_means = least_rows < MIN_ROWS_PER_MEAN
        self.points = AsinhScaler()  # model.pt stores the scaler under this name
        self.means = fitted_buffer()  # [C, D]
        self.whitening = fitted_buffer()  # [C, D, D]
        self.offsets = fitted_buffer()  # [C], the log of the class's size and of the normaliser
        self.degrees = fitted_buffer()  # [C], of freedom

    def fit(
        self, train: Examples, n_classes: int, pooling: float, ridge: float
    ) -> "ClassDensities":
        """Fit the densities.

        The pooled covariance counts for `pooling` rows per input in each class's, and `ridge`
        times its mean variance is added to the diagonal.
        """
        points = self.points.fit(train.inputs)(torch.from_numpy(train.inputs)).double()
        labels = torch.from_numpy(train.labels)
        n_rows, width = points.shape
        indicators = one_hot(labels, n_classes).double()
        sizes = indicators.sum(0).clamp(min=1e-3)  # a fold may lack a class
        means = indicators.T @ points / sizes[:, None]
        has_enough_rows = indicators.sum(0) >= self.least_rows
        self.means = means * has_enough_rows[:, None]
        residuals = (points - means[labels]) * has_enough_rows[labels, None]

        by_class = [residuals[labels == label] for label in range(n_classes)]
        scatters = torch.stack([rows.T @ rows for rows in by_class])
        pooled = scatters.sum(0) / n_rows
        effective_sizes = sizes + pooling * width
        covariances = (scatters + pooling * width * pooled) / effective_sizes[:, None, None]
        mean_variance = pooled.diagonal().mean().item() or 1
        identity = torch.eye(width, dtype=torch.float64)
        factors = cholesky(covariances + ridge * mean_variance * identity)
        self.whitening = solve_triangular(factors, identity, upper=False).mT.contiguous()

        dof = effective_sizes.clamp(max=n_rows)
        log_normalisers = ((dof + width) / 2).lgamma() - (dof / 2).lgamma() - dof.log() * width / 2
        half_log_determinants = factors.diagonal(dim1=1, dim2=2).log().sum(1)
        self.degrees = dof
        self.offsets = sizes.log() + log_normalisers - half_log_determinants
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        points = as_float64(self.points(inputs))
        whitened = (points - self.means[:, None]) @ self.whitening
        squared_distances = whitened.square().sum(2).T  # [N, C]
        exponents = (self.degrees + points.shape[1]) / 2
        return self.offsets - exponents * (1 + squared_distances / self.degrees).log()


@dataclass(frozen=True, kw_only=True)
class Analysis(Learner):
    """Discriminant analysis on each fold, with the ridge that suits the other folds best."""

    pooling: float
    least_rows: int = 1

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        inputs, labels = map(torch.from_numpy, examples)
        scored_labels = [labels[fold.scored] for fold in folds]
        ridges = _RIDGES if any(len(fold.scored) for fold in folds) else _RIDGES[:1]
        states, logits, losses = [], [], []  # by ridge, and then by fold
        for ridge in ridges:
            models = [self._fit(examples.take(fold.train), task, ridge) for fold in folds]
            pairs = zip(models, folds, strict=True)
            states.append({index: models[index].state_dict() for index in kept_fold_indices(folds)})
            logits.append([model(inputs[fold.scored]) for model, fold in pairs])
            losses.append(_calibrated_losses(logits[-1], scored_labels))
        best = stopping_losses(np.array(losses), folds).argmin(axis=0)  # each fold's ridge
        outputs = torch.cat([logits[best[index]][index] for index in range(len(folds))])
        kept_states = [states[best[index]][index] for index in kept_fold_indices(folds)]
        return Learned(kept_states, outputs, {"sphere": ridges[best[-1]]}, [{"epoch": 1}])

    def _fit(self, train: Examples, task: Task, ridge: float) -> ClassDensities:
        return ClassDensities(self.least_rows).fit(train, task.n_classes, self.pooling, ridge)


def _calibrated_losses(logits: list[Tensor], labels: list[Tensor]) -> list[float]:
    """Return each fold's summed NLL, under one temperature for all folds."""
    all_logits, all_labels = torch.cat(logits), torch.cat(labels)
    if len(all_labels):
        all_logits /= fit_temperature(all_logits, all_labels, WIDE_PRIOR)
    losses = cross_entropy(all_logits, all_labels, reduction="none")
    fold_sizes = [len(fold_labels) for fold_labels in labels]
    return [part.sum().item() for part in losses.split(fold_sizes)]


@dataclass(frozen=True, kw_only=True)
class Discriminant(LearnerMethod):
    """Discriminant analysis: a bell-shaped density for each class, with no network."""

    training_effort = 0.3

    ood_score: ProbabilityScore
    pooling: Positive
    least_rows: Count = 1

    @property
    def learner(self) -> Learner:
        return self.shared_with(Analysis)

    def check(self, blueprint: Blueprint) -> None:
        super().check(blueprint)
        n_classes = blueprint.task.n_classes
        (width,) = blueprint.task.input_shape
        n_bytes = 8 * 8 * n_classes * width**2  # about eight copies in float64
        what = f"Fitting {n_classes} covariances of {width} inputs"
        blueprint.require_memory(n_bytes, what, "Choose another method.")

    def predictor(self, task: Task, state: State | None) -> Predictor:
        return self.vector_predictor(with_state(ClassDensities(self.least_rows), state), task)
