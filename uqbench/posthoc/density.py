"""The density of DDU (Mukhoti et al., 2023): -log sum_k pi_k N(h; mu_k, Sigma_k)."""

from dataclasses import dataclass
from typing import Literal

from torch import nn

from uqbench.core.method import Blueprint, Normalise
from uqbench.core.network import Network
from uqbench.core.options import NonNegative
from uqbench.core.posthoc import Score
from uqbench.core.regression import MAX_TARGET_BINS
from uqbench.maths.gaussians import ClassGaussians, Directions, Lengthened, Shrinkage


@dataclass(frozen=True, kw_only=True)
class Density(Score):
    jitter: NonNegative
    shrinkage: Shrinkage = 0.0
    normalise: Normalise | Literal["faint"] = False
    class_priors: bool = True

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_examples(2, f"{self.group}={self.name}")
        blueprint.require_covariances(blueprint.task.n_classes or MAX_TARGET_BINS)

    def build(self, blueprint: Blueprint, network: Network | None) -> nn.Module:
        scale: nn.Module | None = None
        if self.normalise == "faint" and blueprint.task.modality == "image":
            scale = Lengthened()
        elif blueprint.normalises("auto" if self.normalise == "faint" else self.normalise):
            scale = Directions()
        return ClassGaussians(scale, self.jitter, self.shrinkage, self.class_priors)
