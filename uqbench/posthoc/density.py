"""The density score of DDU (Mukhoti et al., 2023): -log sum_k pi_k N(h; mu_k, Sigma_k).

h is an input's features. pi_k is the share of class k in the training data, and mu_k and Sigma_k
are the mean and the covariance of its features. For a number, ranges of the target are the classes.
"""

from dataclasses import dataclass
from typing import Literal

from torch import nn

from uqbench.core.method import Blueprint, Normalise
from uqbench.core.network import Network
from uqbench.core.options import NonNegative
from uqbench.core.posthoc import Score
from uqbench.core.regression import MAX_TARGET_BINS
from uqbench.maths.gaussians import ClassGaussians, MinimumLength, Shrinkage, UnitLength


@dataclass(frozen=True, kw_only=True)
class Density(Score):
    """The negative log density of the features, under one Gaussian for each class."""

    jitter: NonNegative
    shrinkage: Shrinkage = 0.0
    normalise: Normalise | Literal["faint"] = False
    class_priors: bool = True

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_examples(2, f"{self.group}={self.name}")
        blueprint.require_covariances(blueprint.task.n_classes or MAX_TARGET_BINS)

    def build(self, blueprint: Blueprint, network: Network | None) -> nn.Module:
        scaling = self._feature_scaling(blueprint)
        return ClassGaussians(scaling, self.jitter, self.shrinkage, self.class_priors)

    def _feature_scaling(self, blueprint: Blueprint) -> nn.Module | None:
        """Return what rescales the features, if anything does.

        `faint` is like `auto`, but lengthens only the shortest features of an image encoder.
        """
        if self.normalise == "faint" and blueprint.task.modality == "image":
            return MinimumLength()
        if blueprint.normalises("auto" if self.normalise == "faint" else self.normalise):
            return UnitLength()
        return None
