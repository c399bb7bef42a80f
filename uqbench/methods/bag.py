"""A method fitted on each of several folds, as one predictor (after Breiman, 1996).

Each training row is also predicted by the fold that left it out. A temperature is fitted to those
predictions, and they stand in for any split that the data set leaves empty.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal, cast

import numpy as np
import torch
from annotated_types import Ge, Le
from torch import Tensor, nn

from uqbench.core.data import Task, TaskKind
from uqbench.core.forecast import Forecast
from uqbench.core.learner import kept_fold_indices
from uqbench.core.method import BOTH_TASKS, Blueprint, Context, Method, Predictor
from uqbench.core.network import Network
from uqbench.core.options import MOST_FOLDS, Count
from uqbench.core.prediction import Prediction
from uqbench.core.predictive import PredictiveT, concatenate
from uqbench.core.splitting import Fold, row_order
from uqbench.maths.precision import to_device
from uqbench.methods.learners import LearnerMethod
from uqbench.methods.probe_novelty import WithNovelty, check_novelty, with_novelty
from uqbench.posthoc.temperature import SMOOTHED_PRIOR, TemperatureScaling, calibration_subset
from uqbench.runtime.thresholds import NOVELTY, UNFAMILIARITY
from uqbench.system.errors import UserError

Folds = Annotated[int, Ge(2), Le(MOST_FOLDS)] | Literal["auto"]

_MANY_ROWS = 5000
_SMOOTHING = 0.1  # the weight of the uniform distribution, in rows
_TRAIN_SHARE_OF_A_FOLD = 0.9  # a network takes its validation split from the fold's other rows


def out_of_fold_scaling() -> TemperatureScaling:
    """Return the unfitted calibrator of bags and blends, which may have few rows to go by."""
    return TemperatureScaling(SMOOTHED_PRIOR, _SMOOTHING)


class FoldModels(nn.ModuleList):
    """The folds' predictors. Fitting decides their number, so loading may have to add some."""

    def __init__(self, models: Sequence[Predictor], new_model: Callable[[], Predictor]) -> None:
        super().__init__(models)
        self.new_model = new_model

    def restore_children(self, names: Sequence[str]) -> None:
        """Grow to the number of models that a saved state names."""
        while len(self) < len(names):
            self.append(self.new_model().train(self.training))


class BagPredictor(Predictor):
    """The calibrated mean of the folds' models.

    Their disagreement gives no score, since a row that is predicted out of fold could not have it.
    """

    def __init__(self, models: FoldModels) -> None:
        super().__init__()
        self.models = models
        self.scaling = out_of_fold_scaling()

    def forward(self, inputs: Tensor) -> Prediction | Forecast:
        predictions = [model(inputs) for model in self.models]
        if len(predictions) == 1:
            return self.scaling(predictions[0])
        return self.scaling(type(predictions[0]).elementwise_mean(predictions))

    def networks(self) -> list[Network]:
        return cast(Predictor, self.models[0]).networks()

    def features_of(self, inputs: Tensor) -> list[Tensor]:
        return cast(Predictor, self.models[0]).features_of(inputs)


def fold_count(folds: Folds, n_train: int) -> int:
    """Return the number of folds. `auto` gives large data fewer, since each fit is slow there."""
    if folds != "auto":
        return folds
    return 8 if n_train < _MANY_ROWS else 5


def scored_labels(ctx: Context, folds: Sequence[Fold]) -> Tensor:
    """Return the labels of the rows that some fold scores, in the order of the rows."""
    rows = np.sort(np.concatenate([fold.scored for fold in folds]))
    return torch.cat([batch.labels for batch in ctx.rows(rows)]).cpu()


def cross_fit_predict(
    folds: Sequence[Fold], fit_on: Callable[[Tensor], Callable[[Tensor], PredictiveT]]
) -> PredictiveT:
    """Predict each fold's scored rows by a small model that is fitted to those of the other folds.

    `fit_on(rows)` fits the model, and returns a function that predicts other rows. Both get
    positions among the scored rows, and not in the training split. The result is in the order of
    those positions. A lone fold is fitted to itself.
    """
    order = torch.from_numpy(row_order(folds))
    by_fold = [torch.full((len(fold.scored),), index) for index, fold in enumerate(folds)]
    fold_of_row = torch.cat(by_fold)[order]
    rows = torch.arange(len(order))
    parts = []
    for index in range(len(folds)):
        other_rows = rows[fold_of_row != index] if len(folds) > 1 else rows
        predict = fit_on(calibration_subset(other_rows))
        parts.append(predict(rows[fold_of_row == index]))
    return concatenate(parts).take(order)


