"""Models that are fitted to vectors in memory, on one fold or on several side by side."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from uqbench.core.data import Task
from uqbench.core.options import Options
from uqbench.core.originals import Originals
from uqbench.core.splitting import Fold

State = dict[str, Tensor]  # all that predicting needs, so that nothing is pickled


class Examples(NamedTuple):
    inputs: np.ndarray  # [N, D], as a network would get them
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(self.inputs[rows], self.labels[rows])


class ExamplesWithOriginals(Examples):
    """What a learner that `reads_originals` gets: also the rows and labels before any scaling."""

    originals: Originals | None
    exact_labels: np.ndarray

    @classmethod
    def of(
        cls, examples: Examples, originals: Originals | None, exact_labels: np.ndarray
    ) -> "ExamplesWithOriginals":
        extended = cls(*examples)
        extended.originals, extended.exact_labels = originals, exact_labels
        return extended

    def take(self, rows: np.ndarray) -> "ExamplesWithOriginals":
        originals = self.originals and self.originals.take(rows)
        return self.of(super().take(rows), originals, self.exact_labels[rows])


class Learned(NamedTuple):
    states: list[State]  # of the models that are kept
    outputs: Tensor  # [M, O], on the rows that each fold scores, fold after fold
    found: dict[str, Any]  # goes to run.json
    history: list[dict[str, Any]]  # rows of history.csv, without their phase


@dataclass(frozen=True, kw_only=True)
class Learner(Options, ABC):
    """Cached like a stage, so it has as fields only what affects the model."""

    phase: ClassVar[str] = "train"
    reads_originals: ClassVar[bool] = False  # if so, its cache key covers them

    @abstractmethod
    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        """A model for each fold. Those of `kept(folds)` are returned."""


def kept(folds: Sequence[Fold]) -> list[int]:
    """The places of the folds whose models predict. One that trains on all rows does so alone."""
    last = len(folds) - 1
    return list(range(len(folds))) if len(folds[last].scored) else [last]


def stopping_losses(losses: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """From each fold's summed loss [..., folds] to the loss that it is stopped by.

    That is the other folds', so that its own rows stay unseen, unless no other scores any.
    """
    has_others = sum(len(fold.scored) > 0 for fold in folds) > 1
    return losses.sum(-1, keepdims=True) - has_others * losses
