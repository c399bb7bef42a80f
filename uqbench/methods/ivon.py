"""Shen et al. (2024), Variational Learning is Effective for Large Deep Networks.

An Adam-like optimiser fits weights ~ N(m, 1 / (n (h + decay))), with n the training size. Each step
takes its gradient g at one draw w, estimates the Hessian h by g (w - m) / variance, and moves m by
the momentum over h + decay. Prediction averages networks drawn from the result.

Unlike the paper, n is multiplied by `sharpness`, since small data leaves a posterior too wide to
learn through. The networks are drawn once and saved.
"""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.network import Network
from uqbench.core.options import Many, Positive, Probability
from uqbench.core.prediction import LogitScore, SampleScore
from uqbench.core.sampled_networks import (
    flat_weights,
    require_memory_for_copies,
    sampled_average,
    set_weights,
    unfitted_average,
)
from uqbench.core.stage import Batch, Progress, Stage, Trainer

_MOMENTUM = 0.9


class Posterior(nn.Module):
    """The optimiser's state, which gives the posterior's variance. Its mean is the weights."""

    def __init__(self, n_weights: int, n_effective: float, options: "VariationalStage") -> None:
        super().__init__()
        self.n_effective = n_effective  # the training size times `sharpness`
        self.options = options
        self.hessian: Tensor = nn.Buffer(torch.full((n_weights,), options.first_hessian))
        self.momentum: Tensor = nn.Buffer(torch.zeros(n_weights))
        self.steps: Tensor = nn.Buffer(torch.tensor(0.0))

    def precision(self) -> Tensor:
        return self.n_effective * (self.hessian + self.options.decay)

    def draw(self, mean: Tensor) -> Tensor:
        """Return weights that are drawn around `mean`, and remember the draw for `step`."""
        self.mean = mean
        self.noise = torch.randn_like(mean) * self.precision().rsqrt()
        return mean + self.noise

    def step(self, gradient: Tensor, rate: float) -> Tensor:
        """Update the state by the gradient at the last draw, and return the new mean."""
        decay = self.options.decay
        hessian_estimate = gradient * self.noise * self.precision()
        change = (1 - self.options.hessian_momentum) * (hessian_estimate - self.hessian)
        # The square keeps h + decay positive, whatever the sign of the estimate.
        self.hessian += change + change.square() / (2 * (self.hessian + decay))
        self.momentum.lerp_(gradient, 1 - _MOMENTUM)
        self.steps += 1
        mean_gradient = self.momentum / (1 - _MOMENTUM**self.steps) + decay * self.mean
        rescaled_rate = rate * (self.options.first_hessian + decay)
        return self.mean - rescaled_rate * mean_gradient / (self.hessian + decay)


@dataclass(frozen=True, kw_only=True)
class VariationalStage(Stage):
    """Training in which IVON takes each step, in place of the trainer's optimiser."""

    lr: float
    first_hessian: float
    hessian_momentum: float
    decay: float
    sharpness: float

    def build(self, network: Network, task: Task) -> Network:
        n_weights = len(flat_weights(network))
        network.head.posterior = Posterior(n_weights, self.sharpness * task.n_train, self)
        return network

    def schedule(self, trainer: Trainer, task: Task) -> Trainer:
        return replace(trainer, lr=self.lr, clip_norm=None)  # clipping would bias the Hessian

    def loss(
        self, network: Network, batch: Batch, progress: Progress
    ) -> tuple[Tensor, Tensor | None]:
        if network.training:
            set_weights(network, network.head.posterior.draw(flat_weights(network)))
        return super().loss(network, batch, progress)

    def before_step(self, network: Network, rate: float) -> None:
        gradient = torch.cat([_gradient(weights).flatten() for weights in network.parameters()])
        set_weights(network, network.head.posterior.step(gradient, rate))
        network.zero_grad()


def _gradient(weights: nn.Parameter) -> Tensor:
    return torch.zeros_like(weights) if weights.grad is None else weights.grad


@dataclass(frozen=True, kw_only=True)
class IVON(Method):
    """The average of networks drawn from a Gaussian over the weights, which training learns."""

    training_effort = 2

    ood_score: Literal[SampleScore, LogitScore]
    lr: Positive
    first_hessian: Positive
    hessian_momentum: Probability
    decay: Positive
    sharpness: Positive
    samples: Many

    def check(self, blueprint: Blueprint) -> None:
        require_memory_for_copies(blueprint, self.samples, "IVON")

    def fit(self, ctx: Context) -> Predictor:
        trained = ctx.train(self.shared_with(VariationalStage))
        network = trained.network()
        mean = flat_weights(network)
        posterior = network.head.posterior

        def without_posterior() -> Network:
            copy = trained.network()
            del copy.head.posterior
            return copy

        return sampled_average(ctx, without_posterior, lambda: posterior.draw(mean), self.samples)

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return unfitted_average(blueprint, self.samples)
