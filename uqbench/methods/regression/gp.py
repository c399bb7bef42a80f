"""A Gaussian process for a number, whose forecast is the posterior and its noise."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from uqbench.core.forecast import Forecast, SplitScore
from uqbench.core.regression import RegressionMethod
from uqbench.methods import gp


@dataclass(frozen=True, kw_only=True)
class GP(RegressionMethod, gp.GP):
    """A Gaussian process, which learns how far apart two rows are in each input."""

    ood_score: Literal[SplitScore, "gp_variance"]  # type: ignore[assignment]

    def read(self, outputs: Tensor) -> Forecast:
        mean, variance, noise = outputs.split(1, dim=1)
        forecast = Forecast.from_gaussians(mean, noise, variance)
        return forecast.with_scores(gp_variance=variance[:, 0])
