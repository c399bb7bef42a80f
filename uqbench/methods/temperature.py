"""Guo et al. (2017), On Calibration of Modern Neural Networks.

softmax(logits / T), with the T that minimises the validation NLL. Unlike in the paper, T has a
prior around 1, which matters only where the split is small or holds few errors.
"""

from dataclasses import dataclass

from uqbench.core.fitting import TEMPERATURE_DOUBT
from uqbench.core.method import Blueprint, Context, Method, Predictor, Trained
from uqbench.core.prediction import LogitScore
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.stage import Stage
from uqbench.maths.search import best_temperature

_SOFTENING_DOUBT = 1.0  # networks are often far too sure, and softening one in error costs little


def fit_temperature(ctx: Context, trained: Trained) -> float:
    """Under a prior, since a split without errors would drive the temperature to 0."""
    features, labels = trained.features("val")
    logits = trained.network().head(features).detach()
    temperature = best_temperature(logits, labels, TEMPERATURE_DOUBT, _SOFTENING_DOUBT)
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
