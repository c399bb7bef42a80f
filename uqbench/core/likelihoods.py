"""What a network's outputs mean: how many it has, their loss, and their prediction."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn.functional import cross_entropy, softplus

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast
from uqbench.core.prediction import Prediction

LEAST_VARIANCE = 1e-6  # of the standardised target
USUAL_BETA = 0.5


class Likelihood(ABC):
    outputs: int

    @abstractmethod
    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor: ...

    @abstractmethod
    def statistics(self, outputs: Tensor, labels: Tensor, with_nll: bool) -> dict[str, Tensor]:
        """Of an epoch, for history.csv. Training stops early by `nll`."""

    @abstractmethod
    def predict(self, outputs: Tensor) -> Any:
        """A `Prediction` or a `Forecast`."""


@dataclass(frozen=True)
class Categorical(Likelihood):
    outputs: int = 0

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(outputs, labels)

    def statistics(self, outputs: Tensor, labels: Tensor, with_nll: bool) -> dict[str, Tensor]:
        accuracy = {"accuracy": (outputs.argmax(1) == labels).float().mean()}
        return {"nll": cross_entropy(outputs, labels)} | accuracy if with_nll else accuracy

    def predict(self, outputs: Tensor) -> Prediction:
        return Prediction.from_logits(outputs)


@dataclass(frozen=True)
class Normal(Likelihood):
    """A mean, and a variance through a softplus, with the beta-NLL of Seitzer et al. (2022)."""

    beta: float = USUAL_BETA
    outputs: int = 2

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        mean, variance = moments(outputs)
        return (variance.detach() ** self.beta * normal_nll(mean, variance, labels)).mean()

    def statistics(self, outputs: Tensor, labels: Tensor, with_nll: bool) -> dict[str, Tensor]:
        return {"nll": normal_nll(*moments(outputs), labels).mean()} if with_nll else {}

    def predict(self, outputs: Tensor) -> Forecast:
        mean, variance = moments(outputs)
        return Forecast.from_gaussians(mean[:, None], variance[:, None])


def likelihood_of(task: Task) -> Likelihood:
    return Normal() if task.target else Categorical(task.n_classes)


def moments(outputs: Tensor) -> tuple[Tensor, Tensor]:
    return outputs[:, 0], softplus(outputs[:, 1]) + LEAST_VARIANCE


def normal_nll(mean: Tensor, variance: Tensor, targets: Tensor) -> Tensor:
    return ((2 * math.pi * variance).log() + (targets - mean).square() / variance) / 2
