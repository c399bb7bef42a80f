"""Scores and calibrators: parts that are fitted after any method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from torch import nn

from uqbench.core.data import TaskKind
from uqbench.core.method import Blueprint
from uqbench.core.network import Network
from uqbench.core.options import Options, SearchSpace


@dataclass(frozen=True, kw_only=True)
class Part(Options, ABC):
    """Subclass it as a frozen dataclass whose fields are the hyperparameters."""

    unhashed: ClassVar[tuple[str, ...]] = ("name", "search_space")
    supported_tasks: ClassVar[tuple[TaskKind, ...]] = ("classification", "regression")
    group: ClassVar[str]  # of the config

    name: str
    search_space: SearchSpace = field(default=None, repr=False, compare=False)

    def check(self, blueprint: Blueprint) -> None:
        """Raise `UserError` if it cannot work here. Runs before any training."""


@dataclass(frozen=True, kw_only=True)
class Score(Part):
    """One value for each input, which is larger the less familiar the input is."""

    group: ClassVar[str] = "score"
    reads: ClassVar[Literal["features", "log_probs"]] = "features"
    needs_linear_head: ClassVar[bool] = False

    @abstractmethod
    def build(self, blueprint: Blueprint, network: Network | None) -> nn.Module:
        """A module from what the score reads [N, D] to its values [N].

        If it has `fit(features, labels)`, that gets the training examples, with ranges of a numeric
        target as their labels. It may return values for run.json. `network` gave the features.
        """


@dataclass(frozen=True, kw_only=True)
class Calibrator(Part):
    """Corrects a method's probabilities, or the width of its distributions."""

    group: ClassVar[str] = "calibrator"

    @abstractmethod
    def build(self, blueprint: Blueprint) -> nn.Module:
        """A module from a `Prediction` or a `Forecast` to a better one.

        Its `fit(prediction, labels)` gets the validation examples, and may return values for
        run.json.
        """
