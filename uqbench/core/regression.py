"""What several methods for a numeric target share."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from uqbench.core.data import Task, TaskKind
from uqbench.core.likelihoods import MIN_VARIANCE
from uqbench.core.method import Context, Method, Seen, Trained
from uqbench.core.network import Network
from uqbench.core.stage import Batch, Progress, Stage
from uqbench.system.notice import Notice

MAX_TARGET_BINS = 5
_MIN_EXAMPLES_PER_BIN = 50


@dataclass(frozen=True, kw_only=True)
class RegressionMethod(Method):
    """A method that serves only a numeric target."""

    supported_tasks: ClassVar[tuple[TaskKind, ...]] = ("regression",)


@dataclass(frozen=True, kw_only=True)
class MeanStage(Stage):
    """Training of a single output, the mean, by its squared error."""

    def build(self, network: Network, task: Task) -> Network:
        network.head = nn.Linear(network.width, 1)
        return network

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, None]:
        return mse_loss(network(batch.inputs)[:, 0], batch.labels), None


def warn_if_noise_is_from_training(ctx: Context) -> None:
    """Warn if there is no validation split, since training residuals understate the noise."""
    if not ctx.blueprint.n_val:
        template = (
            "Without a validation split, the noise comes from training errors, and is too small."
        )
        ctx.warn(Notice("noise_from_training_errors", template))


def noise_split(ctx: Context) -> Seen:
    """Return the split to measure the noise on, with a warning if it is the training split."""
    warn_if_noise_is_from_training(ctx)
    return "val" if ctx.blueprint.n_val else "train"


@torch.no_grad()
def residual_variance(ctx: Context, trained: Trained) -> float:
    """Return the mean squared error of a network that a `MeanStage` trained."""
    features, targets = trained.features(noise_split(ctx))
    return mse_loss(trained.network().head(features)[:, 0], targets).item() + MIN_VARIANCE


def note_noise(ctx: Context, variance: float) -> None:
    """Record the noise as a standard deviation, with the target's standardisation undone."""
    assert ctx.task.target
    _, target_std = ctx.task.target.scaling
    ctx.note(noise=target_std * variance**0.5)


def quantile_bins(targets: Tensor) -> Tensor:
    """Return each example's index among a few equally full ranges of the target."""
    n_bins = min(max(len(targets) // _MIN_EXAMPLES_PER_BIN, 1), MAX_TARGET_BINS)
    ranks = targets.argsort(stable=True).argsort()
    return ranks * n_bins // len(targets)
