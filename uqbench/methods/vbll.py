"""Harrison et al. (2024), Variational Bayesian Last Layers: the discriminative classifier.

Each class's weights have a Gaussian posterior N(m_k, S_k), and each logit has noise v_k, so for the
features h, logit k is N(m_k h, h S_k h + v_k). Training maximises a closed-form lower bound, and
prediction samples the logits.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.method import Blueprint, Predictor
from uqbench.core.network import Network
from uqbench.core.options import Many
from uqbench.core.prediction import Prediction, SampleScore
from uqbench.core.priors import Initialisation, LastLayerPrior
from uqbench.core.stage import Batch, Progress, Stage
from uqbench.maths.dirichlet import gather_labels
from uqbench.maths.gaussians import gaussian_kl
from uqbench.maths.laplace.logits import RotatedGaussian
from uqbench.maths.precision import as_float64
from uqbench.maths.sampling import chunk_draws, normal_draws
from uqbench.methods.single_stage import SingleStage

Covariance = Literal["diagonal", "dense"]
_NARROW_LOG_STD = -2.0


def kl_from_prior(
    means: Tensor, log_diagonal: Tensor, lower: Tensor | None, prior_variance: float
) -> Tensor:
    """Return the KL of the weights' posterior from N(0, prior_variance I), up to a constant.

    The Cholesky factor of the posterior's covariance has the diagonal exp(log_diagonal), and below
    it the entries of `lower`.
    """
    trace = (2 * log_diagonal).exp().sum()
    if lower is not None:
        trace = trace + lower.tril(-1).square().sum()
    return gaussian_kl(means, trace, 2 * log_diagonal.sum(), prior_variance)


class DiscriminativeHead(nn.Module):
    """A linear layer with a Gaussian posterior over each class's weights, and noisy logits."""

    def __init__(self, width: int, task: Task, options: "DiscriminativeStage") -> None:
        super().__init__()
        n_classes = task.n_classes
        self.means = nn.Parameter(math.sqrt(2 / width) * torch.randn(n_classes, width))
        self.log_diagonal = nn.Parameter(1e-3 * torch.randn(n_classes, width) - math.log(width))
        self.log_noise_std = nn.Parameter(torch.randn(n_classes) - 1)
        if options.start == "narrow":  # unequal noise biases the classes until it has shrunk
            nn.init.constant_(self.log_noise_std, _NARROW_LOG_STD)
        self.lower = None
        if options.covariance == "dense":
            self.lower = nn.Parameter(1e-3 * torch.randn(n_classes, width, width) / width)
        self.prior = options.prior
        self.n_train = task.n_train

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits' means and variances, each [N, C]."""
        if self.lower is None:
            variances = features.square() @ (2 * self.log_diagonal).exp().T
        else:
            roots = self.lower.tril(-1) + self.log_diagonal.exp().diag_embed()
            variances = (features @ roots).square().sum(2).T
        return features @ self.means.T, variances + (2 * self.log_noise_std).exp()

    def penalty(self) -> Tensor:
        """Return the weights' KL from their prior less the noise's log prior, per example."""
        prior_variance = 2 * self.prior.scale / self.means.shape[1]
        kl = kl_from_prior(self.means, self.log_diagonal, self.lower, prior_variance)
        return (kl - self.prior.log_wishart(2 * self.log_noise_std)) / self.n_train


@dataclass(frozen=True, kw_only=True)
class DiscriminativeStage(Stage):
    """Training of the encoder and a `DiscriminativeHead` by the evidence lower bound."""

    prior: LastLayerPrior
    covariance: Covariance
    start: Initialisation = "random"

    def build(self, network: Network, task: Task) -> Network:
        network.head = DiscriminativeHead(network.width, task, self)
        return network

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, Tensor]:
        means, variances = network(batch.inputs)
        # By Jensen's inequality, this is at most the expected log-softmax of the label.
        bound = gather_labels(means, batch.labels) - (means + variances / 2).logsumexp(1)
        return network.head.penalty() - bound.mean(), means

    def undecayed(self, network: Network) -> Iterable[nn.Parameter]:
        return network.head.parameters()  # they have their priors


class VBLLPredictor(Predictor):
    """The mean probability over logits that are sampled with fixed, saved draws."""

    def __init__(self, network: Network, samples: int) -> None:
        super().__init__()
        self.network = network
        self.draws = nn.Buffer(normal_draws(samples, len(network.head.means)))

    def forward(self, inputs: Tensor) -> Prediction:
        means, variances = map(as_float64, self.network(inputs))
        gaussian = RotatedGaussian(means, variances, rotation=None)
        return Prediction.from_samples(map(gaussian.sample, chunk_draws(self.draws, means)))


@dataclass(frozen=True, kw_only=True)
class VBLL(SingleStage):
    """A network with a Bayesian last layer, learned during training."""

    stage_type = DiscriminativeStage

    ood_score: SampleScore
    prior: LastLayerPrior
    covariance: Covariance
    samples: Many
    start: Initialisation = "random"

    def check(self, blueprint: Blueprint) -> None:
        if self.covariance == "dense":
            n_weights = blueprint.task.n_classes * blueprint.network().width ** 2
            n_bytes = 8 * 4 * n_weights  # with their gradients, two moments, and temporaries
            blueprint.require_memory(
                n_bytes, "A dense VBLL head", "Set method.covariance=diagonal."
            )

    def predictor(self, network: Network) -> Predictor:
        return VBLLPredictor(network, self.samples)
