"""The plain network for a mean and a variance, with one score."""

from dataclasses import dataclass
from typing import Literal

from uqbench.core.forecast import SpreadScore
from uqbench.core.regression import RegressionMethod
from uqbench.methods import presets


@dataclass(frozen=True, kw_only=True)
class KNN(RegressionMethod, presets.KNN):
    """The plain network, which flags inputs far from their nearest training examples."""

    ood_score: Literal["knn_distance", SpreadScore]  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class Mahalanobis(RegressionMethod, presets.Mahalanobis):
    """The plain network, which flags inputs whose features lie far from the training ones."""

    ood_score: Literal["mahalanobis", SpreadScore]  # type: ignore[assignment]
