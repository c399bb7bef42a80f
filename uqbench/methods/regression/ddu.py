"""Mukhoti et al. (2023), with a Gaussian for each range of the target in place of each class."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from uqbench.core.forecast import SpreadScore
from uqbench.core.method import Blueprint
from uqbench.core.regression import RANGES, RegressionMethod, ranges_of
from uqbench.methods import ddu


@dataclass(frozen=True, kw_only=True)
class DDU(RegressionMethod, ddu.DDU):
    """A smoothed network that flags inputs whose features lie far from the training ones."""

    ood_score: Literal["neg_log_density", SpreadScore]  # type: ignore[assignment]
    temperature: Literal[False] = False

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_covariances(RANGES)

    def groups(self, labels: Tensor) -> Tensor:
        return ranges_of(labels)
