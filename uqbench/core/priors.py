"""The priors that both variational Bayesian last layers share."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from uqbench.core.options import Options, Positive

Start = Literal["narrow", "random"]  # of the noise; the authors' is random


@dataclass(frozen=True, kw_only=True)
class LastLayerPrior(Options):
    scale: Positive  # of the Gaussian prior on the weights
    wishart_scale: Positive  # these two are of the prior on the noise
    dof: Positive

    def log_wishart(self, log_noise_variance: Tensor) -> Tensor:
        """The log prior of a diagonal noise covariance, up to a constant."""
        degrees = (self.dof + len(log_noise_variance) + 1) / 2
        precision = (-log_noise_variance).exp()
        return -degrees * log_noise_variance.sum() - self.wishart_scale / 2 * precision.sum()
