"""Attaching a score or a calibrator to a method, which gives a method again.

`compose` wraps any method. A method whose own options are those of a score, such as `method=knn`
or DDU, is a `NetworkWithScore`, whose saved state has no wrapper's prefix. Both get the score's
module from `Score.build`, and fit it by `fit_score`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from uqbench.core.data import TaskKind
from uqbench.core.forecast import Forecast
from uqbench.core.method import BOTH_TASKS, Blueprint, Context, Method, Predictor, Seen, Trained
from uqbench.core.network import Network
from uqbench.core.posthoc import Calibrator, Score
from uqbench.core.prediction import Prediction
from uqbench.core.predictive import Predictive, concatenate
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.regression import quantile_bins
from uqbench.core.stage import Stage
from uqbench.maths.precision import to_device
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

_LARGE_JITTER = 1e-2  # as a share of the mean variance
ResultT = TypeVar("ResultT")


def compose(method: Method, score: Score | None, calibrator: Calibrator | None) -> Method:
    """Return the method with a score and a calibrator attached, or as it is without either.

    The score becomes the OOD score. Errors are still ranked by the method's own.
    """
    if score is None and calibrator is None:
        return method
    return Composition(
        name=method.name,
        ood_score=score.name if score else method.ood_score,
        error_score=method.error_score or method.ood_score,
        base=method,
        score=score,
        calibrator=calibrator,
    )


@torch.no_grad()
def fit_score(ctx: Context, module: nn.Module, features: Tensor, labels: Tensor) -> None:
    """Fit a score's module to the training examples, and record the fitted values."""
    fitted = _fit_module(module, features, quantile_bins(labels) if ctx.task.target else labels)
    ctx.note(**fitted)
    jitter = fitted.get("relative_jitter", 0)
    if jitter >= _LARGE_JITTER:
        template = (
            "The jitter is {jitter:g} of the mean variance, so it shapes the score as much as the "
            "data do. Try a smaller jitter, with shrinkage=auto."
        )
        ctx.warn(Notice("large_jitter", template, jitter=jitter))


class ComposedPredictor(Predictor):
    """A fitted base, with a calibrator on its prediction and a score beside it.

    The score has a module for each of the base's networks, and is the mean of their values.
    """

    def __init__(
        self,
        base: Predictor,
        score: Score | None,
        calibrator: Calibrator | None,
        blueprint: Blueprint,
    ) -> None:
        super().__init__()
        self.base = base
        self.score = score
        self.reads_features = score is not None and score.reads != "log_probs"
        self.scores = nn.ModuleList()
        if score and self.reads_features and base.networks():
            self.scores.extend(score.build(blueprint, network) for network in base.networks())
        elif score:
            self.scores.append(score.build(blueprint, None))
        self.calibrator = calibrator.build(blueprint) if calibrator else nn.Identity()

    def forward(self, inputs: Tensor) -> Prediction | Forecast:
        if self.score is None:
            return self.calibrator(self.base(inputs))
        prediction, arguments = self.with_score_arguments(inputs)
        values = [module(*parts) for module, parts in zip(self.scores, arguments, strict=True)]
        calibrated = self.calibrator(prediction)
        return calibrated.with_scores(**{self.score.name: torch.stack(values).mean(0)})

    def with_score_arguments(self, inputs: Tensor) -> tuple[Predictive, list[tuple[Tensor, ...]]]:
        """Return the base's prediction of a batch, and the arguments of each score's module."""
        assert self.score
        if self.reads_features:
            prediction, features = self.base.with_features(inputs)
        else:
            prediction, features = self.base(inputs), []
        if self.score.reads == "features":
            return prediction, [(part,) for part in features]
        assert isinstance(prediction, Prediction)
        if self.score.reads == "both":
            return prediction, [(part, prediction.log_probs) for part in features]
        return prediction, [(prediction.log_probs,)]

    def score_inputs(self, inputs: Tensor) -> list[Tensor]:
        """Return what each of the score's modules is fitted to, of a training batch."""
        if self.reads_features:
            return self.base.features_of(inputs)
        return [self.base(inputs).log_probs]


