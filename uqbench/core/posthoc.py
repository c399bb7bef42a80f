"""The contracts of scores and calibrators, which are fitted after any method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from torch import nn

from uqbench.core.data import TaskKind
from uqbench.core.method import BOTH_TASKS, Blueprint
from uqbench.core.network import Network
from uqbench.core.options import Options, SearchSpace


@dataclass(frozen=True, kw_only=True)
class Part(Options, ABC):
    """A score or a calibrator: a post-hoc part that can be attached to any method."""

    unhashed: ClassVar[tuple[str, ...]] = ("name", "search_space")
    supported_tasks: ClassVar[tuple[TaskKind, ...]] = BOTH_TASKS
    group: ClassVar[str]  # its key in the config

    name: str
    search_space: SearchSpace = field(default=None, repr=False, compare=False)

    def check(self, blueprint: Blueprint) -> None:
        """Raise `UserError` if the part cannot work here. It runs before any training."""


@dataclass(frozen=True, kw_only=True)
class Score(Part):
    """An OOD score: one value for each input, which is larger the less familiar the input is.

    Subclass it and write `build`. To give it options, make it a frozen dataclass with a field for
    each. It serves both tasks, unless it sets `supported_tasks`.

    Args:
        name: The name under which predictions carry the score.
        search_space: The values that `tune.trials` may try for each option.

    Attributes:
        reads: What its module gets: the "features" [N, D], the method's "log_probs" [N, C], or
            "both" as two arguments.
        needs_linear_head: If true, `network.head` is an `nn.Linear`, and other methods are refused.

    Example:
        >>> import torch
        >>> class Distance(nn.Module):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.mean = nn.Buffer(torch.empty(0))  # loading gives it the saved shape
        ...
        ...     def fit(self, features, labels):
        ...         self.mean = features.mean(0)
        ...
        ...     def forward(self, features):
        ...         return (features - self.mean).norm(dim=1)
        >>> class FromTheMean(Score):
        ...     def build(self, blueprint, network):
        ...         return Distance()
    """

    group: ClassVar[str] = "score"
    reads: ClassVar[Literal["features", "log_probs", "both"]] = "features"
    needs_linear_head: ClassVar[bool] = False

    @abstractmethod
    def build(self, blueprint: Blueprint, network: Network | None) -> nn.Module:
        """Return an unfitted module from what the score reads [N, D] to its values [N].

        If the module has `fit(features, labels)`, that gets the training examples, and may return a
        dict of values for run.json. For a numeric target, the labels number up to five equally full
        ranges of it. If it has `fit_held_out`, that then gets what `forward` does, for the
        validation examples.

        Args:
            blueprint: The task and the backbone.
            network: The network that gives the features. It is None if the method has none, or if
                the score reads log-probabilities.

        Example:
            `return Distance()`, as in the example of the class.
        """


@dataclass(frozen=True, kw_only=True)
class Calibrator(Part):
    """A correction of a method's probabilities, or of the width of its forecasts.

    Subclass it and write `build`. To give it options, make it a frozen dataclass with a field for
    each. It serves both tasks, unless it sets `supported_tasks`.

    Args:
        name: The calibrator's name in tables.
        search_space: The values that `tune.trials` may try for each option.

    Example:
        >>> import torch
        >>> class Widening(nn.Module):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.factor = nn.Buffer(torch.ones(()))
        ...
        ...     def fit(self, forecast, labels):
        ...         errors = (labels - forecast.parameters["mean"]) / forecast.scores["spread"]
        ...         self.factor.fill_(errors.square().mean().sqrt())
        ...
        ...     def forward(self, forecast):
        ...         return forecast.widened(self.factor)
        >>> class Widen(Calibrator):
        ...     supported_tasks = ("regression",)
        ...
        ...     def build(self, blueprint):
        ...         return Widening()
    """

    group: ClassVar[str] = "calibrator"

    @abstractmethod
    def build(self, blueprint: Blueprint) -> nn.Module:
        """Return an unfitted module from a `Prediction` or a `Forecast` to a better one.

        The module's `fit(prediction, labels)` gets the validation examples, and may return a dict
        of values for run.json.

        Args:
            blueprint: The task and the backbone.

        Example:
            `return Widening()`, as in the example of the class.
        """
