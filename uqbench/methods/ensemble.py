"""Lakshminarayanan et al. (2017), Simple and Scalable Predictive Uncertainty Estimation.

Fit a base method several times, each with its own initialisation and data order, and mix the
members' distributions equally. There is no adversarial training.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, cast, get_args

from annotated_types import Ge

from uqbench.core.data import TaskKind
from uqbench.core.forecast import DecomposedScore, Forecast
from uqbench.core.method import BOTH_TASKS, Blueprint, Context, Method, Predictor
from uqbench.core.options import Few
from uqbench.core.prediction import Prediction, SampleScore
from uqbench.core.predictive import PredictiveT
from uqbench.core.predictors import Average, with_top_class_variance
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice


class EnsemblePredictor(Average):
    """The members' mixture. For a number, it may be reduced to the Gaussian of the same moments."""

    def __init__(self, members: Iterable[Predictor], as_one_gaussian: bool) -> None:
        super().__init__(members)
        self.as_one_gaussian = as_one_gaussian

    def combine(self, predictions: Sequence[PredictiveT]) -> PredictiveT:
        mixture = super().combine(predictions)
        if isinstance(mixture, Prediction):
            return cast(PredictiveT, with_top_class_variance(mixture))
        if isinstance(mixture, Forecast) and self.as_one_gaussian:
            return mixture.as_one_gaussian()
        return mixture


@dataclass(frozen=True, kw_only=True)
class Ensemble(Method):
    """The average of several models that were trained from different seeds."""

    supported_tasks = BOTH_TASKS
    training_effort = 5

    base: Method
    members: Annotated[Few, Ge(2)]
    mixture: bool | None = None  # for a number; false gives one Gaussian, as the paper scores it
    consecutive_seeds: bool = False

    @property
    def trains_network(self) -> bool:
        return self.base.trains_network

    @property
    def reads_originals(self) -> bool:
        return self.base.reads_originals

    def score_names(self, task: TaskKind | None = None) -> tuple[str, ...]:
        base_scores = self.base.score_names(task)
        names: list[str] = []
        if task != "regression":
            names += [*get_args(SampleScore), *base_scores, "top_class_variance"]
        if task != "classification":
            names += [*get_args(DecomposedScore), *base_scores]
        return tuple(dict.fromkeys(names))

    def check(self, blueprint: Blueprint) -> None:
        if isinstance(self.base, Ensemble):
            raise UserError("An ensemble of ensembles would repeat members. Raise method.members.")
        if self.trains_network and blueprint.backbone.is_trained:
            raise UserError(
                "An ensemble needs members that differ, but all would start from the same trained "
                "network. Leave out backbone.weights, or try method=laplace or method=swag."
            )
        if self.mixture is not None and not blueprint.task.target:
            raise UserError("method.mixture is for a numeric target. Leave it out.")
        blueprint.require_supported_task(self.base)
        scores = self.score_names(blueprint.task.kind)
        if self.base.score_names() and self.ood_score not in scores:
            raise UserError(f"method.ood_score should be one of: {', '.join(scores)}.")
        self.base.check(blueprint)

    def fit(self, ctx: Context) -> Predictor:
        if self.trains_network and not ctx.blueprint.has_encoder:
            template = (
                "The members share one fixed encoder, and linear heads all learn nearly the same. "
                "For members that differ, use a backbone that is trained."
            )
            ctx.warn(Notice("encoder_not_trained", template))
        members = [self._fit_member(index, ctx) for index in range(self.members)]
        first, second = (member.state_dict() for member in members[:2])
        if all(name in second and first[name].equal(second[name]) for name in first):
            template = "The members are identical, since no seed changes {base} here."
            ctx.warn(Notice("identical_members", template, base=self.base.name))
        return self._predictor(members)

    def independent_fits(self) -> list[Callable[[Context], Predictor]]:
        return [partial(self._fit_member, index) for index in range(self.members)]

    def _fit_member(self, index: int, ctx: Context) -> Predictor:
        return self.base.fit(ctx.member(index, self.consecutive_seeds))

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return self._predictor([self.base.rebuild(blueprint) for _ in range(self.members)])

    def _predictor(self, members: list[Predictor]) -> Predictor:
        return EnsemblePredictor(members, as_one_gaussian=self.mixture is False)
