"""Models that a library fits to vectors, with no network to train."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from uqbench.core.data import Task
from uqbench.core.options import Options


class Examples(NamedTuple):
    inputs: np.ndarray  # [N, D], as a network would get them
    labels: np.ndarray


class Learned(NamedTuple):
    state: dict[str, Tensor]  # all that predicting needs, so that nothing is pickled
    found: dict[str, Any]  # goes to run.json
    history: list[dict[str, Any]]  # rows of history.csv, without their phase


@dataclass(frozen=True, kw_only=True)
class Learner(Options, ABC):
    """Cached like a stage, so it has as fields only what affects the model."""

    phase: ClassVar[str] = "train"

    @abstractmethod
    def learn(self, train: Examples, val: Examples, task: Task, seed: int) -> Learned: ...
