"""Lakshminarayanan et al. (2017): the members' Gaussians as a mixture, or as one Gaussian."""

from dataclasses import dataclass
from typing import get_args

from uqbench.core.forecast import Forecast, SplitScore
from uqbench.core.method import Predictor
from uqbench.core.predictors import Average
from uqbench.core.regression import RegressionMethod
from uqbench.methods import ensemble


class Matched(Average):
    def combined(self, votes: list[Forecast]) -> Forecast:
        return super().combined(votes).as_one_gaussian()


@dataclass(frozen=True, kw_only=True)
class Ensemble(RegressionMethod, ensemble.Ensemble):
    """Averages several models that were trained from different seeds."""

    mixture: bool

    def joined(self, members: list[Predictor]) -> Predictor:
        return Average(members) if self.mixture else Matched(members)

    def score_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*get_args(SplitScore), *self.base.score_names())))
