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

_FIRST_COUNT = 13.0
_FIRST_SPREAD = 0.05


class KernelHead(nn.Module):
    holds_class_means = True

    def __init__(self, width: int, classes: int, size: int, length_scale: float) -> None:
        super().__init__()
        self.embed = nn.Linear(width, classes * size, bias=False)
        nn.init.normal_(self.embed.weight, std=(2 / (classes * width)) ** 0.5)
        self.counts = nn.Buffer(torch.full((classes, 1), _FIRST_COUNT))
        self.centroids: Tensor = nn.Buffer(_FIRST_SPREAD * torch.randn(classes, size))
        self.length_scale = length_scale

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Log kernels [N, C] and embeddings [N, C, E]."""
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
        """A ratio of two moving averages, written so that a long-absent class stays in place."""
        counts = targets.sum(0)[:, None]
        self.counts.lerp_(counts, 1 - momentum)
        pull = torch.einsum("nce,nc->ce", embeddings, targets) - counts * self.centroids
        self.centroids = self.centroids + (1 - momentum) * pull / self.counts.clamp(min=1e-12)


@dataclass(frozen=True, kw_only=True)
class KernelStage(Stage):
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
        log_complements = (-log_kernels.clamp(max=-1e-7).expm1()).log()
        loss = -torch.where(targets.bool(), log_kernels, log_complements).mean()
        if penalised:
            (gradient,) = torch.autograd.grad(log_kernels.exp().sum(), inputs, create_graph=True)
            loss = (
                loss + self.gradient_penalty * (gradient.flatten(1).norm(dim=1) - 1).square().mean()
            )
        if network.training:
            network.head.move_centroids(embeddings, targets.to(embeddings), self.momentum)
        return loss, log_kernels


@dataclass(frozen=True, kw_only=True)
class DUQ(SingleStage):
    """Compares an input's features with a centre for each class, and doubts it far from all."""

    training_effort = 2
    stage_type = KernelStage

    ood_score: Literal["neg_log_kernel", ProbabilityScore]
    embedding: Size
    length_scale: Positive
    momentum: Fraction
    gradient_penalty: NonNegative
