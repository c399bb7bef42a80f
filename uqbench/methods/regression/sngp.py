"""SNGP (Liu et al., 2020): a bounded encoder, and Bayesian linear regression on random features.

The weights are trained by squared error. One pass then gives the variance, under a noise that is
fitted to the validation errors.
"""

import math
from dataclasses import dataclass

from torch import Tensor

from uqbench.core.data import Task
from uqbench.core.fitting import warn_of_unbounded_layers
from uqbench.core.forecast import DecomposedScore, Forecast
from uqbench.core.method import Blueprint, Context, Predictor
from uqbench.core.network import Network
from uqbench.core.options import Positive, Size
from uqbench.core.regression import MeanStage, RegressionMethod, note_noise, residual_variance
from uqbench.maths.linear_posterior import LinearPosterior
from uqbench.maths.spectral import bound_spectral_norms
from uqbench.methods.sngp import RandomFeatureHead, require_memory_for_precision

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True, kw_only=True)
class RandomFeatureMeanStage(MeanStage):
    """Training of a spectrally bounded encoder and a `RandomFeatureHead`, by squared error."""

    coefficient: float
    random_features: int
    length_scale: float

    def build(self, network: Network, task: Task) -> Network:
        length_scale = self.length_scale * math.sqrt(network.width)
        network.head = RandomFeatureHead(network.width, 1, self.random_features, length_scale)
        bound_spectral_norms(network.encoder, self.coefficient, task.input_shape)
        return network


class SNGPRegressor(Predictor):
    """The trained mean, with the variance of Bayesian linear regression on its random features."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.posterior = LinearPosterior()

    def fit(self, features: Tensor, noise: float, ridge: float) -> None:
        """Fit the posterior to the training features, given the noise's variance and the prior."""
        self.posterior.fit(map(self.network.head.expand, features.split(_ROWS_AT_ONCE)), noise)
        self.posterior.prior.fill_(ridge)

    def forward(self, inputs: Tensor) -> Forecast:
        phi = self.network.head.expand(self.network.encoder(inputs))
        means = self.network.head.output(phi)
        return Forecast.from_gaussians(means, self.posterior.noise, self.posterior(phi))


@dataclass(frozen=True, kw_only=True)
class SNGP(RegressionMethod):
    """A smoothed network whose last layer approximates a Gaussian process."""

    ood_score: DecomposedScore
    coefficient: Positive
    random_features: Size
    length_scale: Positive
    ridge: Positive

    def check(self, blueprint: Blueprint) -> None:
        require_memory_for_precision(blueprint, self.random_features)

    def fit(self, ctx: Context) -> Predictor:
        trained = ctx.train(self.shared_with(RandomFeatureMeanStage))
        predictor = SNGPRegressor(trained.network())
        noise = residual_variance(ctx, trained)
        predictor.fit(trained.features("train").inputs, noise, self.ridge)
        note_noise(ctx, noise)
        warn_of_unbounded_layers(ctx, predictor.network)
        return predictor

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return SNGPRegressor(blueprint.network(self.shared_with(RandomFeatureMeanStage)))
