"""Gaussians over logits, and the links from them to probabilities."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

_TINY = 1e-30


@dataclass(frozen=True)
class LogitGaussian(ABC):
    mean: Tensor  # [N, C]

    @property
    @abstractmethod
    def variances(self) -> Tensor:
        """The covariance's diagonal [N, C]."""

    @property
    @abstractmethod
    def row_sums(self) -> Tensor:
        """The covariance times a vector of ones [N, C]."""

    @abstractmethod
    def sample(self, draws: Tensor) -> Tensor:
        """From standard normal draws [S, C] to logits [S, N, C]."""

    def centred_variances(self) -> Tensor:
        """Without the variance that all logits share, which a softmax cancels."""
        sums, classes = self.row_sums, self.mean.shape[1]
        shared = sums.sum(1, keepdim=True) / classes**2
        return (self.variances - 2 * sums / classes + shared).clamp(min=0)

    def probit(self, centred: bool) -> Tensor:
        variances = self.centred_variances() if centred else self.variances
        return (self.mean / (1 + math.pi / 8 * variances).sqrt()).log_softmax(1)

    def bridge(self) -> Tensor:
        """The mean of the Dirichlet that the Laplace bridge (Hobbhahn et al., 2022) gives."""
        sums, classes = self.row_sums, self.mean.shape[1]
        total = sums.sum(1, keepdim=True).clamp(min=_TINY)
        mean = self.mean - sums * self.mean.sum(1, keepdim=True) / total
        variances = (self.variances - sums**2 / total).clamp(min=_TINY)
        odds = mean + (-mean).logsumexp(1, keepdim=True) - 2 * math.log(classes)
        log_alpha = odds.logaddexp(mean.new_tensor(1 - 2 / classes).log()) - variances.log()
        return log_alpha.log_softmax(1)


@dataclass(frozen=True)
class DenseGaussian(LogitGaussian):
    covariance: Tensor  # [N, C, C]

    @property
    def variances(self) -> Tensor:
        return self.covariance.diagonal(dim1=1, dim2=2)

    @property
    def row_sums(self) -> Tensor:
        return self.covariance.sum(2)

    @cached_property
    def _root(self) -> Tensor:
        # A few chosen weights may not reach every logit, which leaves the covariance singular.
        jitter = 1e-9 * self.variances.amax(1, keepdim=True).expand_as(self.mean) + _TINY
        return torch.linalg.cholesky(self.covariance + jitter.diag_embed())

    def sample(self, draws: Tensor) -> Tensor:
        return self.mean + torch.einsum("sj,ncj->snc", draws, self._root)


@dataclass(frozen=True)
class RotatedGaussian(LogitGaussian):
    """Covariances Q diag(spectrum) Q^T with one Q for all inputs, so none is ever formed."""

    spectrum: Tensor  # [N, C]
    rotation: Tensor | None  # Q [C, C]; None is the identity

    @cached_property
    def variances(self) -> Tensor:
        return self.spectrum if self.rotation is None else self.spectrum @ self.rotation.square().T

    @cached_property
    def row_sums(self) -> Tensor:
        return (
            self.spectrum
            if self.rotation is None
            else self._rotated(self.spectrum * self.rotation.sum(0))
        )

    def sample(self, draws: Tensor) -> Tensor:
        return self.mean + self._rotated(draws[:, None] * self.spectrum.sqrt())

    def _rotated(self, values: Tensor) -> Tensor:
        return values if self.rotation is None else values @ self.rotation.T
