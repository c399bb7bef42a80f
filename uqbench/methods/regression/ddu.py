"""Mukhoti et al. (2023), with a Gaussian for each range of the target in place of each class."""

from dataclasses import dataclass
from typing import Literal

from uqbench.core.forecast import SpreadScore
from uqbench.core.regression import RegressionMethod
from uqbench.methods import ddu


@dataclass(frozen=True, kw_only=True)
class DDU(RegressionMethod, ddu.DDU):
    """A smoothed network that flags inputs whose features lie far from the training ones."""

    ood_score: Literal["neg_log_density", SpreadScore]  # type: ignore[assignment]
    temperature: Literal[False] = False
