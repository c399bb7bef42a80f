"""Proposes values for a search space: all of a small grid, or else by Optuna's TPE sampler."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

from uqbench.core.search_space import Dimension, Range

if TYPE_CHECKING:
    import optuna

Values = dict[str, object]  # by dotted name
_RANDOM_TRIALS = 4  # before the sampler goes by the results
_SIGNIFICANT_DIGITS = 3


class Sampler(Protocol):
    """Proposes values and is told their losses. The same losses give the same proposals."""

    @property
    def n_startup_trials(self) -> int:
        """How many of the first proposals depend on no loss."""

    def ask(self) -> Values | None:
        """Return the next proposal, or None if none is left."""

    def tell(self, loss: float) -> None:
        """Take the loss of the last proposal."""


def sampler_for(dimensions: list[Dimension], budget: int) -> Sampler:
    """Return a grid if the budget and the configured values cover it, and else TPE."""
    choices = [dimension.values for dimension in dimensions if isinstance(dimension.values, list)]
    if len(choices) == len(dimensions) and math.prod(map(len, choices)) <= budget + 1:
        return _Grid(dimensions)
    return _TPE(dimensions, budget)


class _Grid:
    def __init__(self, dimensions: list[Dimension]) -> None:
        names = [dimension.name for dimension in dimensions]
        points = itertools.product(*(dimension.values for dimension in dimensions))
        self._proposals: list[Values] = [dict(zip(names, point, strict=True)) for point in points]
        self.n_startup_trials = len(self._proposals)

    def ask(self) -> Values | None:
        return self._proposals.pop(0) if self._proposals else None

    def tell(self, loss: float) -> None:
        pass


class _TPE:
    """The tree-structured Parzen estimator (Bergstra et al., 2011)."""

    def __init__(self, dimensions: list[Dimension], budget: int) -> None:
        import optuna  # it takes a while to import

        self._dimensions = dimensions
        self.n_startup_trials = min(budget, _RANDOM_TRIALS)
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=_RANDOM_TRIALS)
        with _without_logging():
            self._study = optuna.create_study(sampler=sampler)

    def ask(self) -> Values:
        self._trial = self._study.ask()
        return {dimension.name: _suggest(self._trial, dimension) for dimension in self._dimensions}

    def tell(self, loss: float) -> None:
        with _without_logging():
            self._study.tell(self._trial, loss)


def _suggest(trial: "optuna.Trial", dimension: Dimension) -> object:
    name, values = dimension.name, dimension.values
    if not isinstance(values, Range):  # by index, since Optuna takes only plain values
        return values[trial.suggest_categorical(name, list(range(len(values))))]
    low, high, log = values
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(name, low, high, log=log)
    rounded = float(f"{trial.suggest_float(name, low, high, log=log):.{_SIGNIFICANT_DIGITS}g}")
    return float(min(max(rounded, low), high))


@contextmanager
def _without_logging() -> Iterator[None]:
    import optuna

    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