@dataclass(frozen=True, kw_only=True)
class Composition(Method):
    """A method with a score, a calibrator or both attached. It has the traits of its base."""

    supported_tasks = BOTH_TASKS

    base: Method
    score: Score | None
    calibrator: Calibrator | None

    @property
    def trains_network(self) -> bool:
        return self.base.trains_network

    @property
    def training_effort(self) -> float:
        return self.base.training_effort

    @property
    def reads_originals(self) -> bool:
        return self.base.reads_originals

    @property
    def fits_on_folds(self) -> bool:
        return self.base.fits_on_folds

    @property
    def predicts_out_of_fold(self) -> bool:
        """A composition never predicts out of fold, since its score has seen every training row.

        To get such predictions, make the composition the base of a `Bag`.
        """
        return False

    def independent_fits(self) -> Sequence[Callable[[Context], object]]:
        return self.base.independent_fits()

    def score_names(self, task: TaskKind | None = None) -> tuple[str, ...]:
        names = self.base.score_names(task)
        if names and self.score:
            return (*names, self.score.name)
        return names

    def check(self, blueprint: Blueprint) -> None:
        for part in (self.base, self.score, self.calibrator):
            if part is not None:
                blueprint.require_supported_task(part)
                part.check(blueprint)
        if self.calibrator:
            blueprint.require_validation(f"calibrator={self.calibrator.name}")
        if self.score and self.score.needs_linear_head:
            heads = [network.head for network in self.base.rebuild(blueprint).networks()]
            if not (heads and all(isinstance(head, nn.Linear) for head in heads)):
                raise UserError(
                    f"score={self.score.name} needs a linear last layer, and method={self.name} "
                    "has none. Choose a score of the features alone, such as knn."
                )

    def fit(self, ctx: Context) -> Predictor:
        base = self.base.fit(ctx)
        composed = ComposedPredictor(base, self.score, self.calibrator, ctx.blueprint)
        to_device(composed, ctx.device).eval()
        if composed.scores and hasattr(composed.scores[0], "fit"):
            by_batch, labels = _map_batches(ctx, "train", composed.score_inputs)
            for module, batches in zip(composed.scores, zip(*by_batch, strict=True), strict=True):
                fit_score(ctx.with_log_prefix("score"), module, torch.cat(batches), labels)
        if composed.scores and hasattr(composed.scores[0], "fit_held_out"):
            _fit_held_out(ctx, composed)
        if self.calibrator:
            predictions, labels = _map_batches(ctx, "val", base)
            fitted = _fit_module(composed.calibrator, concatenate(predictions), labels)
            ctx.with_log_prefix("calibrator").note(**fitted)
        return composed

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        base = self.base.rebuild(blueprint)
        return ComposedPredictor(base, self.score, self.calibrator, blueprint)


@dataclass(frozen=True, kw_only=True)
class NetworkWithScore(Method, Score):
    """A method that trains one network, and fits a score to its cached features.

    A subclass also derives from that score, whose options become the method's. The score is stored
    under the first name in the `Literal` of `ood_score`.
    """

    def stage(self, blueprint: Blueprint) -> Stage:
        """Return how the network is trained, which by default is plainly."""
        return Stage()

    def check(self, blueprint: Blueprint) -> None:
        super(Method, self).check(blueprint)  # the score's, which follows Method in the MRO

    def fit(self, ctx: Context) -> Predictor:
        trained = ctx.train(self.stage(ctx.blueprint))
        return self.attach_score(ctx, trained, trained.network())

    def attach_score(self, ctx: Context, trained: Trained, network: Network) -> ScoredNetwork:
        """Return a predictor of the trained network, with the score fitted to its features."""
        predictor = self._unfitted(ctx.blueprint, network)
        (module,) = predictor.scores.values()
        fit_score(ctx, module, *trained.features("train"))
        return predictor

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return self._unfitted(blueprint, blueprint.network(self.stage(blueprint)))

    def _unfitted(self, blueprint: Blueprint, network: Network) -> ScoredNetwork:
        name = self.score_names()[0]
        return ScoredNetwork(network, 1.0, **{name: self.build(blueprint, network)})


def _fit_module(module: nn.Module, inputs: Tensor | Predictive, labels: Tensor) -> dict[str, float]:
    """Call the `fit` of a score's or a calibrator's module, if it has one. Return its values."""
    fit = getattr(module, "fit", None)
    if fit is None:
        return {}
    return fit(inputs, labels) or {}


@torch.no_grad()
def _fit_held_out(ctx: Context, composed: ComposedPredictor) -> None:
    """Give each of the score's modules its arguments for the whole validation split."""
    by_batch = [composed.with_score_arguments(batch.inputs)[1] for batch in ctx.batches("val")]
    for module, batches in zip(composed.scores, zip(*by_batch, strict=True), strict=True):
        cast(Any, module).fit_held_out(*map(torch.cat, zip(*batches, strict=True)))


@torch.no_grad()
def _map_batches(
    ctx: Context, split: Seen, function: Callable[[Tensor], ResultT]
) -> tuple[list[ResultT], Tensor]:
    """Return the function's result on each batch of a split, and all the split's labels."""
    results, labels = [], []
    for batch in ctx.batches(split):
        results.append(function(batch.inputs))
        labels.append(batch.labels)
    return results, torch.cat(labels)
