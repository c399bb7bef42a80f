"""Lee et al. (2018), with ranges of the target in place of classes."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from uqbench.core.forecast import SpreadScore
from uqbench.core.regression import RegressionMethod, ranges_of
from uqbench.methods import mahalanobis


@dataclass(frozen=True, kw_only=True)
class Mahalanobis(RegressionMethod, mahalanobis.Mahalanobis):
    """The plain network, which flags inputs whose features lie far from the training ones."""

    ood_score: Literal["mahalanobis", SpreadScore]  # type: ignore[assignment]

    def groups(self, labels: Tensor) -> Tensor:
        return ranges_of(labels)
