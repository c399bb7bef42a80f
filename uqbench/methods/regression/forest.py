"""Extra trees for a number, whose leaves hold the mean and the mean square of their targets."""

from dataclasses import dataclass

from torch import Tensor

from uqbench.core.forecast import Forecast, SpreadScore
from uqbench.core.likelihoods import LEAST_VARIANCE
from uqbench.core.regression import RegressionMethod
from uqbench.methods import forest


@dataclass(frozen=True, kw_only=True)
class Forest(RegressionMethod, forest.Forest):
    """Extra trees: many decision trees with random splits, averaged."""

    ood_score: SpreadScore  # type: ignore[assignment]

    def read(self, outputs: Tensor) -> Forecast:
        mean, square = outputs[:, :1], outputs[:, 1:]
        return Forecast.from_gaussians(mean, (square - mean.square()).clamp(min=LEAST_VARIANCE))
