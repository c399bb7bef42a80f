"""Harrison et al. (2024), Variational Bayesian Last Layers, for regression.

The last weights have a Gaussian posterior N(w, S), and the noise is learned, so the prediction is
N(w h, h S h + noise). Training maximises a closed-form lower bound. Unlike the authors' code, the
noise starts at 1 and not at random.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.forecast import DecomposedScore, Forecast
from uqbench.core.likelihoods import normal_nll
from uqbench.core.network import Network
from uqbench.core.priors import LastLayerPrior
from uqbench.core.regression import RegressionMethod
from uqbench.core.stage import Batch, Progress, Stage
from uqbench.methods.single_stage import SingleStage
from uqbench.methods.vbll import Covariance, kl_from_prior

# The log noise is this multiple of its parameter, or it would take thousands of steps to fall.
_NOISE_LR_FACTOR = 5.0


class BayesianHead(nn.Module):
    """A linear output with the posterior N(w, S) over its weights, and a learned noise."""

    def __init__(self, width: int, n_train: int, options: "BayesianStage") -> None:
        super().__init__()
        self.means = nn.Parameter(math.sqrt(2 / width) * torch.randn(width))
        self.log_diagonal = nn.Parameter(torch.full((width,), -math.log(width)))
        self.lower = None  # with `log_diagonal`, the Cholesky factor of S
        if options.covariance == "dense":
            self.lower = nn.Parameter(torch.zeros(width, width))
        self.slow_log_noise = nn.Parameter(torch.zeros(1))
        self.prior = options.prior
        self.n_train = n_train

    @property
    def log_noise(self) -> Tensor:
        """The logarithm of the noise's variance."""
        return 2 * _NOISE_LR_FACTOR * self.slow_log_noise

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output's mean and variance [N], without the noise."""
        scaled = features * self.log_diagonal.exp()
        if self.lower is not None:
            scaled = scaled + features @ self.lower.tril(-1)
        return features @ self.means, scaled.square().sum(1)

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """Return the negative evidence lower bound, per example."""
        mean, variance = self(features)
        noise = self.log_noise.exp()
        prior_variance = self.prior.scale / len(self.means)
        kl = kl_from_prior(self.means, self.log_diagonal, self.lower, prior_variance)
        penalty = (kl - self.prior.log_wishart(self.log_noise)) / self.n_train
        return (normal_nll(mean, noise, targets) + variance / (2 * noise)).mean() + penalty

    def predict(self, features: Tensor) -> Forecast:
        mean, variance = self(features)
        return Forecast.from_gaussians(mean[:, None], self.log_noise.exp(), variance[:, None])


@dataclass(frozen=True, kw_only=True)
class BayesianStage(Stage):
    """Training of the encoder and a `BayesianHead` by the evidence lower bound."""

    prior: LastLayerPrior
    covariance: Covariance

    def build(self, network: Network, task: Task) -> Network:
        network.head = BayesianHead(network.width, task.n_train, self)
        return network

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, None]:
        head = network.head
        features = network.encoder(batch.inputs)
        if network.training:
            return head.loss(features, batch.labels), None
        mean, variance = head(features)  # training stops by the true NLL
        return normal_nll(mean, variance + head.log_noise.exp(), batch.labels).mean(), None

    def undecayed(self, network: Network) -> Iterable[nn.Parameter]:
        return network.head.parameters()  # they have their priors


@dataclass(frozen=True, kw_only=True)
class VBLL(RegressionMethod, SingleStage):
    """A network with a Bayesian last layer, learned during training."""

    stage_type = BayesianStage

    ood_score: DecomposedScore
    prior: LastLayerPrior
    covariance: Covariance
