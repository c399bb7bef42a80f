"""Entropy and losses of Dirichlet concentrations alpha [N, C], in float64."""

import math

import torch
from torch import Tensor

_LOG_EVIDENCE_LIMIT = 30
_LARGE = 1e6


def dirichlet_entropy(alpha: Tensor) -> Tensor:
    """Differential entropy of Dir(alpha), in float64."""
    total, classes = alpha.sum(-1), alpha.shape[-1]
    log_beta = alpha.lgamma().sum(-1) - total.lgamma()
    direct = (
        log_beta + (total - classes) * total.digamma() - ((alpha - 1) * alpha.digamma()).sum(-1)
    )
    # Those terms cancel ever worse as the evidence grows. Gamma entropies have a series instead.
    by_gammas = _gamma_entropy(alpha).sum(-1) - _gamma_entropy(total)
    return torch.where(total < _LARGE, direct, by_gammas - (classes - 1) * total.digamma())


def _gamma_entropy(shape: Tensor) -> Tensor:
    exact = shape + shape.lgamma() - (shape - 1) * shape.digamma()
    series = (2 * math.pi * math.e * shape).log() / 2 - 1 / (3 * shape)
    return torch.where(shape < _LARGE, exact, series)


def evidence(log_evidence: Tensor) -> Tensor:
    """Clamped, with the gradient passed straight through so that a far-off flow still learns."""
    clamped = log_evidence.detach().clamp(-_LOG_EVIDENCE_LIMIT, _LOG_EVIDENCE_LIMIT)
    return (clamped + (log_evidence - log_evidence.detach())).exp()


def of_labels(values: Tensor, labels: Tensor) -> Tensor:
    return values.gather(1, labels.to(values.device)[:, None])[:, 0]


def expected_nll(alpha: Tensor, labels: Tensor) -> Tensor:
    """E[-log p_y] under Dir(alpha)."""
    return alpha.sum(1).digamma() - of_labels(alpha, labels).digamma()


def bayesian_loss(alpha: Tensor, labels: Tensor, entropy_weight: float) -> Tensor:
    return (expected_nll(alpha, labels) - entropy_weight * dirichlet_entropy(alpha)).mean()


def expected_squared_error(alpha: Tensor, labels: Tensor) -> Tensor:
    """E||y - p||^2 under Dir(alpha), for one-hot y."""
    total = alpha.sum(1, keepdim=True)
    probs = alpha / total
    return 1 - 2 * of_labels(probs, labels) + (probs * (alpha + 1) / (total + 1)).sum(1)


def kl_from_uniform(alpha: Tensor) -> Tensor:
    """KL(Dir(alpha) || Dir(1))."""
    return -dirichlet_entropy(alpha) - math.lgamma(alpha.shape[1])
