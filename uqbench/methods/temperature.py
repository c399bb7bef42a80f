"""The plain network with `calibrator=temperature`, as a method of its own."""

from dataclasses import dataclass

from uqbench.core.method import Blueprint, Context, Method, Predictor, Trained
from uqbench.core.prediction import LogitScore
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.stage import Stage
from uqbench.posthoc.temperature import temperature_of


def fit_temperature(ctx: Context, trained: Trained) -> float:
    features, labels = trained.features("val")
    logits = trained.network().head(features).detach()
    temperature = temperature_of(logits, labels)
    ctx.note(temperature=temperature)
    return temperature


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
