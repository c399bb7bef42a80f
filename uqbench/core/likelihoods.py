"""What a network's outputs mean: how many it has, their loss, and their prediction."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy, softplus

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast
from uqbench.core.prediction import Prediction

MIN_VARIANCE = 1e-6  # of the standardised target
DEFAULT_BETA = 0.5


class Likelihood(ABC):
    """The distribution of a label, given the outputs [N, O] of a network's head."""

    outputs: int  # O

    @abstractmethod
    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Return the mean training loss of a batch."""

    @abstractmethod
    def statistics(self, outputs: Tensor, labels: Tensor, with_nll: bool) -> dict[str, Tensor]:
        """Return the means that history.csv logs for an epoch. Training stops early by `nll`."""

    @abstractmethod
    def predict(self, outputs: Tensor) -> Prediction | Forecast:
        """Return the distribution that the outputs describe."""


@dataclass(frozen=True)
class Categorical(Likelihood):
    """A softmax over one logit for each class, trained by cross-entropy."""

    outputs: int = 0

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(outputs, labels)

    def statistics(self, outputs: Tensor, labels: Tensor, with_nll: bool) -> dict[str, Tensor]:
        accuracy = (outputs.argmax(1) == labels).float().mean()
        if with_nll:
            return {"nll": cross_entropy(outputs, labels), "accuracy": accuracy}
        return {"accuracy": accuracy}

    def predict(self, outputs: Tensor) -> Prediction:
        return Prediction.from_logits(outputs)


@dataclass(frozen=True)
class Normal(Likelihood):
    """A Gaussian with a predicted mean and variance, trained by beta-NLL (Seitzer et al., 2022).

    Each example's NLL is weighted by its variance to the power `beta`, without a gradient.
    """

    beta: float = DEFAULT_BETA
    outputs: int = 2

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        mean, variance = mean_and_variance(outputs)
        return (variance.detach() ** self.beta * normal_nll(mean, variance, labels)).mean()

    def statistics(self, outputs: Tensor, labels: Tensor, with_nll: bool) -> dict[str, Tensor]:
        if not with_nll:
            return {}
        mean, variance = mean_and_variance(outputs)
        return {"nll": normal_nll(mean, variance, labels).mean()}

    def predict(self, outputs: Tensor) -> Forecast:
        mean, variance = mean_and_variance(outputs)
        return Forecast.from_gaussians(mean[:, None], variance[:, None])


def default_likelihood(task: Task) -> Likelihood:
    """Return the likelihood that the plain network has in this task."""
    return Normal() if task.target else Categorical(task.n_classes)


def mean_and_variance(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Read two outputs [N, 2] as a mean [N] and, through a softplus, a variance [N]."""
    return outputs[:, 0], softplus(outputs[:, 1]) + MIN_VARIANCE


def normal_nll(mean: Tensor, variance: Tensor, targets: Tensor) -> Tensor:
    """Return -log N(target; mean, variance) for each element."""
    return ((2 * math.pi * variance).log() + (targets - mean).square() / variance) / 2
