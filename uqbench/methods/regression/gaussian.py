"""A network for the mean and the variance, trained by beta-NLL (Seitzer et al., 2022).

Each example's NLL is weighted by its predicted variance to the power beta, without a gradient.
Plain NLL, at beta = 0, can explain a poor mean as noise and stall.
"""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Le

from uqbench.core.data import Task
from uqbench.core.forecast import SpreadScore
from uqbench.core.likelihoods import DEFAULT_BETA, Normal
from uqbench.core.method import Blueprint, Context, Predictor
from uqbench.core.network import Network
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.regression import RegressionMethod
from uqbench.core.stage import Stage


@dataclass(frozen=True, kw_only=True)
class BetaStage(Stage):
    """Plain training with another beta than the default."""

    beta: float

    def build(self, network: Network, task: Task) -> Network:
        network.likelihood = Normal(self.beta)
        return network


@dataclass(frozen=True, kw_only=True)
class Gaussian(RegressionMethod):
    """The plain network, which predicts a mean and the noise around it."""

    ood_score: SpreadScore
    beta: Annotated[float, Ge(0), Le(1)]

    def fit(self, ctx: Context) -> Predictor:
        # At the default beta, it shares the plain network with other methods through the cache.
        stage = Stage() if self.beta == DEFAULT_BETA else BetaStage(beta=self.beta)
        return ScoredNetwork(ctx.train(stage).network())

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return ScoredNetwork(blueprint.network())
