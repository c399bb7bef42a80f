import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from uqbench.core.roles import Role

if TYPE_CHECKING:
    from uqbench.metrics.distributions import Distribution

BOUNDS = "floor", "ceiling"  # of a target, as they are stored
_SHARED = (*BOUNDS, "levels")  # the arrays that have no row for each example
AMBIGUOUS_BELOW = 0.8  # an input is ambiguous if no class has this true probability


@dataclass(frozen=True, eq=False)
class SplitOutputs:
    """A model's outputs on one split, as they are stored and scored."""

    role: Role
    log_probs: np.ndarray  # [N, C]
    labels: np.ndarray  # [N], -1 for OOD
    ids: np.ndarray  # [N]
    scores: dict[str, np.ndarray]  # each [N]; larger is more uncertain
    soft_labels: np.ndarray | None = None  # [N, C]
    groups: np.ndarray | None = None  # [N]
    probs_std: np.ndarray | None = None  # [N, C]; never stored
    by: np.ndarray | None = None  # [N, columns], each example's groups of metrics.by
    dates: np.ndarray | None = None  # [N], where the splits follow one another in time

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def probs(self) -> np.ndarray:
        return np.exp(self.log_probs)

    @cached_property
    def confidence(self) -> np.ndarray:
        return self.probs.max(axis=1)

    @cached_property
    def correct(self) -> np.ndarray:
        return self.log_probs.argmax(axis=1) == self.labels

    @property
    def losses(self) -> np.ndarray:
        """What deferring an example would spare."""
        return ~self.correct

    @property
    def is_finite(self) -> np.ndarray:
        return np.isfinite(self.probs).all(axis=1)

    @property
    def is_ambiguous(self) -> np.ndarray:
        if self.soft_labels is None:
            return np.zeros(len(self), bool)
        return self.soft_labels.max(axis=1) < AMBIGUOUS_BELOW

    def in_words(self, row: int, class_names: Sequence[str]) -> tuple[str, str]:
        """An example's label, and what was predicted."""
        return class_names[self.labels[row]], class_names[self.log_probs[row].argmax()]

    def arrays(self) -> dict[str, np.ndarray]:
        """What is stored beside the labels, ids and scores."""
        truth = {} if self.soft_labels is None else {"soft_labels": self.soft_labels}
        return {"log_probs": self.log_probs, **truth}


@dataclass(frozen=True, eq=False)
class SplitForecasts:
    """The same for a numeric target, in its own units."""

    role: Role
    mean: np.ndarray  # [N]
    distribution: "Distribution"
    labels: np.ndarray  # [N], the targets
    ids: np.ndarray
    scores: dict[str, np.ndarray]  # with `spread`
    soft_labels: np.ndarray | None = None  # [N, 2], the true mean and deviation
    groups: np.ndarray | None = None
    floor: float = -math.inf  # of the target
    by: np.ndarray | None = None
    dates: np.ndarray | None = None  # [N], where the splits follow one another in time
    ceiling: float = math.inf  # of the target

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def losses(self) -> np.ndarray:
        return abs(self.labels - self.mean)

    @cached_property
    def confidence(self) -> np.ndarray:
        """The level of the narrowest central interval that holds each target."""
        return abs(2 * self.distribution.cdf(self.labels) - 1)

    @property
    def bounds(self) -> dict[str, float]:
        """The floor and the ceiling by name, where the target has them."""
        bounds = {"floor": self.floor, "ceiling": self.ceiling}
        return {name: bound for name, bound in bounds.items() if math.isfinite(bound)}

    @property
    def is_finite(self) -> np.ndarray:
        return np.isfinite(self.mean) & np.isfinite(self.scores["spread"])

    @property
    def is_ambiguous(self) -> np.ndarray:
        return np.zeros(len(self), bool)

    def in_words(self, row: int, class_names: Sequence[str]) -> tuple[str, str]:
        return f"{self.labels[row]:.4g}", f"{self.mean[row]:.4g} ± {self.scores['spread'][row]:.2g}"

    def arrays(self) -> dict[str, np.ndarray]:
        truth = {} if self.soft_labels is None else {"soft_labels": self.soft_labels}
        bounds = {name: np.array(bound) for name, bound in self.bounds.items()}
        form = {name: array for name, array in vars(self.distribution).items() if array is not None}
        return {"mean": self.mean, **form, **truth, **bounds}


Outputs = SplitOutputs | SplitForecasts
AnyOutputs = TypeVar("AnyOutputs", bound=Outputs)


def outputs_of(
    role: Role, arrays: Mapping[str, Any], scores: Collection[str] | None = None, bare: bool = False
) -> Outputs:
    """From arrays by their stored names. Reads only the named scores, and if `bare`, no more."""
    stored = [key.removeprefix("score_") for key in arrays if key.startswith("score_")]
    wanted = {name: arrays[f"score_{name}"] for name in (stored if scores is None else scores)}
    if "mean" in arrays:
        from uqbench.metrics.distributions import distribution_of  # SciPy takes a while to import

        known = arrays["labels"], arrays["ids"], wanted | {"spread": arrays["score_spread"]}
        further: Any = {name: arrays.get(name) for name in ("soft_labels", "groups", "by", "dates")}
        further |= {name: float(arrays[name]) for name in BOUNDS if arrays.get(name) is not None}
        form = distribution_of(arrays)
        return SplitForecasts(role, arrays["mean"], form, *known, **further)
    log_probs = np.empty((0, 0)) if bare else arrays["log_probs"]
    optional = (arrays.get(name) for name in ("soft_labels", "groups", "probs_std", "by", "dates"))
    return SplitOutputs(role, log_probs, arrays["labels"], arrays["ids"], wanted, *optional)


def stored_arrays(split: Outputs) -> dict[str, Any]:
    """What `outputs_of` makes it from again."""
    known = {name: getattr(split, name) for name in ("labels", "ids", "groups", "by", "dates")}
    scores = {f"score_{name}": values for name, values in split.scores.items()}
    return split.arrays() | {n: array for n, array in known.items() if array is not None} | scores


def taken(split: AnyOutputs, rows: np.ndarray) -> AnyOutputs:
    arrays = stored_arrays(split).items()
    subset = {name: array if name in _SHARED else array[rows] for name, array in arrays}
    return cast(AnyOutputs, outputs_of(split.role, subset))


def concatenated(first: AnyOutputs, second: AnyOutputs) -> AnyOutputs:
    """Return the examples of both in the role of the first, with the arrays that both have."""
    ours, theirs = stored_arrays(first), stored_arrays(second)
    joined = {
        name: array if name in _SHARED else np.concatenate([array, theirs[name]])
        for name, array in ours.items()
        if name in theirs
    }
    return cast(AnyOutputs, outputs_of(first.role, joined))
