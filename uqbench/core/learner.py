"""The contract of models that are fitted to vectors in memory, on one fold or on several."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from uqbench.core.data import Task
from uqbench.core.options import Options
from uqbench.core.originals import Originals
from uqbench.core.splitting import Fold

State = dict[str, Tensor]  # all that predicting needs, so that nothing is pickled
HistoryRow = dict[str, float]  # a row of history.csv without its phase: `epoch`, and any losses


class Examples(NamedTuple):
    """Vectors and their labels, both scaled as a network would get them."""

    inputs: np.ndarray  # [N, D]
    labels: np.ndarray  # [N]

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(self.inputs[rows], self.labels[rows])


class ExamplesWithOriginals(Examples):
    """Examples that also hold their unscaled rows and labels, for a learner that reads those."""

    originals: Originals | None
    exact_labels: np.ndarray

    @classmethod
    def from_examples(
        cls, examples: Examples, originals: Originals | None, exact_labels: np.ndarray
    ) -> "ExamplesWithOriginals":
        """Return `examples` with their unscaled rows and labels added."""
        extended = cls(*examples)
        extended.originals = originals
        extended.exact_labels = exact_labels
        return extended

    def take(self, rows: np.ndarray) -> "ExamplesWithOriginals":
        originals = None if self.originals is None else self.originals.take(rows)
        return self.from_examples(super().take(rows), originals, self.exact_labels[rows])


class Learned(NamedTuple):
    """The result of `Learner.learn`. The cache stores its fields by name, so those stay."""

    states: list[State]  # of the models that are kept
    outputs: Tensor  # [M, O], on the rows that each fold scores, fold after fold
    found: Mapping[str, object]  # the fitted values, for run.json
    history: list[HistoryRow]


@dataclass(frozen=True, kw_only=True)
class Learner(Options, ABC):
    """A training algorithm for vectors in memory, which takes the place of a network's `Stage`.

    Its class's name and its fields are its cache key, so it has only fields that affect the model.
    """

    phase: ClassVar[str] = "train"  # its name in history.csv
    reads_originals: ClassVar[bool] = False  # if so, it gets `ExamplesWithOriginals`

    @abstractmethod
    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        """Fit a model to each fold, and return the states of those that predict new inputs."""


def kept_fold_indices(folds: Sequence[Fold]) -> list[int]:
    """Return the indices of the folds whose models predict new inputs.

    That is all of them, unless the last scores no rows. It is then a refit on all rows, which
    predicts alone.
    """
    if len(folds[-1].scored):
        return list(range(len(folds)))
    return [len(folds) - 1]


def stopping_losses(losses: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """Turn each fold's summed loss [..., folds] into the loss by which that fold stops early.

    A fold stops by the sum over the other folds, so that its own scored rows stay unseen. If only
    one fold scores any rows, all stop by that one.
    """
    total = losses.sum(-1, keepdims=True)
    if sum(len(fold.scored) > 0 for fold in folds) > 1:
        return total - losses
    return total.repeat(len(folds), -1)
