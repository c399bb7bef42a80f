"""Maddox et al. (2019), A Simple Baseline for Bayesian Uncertainty in Deep Learning.

Continue from the trained network with SGD at a constant rate, and take a snapshot of the weights
after each epoch. Predict with networks sampled from N(m, (diag s^2 + D^T D / (K - 1)) / 2), where m
and s^2 are the snapshots' mean and variance, and D holds their last K deviations from the mean.

The networks are sampled once and saved. Each gets its own BatchNorm statistics, from at most 100
training batches where the paper uses a whole epoch.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

import torch
from annotated_types import Ge
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.forecast import DecomposedScore
from uqbench.core.method import Blueprint, BothTasksMethod, Context, Predictor
from uqbench.core.network import Network
from uqbench.core.options import Count, Many, Positive, Size
from uqbench.core.prediction import LogitScore, SampleScore
from uqbench.core.sampled_networks import (
    flat_weights,
    require_memory_for_copies,
    sampled_average,
    unfitted_average,
)
from uqbench.core.stage import Batch, Progress, Stage, Trainer
from uqbench.maths.precision import as_float64
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

_MIN_RELATIVE_SPREAD = 1e-3
_AUTO_LR = 0.2
_AUTO_LR_AFTER_EARLY_STOPPING = 0.02  # at a high rate, such a network would go on to overfit


class Moments(nn.Module):
    """The running moments of the snapshots, which define SWAG's Gaussian over the weights."""

    def __init__(self, n_weights: int, rank: int) -> None:
        super().__init__()
        self.count: Tensor = nn.Buffer(torch.tensor(0))
        self.mean = nn.Buffer(torch.zeros(n_weights, dtype=torch.float64))
        self.mean_square = nn.Buffer(torch.zeros(n_weights, dtype=torch.float64))
        self.deviations = nn.Buffer(torch.zeros(rank, n_weights))  # the last few, in a ring

    def add(self, weights: Tensor) -> None:
        """Take in one snapshot."""
        count = int(self.count)
        weights = as_float64(weights)
        self.mean.lerp_(weights, 1 / (count + 1))
        self.mean_square.lerp_(weights.square(), 1 / (count + 1))
        self.deviations[count % len(self.deviations)] = (weights - self.mean).float()
        self.count += 1

    def variance(self) -> Tensor:
        return (self.mean_square - self.mean**2).clamp(min=0)

    def sample(self) -> Tensor:
        """Draw one vector of weights."""
        deviations = self.deviations[: int(self.count)]
        diagonal = self.variance().sqrt() * torch.randn_like(self.mean)
        low_rank = torch.randn_like(deviations[:, 0]) @ deviations / math.sqrt(len(deviations) - 1)
        return self.mean + (diagonal + as_float64(low_rank)) / math.sqrt(2)


@dataclass(frozen=True, kw_only=True)
class SnapshotStage(Stage):
    """SGD at a constant rate, with a snapshot of the weights before it and after each epoch."""

    phase: ClassVar[str] = "snapshots"
    epochs: int
    lr: float | Literal["auto"]
    rank: int

    def build(self, network: Network, task: Task) -> Network:
        weights = flat_weights(network)
        network.head.moments = Moments(len(weights), min(self.rank, self.epochs + 1))
        network.head.moments.add(weights)
        return network

    def schedule(self, trainer: Trainer, task: Task) -> Trainer:
        auto_lr = _AUTO_LR_AFTER_EARLY_STOPPING if trainer.epochs == "best" else _AUTO_LR
        # AdamW's decay is scaled by its own rate, so its value means something else under SGD.
        weight_decay = 0.0 if trainer.optimizer in ("adamw", "muon") else trainer.weight_decay
        return replace(
            trainer,
            optimizer="sgd",
            schedule="constant",
            lr=auto_lr if self.lr == "auto" else self.lr,
            epochs=self.epochs,
            weight_decay=weight_decay,
            clip_norm=trainer.clip_norm or 1.0,  # the rate is meant to be high
            patience=None,
            average=0.0,
            encoder_decay=0.0,
            stop_at_accuracy=None,
        )

    def after_step(self, network: Network, batch: Batch, progress: Progress) -> None:
        if progress.ends_epoch:
            network.head.moments.add(flat_weights(network))


@dataclass(frozen=True, kw_only=True)
class SWAG(BothTasksMethod):
    """The average of networks drawn from a Gaussian fitted to the path of further training."""

    training_effort = 0.9

    ood_score: Literal[SampleScore, LogitScore, DecomposedScore]
    epochs: Count
    lr: Positive | Literal["auto"]
    rank: Annotated[Size, Ge(2)]
    samples: Many

    def check(self, blueprint: Blueprint) -> None:
        if blueprint.task.target and self.samples < 2:
            raise UserError("For a numeric target, SWAG needs method.samples of 2 or more.")
        require_memory_for_copies(blueprint, self.samples + self.rank, "SWAG")

    def fit(self, ctx: Context) -> Predictor:
        plain = ctx.train(Stage())
        moments = ctx.train(self.shared_with(SnapshotStage), start=plain).network().head.moments
        spread = moments.variance().sum().sqrt().item() / moments.mean.norm().item()
        ctx.note(relative_spread=spread)
        if spread < _MIN_RELATIVE_SPREAD:
            template = (
                "SWAG's snapshots differ by only {spread:.1e} of the weights' size, so it is all "
                "but the plain network. Raise method.lr or method.epochs."
            )
            ctx.warn(Notice("snapshots_alike", template, spread=spread))
        return sampled_average(ctx, plain.network, moments.sample, self.samples)

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return unfitted_average(blueprint, self.samples)
