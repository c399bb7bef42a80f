"""Gaussians fitted to features, in float64."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from annotated_types import Ge, Le
from torch import Tensor, nn

from uqbench.maths.exporting import is_exporting
from uqbench.maths.precision import fitted_buffer, precise
from uqbench.system.errors import UserError

_ROWS_AT_ONCE = 8192
_MOST_JITTER = 1e6
_SHARE_FOR_A_PAIR = 0.5
_SHORTEST = 0.1  # of the training features


Shrinkage = Annotated[float, Ge(0), Le(1)] | Literal["auto"]


class Directions(nn.Module):
    """Features at length 1, so that a faint input does not pass for a typical one."""

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.normalize(features)


class Lengthened(nn.Module):
    """Raises only the shortest features to a usual length.

    Ambiguous inputs have somewhat short features too, and at length 1 they would look unfamiliar.
    """

    def __init__(self) -> None:
        super().__init__()
        self.least: Tensor = nn.Buffer(torch.zeros(()))

    def fit(self, features: Tensor) -> None:
        self.least = features.norm(dim=1).sort().values[int(_SHORTEST * len(features))].clone()

    def forward(self, features: Tensor) -> Tensor:
        lengths = features.norm(dim=1, keepdim=True).clamp(min=1e-12)
        return features * (self.least / lengths).clamp(min=1)


class ClassGaussians(nn.Module):
    """A mixture with one full-covariance Gaussian per class, weighted by class frequency."""

    holds_class_means = True

    def __init__(
        self,
        scale: nn.Module | None = None,
        jitter: float = 0,
        shrinkage: Shrinkage = 0,
        class_priors: bool = True,
    ) -> None:
        super().__init__()
        self.scale = scale or nn.Identity()
        self.jitter, self.shrinkage, self.class_priors = jitter, shrinkage, class_priors
        self.means = fitted_buffer()  # [C, D]
        self.whiteners = fitted_buffer()  # [C, D, D]
        self.log_weights = fitted_buffer()  # [C], the prior and the normaliser

    def fit(self, features: Tensor, labels: Tensor) -> dict[str, float]:
        if isinstance(self.scale, Lengthened):
            self.scale.fit(features)
        features, n_classes = self.scale(features), int(labels.max()) + 1
        counts, self.means, scatters = class_moments(features, labels, n_classes)
        shares = [
            shrink(scatters[k], [(features[labels == k], self.means[k])], self.shrinkage)
            for k in range(n_classes)
        ]
        self.whiteners, used = whiten(scatters.div_((counts - 1)[:, None, None]), self.jitter)
        log_determinants = self.whiteners.diagonal(dim1=1, dim2=2).log().sum(1)
        constant = features.shape[1] / 2 * math.log(2 * math.pi)
        log_priors = (counts / counts.sum()).log() if self.class_priors else 0
        self.log_weights = log_priors + log_determinants - constant
        return used | {"shrinkage": sum(shares) / n_classes}

    def lighten(self) -> None:
        """Before it is shipped. The features are float32 anyway, and this halves its time."""
        self.means, self.whiteners = self.means.float(), self.whiteners.float()

    def forward(self, features: Tensor) -> Tensor:
        """The negative log density [N]."""
        features = precise(self.scale(features))
        if is_exporting():  # as one product
            whitened = (features.to(self.means) - self.means[:, None]) @ self.whiteners
            distances = whitened.square().sum(2).T
        else:
            pairs = zip(self.means, self.whiteners, strict=True)
            distances = torch.stack([((features - m) @ w).square_().sum(1) for m, w in pairs], 1)
        return -(self.log_weights - distances / 2).logsumexp(1)


def moments(features: Tensor) -> tuple[Tensor, Tensor]:
    """The mean [D] and the scatter [D, D], the sum of centred outer products."""
    mean = torch.stack([precise(part).sum(0) for part in features.split(_ROWS_AT_ONCE)]).sum(0)
    mean /= len(features)
    return mean, scatter_about(features, mean)


def scatter_about(features: Tensor, origin: Tensor) -> Tensor:
    scatter = origin.new_zeros(len(origin), len(origin))
    for part in features.split(_ROWS_AT_ONCE):
        centred = precise(part) - origin
        scatter.addmm_(centred.T, centred)
    return scatter


def class_moments(
    features: Tensor, labels: Tensor, n_classes: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each class's count [C], mean [C, D] and scatter [C, D, D]."""
    means, scatters = zip(*(moments(features[labels == k]) for k in range(n_classes)), strict=True)
    return precise(labels.bincount(minlength=n_classes)), torch.stack(means), torch.stack(scatters)


def shrink(scatter: Tensor, groups: Sequence[tuple[Tensor, Tensor]], share: Shrinkage) -> float:
    """Move a scatter towards the sphere of its own trace, in place, and return by what share.

    `groups` are its features with their means. The automatic share is that of Ledoit and Wolf
    (2004): the noise in the scatter, over its distance from the sphere.
    """
    sphere = scatter.diagonal().mean()
    if share == "auto":
        fourth_powers = sum(
            (precise(part) - mean).square().sum(1).square().sum()
            for features, mean in groups
            for part in features.split(_ROWS_AT_ONCE)
        )
        size, count = scatter.square().sum(), sum(len(features) for features, _ in groups)
        noise, distance = fourth_powers - size / count, size - len(scatter) * sphere**2
        share = (noise / distance).clamp(0, 1).item() if distance > 0 else 0.0
        if count <= 2:  # two points lie equally far from their mean, which looks like no noise
            share = _SHARE_FOR_A_PAIR
    if share:
        scatter.mul_(1 - share).diagonal().add_(share * sphere)
    return float(share)


def whiten(covariances: Tensor, relative_jitter: float) -> tuple[Tensor, dict[str, float]]:
    """Matrices W with W W^T = (covariance + jitter I)^-1, one jitter for all.

    The least jitter that merely factorises would let dead features dominate every distance, so it
    starts from `relative_jitter` times the mean variance, and grows tenfold until it works. The
    dict has what was added to each diagonal, and that as a share of the mean variance.
    """
    variance = covariances.diagonal(dim1=-2, dim2=-1).mean().item() or 1.0
    identity = torch.eye(covariances.shape[-1], dtype=covariances.dtype, device=covariances.device)
    while relative_jitter < _MOST_JITTER:
        jitter = relative_jitter * variance
        factors, failed = torch.linalg.cholesky_ex(covariances + jitter * identity)
        if not failed.any():
            inverses = torch.linalg.solve_triangular(factors, identity, upper=False)
            return inverses.mT.contiguous(), {"jitter": jitter, "relative_jitter": relative_jitter}
        relative_jitter = 10 * relative_jitter or 1e-12
    raise UserError("The features are not finite, so no Gaussian fits them. Lower trainer.lr.")


def gaussian_kl(means: Tensor, trace: Tensor, log_det: Tensor, prior_variance: float) -> Tensor:
    """KL(N(means, S) || N(0, prior_variance I)) plus half the number of weights, a constant."""
    spread = (means.square().sum() + trace) / prior_variance
    return (spread + means.numel() * math.log(prior_variance) - log_det) / 2
