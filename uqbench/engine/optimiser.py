"""Optimisers and learning-rate schedules."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from uqbench.core.stage import Trainer

_WARM_UP_SHARE = 0.25
_FIRST_RATE = 0.04
_DROPS = (3 / 7, 5 / 7)  # epochs 150 and 250 of 350


class Optimiser:
    """torch's fused updates, as functions. Its optimiser classes take seconds to import."""

    def __init__(
        self,
        parameters: list[nn.Parameter],
        undecayed: Iterable[nn.Parameter],
        trainer: Trainer,
        encoder: Iterable[nn.Parameter] = (),
    ) -> None:
        self.parameters, self.trainer = parameters, trainer
        exempt = set(undecayed)
        # Only AdamW scales its decay by the rate. In the loss, one this strong would stop learning.
        further = {p for p in encoder if p.ndim > 1 and trainer.optimizer == "adamw"}
        self.decays = [
            0.0 if p in exempt else trainer.weight_decay + trainer.encoder_decay * (p in further)
            for p in parameters
        ]
        self.state = [self._fresh_state(parameter) for parameter in parameters]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Update the parameters that have a gradient, and clear it."""
        groups = defaultdict(list)
        for parameter, decay, state in zip(self.parameters, self.decays, self.state, strict=True):
            if parameter.grad is not None:
                groups[decay].append((parameter, parameter.grad, *state))
                parameter.grad = None
        for decay, rows in groups.items():
            self._update(*map(list, zip(*rows, strict=True)), lr=rate, weight_decay=decay)

    def restore(self, state: list[list[Tensor]]) -> None:
        for tensor, saved in zip(chain(*self.state), chain(*state), strict=True):
            tensor.copy_(saved)

    def _fresh_state(self, parameter: Tensor) -> list[Tensor]:
        """The momentum, and for Adam the second moment and the count of steps."""
        if self.trainer.optimizer == "sgd":
            return [torch.zeros_like(parameter)]
        steps = parameter.new_zeros((), dtype=torch.float32)
        return [torch.zeros_like(parameter), torch.zeros_like(parameter), steps]

    def _update(self, *columns: Any, **settings: Any) -> None:
        momentum = self.trainer.momentum
        settings |= {"fused": True, "maximize": False}
        if self.trainer.optimizer == "sgd":
            sgd(*columns, momentum=momentum, dampening=0, nesterov=False, **settings)
            return
        parameters, gradients, first, second, steps = columns
        settings |= {"beta1": momentum, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
        update = adamw if self.trainer.optimizer == "adamw" else adam
        update(parameters, gradients, first, second, [], steps, **settings)


def learning_rate(trainer: Trainer, done: float) -> float:
    """The rate once the share `done` of all steps has been taken."""
    match trainer.schedule:
        case "constant":
            factor = 1.0
        case "steps":
            factor = 0.1 ** sum(done >= drop for drop in _DROPS)
        case "cosine":
            factor = _half_cosine(done)
        case "one_cycle" if done < _WARM_UP_SHARE:
            factor = _FIRST_RATE + (1 - _FIRST_RATE) * done / _WARM_UP_SHARE
        case "one_cycle":
            factor = _half_cosine((done - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))
    return trainer.lr * factor


def _half_cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2
