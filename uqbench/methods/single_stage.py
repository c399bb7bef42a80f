"""What the methods share that differ only in how one network is trained and read."""

from dataclasses import dataclass
from typing import ClassVar

from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.network import Network
from uqbench.core.predictors import HeadPredictor
from uqbench.core.stage import Stage


@dataclass(frozen=True, kw_only=True)
class SingleStage(Method):
    """Trains a `stage_type` with the options of the same names. By default, its head predicts."""

    stage_type: ClassVar[type[Stage]]

    def stage(self, blueprint: Blueprint) -> Stage:
        return self.shared_with(self.stage_type)

    def predictor(self, network: Network) -> Predictor:
        return HeadPredictor(network)

    def fit(self, ctx: Context) -> Predictor:
        return self.predictor(ctx.train(self.stage(ctx.blueprint)).network())

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return self.predictor(blueprint.network(self.stage(blueprint)))
