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
    """All of it but the mean, which is the network's weights."""

    def __init__(self, size: int, examples: float, options: "VariationalStage") -> None:
        super().__init__()
        self.examples, self.options = examples, options
        self.hessian: Tensor = nn.Buffer(torch.full((size,), options.first_hessian))
        self.momentum: Tensor = nn.Buffer(torch.zeros(size))
        self.steps: Tensor = nn.Buffer(torch.tensor(0.0))

    def precision(self) -> Tensor:
        return self.examples * (self.hessian + self.options.decay)

    def draw(self, mean: Tensor) -> Tensor:
        self.mean, self.noise = mean, torch.randn_like(mean) * self.precision().rsqrt()
        return mean + self.noise

    def step(self, gradient: Tensor, rate: float) -> Tensor:
        """The new mean, from the gradient at the last draw."""
        decay, forgetting = self.options.decay, 1 - self.options.hessian_momentum
        change = forgetting * (gradient * self.noise * self.precision() - self.hessian)
        # The square keeps h + decay positive, whatever the sign of the estimate.
        self.hessian += change + change.square() / (2 * (self.hessian + decay))
        self.momentum.lerp_(gradient, 1 - _MOMENTUM)
        self.steps += 1
        pull = self.momentum / (1 - _MOMENTUM**self.steps) + decay * self.mean
        return self.mean - rate * (self.options.first_hessian + decay) * pull / (
            self.hessian + decay
        )


@dataclass(frozen=True, kw_only=True)
class VariationalStage(Stage):
    lr: float
    first_hessian: float
    hessian_momentum: float
    decay: float
    sharpness: float

    def build(self, network: Network, task: Task) -> Network:
        size = len(flat_weights(network))
        network.head.posterior = Posterior(size, self.sharpness * task.n_train, self)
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
        gradients = (
            torch.zeros_like(p) if p.grad is None else p.grad for p in network.parameters()
        )
        gradient = torch.cat([each.flatten() for each in gradients])
        set_weights(network, network.head.posterior.step(gradient, rate))
        network.zero_grad()


@dataclass(frozen=True, kw_only=True)
class IVON(Method):
    """Averages networks drawn from a Gaussian over the weights, which training learns."""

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
        mean, posterior = flat_weights(network), network.head.posterior

        def plain() -> Network:
            del (copy := trained.network()).head.posterior
            return copy

        return sampled_average(ctx, plain, lambda: posterior.draw(mean), self.samples)

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return unfitted_average(blueprint, self.samples)