@dataclass(frozen=True, kw_only=True)
class Bag(Method):
    """The average of the models that a method gives on several folds of the training rows.

    Args:
        base: The method to fit on each fold.
        folds: The number of folds, or "auto".
        refit: Whether one model of all rows predicts new inputs, in place of the folds' average.
        widest: The largest number of inputs times classes that is worth the time.
        novelty: Whether to add that score, which is meant for the features of frozen encoders.
    """

    supported_tasks = BOTH_TASKS
    training_effort = 8
    predicts_out_of_fold = True
    unhashed = (*Method.unhashed, "widest")

    base: Method
    folds: Folds
    refit: bool
    widest: Count | None = None
    novelty: bool = False

    @property
    def trains_network(self) -> bool:
        return self.base.trains_network

    @property
    def reads_originals(self) -> bool:
        return self.base.reads_originals

    def score_names(self, task: TaskKind | None = None) -> tuple[str, ...]:
        names = self.base.score_names(task)
        if names and self.novelty:
            names = (*names, NOVELTY)
        return (*names, UNFAMILIARITY) if names else ()

    def check(self, blueprint: Blueprint) -> None:
        if self.base.fits_on_folds:
            raise UserError(f"method.base={self.base.name} has folds of its own already.")
        task = blueprint.task
        if self.widest and task.input_shape[0] * max(task.n_classes, 1) > self.widest:
            raise UserError(f"{self.name} would take too long on so many inputs and classes.")
        blueprint.require_supported_task(self.base)
        if self.novelty:
            check_novelty(blueprint, self.name)
        if not isinstance(self.base, LearnerMethod):  # those cope with a class that a fold lacks
            task = self._task_of_one_fold(task)
        self.base.check(replace(blueprint, task=task, n_val=blueprint.n_val or 1))

    def _task_of_one_fold(self, task: Task) -> Task:
        """Return the task with the counts of examples that one fold's network trains on."""
        share = _TRAIN_SHARE_OF_A_FOLD * (1 - 1 / fold_count(self.folds, task.n_train))
        if task.target:
            return replace(task, target=replace(task.target, n_train=int(share * task.n_train)))
        return replace(task, class_counts=tuple(int(share * n) for n in task.class_counts))

    def fit(self, ctx: Context) -> Predictor:
        folds = ctx.folds(fold_count(self.folds, ctx.task.n_train))
        all_rows = np.arange(ctx.task.n_train)
        # Folds in time never train on the latest rows, so they need a refit too.
        if self.refit or sum(len(fold.scored) for fold in folds) < len(all_rows):
            models, uncalibrated = self._fit_folds(ctx, [*folds, Fold(all_rows, all_rows[:0])])
        else:
            models, uncalibrated = self._fit_folds(ctx, folds)
        uncalibrated = uncalibrated.take(torch.from_numpy(row_order(folds)))
        labels = scored_labels(ctx, folds)

        def calibrate_on(fitting_rows: Tensor) -> Callable[[Tensor], Prediction | Forecast]:
            scaling = out_of_fold_scaling()
            scaling.fit(uncalibrated.take(fitting_rows), labels[fitting_rows])
            return lambda rows: scaling(uncalibrated.take(rows))

        predictor = to_device(self._predictor(models, ctx.blueprint), ctx.device)
        rows = calibration_subset(torch.arange(len(labels)))
        ctx.with_log_prefix("bag").note(
            **predictor.scaling.fit(uncalibrated.take(rows), labels[rows])
        )
        predictor.out_of_fold = cross_fit_predict(folds, calibrate_on)
        return with_novelty(predictor, ctx, folds) if self.novelty else predictor.eval()

    def _fit_folds(
        self, ctx: Context, folds: Sequence[Fold]
    ) -> tuple[list[Predictor], Prediction | Forecast]:
        """Return the models to keep, and the predictions of the scored rows, fold after fold."""
        if isinstance(self.base, LearnerMethod):
            learned = ctx.learn(self.base.learner, folds)
            models = [self.base.predictor(ctx.task, state) for state in learned.states]
            return models, self.base.to_prediction(learned.outputs, ctx.task)
        models, predictions = [], []
        for index, fold in enumerate(folds):
            model = to_device(self._fit_fold(index, ctx), ctx.device).eval()
            if index in kept_fold_indices(folds):
                models.append(model)
            with torch.no_grad():
                predictions += [model(batch.inputs) for batch in ctx.rows(fold.scored)]
        return models, concatenate(predictions)

    def _fit_fold(self, index: int, ctx: Context) -> Predictor:
        return self.base.fit(ctx.fold(index, fold_count(self.folds, ctx.task.n_train)))

    def independent_fits(self) -> list[Callable[[Context], object]]:
        if isinstance(self.base, LearnerMethod):  # it fits all its folds in one call
            return []
        # The number of rows is not known yet, so these are the folds that any data would get.
        fewest_folds = fold_count(self.folds, _MANY_ROWS)
        return [partial(self._fit_fold, index) for index in range(fewest_folds)]

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        predictor = self._predictor([self.base.rebuild(blueprint)], blueprint)
        return WithNovelty(predictor, blueprint.task) if self.novelty else predictor

    def _predictor(self, models: Sequence[Predictor], blueprint: Blueprint) -> BagPredictor:
        return BagPredictor(FoldModels(models, partial(self.base.rebuild, blueprint)))
