"""The Gaussian posterior of a linear model's weights, under Gaussian noise and a Gaussian prior."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from uqbench.maths.laplace.posterior import decompose
from uqbench.maths.precision import fitted_buffer, precise


class LinearPosterior(nn.Module):
    """Its precision is sum h h^T / noise + prior I. One decomposition serves every pair of them."""

    def __init__(self) -> None:
        super().__init__()
        self.eigenvalues, self.basis = fitted_buffer(), fitted_buffer()
        self.noise: Tensor = nn.Buffer(torch.ones((), dtype=torch.float64))  # a variance
        self.prior: Tensor = nn.Buffer(torch.ones((), dtype=torch.float64))  # a precision

    def fit(self, batches: Iterable[Tensor], noise: float) -> None:
        scatter = sum(batch.T @ batch for batch in map(precise, batches))
        assert isinstance(scatter, Tensor)
        self.eigenvalues, self.basis = decompose(scatter)
        self.noise, self.prior = scatter.new_tensor(noise), scatter.new_tensor(1.0)

    def forward(self, features: Tensor, prior: float | None = None) -> Tensor:
        """The variance [N, 1] of the output."""
        precisions = self.eigenvalues / self.noise + (self.prior if prior is None else prior)
        return (precise(features) @ self.basis).square() @ (1 / precisions[:, None])

    def log_evidence(self, weights: Tensor, prior: float) -> float:
        """Less the training log likelihood."""
        volume = (self.eigenvalues / self.noise / prior).log1p().sum()
        return -(volume + prior * precise(weights).square().sum()).item() / 2
