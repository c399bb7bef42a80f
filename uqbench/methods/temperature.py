"""Guo et al. (2017), On Calibration of Modern Neural Networks.

softmax(logits / T), with the T that minimises the validation NLL.
"""

from dataclasses import dataclass

from uqbench.core.fitting import fit_temperature
from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.prediction import LogitScore
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.stage import Stage


@dataclass(frozen=True, kw_only=True)
class Temperature(Method):
    """The plain network, with its confidence rescaled on the validation examples."""

    training_effort = 0

    ood_score: LogitScore

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_validation("Temperature scaling")

    def fit(self, ctx: Context) -> Predictor:
        trained = ctx.train(Stage())
        return ScoredNetwork(trained.network(), fit_temperature(ctx, trained))

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return ScoredNetwork(blueprint.network())
