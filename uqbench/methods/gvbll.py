"""Harrison et al. (2024), Variational Bayesian Last Layers: the generative classifier.

Features of class k follow N(mu_k, diag v), with a Gaussian posterior N(m_k, diag S_k) over each
mean. Encoder and head maximise a lower bound on the likelihood, and Bayes' rule gives the classes.

Unlike the authors' code, it has class priors, a density score (the softmax alone grows more certain
far from the data), and by default a start that short training can recover from.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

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
from uqbench.maths.precision import precise
from uqbench.methods.single_stage import SingleStage

_NARROW_LOG_STD = -3.0
_LOG_2_PI = math.log(2 * math.pi)


class GenerativeHead(nn.Module):
    def __init__(self, width: int, task: Task, noise: float, options: "GenerativeStage") -> None:
        super().__init__()
        classes, is_random = task.n_classes, options.start == "random"
        self.means = nn.Parameter(0.1 * torch.randn(classes, width))
        self.log_std = nn.Parameter(
            torch.randn(classes, width)
            if is_random
            else torch.full((classes, width), _NARROW_LOG_STD)
        )
        self.log_noise_std = nn.Parameter(is_random * torch.randn(width) + math.log(noise))
        counts = torch.tensor(task.class_counts if options.class_priors else [1] * classes)
        self.log_class_priors = nn.Buffer((counts / counts.sum()).log())
        self.prior, self.n_train = options.prior, task.n_train

    def forward(self, features: Tensor) -> Tensor:
        """log p(h, k) [N, C], with the means integrated out."""
        log_variances = precise(2 * self.log_std).logaddexp(precise(2 * self.log_noise_std))
        # Expanding the square needs float64, and avoids an [N, C, D] tensor.
        features, means, precisions = precise(features), precise(self.means), (-log_variances).exp()
        constant = (means * means * precisions + log_variances + _LOG_2_PI).sum(1)
        linear = torch.addmm(constant, features, (means * precisions).T, alpha=-2)
        return precise(self.log_class_priors) - linear.addmm(features * features, precisions.T) / 2

    def predict(self, features: Tensor) -> Prediction:
        log_joint = self(features)
        return Prediction.from_log_probs(log_joint).with_scores(
            neg_log_density=-log_joint.logsumexp(1)
        )

    def bound(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """A lower bound [N] on log p(y | h), and log p(h, k)."""
        trace = (2 * (self.log_std - self.log_noise_std)).exp().sum(1)
        constant = self.log_class_priors - trace / 2 - (self.log_noise_std + _LOG_2_PI / 2).sum()
        offsets = features - self.means.index_select(0, labels)
        expected = constant[labels] - (offsets * offsets) @ (-2 * self.log_noise_std).exp() / 2
        log_joint = self(features)
        return precise(expected) - log_joint.logsumexp(1), log_joint

    def penalty(self) -> Tensor:
        log_variances = 2 * self.log_std
        kl = gaussian_kl(
            self.means, log_variances.exp().sum(), log_variances.sum(), self.prior.scale
        )
        return precise(kl - self.prior.log_wishart(2 * self.log_noise_std)) / self.n_train


@dataclass(frozen=True, kw_only=True)
class GenerativeStage(Stage):
    prior: LastLayerPrior
    class_priors: bool
    start: Initialisation
    noise: float | Literal["auto"]

    def build(self, network: Network, task: Task) -> Network:
        # An encoder draws its features in to fit a narrow start, but fixed features stay wide.
        automatic = 0.3 if has_weights(network.encoder) else 2.0
        noise = automatic if self.noise == "auto" else self.noise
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

    ood_score: Literal["neg_log_density", ProbabilityScore]
    prior: LastLayerPrior
    class_priors: bool
    start: Initialisation
    noise: Positive | Literal["auto"]

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_examples(1, f"method={self.name}")

    def stage(self, blueprint: Blueprint) -> Stage:
        stage = self.shared_with(GenerativeStage)
        if self.noise == "auto" and blueprint.stops_early and blueprint.has_encoder:
            # Where classes overlap, a narrow start draws all features to one point.
            return replace(stage, noise=1.0)
        return stage
