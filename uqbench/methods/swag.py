"""Maddox et al. (2019), A Simple Baseline for Bayesian Uncertainty in Deep Learning.

Continue from the trained network with SGD at a constant rate, and fit a Gaussian with a diagonal
and a low-rank part to one snapshot per epoch. Predict with networks sampled from it.

The networks are sampled once and saved. Each gets its own BatchNorm statistics, from at most 100
training batches where the paper uses a whole epoch.
"""

import math
from dataclasses import dataclass, replace
from itertools import islice
from typing import Annotated, ClassVar, Literal

import torch
from annotated_types import Ge
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from uqbench.core.data import Task
from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.network import Network
from uqbench.core.options import Count, Positive
from uqbench.core.prediction import LogitScore, SampleScore
from uqbench.core.predictors import Committee, ScoredNetwork
from uqbench.core.stage import Batch, Progress, Stage, Trainer
from uqbench.maths.precision import precise

_BATCH_NORM_BATCHES = 100
_LEAST_SPREAD = 1e-3


class Moments(nn.Module):
    def __init__(self, size: int, rank: int) -> None:
        super().__init__()
        self.count: Tensor = nn.Buffer(torch.tensor(0))
        self.mean = nn.Buffer(torch.zeros(size, dtype=torch.float64))
        self.mean_square = nn.Buffer(torch.zeros(size, dtype=torch.float64))
        self.deviations = nn.Buffer(torch.zeros(rank, size))  # the last few, in a ring

    def add(self, weights: Tensor) -> None:
        count, weights = int(self.count), precise(weights)
        self.mean.lerp_(weights, 1 / (count + 1))
        self.mean_square.lerp_(weights.square(), 1 / (count + 1))
        self.deviations[count % len(self.deviations)] = (weights - self.mean).float()
        self.count += 1

    def variance(self) -> Tensor:
        return (self.mean_square - self.mean**2).clamp(min=0)

    def sample(self) -> Tensor:
        deviations = self.deviations[: int(self.count)]
        diagonal = self.variance().sqrt() * torch.randn_like(self.mean)
        low_rank = torch.randn_like(deviations[:, 0]) @ deviations / math.sqrt(len(deviations) - 1)
        return self.mean + (diagonal + precise(low_rank)) / math.sqrt(2)


@dataclass(frozen=True, kw_only=True)
class SnapshotStage(Stage):
    phase: ClassVar[str] = "snapshots"
    epochs: int
    lr: float
    rank: int

    def build(self, network: Network, task: Task) -> Network:
        weights = _flat(network)
        network.head.moments = Moments(len(weights), min(self.rank, self.epochs + 1))
        network.head.moments.add(weights)
        return network

    def schedule(self, trainer: Trainer, task: Task) -> Trainer:
        constant_sgd = replace(trainer, optimizer="sgd", schedule="constant", lr=self.lr)
        # AdamW's decay is scaled by its own rate, so its value means something else under SGD.
        decay = 0.0 if trainer.optimizer == "adamw" else trainer.weight_decay
        return replace(
            constant_sgd,
            epochs=self.epochs,
            weight_decay=decay,
            clip_norm=trainer.clip_norm or 1.0,  # the rate is meant to be high
            patience=None,
            stop_at_accuracy=None,
        )

    def after_step(self, network: Network, batch: Batch, progress: Progress) -> None:
        if progress.ends_epoch:
            network.head.moments.add(_flat(network))


@dataclass(frozen=True, kw_only=True)
class SWAG(Method):
    ood_score: Literal[SampleScore, LogitScore]
    epochs: Count
    lr: Positive
    rank: Annotated[int, Ge(2)]
    samples: Count

    def check(self, blueprint: Blueprint) -> None:
        copies = 2 * (self.samples + self.rank)  # saving copies them once more
        what = f"SWAG with {self.samples} sampled networks"
        blueprint.require_memory(
            4 * copies * len(_flat(blueprint.network())), what, "Lower method.samples."
        )

    def fit(self, ctx: Context) -> Predictor:
        plain = ctx.train(Stage())
        moments = ctx.train(self.shared_with(SnapshotStage), start=plain).network().head.moments
        spread = moments.variance().sum().sqrt().item() / moments.mean.norm().item()
        ctx.note(relative_spread=spread)
        if spread < _LEAST_SPREAD:
            ctx.warn(
                f"SWAG's snapshots differ by only {spread:.1e} of the weights' size, so it is all "
                "but the plain network. Raise method.lr or method.epochs."
            )
        members = []
        for _ in range(self.samples):
            network = plain.network()
            parameters = list(network.parameters())
            parts = moments.sample().float().split([parameter.numel() for parameter in parameters])
            for parameter, part in zip(parameters, parts, strict=True):
                parameter.detach().copy_(part.view(parameter.shape))
            update_bn(
                islice(ctx.batches("train", as_in_training=True), _BATCH_NORM_BATCHES), network
            )
            members.append(ScoredNetwork(network))
        return Committee(members)

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return Committee([ScoredNetwork(blueprint.network()) for _ in range(self.samples)])


def _flat(network: Network) -> Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])
