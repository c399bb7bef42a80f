"""The novelty score for a bag or a blend, which have neither logits nor validation rows.

A probe gives the logits. Both terms are centred and scaled on the rows out of fold, and a fit to
all rows scores new inputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast
from uqbench.core.learner import Examples, Learned, Learner, State
from uqbench.core.method import Blueprint, Context, Predictor
from uqbench.core.network import Network
from uqbench.core.prediction import Prediction
from uqbench.core.splitting import Fold, row_order
from uqbench.maths.embeddings import Directions
from uqbench.maths.precision import to_device
from uqbench.methods.learners import with_state
from uqbench.methods.linear_heads import BlockRegression, fit_directions, linear_network
from uqbench.posthoc.novelty import ClassDistance, NoveltyScore
from uqbench.runtime.thresholds import NOVELTY
from uqbench.system.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Distances(Learner):
    """The class distance of each fold's scored rows, and the state of the last fold's fit."""

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        inputs, labels = map(torch.from_numpy, examples)
        points = fit_directions(examples, folds, task)(inputs)
        distance, outputs = ClassDistance(task.vector_blocks), []
        for fold in folds:
            distance.fit(points[fold.train], labels[fold.train], task.class_counts)
            outputs.append(distance(points[fold.scored]))
        return Learned([distance.state_dict()], torch.cat(outputs), {}, [{"epoch": 1}])


class WithNovelty(Predictor):
    """A predictor whose predictions also have the novelty of its inputs."""

    def __init__(self, base: Predictor, task: Task, probe: State | None = None) -> None:
        super().__init__()
        network = linear_network(task, probe)
        self.base = base
        self.head = network.head
        self.score = NoveltyScore(cast(Directions, network.encoder), task.class_counts)

    def forward(self, inputs: Tensor) -> Prediction | Forecast:
        points = self.score.directions(inputs)
        novelty = self.score.join(self.score.distance(points), self.head(points))
        return self.base(inputs).with_scores(**{NOVELTY: novelty})

    def networks(self) -> list[Network]:
        return self.base.networks()

    def features_of(self, inputs: Tensor) -> list[Tensor]:
        return self.base.features_of(inputs)


def check_novelty(blueprint: Blueprint, method: str) -> None:
    """Refuse data whose inputs are no vectors, or that have no classes."""
    blueprint.require_vectors(method)
    if blueprint.task.target:
        raise UserError(f"method={method} needs classes for its novelty. Choose method=blend.")


def with_novelty(base: Predictor, ctx: Context, folds: Sequence[Fold]) -> Predictor:
    """Add the score to a predictor that was fitted on these folds, and to its rows out of fold."""
    all_rows = np.arange(ctx.task.n_train)
    with_refit = [*folds, Fold(all_rows, all_rows[:0])]
    # A member that is a probe has left the same fit in the cache.
    probe = ctx.with_log_prefix(NOVELTY).learn(BlockRegression(), with_refit)
    distances = ctx.with_log_prefix(f"{NOVELTY}.distance").learn(Distances(), with_refit)

    predictor = WithNovelty(base, ctx.task, probe.states[0])
    score = predictor.score
    with_state(score.distance, distances.states[0])
    score.standardise(distances.outputs, probe.outputs)
    out_of_fold = score.join(distances.outputs, probe.outputs)[row_order(folds)]
    assert base.out_of_fold is not None
    predictor.out_of_fold = base.out_of_fold.with_scores(**{NOVELTY: out_of_fold})
    return to_device(predictor, ctx.device).eval()
