"""Harrison et al. (2024), Variational Bayesian Last Layers: the generative classifier.

Features of class k follow N(mu_k, diag v), with a Gaussian posterior N(m_k, diag S_k) over each
mean. Encoder and head maximise a lower bound on the likelihood, and Bayes' rule gives the classes.

Unlike the authors' code, it has class priors, a density score (the softmax alone grows more certain
far from the data), and by default a start that short training can recover from.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.method import Blueprint
from uqbench.core.network import Network, has_weights
from uqbench.core.options import Positive
from uqbench.core.prediction import Prediction, ProbabilityScore
from uqbench.core.priors import Initialisation, LastLayerPrior
from uqbench.core.stage import Batch, Progress, Stage
from uqbench.maths.gaussians import gaussian_kl
from uqbench.maths.precision import as_float64
from uqbench.methods.single_stage import SingleStage

_NARROW_LOG_STD = -3.0
# The initial standard deviation of the noise under `noise=auto`. An encoder draws its features in
# to fit a narrow start, but fixed features stay wide. Early stopping is for noisy data, and where
# classes overlap, a narrow start draws all features to one point. A pretrained encoder's many
# features are far from independent, so a narrower start would count the same evidence many times.
_NOISE_WITH_ENCODER = 0.3
_NOISE_WITH_EARLY_STOPPING = 1.0
_NOISE_OF_FIXED_FEATURES = 2.0
_NOISE_OF_PRETRAINED_FEATURES = 4.0
_LOG_2_PI = math.log(2 * math.pi)


class GenerativeHead(nn.Module):
    """The density p(h, k) = pi_k N(h; m_k, diag(S_k + v)) of the features h and the class k."""

    def __init__(self, width: int, task: Task, noise: float, options: "GenerativeStage") -> None:
        super().__init__()
        shape = (task.n_classes, width)
        self.means = nn.Parameter(0.1 * torch.randn(shape))  # m
        if options.start == "random":
            log_std = torch.randn(shape)
            log_noise_std = torch.randn(width) + math.log(noise)
        else:
            log_std = torch.full(shape, _NARROW_LOG_STD)
            torch.randn(width)  # unused, but a seed's later draws depend on it
            log_noise_std = torch.full((width,), math.log(noise))
        self.log_std = nn.Parameter(log_std)  # log sqrt(S)
        self.log_noise_std = nn.Parameter(log_noise_std)  # log sqrt(v)
        if options.class_priors:
            counts = torch.tensor(task.class_counts)
        else:
            counts = torch.tensor([1] * task.n_classes)
        self.log_class_priors = nn.Buffer((counts / counts.sum()).log())  # log pi
        self.prior = options.prior
        self.n_train = task.n_train

    def forward(self, features: Tensor) -> Tensor:
        """Return log p(h, k) [N, C], with the means integrated out."""
        log_variances = as_float64(2 * self.log_std).logaddexp(as_float64(2 * self.log_noise_std))
        # Expanding (h - m)^2 avoids an [N, C, D] tensor, but needs float64.
        features = as_float64(features)
        means = as_float64(self.means)
        precisions = (-log_variances).exp()
        constant = (means * means * precisions + log_variances + _LOG_2_PI).sum(1)
        with_linear_term = torch.addmm(constant, features, (means * precisions).T, alpha=-2)
        twice_nll = with_linear_term.addmm(features * features, precisions.T)
        return as_float64(self.log_class_priors) - twice_nll / 2

    def predict(self, features: Tensor) -> Prediction:
        log_joint = self(features)
        return Prediction.from_log_probs(log_joint).with_scores(
            neg_log_density=-log_joint.logsumexp(1)
        )

    def bound(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return a lower bound [N] on log p(y | h), and log p(h, k) [N, C].

        The bound is E[log pi_y N(h; mu_y, diag v)] - log p(h), over the posterior of the mean mu_y.
        """
        trace = (2 * (self.log_std - self.log_noise_std)).exp().sum(1)
        constant = self.log_class_priors - trace / 2 - (self.log_noise_std + _LOG_2_PI / 2).sum()
        offsets = features - self.means.index_select(0, labels)
        expected = constant[labels] - (offsets * offsets) @ (-2 * self.log_noise_std).exp() / 2
        log_joint = self(features)
        return as_float64(expected) - log_joint.logsumexp(1), log_joint

    def penalty(self) -> Tensor:
        """Return the means' KL from their prior less the noise's log prior, per example."""
        log_variances = 2 * self.log_std
        kl = gaussian_kl(
            self.means, log_variances.exp().sum(), log_variances.sum(), self.prior.scale
        )
        return as_float64(kl - self.prior.log_wishart(2 * self.log_noise_std)) / self.n_train


@dataclass(frozen=True, kw_only=True)
class GenerativeStage(Stage):
    """Training of the encoder and a `GenerativeHead` by the evidence lower bound."""

    prior: LastLayerPrior
    class_priors: bool
    start: Initialisation
    noise: float | Literal["auto"]

    def build(self, network: Network, task: Task) -> Network:
        if self.noise != "auto":
            noise = self.noise
        elif has_weights(network.encoder):
            noise = _NOISE_WITH_ENCODER
        else:
            noise = _NOISE_OF_FIXED_FEATURES
        network.head = GenerativeHead(network.width, task, noise, self)
        return network

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, Tensor]:
        bound, log_joint = network.head.bound(network.encoder(batch.inputs), batch.labels)
        return network.head.penalty() - bound.mean(), log_joint

    def undecayed(self, network: Network) -> Iterable[nn.Parameter]:
        return network.head.parameters()  # they have their priors


@dataclass(frozen=True, kw_only=True)
class GVBLL(SingleStage):
    """A network whose last layer is a Bayesian density of each class's features."""

    stage_type: ClassVar[type[GenerativeStage]] = GenerativeStage

    ood_score: Literal["neg_log_density", ProbabilityScore]
    prior: LastLayerPrior
    class_priors: bool
    start: Initialisation
    noise: Positive | Literal["auto"]

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_examples(1, f"method={self.name}")

    def stage(self, blueprint: Blueprint) -> Stage:
        stage = self.shared_with(self.stage_type)
        if self.noise != "auto":
            return stage
        if blueprint.backbone.has_stem and not blueprint.has_encoder:
            return replace(stage, noise=_NOISE_OF_PRETRAINED_FEATURES)
        if blueprint.stops_early and blueprint.has_encoder:
            return replace(stage, noise=_NOISE_WITH_EARLY_STOPPING)
        return stage
