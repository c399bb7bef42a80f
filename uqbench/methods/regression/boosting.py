"""Gradient-boosted trees (Friedman, 2001) for the mean, and further ones for the noise around it.

The mean is a sum of trees under the squared error. Its rival is a product: stumps that are boosted
with a log link, under the Poisson loss. That is taken if it errs less on the validation split by a
standard error. It suits amounts and counts, whose effects multiply, and whose zeros a sum can only
blur.

The noise's forest fits the absolute training errors, since squares let a few rows decide it. Trees
err less on their training rows, so the validation split sets its level.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast, SpreadScore
from uqbench.core.learner import Examples, Learned, Learner, State, kept_fold_indices
from uqbench.core.likelihoods import MIN_VARIANCE
from uqbench.core.method import Context, Predictor
from uqbench.core.one_standard_error import beats_by_one_standard_error
from uqbench.core.regression import RegressionMethod, warn_if_noise_is_from_training
from uqbench.core.splitting import Fold
from uqbench.maths.trees import Forest
from uqbench.methods import boosting
from uqbench.methods.boosting import FoldBoosters, LightGBMParameters

# Errors are noisy, so the noise's trees stay small.
_NOISE_LEAVES = 4
_NOISE_LEAF_SIZE = 30
_NOISE_FLOOR = 1e-3  # of the mean squared error, so that no region is left without noise
_STUMP_LEAF_SIZE = 2  # the largest amounts are few, and make most of the error
_STUMP_L2 = 0.3  # bounds the step of a leaf whose mean is nearly zero


class _FittedMean(NamedTuple):
    """Trees for the mean, whose outputs are added, or multiplied under a log link."""

    boosters: FoldBoosters
    predictions: list[np.ndarray]  # each fold's, of all rows
    target_range: Tensor | None = None  # the lowest and highest target, if the trees multiply


class _FittedNoise(NamedTuple):
    """Trees whose sums s give the variance `level` * exp(2 s)."""

    boosters: FoldBoosters
    level: float
    scored_variances: np.ndarray


@dataclass(frozen=True, kw_only=True)
class MeanAndNoise(boosting.Trees):
    """Gradient boosting of the mean on each fold, and then of the size of its errors."""

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        mean = self._fit_mean(examples, folds, seed)
        scored_means = _on_scored_rows(mean.predictions, folds)
        # Errors out of fold show the noise best, so they replace each fold's training errors.
        for predictions in mean.predictions:
            predictions[_scored_rows(folds)] = scored_means
        errors = [examples.labels - predictions for predictions in mean.predictions]
        noise = self._fit_noise(examples.inputs, errors, folds, seed)

        states = [_fold_state(index, mean, noise) for index in kept_fold_indices(folds)]
        outputs = torch.from_numpy(np.column_stack([scored_means, noise.scored_variances]))
        fitted = {
            "rounds": mean.boosters.rounds[-1],
            "noise_rounds": noise.boosters.rounds[-1],
            "multiplies": mean.target_range is not None,
        }
        return Learned(states, outputs, fitted, mean.boosters.history("val_loss"))

    def _fit_mean(self, examples: Examples, folds: Sequence[Fold], seed: int) -> _FittedMean:
        """Return a sum of trees, or a product if that is better by the one-standard-error rule."""
        inputs, targets = examples
        boosters = self.boost({"objective": "l2"}, inputs, [targets] * len(folds), folds, seed)
        additive = _FittedMean(boosters, _raw_scores(boosters, inputs))

        scored = _scored_rows(folds)
        is_above_lowest = targets > targets.min()
        row_sets = [scored, *(fold.train for fold in folds)]
        if not all(is_above_lowest[rows].any() for rows in row_sets):  # as the Poisson loss needs
            return additive
        product = self._fit_product(examples, folds, seed)
        product_errors, additive_errors = (
            abs(_on_scored_rows(mean.predictions, folds) - targets[scored])
            for mean in (product, additive)
        )
        return product if beats_by_one_standard_error(product_errors, additive_errors) else additive

    def _fit_product(self, examples: Examples, folds: Sequence[Fold], seed: int) -> _FittedMean:
        """Boost stumps for the logarithm of the mean's distance from the lowest target."""
        inputs, targets = examples
        low, high = targets.min(), targets.max()
        stumps = replace(self, leaves=2, leaf_size=_STUMP_LEAF_SIZE, column_share=1.0, l2=_STUMP_L2)
        objective: LightGBMParameters = {
            "objective": "poisson",
            "poisson_max_delta_step": 1e-6,
            "metric": "l1",
        }
        boosters = stumps.boost(objective, inputs, [targets - low] * len(folds), folds, seed)
        means = [np.minimum(low + np.exp(logs), high) for logs in _raw_scores(boosters, inputs)]
        return _FittedMean(boosters, means, torch.tensor([low, high]))

    def _fit_noise(
        self, inputs: np.ndarray, errors: Sequence[np.ndarray], folds: Sequence[Fold], seed: int
    ) -> _FittedNoise:
        """Boost small trees for the logarithm of the size of each fold's errors."""
        sizes = [_floored_sizes(fold_errors) for fold_errors in errors]
        labels = [_with_unit_mean(size, fold) for size, fold in zip(sizes, folds, strict=True)]
        small = replace(self, leaves=_NOISE_LEAVES, leaf_size=max(self.leaf_size, _NOISE_LEAF_SIZE))
        # The gamma loss would take steps without bound where the errors are nearly zero.
        boosters = small.boost({"objective": "poisson"}, inputs, labels, folds, seed)
        unscaled = [np.exp(2 * logs) for logs in _raw_scores(boosters, inputs)]
        ratios = [size**2 / variance for size, variance in zip(sizes, unscaled, strict=True)]
        if len(_scored_rows(folds)):
            level = np.mean(_on_scored_rows(ratios, folds))
        else:  # no row is held out, so the training errors must do
            level = np.mean(ratios[0])
        return _FittedNoise(boosters, level, level * _on_scored_rows(unscaled, folds))


