"""What a `Prediction` and a `Forecast` have in common, so that code can serve both tasks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self, TypeVar

import torch
from torch import Tensor

from uqbench.core.data import Task


class Predictive(ABC):
    """A predictive distribution for each of N inputs, with named uncertainty scores."""

    scores: dict[str, Tensor]  # each [N]; larger always means more uncertain

    @classmethod
    @abstractmethod
    def equal_mixture(cls, members: Sequence[Self]) -> Self:
        """Mix several models' distributions equally. Their disagreement is epistemic."""

    @classmethod
    @abstractmethod
    def weighted_mixture(cls, members: Sequence[Self], weights: Tensor) -> Self:
        """Mix several models' distributions, with `weights` [M] that sum to 1."""

    @classmethod
    @abstractmethod
    def elementwise_mean(cls, members: Sequence[Self]) -> Self:
        """Average several models' parameters and scores. Their disagreement adds to no score."""

    @classmethod
    @abstractmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the rows of consecutive batches."""

    @abstractmethod
    def take(self, rows: Tensor | slice) -> Self:
        """Return the given rows, on the CPU."""

    @abstractmethod
    def with_scores(self, **scores: Tensor) -> Self:
        """Return a copy with further scores, each [N]. One of the same name is replaced."""

    @abstractmethod
    def in_units_of(self, task: Task) -> Self:
        """Convert from the units that networks see to those of the task's labels."""

    @abstractmethod
    def arrays(self) -> dict[str, Tensor]:
        """Return all tensors, by the names that a run stores them under."""

    def _score_arrays(self) -> dict[str, Tensor]:
        return {f"score_{name}": values for name, values in self.scores.items()}


PredictiveT = TypeVar("PredictiveT", bound=Predictive)


def concatenate(parts: Sequence[PredictiveT]) -> PredictiveT:
    """Join the rows of consecutive batches, which are all predictions or all forecasts."""
    return type(parts[0]).concatenate(parts)


def concatenate_by_name(parts: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Concatenate the tensors that have the same name in each dict."""
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def mean_by_name(members: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Average the tensors that have the same name in each dict."""
    return {name: torch.stack([member[name] for member in members]).mean(0) for name in members[0]}


def take_by_name(tensors: dict[str, Tensor], rows: Tensor | slice) -> dict[str, Tensor]:
    """Return the given rows of each tensor, on the CPU."""
    return {name: values.cpu()[rows] for name, values in tensors.items()}
