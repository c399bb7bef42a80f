"""A score is fitted to the training examples, beside any method."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

from torch import nn

from uqbench.core.options import Options
from uqbench.core.stage import Batch


@dataclass(frozen=True, kw_only=True)
class Score(Options, ABC):
    """Its module maps features to one value per example. Larger means more uncertain."""

    @abstractmethod
    def fit(self, examples: Iterable[Batch]) -> nn.Module: ...

    @abstractmethod
    def rebuild(self) -> nn.Module:
        """A module to load the saved state into. Empty buffers take their shapes from it."""
