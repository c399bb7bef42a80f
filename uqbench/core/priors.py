"""The priors that the variational Bayesian last layers share (Harrison et al., 2024)."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from uqbench.core.options import Options, Positive

Initialisation = Literal["narrow", "random"]  # of the variances; the authors' is random


@dataclass(frozen=True, kw_only=True)
class LastLayerPrior(Options):
    """A Gaussian prior on the weights, and an inverse-Wishart prior on the noise covariance."""

    scale: Positive  # of the Gaussian's variance
    wishart_scale: Positive
    dof: Positive  # the Wishart's degrees of freedom

    def log_wishart(self, log_noise_variance: Tensor) -> Tensor:
        """Return the log prior density of a diagonal noise covariance [D], up to a constant."""
        exponent = (self.dof + len(log_noise_variance) + 1) / 2
        precision = (-log_noise_variance).exp()
        return -exponent * log_noise_variance.sum() - self.wishart_scale / 2 * precision.sum()
