"""A user's own metrics: their contract, and their values with each example's term."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from uqbench.core.options import Options
from uqbench.core.roles import Role
from uqbench.metrics.dependence import Dependence
from uqbench.metrics.outputs import Outputs, concatenate_outputs, take_rows
from uqbench.metrics.settings import DeclaredScores
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import digest
from uqbench.system.revisions import code_versions

_JACKKNIFE_BLOCKS = 100
_ROUNDING = 1e-6


@dataclass(frozen=True, kw_only=True)
class Metric(Options, ABC):
    """A metric of your own, which joins the tables, their intervals and tests, and `compare`.

    Subclass it and write `compute`. The first paragraph of its docstring explains it in the report.
    To give it options, make it a frozen dataclass with a field for each.

    Args:
        name: The name of its column.

    Attributes:
        larger_is_better: Whether a higher value is a better one.
        bounds: The least and the greatest value that it can take. No interval goes beyond them.
        needs_ood: If true, it gets the evaluated split and an OOD set together, in which an OOD
            input has the label -1. Each OOD set then has a column. Otherwise each shifted test set
            has one.

    Example:
        >>> class TopTwo(Metric):
        ...     larger_is_better = True
        ...     bounds = (0, 1)
        ...
        ...     def compute(self, outputs):
        ...         likeliest = outputs.probs.argsort(axis=1)[:, -2:]
        ...         return (likeliest == outputs.labels[:, None]).any(axis=1)
    """

    group: ClassVar[str] = "metric"  # its key in the config
    larger_is_better: ClassVar[bool] = False
    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    needs_ood: ClassVar[bool] = False

    name: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z][\w-]*", self.name, re.ASCII):
            raise UserError(f"{self.name!r} cannot name a metric. Use letters, digits, _ and -.")

    def fingerprint(self) -> str:
        """Return a hash of its name, its options and its code."""
        return digest(self.identity(), code_versions(type(self)))[:16]

    @abstractmethod
    def compute(self, outputs: Any) -> ArrayLike:
        """Return a value for each example [N], whose mean is the metric, or else one number.

        One number gets its interval from a jackknife, which calls this 100 more times. That
        interval is a little narrow if several splits share test examples.

        Args:
            outputs: A split's predictions, as NumPy arrays. It has `labels` [N], and `scores`, a
                dict in which "ood_score" and "error_score" are the method's declared ones. For
                classes it has `probs` and `log_probs` [N, C], and `confidence` and `correct` [N].
                For a numeric target it has `mean` [N], and "spread" among the scores.

        Example:
            `return outputs.confidence > 0.99`
        """


class Figure(NamedTuple):
    """A user's metric on one split."""

    value: float
    terms: np.ndarray  # [N]; with an OOD split, those of the evaluated one come first


def figures_by_split(
    metric: Metric, predictions: Mapping[str, Outputs], evaluated: str, declared: DeclaredScores
) -> dict[str, Figure]:
    """Compute a metric on the evaluated split and each further test set, or on each OOD set."""
    splits = [evaluated, *Role.SHIFTED.among(predictions)]
    if metric.needs_ood:
        splits = Role.OOD.among(predictions)
    figures = {}
    for split in splits:
        labelled = outputs = predictions[split]
        if metric.needs_ood:
            labelled = predictions[evaluated]
            outputs = concatenate_outputs(labelled, outputs)
        aliases = {alias: outputs.scores[score] for alias, score in declared._asdict().items()}
        outputs = replace(outputs, scores=outputs.scores | aliases)
        figures[split] = _figure(metric, outputs, _units(labelled, len(outputs)))
    return figures


def column_name(metric: str, split: str) -> str:
    """Name the column of a user's metric on a split, as in `regret` or `regret_shifted_night`."""
    return f"{metric}_{split}" if Role.of(split) in (Role.SHIFTED, Role.OOD) else metric


def is_column_of(metric: str, column: str) -> bool:
    """Tell whether `column_name` gives this column for some split."""
    return column == metric or column.startswith(
        (f"{metric}_{Role.SHIFTED}_", f"{metric}_{Role.OOD}_")
    )


def _units(labelled: Outputs, count: int) -> np.ndarray:
    """Return the independent unit of each example, and of any OOD inputs that follow those."""
    clusters = Dependence.of(labelled).clusters()
    if clusters is None:
        return np.arange(count)
    _, units = np.unique(clusters, return_inverse=True)
    return np.concatenate([units, units.max() + 1 + np.arange(count - len(units))])


def _figure(metric: Metric, outputs: Outputs, units: np.ndarray) -> Figure:
    everything = np.arange(len(outputs))
    values = _computed(metric, outputs, everything)
    value = float(values.mean())
    low, high = metric.bounds
    if not (math.isfinite(value) and low - _ROUNDING <= value <= high + _ROUNDING):
        raise UserError(
            f"The metric {metric.name} gives {value:g}. It must be finite, and within its bounds "
            f"of {low:g} and {high:g}."
        )
    value = min(max(value, low), high)
    if values.ndim:
        return Figure(value, values)
    return Figure(value, value + _jackknife_influence(metric, outputs, units))


def _computed(metric: Metric, outputs: Outputs, rows: np.ndarray) -> np.ndarray:
    """Call the user's code on a copy of these rows, so that it cannot change the predictions."""
    result = metric.compute(take_rows(outputs, rows))
    wanted = f"The metric {metric.name} must return one number, or one for each example"
    try:
        values = np.asarray(result, dtype=float)
    except (TypeError, ValueError) as error:
        raise UserError(f"{wanted}, and not a {type(result).__name__}.") from error
    if values.shape not in ((), (len(rows),)):
        raise UserError(f"{wanted}. For {len(rows):,} examples, its shape is {values.shape}.")
    return values


def _jackknife_influence(metric: Metric, outputs: Outputs, units: np.ndarray) -> np.ndarray:
    """Return terms [N] whose variance of the mean is that of a delete-a-group jackknife.

    Whole units are dealt into blocks, alike for every method, so that methods can be paired. A
    block's effect is then spread over its units so that their squares add up to its own.
    """
    unit_sizes = np.bincount(units)
    count = min(_JACKKNIFE_BLOCKS, len(unit_sizes))
    if count < 2:
        return np.zeros(len(units))
    block_of_unit = np.random.default_rng(0).permutation(len(unit_sizes)) % count
    blocks = block_of_unit[units]
    without = np.array(
        [_computed(metric, outputs, np.flatnonzero(blocks != block)) for block in range(count)]
    )
    is_known = np.isfinite(without)  # a block may hold all examples of a rare class
    effects = np.zeros(count)
    if is_known.any():
        effects[is_known] = without[is_known].mean() - without[is_known]
    effects *= math.sqrt((count - 1) / count)
    by_unit = (effects / np.sqrt(np.bincount(block_of_unit)))[block_of_unit]
    return len(units) * (by_unit / unit_sizes)[units]
