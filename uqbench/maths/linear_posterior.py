"""The Gaussian posterior of a linear model's weights, under Gaussian noise and a Gaussian prior."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from uqbench.maths.laplace.posterior import decompose
from uqbench.maths.precision import as_float64, fitted_buffer


class LinearPosterior(nn.Module):
    """A posterior whose precision matrix is sum_n h_n h_n^T / noise + prior I, for features h_n.

    The sum is decomposed once, so trying another noise or prior is cheap.
    """

    def __init__(self) -> None:
        super().__init__()
        self.eigenvalues = fitted_buffer()  # [D]
        self.basis = fitted_buffer()  # [D, D]
        self.noise: Tensor = nn.Buffer(torch.ones((), dtype=torch.float64))  # a variance
        self.prior: Tensor = nn.Buffer(torch.ones((), dtype=torch.float64))  # a precision

    def fit(self, batches: Iterable[Tensor], noise: float) -> None:
        scatter = sum(batch.T @ batch for batch in map(as_float64, batches))
        assert isinstance(scatter, Tensor)
        self.eigenvalues, self.basis = decompose(scatter)
        self.noise = scatter.new_tensor(noise)
        self.prior = scatter.new_tensor(1.0)

    def forward(self, features: Tensor, prior: float | None = None) -> Tensor:
        """Return the epistemic variance [N, 1] of the output, under its own prior or this one."""
        precisions = self.eigenvalues / self.noise + (self.prior if prior is None else prior)
        return (as_float64(features) @ self.basis).square() @ (1 / precisions[:, None])

    def log_evidence(self, weights: Tensor, prior: float) -> float:
        """Return the log marginal likelihood, less the log likelihood of the training data."""
        log_det_ratio = (self.eigenvalues / self.noise / prior).log1p().sum()
        return -(log_det_ratio + prior * as_float64(weights).square().sum()).item() / 2
