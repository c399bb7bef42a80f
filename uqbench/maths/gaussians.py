"""Gaussians that are fitted to features, in float64."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from annotated_types import Ge, Le
from torch import Tensor, nn

from uqbench.maths.exporting import is_exporting
from uqbench.maths.precision import as_float64, fitted_buffer
from uqbench.system.errors import UserError

_ROWS_PER_CHUNK = 8192
_MAX_RELATIVE_JITTER = 1e6
_SHRINKAGE_FOR_A_PAIR = 0.5
_MIN_LENGTH_QUANTILE = 0.1

Shrinkage = Annotated[float, Ge(0), Le(1)] | Literal["auto"]


class UnitLength(nn.Module):
    """A layer that scales features to length 1, so that a faint input does not look typical."""

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.normalize(features)


class MinimumLength(nn.Module):
    """A layer that stretches short features to a length that 90% of training features reach.

    Ambiguous inputs have somewhat short features too, and at length 1 they would look unfamiliar.
    """

    def __init__(self) -> None:
        super().__init__()
        self.least: Tensor = nn.Buffer(torch.zeros(()))  # the minimum length

    def fit(self, features: Tensor) -> None:
        lengths = features.norm(dim=1).sort().values
        self.least = lengths[int(_MIN_LENGTH_QUANTILE * len(features))].clone()

    def forward(self, features: Tensor) -> Tensor:
        lengths = features.norm(dim=1, keepdim=True).clamp(min=1e-12)
        return features * (self.least / lengths).clamp(min=1)


class ClassGaussians(nn.Module):
    """The mixture sum_k pi_k N(h; mu_k, Sigma_k) of features h, with a Gaussian for each class k.

    The weight pi_k is the class's frequency, or 1 without `class_priors`. The features pass through
    `scale` first. `shrink` explains `shrinkage`, and `whiten` explains `jitter`.
    """

    holds_class_means = True  # read by serve/shipping/training_rows.py

    def __init__(
        self,
        scale: nn.Module | None = None,
        jitter: float = 0,
        shrinkage: Shrinkage = 0,
        class_priors: bool = True,
    ) -> None:
        super().__init__()
        self.scale = scale or nn.Identity()
        self.jitter = jitter
        self.shrinkage = shrinkage
        self.class_priors = class_priors
        self.means = fitted_buffer()  # [C, D]
        self.whiteners = fitted_buffer()  # [C, D, D]
        self.log_weights = fitted_buffer()  # [C], the prior and the normaliser

    def fit(self, features: Tensor, labels: Tensor) -> dict[str, float]:
        """Fit to features [N, D], and return the jitter and the mean shrinkage that were used."""
        if isinstance(self.scale, MinimumLength):
            self.scale.fit(features)
        features = self.scale(features)
        n_classes = int(labels.max()) + 1
        counts, self.means, scatters = _class_moments(features, labels, n_classes)
        shrinkages = [
            shrink(scatters[k], [(features[labels == k], self.means[k])], self.shrinkage)
            for k in range(n_classes)
        ]
        covariances = scatters.div_((counts - 1)[:, None, None])
        self.whiteners, jitter = whiten(covariances, self.jitter)
        log_determinants = self.whiteners.diagonal(dim1=1, dim2=2).log().sum(1)
        constant = features.shape[1] / 2 * math.log(2 * math.pi)
        log_priors = (counts / counts.sum()).log() if self.class_priors else 0
        self.log_weights = log_priors + log_determinants - constant
        return jitter | {"shrinkage": sum(shrinkages) / n_classes}

    def lighten(self) -> None:
        """Cast the Gaussians to float32, the features' own precision, to halve the shipped time."""
        self.means = self.means.float()
        self.whiteners = self.whiteners.float()

    def forward(self, features: Tensor) -> Tensor:
        """Return the negative log densities [N] of features [N, D]."""
        features = as_float64(self.scale(features))
        if is_exporting():  # one product takes more memory, but makes a far smaller graph
            whitened = (features.to(self.means) - self.means[:, None]) @ self.whiteners
            squared_distances = whitened.square().sum(2).T
        else:
            by_class = [
                ((features - mean) @ whitener).square_().sum(1)
                for mean, whitener in zip(self.means, self.whiteners, strict=True)
            ]
            squared_distances = torch.stack(by_class, 1)
        return -(self.log_weights - squared_distances / 2).logsumexp(1)


