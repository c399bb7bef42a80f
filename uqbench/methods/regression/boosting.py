"""Gradient-boosted trees (Friedman, 2001) for the mean, and further ones for the noise around it.

The mean is a sum of trees, or a product of single splits if that errs less on the validation split
by a standard error. A product suits amounts and counts, whose effects multiply, and whose zeros a
sum can only blur.

The noise's forest fits the absolute training errors, since squares let a few rows decide it. Trees
err less on their training rows, so the validation split sets its level.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast, SpreadScore
from uqbench.core.learner import Examples, Learned, Learner, State, kept
from uqbench.core.likelihoods import LEAST_VARIANCE
from uqbench.core.method import Context, Predictor
from uqbench.core.regression import RegressionMethod, for_noise
from uqbench.core.splitting import Fold
from uqbench.maths.trees import Forest
from uqbench.methods import boosting
from uqbench.methods.learners import LearnerMethod

_NOISE_LEAVES, _NOISE_LEAF_SIZE = 4, 30  # errors are noisy, so these trees stay small
_FLOOR = 1e-3  # of the mean squared error, so that no region is left without noise
_FACTOR_LEAF_SIZE = 2  # the largest amounts are few, and make most of the error
_FACTOR_L2 = 0.3  # bounds the step of a leaf whose mean is nearly zero


@dataclass(frozen=True, kw_only=True)
class MeanAndNoise(boosting.Trees):
    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        inputs, targets = examples
        scored = np.concatenate([fold.scored for fold in folds])
        mean = self.grown({"objective": "l2"}, inputs, [targets] * len(folds), folds, seed)
        means, span = [mean.sums(k, inputs)[:, 0] for k in range(len(folds))], {}
        low, high = targets.min(), targets.max()
        if all((targets[rows] > low).any() for rows in (scored, *(fold.train for fold in folds))):
            product = self._product(inputs, targets - low, folds, seed)
            sums = (product.sums(k, inputs)[:, 0] for k in range(len(folds)))
            products = [np.minimum(low + np.exp(logs), high) for logs in sums]
            errors = [abs(_scored(each, folds) - targets[scored]) for each in (means, products)]
            gains = errors[0] - errors[1]
            if gains.mean() > gains.std() / len(gains) ** 0.5:
                mean, means, span = product, products, {"span": torch.tensor([low, high])}

        unseen = _scored(means, folds)
        for predicted in means:  # errors out of fold show the noise best
            predicted[scored] = unseen
        sizes = [_error_sizes(targets - predicted) for predicted in means]
        small = replace(self, leaves=_NOISE_LEAVES, leaf_size=max(self.leaf_size, _NOISE_LEAF_SIZE))
        # The gamma loss takes steps without bound where the errors are nearly zero.
        relative = [_relative(each, fold) for each, fold in zip(sizes, folds, strict=True)]
        noise = small.grown({"objective": "poisson"}, inputs, relative, folds, seed)
        shapes = [np.exp(2 * noise.sums(k, inputs)[:, 0]) for k in range(len(folds))]
        ratios = [size**2 / shape for size, shape in zip(sizes, shapes, strict=True)]
        level = np.mean(_scored(ratios, folds) if len(scored) else ratios[0])

        states = []
        for k in kept(folds):
            variance = noise.state(k)  # its sums become log variances
            variance["values"] *= 2
            variance["offsets"] += np.log(level)
            parts = {"mean": mean.state(k) | span, "noise": variance}
            states.append({f"{n}.{key}": v for n, part in parts.items() for key, v in part.items()})
        outputs = np.column_stack([unseen, level * _scored(shapes, folds)])
        found = {
            "rounds": mean.rounds[-1],
            "noise_rounds": noise.rounds[-1],
            "multiplies": bool(span),
        }
        return Learned(states, torch.from_numpy(outputs), found, mean.history("val_loss"))

    def _product(
        self, inputs: np.ndarray, amounts: np.ndarray, folds: Sequence[Fold], seed: int
    ) -> boosting.Grown:
        stumps = replace(
            self, leaves=2, leaf_size=_FACTOR_LEAF_SIZE, column_share=1.0, l2=_FACTOR_L2
        )
        objective = {"objective": "poisson", "poisson_max_delta_step": 1e-6, "metric": "l1"}
        return stumps.grown(objective, inputs, [amounts] * len(folds), folds, seed)


def _scored(values: Sequence[np.ndarray], folds: Sequence[Fold]) -> np.ndarray:
    """Each fold has values for all rows, of which its scored ones count."""
    return np.concatenate([each[fold.scored] for each, fold in zip(values, folds, strict=True)])


def _error_sizes(errors: np.ndarray) -> np.ndarray:
    return np.sqrt(errors**2 + _FLOOR * np.mean(errors**2) + LEAST_VARIANCE)


def _relative(sizes: np.ndarray, fold: Fold) -> np.ndarray:
    """With a mean of 1 over the training rows, and over the others."""
    relative = sizes / sizes[fold.train].mean()
    if len(fold.scored):
        relative[fold.scored] /= relative[fold.scored].mean()
    return relative


class Mean(Forest):
    """With the `span` of the training targets, its trees multiply, and it stays within that."""

    def __init__(self, state: dict[str, Tensor] | None = None) -> None:
        super().__init__(state)
        self.span = nn.Buffer((state or {}).get("span", torch.empty(0)))

    def forward(self, inputs: Tensor) -> Tensor:
        sums = self.sums(inputs)
        return (self.span[0] + sums.exp()).minimum(self.span[1]) if len(self.span) else sums

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        state.setdefault(f"{prefix}span", self.span)  # an older run has none
        super()._load_from_state_dict(state, prefix, *rest)


class Forests(Predictor):
    def __init__(self, state: dict[str, Tensor] | None = None) -> None:
        super().__init__()

        def part(name: str) -> dict[str, Tensor] | None:
            return state and {
                key.partition(".")[2]: own for key, own in state.items() if key.startswith(name)
            }

        self.mean, self.noise = Mean(part("mean")), Forest(part("noise"))

    def forward(self, inputs: Tensor) -> Forecast:
        return Forecast.from_gaussians(self.mean(inputs), self.noise.sums(inputs).exp())


@dataclass(frozen=True, kw_only=True)
class Boosting(RegressionMethod, boosting.Boosting):
    """Gradient-boosted decision trees for the mean and for the noise, with no network."""

    ood_score: SpreadScore  # type: ignore[assignment]

    @property
    def learner(self) -> Learner:
        return self.shared_with(MeanAndNoise)

    def predictor(self, task: Task, state: State | None) -> Predictor:
        return Forests(state)

    read = LearnerMethod.read

    def fit(self, ctx: Context) -> Predictor:
        for_noise(ctx)
        return Forests(ctx.learn(self.learner).states[0])
