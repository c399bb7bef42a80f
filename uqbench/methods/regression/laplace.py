"""Laplace Redux (Daxberger et al., 2021), over the last layer of a network for the mean.

For the features h and the network's output f, the prediction is N(f, h H^-1 h + noise), where
H = sum h h^T / noise + prior I sums over the training features. The noise is fitted to the
validation errors first, and the prior after it, since the evidence can overstate the noise.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from uqbench.core.fitting import warn_if_at_edge
from uqbench.core.forecast import DecomposedScore, Forecast
from uqbench.core.likelihoods import normal_nll
from uqbench.core.method import Blueprint, Context, Predictor, Trained
from uqbench.core.network import Network
from uqbench.core.options import Positive
from uqbench.core.regression import MeanStage, RegressionMethod, note_noise, residual_variance
from uqbench.maths.linear_posterior import LinearPosterior
from uqbench.maths.precision import as_float64
from uqbench.maths.search import minimise

_PRECISION_RANGE = (1e-4, 1e6)
_ROWS_AT_ONCE = 4096


class LastLayer(Predictor):
    """The trained mean, with the variance that the posterior of its linear head gives it."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.posterior = LinearPosterior()

    def fit(self, features: Tensor, noise: float) -> None:
        """Fit the posterior to the training features, given the variance of the noise."""
        self.posterior.fit(map(_with_bias, features.split(_ROWS_AT_ONCE)), noise)

    def log_evidence(self, prior: float) -> float:
        """Return the log marginal likelihood under this prior precision, up to a constant."""
        weights = torch.cat([self.network.head.weight[0], self.network.head.bias])
        return self.posterior.log_evidence(weights, prior)

    def nll(self, features: Tensor, targets: Tensor, prior: float) -> float:
        """Return the mean NLL of the targets under this prior precision."""
        variances = self.posterior(_with_bias(features), prior) + self.posterior.noise
        means = as_float64(self.network.head(features))
        return normal_nll(means, variances, as_float64(targets)[:, None]).mean().item()

    def forward(self, inputs: Tensor) -> Forecast:
        features = self.network.encoder(inputs)
        variance = self.posterior(_with_bias(features))
        return Forecast.from_gaussians(self.network.head(features), self.posterior.noise, variance)


@dataclass(frozen=True, kw_only=True)
class Laplace(RegressionMethod):
    """A network for the mean, with a Gaussian over its last layer that is fitted after training."""

    ood_score: DecomposedScore
    prior_precision: Positive | Literal["marglik", "val_nll"]

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_covariances(1)
        if self.prior_precision == "val_nll":
            blueprint.require_validation("method.prior_precision=val_nll")

    def fit(self, ctx: Context) -> Predictor:
        trained = ctx.train(MeanStage())
        predictor = LastLayer(trained.network())
        noise = residual_variance(ctx, trained)
        predictor.fit(trained.features("train").inputs, noise)
        prior = self._choose_prior_precision(predictor, trained)
        predictor.posterior.prior.fill_(prior)
        ctx.note(prior_precision=prior)
        note_noise(ctx, noise)
        if self.prior_precision == "marglik":
            warn_if_at_edge(ctx, "prior precision", prior, _PRECISION_RANGE, "Set it to a number.")
        return predictor

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return LastLayer(blueprint.network(MeanStage()))

    @torch.no_grad()
    def _choose_prior_precision(self, predictor: LastLayer, trained: Trained) -> float:
        if self.prior_precision == "marglik":
            return minimise(lambda prior: -predictor.log_evidence(prior), *_PRECISION_RANGE)
        if self.prior_precision == "val_nll":
            val = trained.features("val")
            return minimise(lambda prior: predictor.nll(*val, prior), *_PRECISION_RANGE)
        return float(self.prior_precision)


def _with_bias(features: Tensor) -> Tensor:
    """Append the constant input 1 of the bias."""
    return pad(features, (0, 1), value=1)
