"""A method fitted on each of several folds, as one predictor (Breiman, 1996).

Each training row is also predicted by the fold that left it out. A temperature is fitted to those
predictions, and they stand in for any split that the data set leaves empty.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import torch
from annotated_types import Ge, Le
from torch import Tensor, nn

from uqbench.core.forecast import Forecast
from uqbench.core.learner import kept
from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.options import MOST_FOLDS, Count
from uqbench.core.prediction import Prediction
from uqbench.core.splitting import Fold, row_order
from uqbench.maths.precision import place
from uqbench.methods.learners import LearnerMethod
from uqbench.posthoc.temperature import Scaling
from uqbench.runtime.rules import UNFAMILIARITY
from uqbench.system.errors import UserError

Folds = Annotated[int, Ge(2), Le(MOST_FOLDS)] | Literal["auto"]
_MANY_ROWS = 5000
_MOST_CALIBRATING_ROWS = 10_000
_EVEN_ROWS = 0.1  # the even odds weigh as much as this part of a row


class Hedging(Scaling):
    """A temperature, and a small share of even odds, since few rows cannot show a rarer error."""

    doubt = 0.5  # the even odds bound the harm of too much sharpening
    unseen_errors = 0.3  # rows without an error are no proof that there is none

    def __init__(self) -> None:
        super().__init__()
        self.even = nn.Buffer(torch.zeros((), dtype=torch.float64))

    def fit(self, prediction: Prediction | Forecast, labels: Tensor) -> dict[str, float]:
        self.even.fill_(_EVEN_ROWS / (len(labels) + 1))
        return super().fit(prediction, labels)

    def forward(self, prediction: Prediction | Forecast) -> Prediction | Forecast:
        scaled = super().forward(prediction)
        if isinstance(scaled, Forecast):
            return scaled
        probs = scaled.log_probs.exp()
        return scaled.with_logits(((1 - self.even) * probs + self.even / probs.shape[1]).log())


class Models(nn.ModuleList):
    def __init__(self, models: Sequence[Predictor], another: Callable[[], Predictor]) -> None:
        super().__init__(models)
        self.another = another

    def keep_parts(self, names: Sequence[str]) -> None:
        self.extend(self.another().train(self.training) for _ in names[len(self) :])


class Bagged(Predictor):
    """It adds no score of its folds' disagreement, which a row out of fold could not have."""

    models: Any

    def __init__(self, models: Models) -> None:
        super().__init__()
        self.models, self.scaling = models, Hedging()

    def forward(self, inputs: Tensor) -> Any:
        votes = [model(inputs) for model in self.models]
        return self.scaling(votes[0] if len(votes) == 1 else type(votes[0]).typical(votes))

    def networks(self) -> list[Any]:
        return self.models[0].networks()

    def features_of(self, inputs: Tensor) -> list[Tensor]:
        return self.models[0].features_of(inputs)


def fold_count(folds: Folds, n_train: int) -> int:
    """Many rows lose little to a larger fold, and take long."""
    return (8 if n_train < _MANY_ROWS else 5) if folds == "auto" else folds


def scored_labels(ctx: Context, folds: Sequence[Fold]) -> Tensor:
    rows = np.sort(np.concatenate([fold.scored for fold in folds]))
    return torch.cat([labels for _, labels in ctx.rows(rows)]).cpu()


def cross_fitted(
    folds: Sequence[Fold], fitted_on: Callable[[Tensor], Callable[[Tensor], Any]]
) -> Any:
    """Each fold's rows, by a model that is fitted to the others'. Rows count the scored ones."""
    order = torch.from_numpy(row_order(folds))
    fold_of = torch.cat([torch.full((len(fold.scored),), k) for k, fold in enumerate(folds)])[order]
    rows, parts = torch.arange(len(order)), []
    for k in range(len(folds)):
        others = rows[fold_of != k] if len(folds) > 1 else rows
        parts.append(fitted_on(thinned(others))(rows[fold_of == k]))
    return type(parts[0]).concatenate(parts).take(order)


