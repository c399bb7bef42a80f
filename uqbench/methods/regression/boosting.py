"""Gradient-boosted trees (Friedman, 2001) for the mean, and further ones for the noise around it.

The second forest fits the squared training errors with a gamma loss, which is a Gaussian's NLL in
its variance. Trees err less on their training rows, so the validation split sets its level.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast, SpreadScore
from uqbench.core.learner import Examples, Learned
from uqbench.core.likelihoods import LEAST_VARIANCE
from uqbench.core.method import Blueprint, Context, Predictor
from uqbench.core.regression import RegressionMethod, for_noise
from uqbench.maths.trees import Forest
from uqbench.methods import boosting

_NOISE_LEAVES, _NOISE_LEAF_SIZE = 4, 30  # squared errors are noisy, so these trees stay small
_FLOOR = 1e-3  # of the mean squared error, since the gamma loss cannot take a zero


@dataclass(frozen=True, kw_only=True)
class MeanAndNoise(boosting.Trees):
    def learn(self, train: Examples, val: Examples, task: Task, seed: int) -> Learned:
        from sklearn.ensemble import HistGradientBoostingRegressor as Regressor

        mean = self.grown(Regressor(), train, val, seed)
        squares = [_squared_errors(mean, own) if len(own.labels) else own for own in (train, val)]
        relative = [
            own._replace(labels=own.labels / own.labels.mean()) if len(own.labels) else own
            for own in squares
        ]
        small = replace(self, leaves=_NOISE_LEAVES, leaf_size=max(self.leaf_size, _NOISE_LEAF_SIZE))
        noise = small.grown(Regressor(loss="gamma"), relative[0], relative[1], seed)
        held_out = squares[1] if len(val.labels) else squares[0]
        level = np.mean(held_out.labels / np.exp(_sums(noise, held_out)))
        noise.state["offsets"] += float(np.log(level))
        state = {
            f"{name}.{key}": own
            for name, part in (("mean", mean), ("noise", noise))
            for key, own in part.state.items()
        }
        return Learned(state, mean.found | {"noise_rounds": noise.found["rounds"]}, mean.history)


def _sums(trees: Learned, examples: Examples) -> np.ndarray:
    return Forest(trees.state).sums(torch.from_numpy(examples.inputs))[:, 0].numpy()


def _squared_errors(mean: Learned, examples: Examples) -> Examples:
    squares = np.square(examples.labels - _sums(mean, examples), dtype=np.float64)
    return Examples(examples.inputs, squares + _FLOOR * squares.mean() + LEAST_VARIANCE)


class Forests(Predictor):
    def __init__(self, state: dict[str, Tensor] | None = None) -> None:
        super().__init__()
        self.mean, self.noise = (
            Forest(
                state
                and {
                    key.partition(".")[2]: own for key, own in state.items() if key.startswith(name)
                }
            )
            for name in ("mean", "noise")
        )

    def forward(self, inputs: Tensor) -> Forecast:
        return Forecast.from_gaussians(self.mean.sums(inputs), self.noise.sums(inputs).exp())


@dataclass(frozen=True, kw_only=True)
class Boosting(RegressionMethod, boosting.Boosting):
    """Gradient-boosted decision trees for the mean and for the noise, with no network."""

    ood_score: SpreadScore  # type: ignore[assignment]

    def fit(self, ctx: Context) -> Predictor:
        for_noise(ctx)
        return Forests(ctx.learn(self.shared_with(MeanAndNoise)))

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return Forests()
