"""Lakshminarayanan et al. (2017), Simple and Scalable Predictive Uncertainty Estimation.

Fit a base method several times, each with its own initialisation and data order, and average the
probabilities. There is no adversarial training.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, get_args

from annotated_types import Ge

from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.options import Few
from uqbench.core.prediction import Prediction, SampleScore
from uqbench.core.predictors import Average, with_top_class_variance
from uqbench.system.errors import UserError


class Members(Average):
    def combined(self, votes: list[Prediction]) -> Prediction:
        return with_top_class_variance(super().combined(votes))


@dataclass(frozen=True, kw_only=True)
class Ensemble(Method):
    """Averages several models that were trained from different seeds."""

    training_effort = 5

    base: Method
    members: Annotated[Few, Ge(2)]

    @property
    def trains_network(self) -> bool:
        return self.base.trains_network

    def check(self, blueprint: Blueprint) -> None:
        if isinstance(self.base, Ensemble):
            raise UserError("An ensemble of ensembles would repeat members. Raise method.members.")
        if self.trains_network and blueprint.backbone.is_trained:
            raise UserError(
                "An ensemble needs members that differ, but all would start from the same trained "
                "network. Leave out backbone.weights, or try method=laplace or method=swag."
            )
        blueprint.require_task_of(self.base)
        if self.base.score_names() and self.ood_score not in self.score_names():
            raise UserError(f"method.ood_score should be one of: {', '.join(self.score_names())}.")
        self.base.check(blueprint)

    def fit(self, ctx: Context) -> Predictor:
        if self.trains_network and not ctx.blueprint.has_encoder:
            ctx.warn(
                "The members share one fixed encoder, and linear heads all learn nearly the same. "
                "For members that differ, use a backbone that is trained."
            )
        members = [fit(ctx) for fit in self.independent_fits()]
        first, second = (member.state_dict() for member in members[:2])
        if all(first[name].equal(second[name]) for name in first):
            ctx.warn(f"The members are identical, since no seed changes {self.base.name} here.")
        return self.joined(members)

    def independent_fits(self) -> list[Callable[[Context], Predictor]]:
        return [partial(self._member, index) for index in range(self.members)]

    def _member(self, index: int, ctx: Context) -> Predictor:
        return self.base.fit(ctx.member(index))

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return self.joined([self.base.rebuild(blueprint) for _ in range(self.members)])

    def joined(self, members: list[Predictor]) -> Predictor:
        return Members(members)

    def score_names(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys((*get_args(SampleScore), *self.base.score_names(), "top_class_variance"))
        )
