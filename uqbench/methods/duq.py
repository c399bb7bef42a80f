"""van Amersfoort et al. (2020), Uncertainty Estimation Using a Single Deep Deterministic Network.

Each class has an embedding W_k h and a centroid, a moving average of its examples' embeddings. The
RBF kernel between them is trained by binary cross-entropy, with a two-sided gradient penalty.

Kernels are not probabilities, so NLL and ECE are of the kernels scaled to sum to one. Unlike the
paper, centroids move by the embeddings from before each step, which saves a forward pass.
"""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import one_hot

from uqbench.core.data import Task
from uqbench.core.network import Network
from uqbench.core.options import Fraction, NonNegative, Positive, Size
from uqbench.core.prediction import Prediction, ProbabilityScore
from uqbench.core.stage import Batch, Progress, Stage, Trainer
from uqbench.methods.single_stage import SingleStage

_INITIAL_COUNT = 13.0
_INITIAL_CENTROID_STD = 0.05


class KernelHead(nn.Module):
    """The kernels K_k = exp(-mean((W_k h - e_k)^2) / (2 length_scale^2)), with centroids e_k."""

    holds_class_means = True  # read by serve/shipping/training_rows.py

    def __init__(
        self, width: int, n_classes: int, embedding_size: int, length_scale: float
    ) -> None:
        super().__init__()
        self.embed = nn.Linear(width, n_classes * embedding_size, bias=False)
        nn.init.normal_(self.embed.weight, std=(2 / (n_classes * width)) ** 0.5)
        self.counts = nn.Buffer(torch.full((n_classes, 1), _INITIAL_COUNT))
        self.centroids: Tensor = nn.Buffer(
            _INITIAL_CENTROID_STD * torch.randn(n_classes, embedding_size)
        )
        self.length_scale = length_scale

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log kernels [N, C] and the embeddings [N, C, E]."""
        embeddings = self.embed(features).unflatten(1, self.centroids.shape)
        distances = (embeddings - self.centroids).square().mean(2)
        return -distances / (2 * self.length_scale**2), embeddings

    def predict(self, features: Tensor) -> Prediction:
        log_kernels, _ = self(features)
        return Prediction.from_log_probs(log_kernels).with_scores(
            neg_log_kernel=-log_kernels.amax(1)
        )

    @torch.no_grad()
    def move_centroids(self, embeddings: Tensor, targets: Tensor, momentum: float) -> None:
        """Move each centroid towards its class's embeddings, given one-hot `targets` [N, C].

        A centroid is the ratio of two moving averages, of the embeddings' sum and of their count.
        It is updated by its change, so that a class that is long absent stays in place.
        """
        counts = targets.sum(0)[:, None]
        self.counts.lerp_(counts, 1 - momentum)
        residuals = torch.einsum("nce,nc->ce", embeddings, targets) - counts * self.centroids
        self.centroids = self.centroids + (1 - momentum) * residuals / self.counts.clamp(min=1e-12)


@dataclass(frozen=True, kw_only=True)
class KernelStage(Stage):
    """Training of the kernels by binary cross-entropy, with the gradient penalty."""

    embedding: int
    length_scale: float
    momentum: float
    gradient_penalty: float

    def build(self, network: Network, task: Task) -> Network:
        network.head = KernelHead(network.width, task.n_classes, self.embedding, self.length_scale)
        return network

    def schedule(self, trainer: Trainer, task: Task) -> Trainer:
        # torch.compile cannot differentiate twice, as the penalty does.
        return replace(trainer, compile=False) if self.gradient_penalty else trainer

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, Tensor]:
        penalised = network.training and self.gradient_penalty > 0
        inputs = batch.inputs.detach().requires_grad_(penalised)
        # The fused kernels of attention have no second derivative.
        with sdpa_kernel(SDPBackend.MATH) if penalised else nullcontext():
            log_kernels, embeddings = network(inputs)
        targets = one_hot(batch.labels, log_kernels.shape[1])
        log_complements = (-log_kernels.clamp(max=-1e-7).expm1()).log()  # log(1 - K)
        loss = -torch.where(targets.bool(), log_kernels, log_complements).mean()
        if penalised:
            (gradient,) = torch.autograd.grad(log_kernels.exp().sum(), inputs, create_graph=True)
            norms = gradient.flatten(1).norm(dim=1)
            loss = loss + self.gradient_penalty * (norms - 1).square().mean()
        if network.training:
            network.head.move_centroids(embeddings, targets.to(embeddings), self.momentum)
        return loss, log_kernels


@dataclass(frozen=True, kw_only=True)
class DUQ(SingleStage):
    """A network with a centre for each class, which flags inputs that lie far from all of them."""

    training_effort = 2
    stage_type = KernelStage

    ood_score: Literal["neg_log_kernel", ProbabilityScore]
    embedding: Size
    length_scale: Positive
    momentum: Fraction
    gradient_penalty: NonNegative
