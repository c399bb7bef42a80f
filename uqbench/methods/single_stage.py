"""The base of the methods that train one network in one stage."""

from dataclasses import dataclass
from typing import ClassVar

from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.network import Network
from uqbench.core.predictors import HeadPredictor
from uqbench.core.stage import Stage


@dataclass(frozen=True, kw_only=True)
class SingleStage(Method):
    """A method that differs from others only in how its one network is trained and read."""

    stage_type: ClassVar[type[Stage]]

    def stage(self, blueprint: Blueprint) -> Stage:
        """Return a `stage_type`, filled from the method's options of the same names."""
        return self.shared_with(self.stage_type)

    def predictor(self, network: Network) -> Predictor:
        """Return the predictor of a network of that stage. By default, its head has `predict`."""
        return HeadPredictor(network)

    def fit(self, ctx: Context) -> Predictor:
        return self.predictor(ctx.train(self.stage(ctx.blueprint)).network())

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return self.predictor(blueprint.network(self.stage(blueprint)))
