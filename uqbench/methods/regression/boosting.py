"""Gradient-boosted trees (Friedman, 2001) for the mean, and further ones for the noise around it.

The mean is a sum of trees, or a product of single splits if that errs less on the validation split
by a standard error. A product suits amounts and counts, whose effects multiply, and whose zeros a
sum can only blur.

The noise's forest fits the absolute training errors, since squares let a few rows decide it. Trees
err less on their training rows, so the validation split sets its level.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast, SpreadScore
from uqbench.core.learner import Examples, Learned
from uqbench.core.likelihoods import LEAST_VARIANCE
from uqbench.core.method import Blueprint, Context, Predictor
from uqbench.core.regression import RegressionMethod, for_noise
from uqbench.maths.trees import Forest
from uqbench.methods import boosting

_NOISE_LEAVES, _NOISE_LEAF_SIZE = 4, 30  # errors are noisy, so these trees stay small
_FLOOR = 1e-3  # of the mean squared error, so that no region is left without noise
_FACTOR_LEAF_SIZE = 2  # the largest amounts are few, and make most of the error
_FACTOR_L2 = 0.3  # bounds the step of a leaf whose mean is nearly zero


@dataclass(frozen=True, kw_only=True)
class MeanAndNoise(boosting.Trees):
    def learn(self, train: Examples, val: Examples, task: Task, seed: int) -> Learned:
        mean = self.grown(_regressor("squared_error"), train, val, seed)
        if all((own.labels > train.labels.min()).any() for own in (train, val)):
            product = self._product(train, val, seed)
            gains = np.abs(_errors(mean, val)) - np.abs(_errors(product, val))
            mean = product if gains.mean() > gains.std() / len(gains) ** 0.5 else mean
        noise = self._noise(mean, train, val, seed)
        state = {
            f"{name}.{key}": own
            for name, part in (("mean", mean), ("noise", noise))
            for key, own in part.state.items()
        }
        found = {"noise_rounds": noise.found["rounds"], "multiplies": "span" in mean.state}
        return Learned(state, mean.found | found, mean.history)

    def _product(self, train: Examples, val: Examples, seed: int) -> Learned:
        low, high = train.labels.min(), train.labels.max()
        train, val = (own._replace(labels=(own.labels - low).clip(0)) for own in (train, val))
        stumps = replace(
            self, leaves=2, leaf_size=_FACTOR_LEAF_SIZE, column_share=1.0, l2=_FACTOR_L2
        )
        product = stumps.grown(_regressor("poisson"), train, val, seed)
        product.state["span"] = torch.tensor([low, high], dtype=torch.float32)
        return product

    def _noise(self, mean: Learned, train: Examples, val: Examples, seed: int) -> Learned:
        """Its sums are log variances."""
        sizes = [_error_sizes(mean, own) if len(own.labels) else own for own in (train, val)]
        relative = [
            own._replace(labels=own.labels / own.labels.mean()) if len(own.labels) else own
            for own in sizes
        ]
        small = replace(self, leaves=_NOISE_LEAVES, leaf_size=max(self.leaf_size, _NOISE_LEAF_SIZE))
        # The gamma loss takes steps without bound where the errors are nearly zero.
        noise = small.grown(_regressor("poisson"), relative[0], relative[1], seed)
        noise.state["values"] *= 2
        held_out = sizes[1] if len(val.labels) else sizes[0]
        shape = Forest(noise.state).sums(torch.from_numpy(held_out.inputs))[:, 0].exp().numpy()
        noise.state["offsets"] += float(np.log(np.mean(held_out.labels**2 / shape)))
        return noise


def _regressor(loss: str) -> Any:
    from sklearn.ensemble import HistGradientBoostingRegressor

    return HistGradientBoostingRegressor(loss=loss)


def _errors(mean: Learned, examples: Examples) -> np.ndarray:
    predicted = Mean(mean.state)(torch.from_numpy(examples.inputs))[:, 0].numpy()
    return np.subtract(examples.labels, predicted, dtype=np.float64)


def _error_sizes(mean: Learned, examples: Examples) -> Examples:
    squares = np.square(_errors(mean, examples))
    return Examples(examples.inputs, np.sqrt(squares + _FLOOR * squares.mean() + LEAST_VARIANCE))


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

    def fit(self, ctx: Context) -> Predictor:
        for_noise(ctx)
        return Forests(ctx.learn(self.shared_with(MeanAndNoise)))

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return Forests()
