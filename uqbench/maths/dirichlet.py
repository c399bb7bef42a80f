"""The entropy and losses of Dirichlet distributions with concentrations alpha [N, C]."""

import math

import torch
from torch import Tensor

_LOG_EVIDENCE_LIMIT = 30
_SERIES_FROM = 1e6  # beyond this concentration, the closed forms lose their digits in float64


def dirichlet_entropy(alpha: Tensor) -> Tensor:
    """Return the differential entropy of Dir(alpha), for alpha in float64."""
    total = alpha.sum(-1)
    n_classes = alpha.shape[-1]
    log_beta = alpha.lgamma().sum(-1) - total.lgamma()
    direct = (
        log_beta + (total - n_classes) * total.digamma() - ((alpha - 1) * alpha.digamma()).sum(-1)
    )
    # Those terms cancel ever worse as the evidence grows. Gamma entropies have a series instead.
    by_gammas = _gamma_entropy(alpha).sum(-1) - _gamma_entropy(total)
    return torch.where(total < _SERIES_FROM, direct, by_gammas - (n_classes - 1) * total.digamma())


def _gamma_entropy(shape: Tensor) -> Tensor:
    """Return the differential entropy of Gamma(shape, 1)."""
    exact = shape + shape.lgamma() - (shape - 1) * shape.digamma()
    series = (2 * math.pi * math.e * shape).log() / 2 - 1 / (3 * shape)
    return torch.where(shape < _SERIES_FROM, exact, series)


def evidence(log_evidence: Tensor) -> Tensor:
    """Return exp(log_evidence), clamped so that it neither overflows nor vanishes.

    The gradient passes straight through the clamp, so that a flow that is far off still learns.
    """
    clamped = log_evidence.detach().clamp(-_LOG_EVIDENCE_LIMIT, _LOG_EVIDENCE_LIMIT)
    return (clamped + (log_evidence - log_evidence.detach())).exp()


def gather_labels(values: Tensor, labels: Tensor) -> Tensor:
    """Return, from values [N, C], each row's value [N] in the column of its label."""
    return values.gather(1, labels.to(values.device)[:, None])[:, 0]


def expected_nll(alpha: Tensor, labels: Tensor) -> Tensor:
    """Return E[-log p_y] under Dir(alpha), for each label y."""
    return alpha.sum(1).digamma() - gather_labels(alpha, labels).digamma()


def bayesian_loss(alpha: Tensor, labels: Tensor, entropy_weight: float) -> Tensor:
    """Return the loss of Charpentier et al. (2020): the expected NLL less the weighted entropy."""
    return (expected_nll(alpha, labels) - entropy_weight * dirichlet_entropy(alpha)).mean()


def expected_squared_error(alpha: Tensor, labels: Tensor) -> Tensor:
    """Return E||y - p||^2 under Dir(alpha), for each one-hot label y."""
    total = alpha.sum(1, keepdim=True)
    probs = alpha / total
    return 1 - 2 * gather_labels(probs, labels) + (probs * (alpha + 1) / (total + 1)).sum(1)


def kl_from_uniform(alpha: Tensor) -> Tensor:
    """Return KL(Dir(alpha) || Dir(1, ..., 1))."""
    return -dirichlet_entropy(alpha) - math.lgamma(alpha.shape[1])
