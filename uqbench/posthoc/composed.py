"""Any method, with any score and any calibrator, is a method again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from uqbench.core.fitting import fit_score
from uqbench.core.method import Blueprint, Context, Method, Predictor, Seen
from uqbench.core.posthoc import Calibrator, Part, Score
from uqbench.maths.precision import place
from uqbench.system.errors import UserError


def compose(method: Method, score: Score | None, calibrator: Calibrator | None) -> Method:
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


class Composed(Predictor):
    """A score has a module for each of the base's networks, and is their mean."""

    def __init__(
        self, base: Predictor, score: Score | None, calibrator: Calibrator | None, plan: Blueprint
    ) -> None:
        super().__init__()
        self.base, self.score = base, score
        self.reads_features = score is not None and score.reads == "features"
        networks: list[Any] = (self.reads_features and base.networks()) or [None]
        self.scores = nn.ModuleList([score.build(plan, own) for own in networks] if score else [])
        self.calibrator: Any = calibrator.build(plan) if calibrator else nn.Identity()

    def forward(self, inputs: Tensor) -> Any:
        if self.reads_features:
            prediction, read = self.base.with_features(inputs)
        else:
            prediction, read = self.base(inputs), None
        calibrated = self.calibrator(prediction)
        if self.score is None:
            return calibrated
        pairs = zip(self.scores, read or [prediction.log_probs], strict=True)
        mean = torch.stack([score(values) for score, values in pairs]).mean(0)
        return calibrated.with_scores(**{self.score.name: mean})

    def read(self, inputs: Tensor) -> list[Tensor]:
        """What each of the score's modules takes."""
        if self.reads_features:
            return self.base.features_of(inputs)
        return [self.base(inputs).log_probs]


@dataclass(frozen=True, kw_only=True)
class Composition(Method):
    supported_tasks = ("classification", "regression")

    base: Method
    score: Score | None
    calibrator: Calibrator | None

    def check(self, blueprint: Blueprint) -> None:
        parts: list[Method | Part | None] = [self.base, self.score, self.calibrator]
        for part in filter(None, parts):
            blueprint.require_task_of(part)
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
        composed = Composed(self.base.fit(ctx), self.score, self.calibrator, ctx.blueprint)
        place(composed, ctx.device).eval()
        if composed.scores and hasattr(composed.scores[0], "fit"):
            batches, labels = _over(ctx, "train", composed.read)
            for score, parts in zip(composed.scores, zip(*batches, strict=True), strict=True):
                fit_score(ctx.noting_as("score"), score, torch.cat(parts), labels)
        if self.calibrator:
            parts, labels = _over(ctx, "val", composed.base)
            found = composed.calibrator.fit(type(parts[0]).concatenate(parts), labels)
            ctx.noting_as("calibrator").note(**found or {})
        return composed

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return Composed(self.base.rebuild(blueprint), self.score, self.calibrator, blueprint)

    def score_names(self) -> tuple[str, ...]:
        own = self.base.score_names()
        return (*own, self.score.name) if own and self.score else own


@torch.no_grad()
def _over(ctx: Context, split: Seen, function: Callable[[Tensor], Any]) -> tuple[Any, Tensor]:
    """The function's result on each batch, and all labels."""
    results, labels = zip(*((function(x), y) for x, y in ctx.batches(split)), strict=True)
    return results, torch.cat(labels)
