"""Friedman (1989), Regularized Discriminant Analysis, and a temperature.

Each class is a Student's t distribution, whose covariance is shrunk towards the pooled one and
towards a sphere. It is the density of DDU, on the inputs in place of a network's features.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.linalg import cholesky, solve_triangular
from torch.nn.functional import cross_entropy, one_hot

from uqbench.core.data import Task
from uqbench.core.learner import Examples, Learned, Learner, State, kept, stopping_losses
from uqbench.core.method import Blueprint, Predictor
from uqbench.core.options import Count, Positive
from uqbench.core.prediction import ProbabilityScore
from uqbench.core.splitting import Fold
from uqbench.maths.clusters import ROWS_OF_A_MEAN
from uqbench.maths.precision import fitted_buffer, precise
from uqbench.maths.search import best_temperature
from uqbench.methods.learners import LearnerMethod, Squashing, VectorPredictor, with_state

_SPHERES = (0.1, 0.01, 1.0)  # of the mean variance; without scored rows, the first is taken


class Classes(nn.Module):
    """From inputs to the log of each class's size times its density, up to a constant."""

    def __init__(self, least_rows: int = 1) -> None:
        super().__init__()
        self.least_rows, self.holds_class_means = least_rows, least_rows < ROWS_OF_A_MEAN
        self.points, self.means, self.whitening = Squashing(), fitted_buffer(), fitted_buffer()
        self.offsets, self.degrees = fitted_buffer(), fitted_buffer()

    def fit(self, train: Examples, classes: int, pooling: float, sphere: float) -> "Classes":
        points = self.points.fit(train.inputs)(torch.from_numpy(train.inputs)).double()
        labels, (count, width) = torch.from_numpy(train.labels), points.shape
        members = one_hot(labels, classes).double()
        sizes = members.sum(0).clamp(min=1e-3)  # a fold may lack a class
        self.means = members.T @ points / sizes[:, None]
        rest, eye = points - self.means[labels], torch.eye(width, dtype=torch.float64)
        is_shown = members.sum(0) >= self.least_rows
        self.means, rest = self.means * is_shown[:, None], rest * is_shown[labels, None]
        scatters = torch.stack([rest[labels == k].T @ rest[labels == k] for k in range(classes)])
        pooled, rows = scatters.sum(0) / count, sizes + pooling * width
        covariances = (scatters + pooling * width * pooled) / rows[:, None, None]
        roots = cholesky(covariances + sphere * (pooled.diagonal().mean().item() or 1) * eye)
        self.whitening = solve_triangular(roots, eye, upper=False).mT.contiguous()
        degrees = self.degrees = rows.clamp(max=count)
        norms = (
            ((degrees + width) / 2).lgamma() - (degrees / 2).lgamma() - degrees.log() * width / 2
        )
        self.offsets = sizes.log() + norms - roots.diagonal(dim1=1, dim2=2).log().sum(1)
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        points = precise(self.points(inputs))
        squares = ((points - self.means[:, None]) @ self.whitening).square().sum(2).T  # [N, C]
        powers = (self.degrees + points.shape[1]) / 2
        return self.offsets - powers * (1 + squares / self.degrees).log()


@dataclass(frozen=True, kw_only=True)
class Analysis(Learner):
    pooling: float
    least_rows: int = 1

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        inputs, labels = map(torch.from_numpy, examples)
        answers, sizes = (
            labels[np.concatenate([f.scored for f in folds])],
            [len(f.scored) for f in folds],
        )
        states, logits, losses = [], [], []  # by sphere
        for sphere in _SPHERES if len(answers) else _SPHERES[:1]:
            models = [
                Classes(self.least_rows).fit(
                    examples.take(fold.train), task.n_classes, self.pooling, sphere
                )
                for fold in folds
            ]
            states.append({k: models[k].state_dict() for k in kept(folds)})
            logits.append([m(inputs[fold.scored]) for m, fold in zip(models, folds, strict=True)])
            joined = torch.cat(logits[-1])
            joined /= best_temperature(joined, answers, doubt=1) if len(answers) else 1
            terms = cross_entropy(joined, answers, reduction="none")
            losses.append([part.sum().item() for part in terms.split(sizes)])
        best = stopping_losses(np.array(losses), folds).argmin(axis=0)
        outputs = torch.cat([logits[choice][k] for k, choice in enumerate(best)])
        chosen = [states[best[k]][k] for k in kept(folds)]
        return Learned(chosen, outputs, {"sphere": _SPHERES[best[-1]]}, [{"epoch": 1}])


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
        count, (width,) = blueprint.task.n_classes, blueprint.task.input_shape
        what = f"Fitting {count} covariances of {width} inputs"
        blueprint.require_memory(8 * 8 * count * width**2, what, "Choose another method.")

    def predictor(self, task: Task, state: State | None) -> Predictor:
        return VectorPredictor(with_state(Classes(self.least_rows), state), self.read)
