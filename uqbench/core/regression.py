"""What several methods for a numeric target share."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from uqbench.core.data import Task, TaskKind
from uqbench.core.likelihoods import LEAST_VARIANCE
from uqbench.core.method import Context, Method, Seen, Trained
from uqbench.core.network import Network
from uqbench.core.stage import Batch, Progress, Stage

RANGES, _LEAST_PER_RANGE = 5, 50


@dataclass(frozen=True, kw_only=True)
class RegressionMethod(Method):
    supported_tasks: ClassVar[tuple[TaskKind, ...]] = ("regression",)


@dataclass(frozen=True, kw_only=True)
class MeanStage(Stage):
    """One output, trained by its squared error."""

    def build(self, network: Network, task: Task) -> Network:
        network.head = nn.Linear(network.width, 1)
        return network

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, None]:
        return mse_loss(network(batch.inputs)[:, 0], batch.labels), None


def for_noise(ctx: Context) -> Seen:
    """The split to measure the noise on. Training residuals understate it."""
    if not ctx.blueprint.n_val:
        ctx.warn(
            "Without a validation split, the noise comes from training errors, and is too small."
        )
    return "val" if ctx.blueprint.n_val else "train"


@torch.no_grad()
def residual_variance(ctx: Context, trained: Trained) -> float:
    features, targets = trained.features(for_noise(ctx))
    return mse_loss(trained.network().head(features)[:, 0], targets).item() + LEAST_VARIANCE


def note_noise(ctx: Context, variance: float) -> None:
    assert ctx.task.target
    ctx.note(noise=ctx.task.target.scaling[1] * variance**0.5)


def ranges_of(targets: Tensor) -> Tensor:
    """Each example's place among a few equally full ranges of the target."""
    count = min(max(len(targets) // _LEAST_PER_RANGE, 1), RANGES)
    return targets.argsort(stable=True).argsort() * count // len(targets)
