"""The `search_space` of a YAML file: the values that tuning may give each option."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from uqbench.config.build import suggestion
from uqbench.system.errors import UserError

Kind = Literal["probabilities", "score"]  # what an option shapes
Values = dict[str, Any]  # by dotted name
_RANDOM_TRIALS = 4  # before the sampler goes by the results
_DIGITS = 3


class Range(NamedTuple):
    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Dimension:
    name: str  # dotted, as an override would give it
    kind: Kind
    start: Any  # the configured value
    values: Range | list[Any]


def read_space(node: Mapping[str, Any], path: str) -> list[Dimension]:
    """Of a config group, and of the groups inside it, such as an ensemble's base."""
    space, where = node.get("search_space") or {}, f"{path}.search_space"
    dimensions = []
    for kind, options in space.items():
        if kind not in get_args(Kind) or not isinstance(options, Mapping | None):
            raise UserError(f"{where} lists its options under probabilities or score, not {kind}.")
        for name, spec in (options or {}).items():
            start: Any = node
            for part in str(name).split("."):
                if not isinstance(start, Mapping) or part not in start:
                    known = [key for key in node if not key.startswith("_")]
                    raise UserError(f"{where} has no option {name}. {suggestion(name, known)}")
                start = start[part]
            if spec is not None:
                values = _values(spec, f"{where}.{kind}.{name}")
                dimensions.append(Dimension(f"{path}.{name}", kind, start, values))
    for name, child in node.items():
        if isinstance(child, Mapping) and name != "search_space":
            dimensions += read_space(child, f"{path}.{name}")
    return dimensions


def extremes(dimension: Dimension) -> list[Any]:
    """If these are valid for the option, so are the others."""
    values = dimension.values
    return [values.low, values.high] if isinstance(values, Range) else values


class Search:
    """Proposes values and hears their losses. The same losses give the same proposals."""

    def __init__(self, dimensions: list[Dimension], budget: int) -> None:
        self._dimensions, self._budget = dimensions, budget
        self._study: Any = None
        self._trial: Any = None
        choices = [each.values for each in dimensions]
        is_small = all(isinstance(own, list) for own in choices)
        if is_small and math.prod(map(len, choices)) <= budget + 1:
            self._grid = itertools.product(*choices)
            return
        import optuna

        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=_RANDOM_TRIALS)
        with _quiet(optuna):
            self._study = optuna.create_study(sampler=sampler)

    def ask(self) -> Values | None:
        """None once a small space has been tried whole."""
        if self._study is None:
            if (point := next(self._grid, None)) is None:
                return None
            return {each.name: value for each, value in zip(self._dimensions, point, strict=True)}
        self._trial = self._study.ask()
        return {each.name: _suggested(self._trial, each) for each in self._dimensions}

    def opening(self) -> list[Values]:
        """The first proposals, which no loss could change. It uses them up."""
        count = self._budget + 1 if self._study is None else min(self._budget, _RANDOM_TRIALS)
        return [values for _ in range(count) if (values := self.ask())]

    def tell(self, loss: float) -> None:
        if self._study is not None:
            import optuna

            with _quiet(optuna):
                self._study.tell(self._trial, loss)


def _values(spec: Any, where: str) -> Range | list[Any]:
    if isinstance(spec, list | tuple) and spec:
        return list(spec)
    if isinstance(spec, Mapping) and {"low", "high"} <= spec.keys() <= set(Range._fields):
        low, high, log = found = Range(**spec)
        are_numbers = type(low) in (int, float) and type(high) in (int, float)
        if are_numbers and (0 if log else -math.inf) < low < high < math.inf:
            return found
    raise UserError(
        f"{where} should be a list of values, or a range such as {{low: 0.1, high: 10, log: true}}."
    )


def _suggested(trial: Any, dimension: Dimension) -> Any:
    name, values = dimension.name, dimension.values
    if not isinstance(values, Range):  # by place, since Optuna takes only plain values
        return values[trial.suggest_categorical(name, list(range(len(values))))]
    low, high, log = values
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(name, low, high, log=log)
    rounded = float(f"{trial.suggest_float(name, low, high, log=log):.{_DIGITS}g}")
    return float(min(max(rounded, low), high))


@contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