def _fold_state(index: int, mean: _FittedMean, noise: _FittedNoise) -> State:
    """Return one fold's trees as the state of a `BoostedGaussian`."""
    mean_state = mean.boosters.state(index)
    if mean.target_range is not None:
        mean_state["span"] = mean.target_range
    noise_state = noise.boosters.state(index)  # whose sums now become log variances
    noise_state["values"] *= 2
    noise_state["offsets"] += np.log(noise.level)
    state = {f"mean.{name}": tensor for name, tensor in mean_state.items()}
    return state | {f"noise.{name}": tensor for name, tensor in noise_state.items()}


def _raw_scores(boosted: FoldBoosters, inputs: np.ndarray) -> list[np.ndarray]:
    """Return each fold's sum of trees [N] on all rows."""
    return [boosted.raw_scores(index, inputs)[:, 0] for index in range(len(boosted.boosters))]


def _scored_rows(folds: Sequence[Fold]) -> np.ndarray:
    return np.concatenate([fold.scored for fold in folds])


def _on_scored_rows(values_by_fold: Sequence[np.ndarray], folds: Sequence[Fold]) -> np.ndarray:
    """Return each fold's values on the rows that it scores, fold after fold."""
    pairs = zip(values_by_fold, folds, strict=True)
    return np.concatenate([values[fold.scored] for values, fold in pairs])


def _floored_sizes(errors: np.ndarray) -> np.ndarray:
    """Return the absolute errors, kept smoothly away from zero."""
    return np.sqrt(errors**2 + _NOISE_FLOOR * np.mean(errors**2) + MIN_VARIANCE)


def _with_unit_mean(sizes: np.ndarray, fold: Fold) -> np.ndarray:
    """Scale the sizes to a mean of 1 over the fold's training rows, and again over its scored rows.

    Errors are larger on the scored rows. Stopping is to judge only how the noise varies, since its
    level is fitted afterwards.
    """
    scaled = sizes / sizes[fold.train].mean()
    if len(fold.scored):
        scaled[fold.scored] /= scaled[fold.scored].mean()
    return scaled


class MeanForest(Forest):
    """The trees of the mean.

    If `span` holds the lowest and the highest training target, the trees multiply, and the mean
    stays within it. If it is empty, they add up.
    """

    def __init__(self, state: State | None = None) -> None:
        super().__init__(state)
        self.span = nn.Buffer((state or {}).get("span", torch.empty(0)))

    def forward(self, inputs: Tensor) -> Tensor:
        sums = self.sums(inputs)
        if not len(self.span):
            return sums
        return (self.span[0] + sums.exp()).minimum(self.span[1])

    def _load_from_state_dict(self, state: State, prefix: str, *rest: object) -> None:
        state.setdefault(f"{prefix}span", self.span)  # an older run has none
        super()._load_from_state_dict(state, prefix, *rest)


class BoostedGaussian(Predictor):
    """A Gaussian whose mean and log variance are each given by a forest."""

    def __init__(self, state: State | None = None) -> None:
        super().__init__()
        self.mean = MeanForest(_substate(state, "mean."))
        self.noise = Forest(_substate(state, "noise."))

    def forward(self, inputs: Tensor) -> Forecast:
        return Forecast.from_gaussians(self.mean(inputs), self.noise.sums(inputs).exp())


def _substate(state: State | None, prefix: str) -> State | None:
    if state is None:
        return None
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}


@dataclass(frozen=True, kw_only=True)
class Boosting(RegressionMethod, boosting.Boosting):
    """Gradient-boosted decision trees for the mean and for the noise, with no network."""

    ood_score: SpreadScore  # type: ignore[assignment]

    @property
    def learner(self) -> Learner:
        return self.shared_with(MeanAndNoise)

    def predictor(self, task: Task, state: State | None) -> Predictor:
        return BoostedGaussian(state)

    def to_prediction(self, outputs: Tensor, task: Task) -> Forecast:
        return Forecast.from_gaussians(outputs[:, :1], outputs[:, 1:])

    def fit(self, ctx: Context) -> Predictor:
        warn_if_noise_is_from_training(ctx)
        return BoostedGaussian(ctx.learn(self.learner).states[0])
