"""MC dropout (Gal and Ghahramani, 2016): train by squared error, and keep dropout on to predict.

Each pass gives a mean, and all share one noise, which maximises the mixture's validation
likelihood. The passes' spread alone is no predictive variance.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.forecast import DecomposedScore, Forecast
from uqbench.core.likelihoods import MIN_VARIANCE, normal_nll
from uqbench.core.method import Blueprint, Context, Predictor
from uqbench.core.network import Network
from uqbench.core.options import Fraction, Many
from uqbench.core.regression import MeanStage, RegressionMethod, noise_split, note_noise
from uqbench.core.stage import Batch
from uqbench.maths.precision import as_float64
from uqbench.maths.search import minimise
from uqbench.methods.dropout import DropoutPredictor, DropoutStage

_MAX_NOISE = 10.0  # a variance of the standardised target


@dataclass(frozen=True, kw_only=True)
class MaskedMeanStage(MeanStage):
    """Training by squared error, with dropout after each of the encoder's activations."""

    rate: float

    def build(self, network: Network, task: Task) -> Network:
        return DropoutStage(rate=self.rate).build(super().build(network, task), task)


class DropoutRegressor(DropoutPredictor):
    """A mixture with a Gaussian around each pass's mean, all of one variance."""

    def __init__(self, network: Network, samples: int) -> None:
        super().__init__(network, samples)
        self.noise = nn.Buffer(torch.ones((), dtype=torch.float64))

    def means(self, inputs: Tensor) -> Tensor:
        """Return each pass's mean [N, S]."""
        return self.passes(inputs)[:, :, 0].T

    @torch.no_grad()
    def fit_noise(self, batches: Iterable[Batch]) -> float:
        """Set the variance that maximises the likelihood of the batches, and return it."""
        pairs = [(self.means(batch.inputs), batch.labels) for batch in batches]
        means, targets = (as_float64(torch.cat(parts)) for parts in zip(*pairs, strict=True))

        def nll(noise: float) -> float:
            log_densities = -normal_nll(means, means.new_tensor(noise), targets[:, None])
            return -log_densities.logsumexp(1).mean().item()

        noise = minimise(nll, MIN_VARIANCE, _MAX_NOISE)
        self.noise.fill_(noise)
        return noise

    def forward(self, inputs: Tensor) -> Forecast:
        means = self.means(inputs)
        # The zeros give even a single pass an epistemic score.
        return Forecast.from_gaussians(means, self.noise, torch.zeros_like(means))


@dataclass(frozen=True, kw_only=True)
class Dropout(RegressionMethod):
    """The average of the predictions of one network with random units switched off."""

    ood_score: DecomposedScore
    rate: Fraction
    samples: Many

    def fit(self, ctx: Context) -> Predictor:
        network = ctx.train(MaskedMeanStage(rate=self.rate)).network()
        predictor = DropoutRegressor(network, self.samples)
        note_noise(ctx, predictor.fit_noise(ctx.batches(noise_split(ctx))))
        return predictor

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return DropoutRegressor(blueprint.network(MaskedMeanStage(rate=self.rate)), self.samples)
