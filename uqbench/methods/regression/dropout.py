"""Gal and Ghahramani (2016): train by squared error with dropout, and keep it on to predict.

Each pass gives a mean, and all share one noise, which maximises the mixture's validation
likelihood. The passes' spread alone is no predictive variance.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast, SplitScore
from uqbench.core.likelihoods import LEAST_VARIANCE, normal_nll
from uqbench.core.method import Blueprint, Context, Predictor
from uqbench.core.network import Network
from uqbench.core.options import Fraction, Many
from uqbench.core.regression import MeanStage, RegressionMethod, noise_split, note_noise
from uqbench.maths.precision import precise
from uqbench.maths.search import minimise
from uqbench.methods.dropout import DropoutPredictor, DropoutStage

_MOST_NOISE = 10.0


@dataclass(frozen=True, kw_only=True)
class MaskedMeanStage(MeanStage):
    rate: float

    def build(self, network: Network, task: Task) -> Network:
        return DropoutStage(rate=self.rate).build(super().build(network, task), task)


class NoisyPasses(DropoutPredictor):
    def __init__(self, network: Network, samples: int) -> None:
        super().__init__(network, samples)
        self.noise = nn.Buffer(torch.ones((), dtype=torch.float64))

    def forward(self, inputs: Tensor) -> Forecast:
        means = self.passes(inputs)[:, :, 0].T
        return Forecast.from_gaussians(means, self.noise, torch.zeros_like(means))


@dataclass(frozen=True, kw_only=True)
class Dropout(RegressionMethod):
    """Averages the predictions of one network with random units switched off."""

    ood_score: SplitScore
    rate: Fraction
    samples: Many

    @torch.no_grad()
    def _fit_noise(self, ctx: Context, predictor: NoisyPasses) -> None:
        pairs = [(predictor.passes(x)[:, :, 0].T, y) for x, y in ctx.batches(noise_split(ctx))]
        means, targets = (precise(torch.cat(parts)) for parts in zip(*pairs, strict=True))

        def loss(noise: float) -> float:
            each = -normal_nll(means, means.new_tensor(noise), targets[:, None])
            return -each.logsumexp(1).mean().item()

        predictor.noise.fill_(noise := minimise(loss, LEAST_VARIANCE, _MOST_NOISE))
        note_noise(ctx, noise)

    def fit(self, ctx: Context) -> Predictor:
        predictor = NoisyPasses(ctx.train(MaskedMeanStage(rate=self.rate)).network(), self.samples)
        self._fit_noise(ctx, predictor)
        return predictor

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return NoisyPasses(blueprint.network(MaskedMeanStage(rate=self.rate)), self.samples)
