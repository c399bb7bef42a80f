"""The plain network with temperature scaling (Guo et al., 2017), as a method of its own.

Unlike with `calibrator=temperature`, the scores of the logits are also those of the scaled ones.
"""

from dataclasses import dataclass

from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.prediction import LogitScore
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.stage import Stage
from uqbench.posthoc.temperature import fit_network_temperature


@dataclass(frozen=True, kw_only=True)
class Temperature(Method):
    """The plain network, with its confidence rescaled on the validation examples."""

    training_effort = 0

    ood_score: LogitScore

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_validation("Temperature scaling")

    def fit(self, ctx: Context) -> Predictor:
        trained = ctx.train(Stage())
        return ScoredNetwork(trained.network(), fit_network_temperature(ctx, trained))

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return ScoredNetwork(blueprint.network())
