"""Charpentier et al. (2020), Posterior Network.

One radial flow per class gives p(z | k) of a latent z. The posterior is Dir(1 + N_k p(z | k)),
with N_k the class's training count, and everything is trained together by the Bayesian loss.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.method import Blueprint
from uqbench.core.network import Network
from uqbench.core.options import Few, NonNegative, Size
from uqbench.core.prediction import DirichletScore, Prediction
from uqbench.core.stage import Batch, Progress, Stage
from uqbench.maths.dirichlet import bayesian_loss, evidence
from uqbench.maths.flows import RadialFlows
from uqbench.maths.precision import as_float64
from uqbench.methods.single_stage import SingleStage


class PostNetHead(nn.Module):
    """A projection of the features to the latent z, and each class's flow over it."""

    def __init__(self, width: int, task: Task, latent: int, flow_layers: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Linear(width, latent), nn.BatchNorm1d(latent))
        # BatchNorm cancels this bias, so its gradient is rounding noise. Adam would take full steps
        # along that noise, faster than the running mean can follow.
        self.project[0].bias.requires_grad_(False)
        self.flows = RadialFlows(latent, flow_layers, count=task.n_classes)
        self.counts = nn.Buffer(torch.tensor(task.class_counts))

    def forward(self, features: Tensor) -> Tensor:
        """Return the log evidence, log N_k p(z | k) [N, C]."""
        return as_float64(self.counts).log() + self.flows(self.project(features))

    def predict(self, features: Tensor) -> Prediction:
        log_evidence = self(features)
        log_density = log_evidence.logsumexp(1) - as_float64(self.counts).sum().log()
        return Prediction.from_dirichlet(1 + evidence(log_evidence)).with_scores(
            neg_log_density=-log_density
        )


@dataclass(frozen=True, kw_only=True)
class PostNetStage(Stage):
    """Training of the encoder and the flows together, by the Bayesian loss."""

    latent: int
    flow_layers: int
    entropy_weight: float

    def build(self, network: Network, task: Task) -> Network:
        network.head = PostNetHead(network.width, task, self.latent, self.flow_layers)
        return network

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, Tensor]:
        alpha = 1 + evidence(network(batch.inputs))
        return bayesian_loss(alpha, batch.labels, self.entropy_weight), alpha.log()


@dataclass(frozen=True, kw_only=True)
class PostNet(SingleStage):
    """A network that learns each class's density in a small latent space, as its evidence."""

    stage_type = PostNetStage

    ood_score: Literal["neg_log_density", DirichletScore]
    latent: Size
    flow_layers: Few
    entropy_weight: NonNegative

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_examples(1, f"method={self.name}")
