"""The plain network, trained by cross-entropy: the baseline for every other method."""

from dataclasses import dataclass

from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.prediction import LogitScore
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.stage import Stage


@dataclass(frozen=True, kw_only=True)
class Softmax(Method):
    """The plain network, with nothing added."""

    training_effort = 0.6

    ood_score: LogitScore

    def fit(self, ctx: Context) -> Predictor:
        return ScoredNetwork(ctx.train(Stage()).network())

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return ScoredNetwork(blueprint.network())
