"""Daxberger et al. (2021), over the last layer of a network that is trained by squared error.

The prediction is N(f, h H^-1 h + noise), with H = sum h h^T / noise + prior I. The noise is fitted
to the validation errors first, and the prior after it, since the evidence can overstate the noise.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from uqbench.core.fitting import warn_if_at_edge
from uqbench.core.forecast import Forecast, SplitScore
from uqbench.core.likelihoods import normal_nll
from uqbench.core.method import Blueprint, Context, Predictor, Trained
from uqbench.core.network import Network
from uqbench.core.options import Positive
from uqbench.core.regression import MeanStage, RegressionMethod, note_noise, residual_variance
from uqbench.maths.linear_posterior import LinearPosterior
from uqbench.maths.precision import precise
from uqbench.maths.search import minimise

PRECISIONS = (1e-4, 1e6)
_ROWS_AT_ONCE = 4096


class LastLayer(Predictor):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.posterior = network, LinearPosterior()

    def fit(self, features: Tensor, noise: float) -> None:
        self.posterior.fit(map(_with_bias, features.split(_ROWS_AT_ONCE)), noise)

    def log_evidence(self, prior: float) -> float:
        weights = torch.cat([self.network.head.weight[0], self.network.head.bias])
        return self.posterior.log_evidence(weights, prior)

    def nll(self, features: Tensor, targets: Tensor, prior: float) -> float:
        variances = self.posterior(_with_bias(features), prior) + self.posterior.noise
        means = precise(self.network.head(features))
        return normal_nll(means, variances, precise(targets)[:, None]).mean().item()

    def forward(self, inputs: Tensor) -> Forecast:
        features = self.network.encoder(inputs)
        doubt = self.posterior(_with_bias(features))
        return Forecast.from_gaussians(self.network.head(features), self.posterior.noise, doubt)


@dataclass(frozen=True, kw_only=True)
class Laplace(RegressionMethod):
    """A network for the mean, with a Gaussian over its last layer that is fitted after training."""

    ood_score: SplitScore
    prior_precision: Positive | Literal["marglik", "val_nll"]

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_covariances(1)
        if self.prior_precision == "val_nll":
            blueprint.require_validation("method.prior_precision=val_nll")

    def fit(self, ctx: Context) -> Predictor:
        trained = ctx.train(MeanStage())
        predictor, noise = LastLayer(trained.network()), residual_variance(ctx, trained)
        predictor.fit(trained.features("train").inputs, noise)
        predictor.posterior.prior.fill_(prior := self._prior(predictor, trained))
        ctx.note(prior_precision=prior)
        note_noise(ctx, noise)
        if self.prior_precision == "marglik":
            warn_if_at_edge(ctx, "prior precision", prior, PRECISIONS, "Set it to a number.")
        return predictor

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return LastLayer(blueprint.network(MeanStage()))

    @torch.no_grad()
    def _prior(self, predictor: LastLayer, trained: Trained) -> float:
        if self.prior_precision == "marglik":
            return minimise(lambda prior: -predictor.log_evidence(prior), *PRECISIONS)
        if self.prior_precision == "val_nll":
            val = trained.features("val")
            return minimise(lambda prior: predictor.nll(*val, prior), *PRECISIONS)
        return float(self.prior_precision)


def _with_bias(features: Tensor) -> Tensor:
    return pad(features, (0, 1), value=1)
