"""Optimisers and learning-rate schedules."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from uqbench.core.stage import Trainer
from uqbench.engine.muon import muon_step

_WARM_UP_SHARE = 0.25  # of the steps, in one_cycle
_INITIAL_FACTOR = 0.04  # of the peak rate, in one_cycle
_DROPS = (3 / 7, 5 / 7)  # where the schedule `steps` cuts the rate: epochs 150 and 250 of 350
_MUON_FACTOR = 10  # times the rate, which is AdamW's


class Optimiser:
    """AdamW, Adam or SGD by torch's fused functions. Its optimiser classes take seconds to import.

    The `undecayed` parameters get no weight decay, and the `encoder`'s matrices may get more.
    With `optimizer=muon`, those matrices keep their norms, and AdamW takes all other parameters.
    """

    def __init__(
        self,
        parameters: list[nn.Parameter],
        undecayed: Iterable[nn.Parameter],
        trainer: Trainer,
        encoder: Iterable[nn.Parameter] = (),
    ) -> None:
        self.parameters = parameters
        self.trainer = trainer
        decays = dict.fromkeys(parameters, trainer.weight_decay)
        matrices = {parameter for parameter in encoder if parameter.ndim > 1}
        self.by_muon: set[nn.Parameter] = set()
        if trainer.optimizer == "muon":  # a matrix of zeros would stay zero, so AdamW takes it
            self.by_muon = {matrix for matrix in matrices if matrix.any()}
        # Only AdamW scales its decay by the rate. In the loss, one this strong would stop learning.
        if trainer.optimizer == "adamw":
            decays |= dict.fromkeys(matrices, trainer.weight_decay + trainer.encoder_decay)
        decays |= dict.fromkeys(undecayed, 0.0)
        self.decays = [decays[parameter] for parameter in parameters]
        self.state = [self._initial_state(parameter) for parameter in parameters]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Update the parameters that have a gradient, and clear it."""
        groups = defaultdict(list)  # by their decay, since each fused call takes only one
        for parameter, decay, state in zip(self.parameters, self.decays, self.state, strict=True):
            if parameter.grad is None:
                continue
            if parameter in self.by_muon:
                muon_step(parameter, parameter.grad, state[0], _MUON_FACTOR * rate)
            else:
                groups[decay].append((parameter, parameter.grad, *state))
            parameter.grad = None
        update = self._sgd if self.trainer.optimizer == "sgd" else self._adam
        for decay, rows in groups.items():
            update([list(column) for column in zip(*rows, strict=True)], rate, decay)

    def restore(self, state: list[list[Tensor]]) -> None:
        for tensor, saved in zip(chain(*self.state), chain(*state), strict=True):
            tensor.copy_(saved)

    def _initial_state(self, parameter: Tensor) -> list[Tensor]:
        """Return zeros for the momentum, and for Adam's second moment and count of steps."""
        if self.trainer.optimizer == "sgd" or parameter in self.by_muon:
            return [torch.zeros_like(parameter)]
        steps = parameter.new_zeros((), dtype=torch.float32)
        return [torch.zeros_like(parameter), torch.zeros_like(parameter), steps]

    def _sgd(self, columns: list[list[Tensor]], rate: float, decay: float) -> None:
        parameters, gradients, momenta = columns
        sgd(
            parameters,
            gradients,
            [*momenta],
            lr=rate,
            weight_decay=decay,
            momentum=self.trainer.momentum,
            dampening=0,
            nesterov=False,
            maximize=False,
            fused=True,
        )

    def _adam(self, columns: list[list[Tensor]], rate: float, decay: float) -> None:
        parameters, gradients, first_moments, second_moments, steps = columns
        update = adam if self.trainer.optimizer == "adam" else adamw
        update(
            parameters,
            gradients,
            first_moments,
            second_moments,
            max_exp_avg_sqs=[],
            state_steps=steps,
            lr=rate,
            weight_decay=decay,
            beta1=self.trainer.momentum,
            beta2=0.999,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
            fused=True,
        )


def learning_rate(trainer: Trainer, done: float) -> float:
    """Return the rate once the share `done` of all steps has been taken."""
    match trainer.schedule:
        case "constant":
            factor = 1.0
        case "steps":
            factor = 0.1 ** sum(done >= drop for drop in _DROPS)
        case "cosine":
            factor = _half_cosine(done)
        case "linear":
            factor = 1 - done
        case "one_cycle" if done < _WARM_UP_SHARE:
            factor = _INITIAL_FACTOR + (1 - _INITIAL_FACTOR) * done / _WARM_UP_SHARE
        case "one_cycle":
            factor = _half_cosine((done - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))
    return trainer.lr * factor


def _half_cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2