def thinned(rows: Tensor) -> Tensor:
    """Enough of them to fit a few numbers to."""
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    return rows[order[:_MOST_CALIBRATING_ROWS].sort().values]


@dataclass(frozen=True, kw_only=True)
class Bag(Method):
    """Averages the models that a method gives on several folds of the training rows."""

    supported_tasks = ("classification", "regression")
    training_effort = 8
    predicts_out_of_fold = True
    unhashed = (*Method.unhashed, "widest")

    base: Method
    folds: Folds
    refit: bool
    widest: Count | None = None

    @property
    def trains_network(self) -> bool:
        return self.base.trains_network

    def check(self, blueprint: Blueprint) -> None:
        if self.base.predicts_out_of_fold:
            raise UserError(f"method.base={self.base.name} has folds of its own already.")
        width = blueprint.task.input_shape[0] * max(blueprint.task.n_classes, 1)
        if self.widest and width > self.widest:
            raise UserError(f"{self.name} would take too long on so many inputs and classes.")
        blueprint.require_task_of(self.base)
        task = blueprint.task
        if not isinstance(self.base, LearnerMethod):  # those cope with a class that a fold lacks
            share = 0.9 * (1 - 1 / fold_count(self.folds, task.n_train))  # and it cuts its own val
            target = task.target and replace(task.target, n_train=int(share * task.n_train))
            counts = tuple(int(share * count) for count in task.class_counts)
            task = replace(task, class_counts=counts, target=target)
        self.base.check(replace(blueprint, task=task, n_val=blueprint.n_val or 1))

    def fit(self, ctx: Context) -> Predictor:
        folds = ctx.folds(fold_count(self.folds, ctx.task.n_train))
        fitted, rows = folds, np.arange(ctx.task.n_train)
        # Folds in time leave out the latest rows.
        if self.refit or sum(len(fold.scored) for fold in folds) < len(rows):
            fitted = [*folds, Fold(rows, rows[:0])]
        models, votes = self._fitted(ctx, fitted)
        bagged = place(
            Bagged(Models(models, partial(self.base.rebuild, ctx.blueprint))), ctx.device
        )
        votes, labels = votes.take(torch.from_numpy(row_order(folds))), scored_labels(ctx, folds)

        def scaled(fitting: Tensor) -> Callable[[Tensor], Any]:
            scaling = Hedging()
            scaling.fit(votes.take(fitting), labels[fitting])
            return lambda rows: scaling(votes.take(rows))

        every = thinned(torch.arange(len(labels)))
        ctx.noting_as("bag").note(**bagged.scaling.fit(votes.take(every), labels[every]))
        bagged.out_of_fold = cross_fitted(folds, scaled)
        return bagged.eval()

    def _fitted(self, ctx: Context, folds: Sequence[Fold]) -> tuple[list[Predictor], Any]:
        """The models to keep, and the predictions of the scored rows, fold after fold."""
        if isinstance(base := self.base, LearnerMethod):
            learned = ctx.learn(base.learner, folds)
            models = [base.predictor(ctx.task, state) for state in learned.states]
            return models, base.read(learned.outputs)
        models, parts = [], []
        for index, fold in enumerate(folds):
            model = place(self._fold(index, ctx), ctx.device).eval()
            models += [model] * (index in kept(folds))
            with torch.no_grad():
                parts += [model(inputs) for inputs, _ in ctx.rows(fold.scored)]
        return models, type(parts[0]).concatenate(parts)

    def _fold(self, index: int, ctx: Context) -> Predictor:
        return self.base.fit(ctx.fold(index, fold_count(self.folds, ctx.task.n_train)))

    def independent_fits(self) -> list[Callable[[Context], object]]:
        count = 0 if isinstance(self.base, LearnerMethod) else fold_count(self.folds, _MANY_ROWS)
        return [partial(self._fold, index) for index in range(count)]

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return Bagged(Models([self.base.rebuild(blueprint)], partial(self.base.rebuild, blueprint)))

    def score_names(self) -> tuple[str, ...]:
        names = self.base.score_names()
        return names and (*names, UNFAMILIARITY)
