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
    """A Gaussian over the logits of each input."""

    mean: Tensor  # [N, C]

    @property
    @abstractmethod
    def variances(self) -> Tensor:
        """The diagonal [N, C] of each covariance."""

    @property
    @abstractmethod
    def row_sums(self) -> Tensor:
        """The sum [N, C] of each row of each covariance."""

    @abstractmethod
    def sample(self, draws: Tensor) -> Tensor:
        """Turn standard normal draws [S, C] into samples of the logits [S, N, C]."""

    def centred_variances(self) -> Tensor:
        """Return the variances of the logits less their mean, a shift that a softmax cancels."""
        sums = self.row_sums
        n_classes = self.mean.shape[1]
        shared = sums.sum(1, keepdim=True) / n_classes**2
        return (self.variances - 2 * sums / n_classes + shared).clamp(min=0)

    def probit(self, centred: bool) -> Tensor:
        """Return the log probabilities [N, C] by the probit approximation (MacKay, 1992)."""
        variances = self.centred_variances() if centred else self.variances
        return (self.mean / (1 + math.pi / 8 * variances).sqrt()).log_softmax(1)

    def bridge(self) -> Tensor:
        """Return the log mean [N, C] of the Laplace bridge's Dirichlet (Hobbhahn et al., 2022)."""
        sums = self.row_sums
        n_classes = self.mean.shape[1]
        # First condition the logits on a sum of zero.
        total = sums.sum(1, keepdim=True).clamp(min=_TINY)
        mean = self.mean - sums * self.mean.sum(1, keepdim=True) / total
        variances = (self.variances - sums**2 / total).clamp(min=_TINY)
        log_odds = mean + (-mean).logsumexp(1, keepdim=True) - 2 * math.log(n_classes)
        log_alpha = log_odds.logaddexp(mean.new_tensor(1 - 2 / n_classes).log()) - variances.log()
        return log_alpha.log_softmax(1)


@dataclass(frozen=True)
class DenseGaussian(LogitGaussian):
    """A Gaussian with a full covariance matrix for each input."""

    covariance: Tensor  # [N, C, C]

    @property
    def variances(self) -> Tensor:
        return self.covariance.diagonal(dim1=1, dim2=2)

    @property
    def row_sums(self) -> Tensor:
        return self.covariance.sum(2)

    @cached_property
    def _cholesky(self) -> Tensor:
        # A few chosen weights may not reach every logit, which leaves the covariance singular.
        jitter = 1e-9 * self.variances.amax(1, keepdim=True).expand_as(self.mean) + _TINY
        return torch.linalg.cholesky(self.covariance + jitter.diag_embed())

    def sample(self, draws: Tensor) -> Tensor:
        return self.mean + torch.einsum("sj,ncj->snc", draws, self._cholesky)


@dataclass(frozen=True)
class RotatedGaussian(LogitGaussian):
    """A Gaussian with covariances Q diag(spectrum) Q^T, which share Q and are never formed."""

    spectrum: Tensor  # [N, C]
    rotation: Tensor | None  # Q [C, C]; None is the identity

    @cached_property
    def variances(self) -> Tensor:
        return self.spectrum if self.rotation is None else self.spectrum @ self.rotation.square().T

    @cached_property
    def row_sums(self) -> Tensor:
        if self.rotation is None:
            return self.spectrum
        return self._rotated(self.spectrum * self.rotation.sum(0))

    def sample(self, draws: Tensor) -> Tensor:
        return self.mean + self._rotated(draws[:, None] * self.spectrum.sqrt())

    def _rotated(self, values: Tensor) -> Tensor:
        return values if self.rotation is None else values @ self.rotation.T
