"""The base class of Laplace posteriors, and the weights of a network that they can cover."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn

from uqbench.maths.laplace.logits import DenseGaussian, LogitGaussian
from uqbench.maths.precision import as_float64, fitted_buffer

GaussianByPrior = Callable[[float], LogitGaussian]  # takes the precision of the prior


class Posterior(nn.Module, ABC):
    """The Gaussian N(trained weights, (G + precision I)^-1) over chosen weights of a `model`.

    G is decomposed once, so trying another prior precision is cheap. Weights are ordered layer by
    layer: the weight matrix by rows, then the bias.
    """

    def __init__(self) -> None:
        super().__init__()
        self.eigenvalues = fitted_buffer()  # of G, [P]

    @abstractmethod
    def fit(self, model: nn.Module, batches: Iterable[Tensor]) -> None:
        """Sum G over batches of the model's training inputs, and decompose it."""

    @abstractmethod
    def linearise(self, model: nn.Module, inputs: Tensor) -> Iterator[GaussianByPrior]:
        """Yield the Gaussian over the logits of each chunk of the inputs, for any prior."""

    @abstractmethod
    def rotate(self, model: nn.Module, coordinates: Tensor) -> Tensor:
        """Turn coordinates in the eigenbasis of G into a change of `flat_weights(model)`."""

    def weights(self, model: nn.Module) -> Tensor:
        """Return the trained values [P] of the weights that this posterior is over."""
        return flat_weights(model)

    def sample_weights(self, model: nn.Module, draws: Tensor, precision: float) -> Tensor:
        """Turn standard normal draws [P] into a sample of `flat_weights(model)`."""
        coordinates = draws / (self.eigenvalues + precision).sqrt()
        return flat_weights(model) + self.rotate(model, coordinates)

    def dense_gaussian(self, logits: Tensor, jacobians: Tensor, precision: float) -> LogitGaussian:
        """Return the Gaussian over the logits, from Jacobians [N, C, P] in the eigenbasis of G."""
        return DenseGaussian(logits, jacobians / (self.eigenvalues + precision) @ jacobians.mT)

    def log_evidence(self, model: nn.Module, precision: float) -> float:
        """Return the log marginal likelihood, less the log likelihood of the training data."""
        penalty = precision * self.weights(model).square().sum()
        return -((self.eigenvalues / precision).log1p().sum() + penalty).item() / 2


def covered_layers(model: nn.Module) -> dict[str, nn.Linear | nn.Conv2d]:
    """Return the layers that can be uncertain. Normalisations and grouped convolutions are not."""
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)
    }


def covered_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    return {
        name: parameter
        for prefix, layer in covered_layers(model).items()
        for name, parameter in layer.named_parameters(prefix, recurse=False)
    }


def flat_weights(model: nn.Module) -> Tensor:
    """Return the parameters of all covered layers as one vector, in float64."""
    return torch.cat([as_float64(p.detach()).flatten() for p in covered_parameters(model).values()])


def decompose(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues and eigenvectors of a positive semi-definite matrix.

    The rows of dead units are zero, and are left out of the decomposition, which saves time.
    """
    live = matrix.diagonal().nonzero()[:, 0]
    values = matrix.new_zeros(len(matrix))
    vectors = torch.eye(len(matrix)).to(matrix)
    live_block = live[:, None], live
    values[live], vectors[live_block] = torch.linalg.eigh(matrix[live_block])
    return values.clamp(min=0), vectors
