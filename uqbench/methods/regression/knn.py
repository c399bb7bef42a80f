"""Sun et al. (2022), on the features of the plain network for a mean and a variance."""

from dataclasses import dataclass
from typing import Literal

from uqbench.core.forecast import SpreadScore
from uqbench.core.regression import RegressionMethod
from uqbench.methods import knn


@dataclass(frozen=True, kw_only=True)
class KNN(RegressionMethod, knn.KNN):
    """The plain network, which flags inputs far from their nearest training examples."""

    ood_score: Literal["knn_distance", SpreadScore]  # type: ignore[assignment]