def moments(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean [D] of features [N, D], and their scatter matrix [D, D] about it."""
    sums = [as_float64(chunk).sum(0) for chunk in features.split(_ROWS_PER_CHUNK)]
    mean = torch.stack(sums).sum(0) / len(features)
    return mean, scatter_matrix(features, mean)


def scatter_matrix(features: Tensor, origin: Tensor) -> Tensor:
    """Return the scatter matrix [D, D], the sum of (h - origin)(h - origin)^T over features h."""
    scatter = origin.new_zeros(len(origin), len(origin))
    for chunk in features.split(_ROWS_PER_CHUNK):
        centred = as_float64(chunk) - origin
        scatter.addmm_(centred.T, centred)
    return scatter


def _class_moments(
    features: Tensor, labels: Tensor, n_classes: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each class's count [C], mean [C, D] and scatter matrix [C, D, D]."""
    by_class = [moments(features[labels == k]) for k in range(n_classes)]
    means, scatters = zip(*by_class, strict=True)
    return (
        as_float64(labels.bincount(minlength=n_classes)),
        torch.stack(means),
        torch.stack(scatters),
    )


def shrink(scatter: Tensor, groups: Sequence[tuple[Tensor, Tensor]], shrinkage: Shrinkage) -> float:
    """Shrink a scatter matrix S in place, to (1 - s) S + s mean(diag S) I, and return s.

    `groups` are the features behind S, each with the mean that they were centred on.
    """
    if shrinkage == "auto":
        shrinkage = _ledoit_wolf_shrinkage(scatter, groups)
    if shrinkage:
        mean_diagonal = scatter.diagonal().mean()
        scatter.mul_(1 - shrinkage).diagonal().add_(shrinkage * mean_diagonal)
    return float(shrinkage)


def _ledoit_wolf_shrinkage(scatter: Tensor, groups: Sequence[tuple[Tensor, Tensor]]) -> float:
    """Return the shrinkage of Ledoit and Wolf (2004) towards a multiple of the identity."""
    n_points = sum(len(features) for features, _ in groups)
    if n_points <= 2:  # two points lie equally far from their mean, which looks like no noise
        return _SHRINKAGE_FOR_A_PAIR
    fourth_powers = sum(
        (as_float64(chunk) - mean).square().sum(1).square().sum()
        for features, mean in groups
        for chunk in features.split(_ROWS_PER_CHUNK)
    )
    squared_norm = scatter.square().sum()
    noise = fourth_powers - squared_norm / n_points
    distance = squared_norm - len(scatter) * scatter.diagonal().mean() ** 2
    return (noise / distance).clamp(0, 1).item() if distance > 0 else 0.0


def whiten(covariances: Tensor, relative_jitter: float) -> tuple[Tensor, dict[str, float]]:
    """Return matrices W with W W^T = (covariance + jitter I)^-1, and the jitter that they share.

    The least jitter that merely factorises would let dead features dominate every distance, so it
    starts from `relative_jitter` times the mean variance, and grows tenfold until it works. The
    dict has what was added to each diagonal, and that as a share of the mean variance.
    """
    variance = covariances.diagonal(dim1=-2, dim2=-1).mean().item() or 1.0
    identity = torch.eye(covariances.shape[-1], dtype=covariances.dtype, device=covariances.device)
    while relative_jitter < _MAX_RELATIVE_JITTER:
        jitter = relative_jitter * variance
        factors, failed = torch.linalg.cholesky_ex(covariances + jitter * identity)
        if not failed.any():
            inverses = torch.linalg.solve_triangular(factors, identity, upper=False)
            return inverses.mT.contiguous(), {"jitter": jitter, "relative_jitter": relative_jitter}
        relative_jitter = 10 * relative_jitter if relative_jitter else 1e-12
    raise UserError("The features are not finite, so no Gaussian fits them. Lower trainer.lr.")


def gaussian_kl(means: Tensor, trace: Tensor, log_det: Tensor, prior_variance: float) -> Tensor:
    """Return KL(N(means, S) || N(0, prior_variance I)), from the trace and log determinant of S.

    It leaves out the constant term, which is minus half the number of weights.
    """
    quadratic = (means.square().sum() + trace) / prior_variance
    return (quadratic + means.numel() * math.log(prior_variance) - log_det) / 2
