"""A model's predictions on one split, with its labels, as they are stored and scored."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from uqbench.core.roles import Role

if TYPE_CHECKING:
    from uqbench.metrics.distributions import Distribution

Floats = NDArray[np.floating]
Integers = NDArray[np.integer]
Mask = NDArray[np.bool_]

AMBIGUOUS_BELOW = 0.8  # an input is ambiguous if no class has this true probability
_NOT_PER_EXAMPLE = ("floor", "ceiling", "levels")  # the stored arrays that all examples share


@dataclass(frozen=True, eq=False)
class ClassificationOutputs:
    """A classifier's predictions on the N examples of one split, over C classes."""

    role: Role
    log_probs: Floats  # [N, C]
    labels: Integers  # [N], -1 for an OOD input
    ids: np.ndarray  # [N] what identifies each example in its data set
    scores: dict[str, Floats]  # each [N]; larger is more uncertain
    soft_labels: Floats | None = None  # [N, C] the true probabilities, or the shares of `votes`
    groups: np.ndarray | None = None  # [N] clusters, whose examples depend on one another
    probs_std: Floats | None = None  # [N, C]; never stored
    by: Integers | None = None  # [N, columns] each example's subgroups of metrics.by
    dates: np.ndarray | None = None  # [N], where the splits follow one another in time
    files: np.ndarray | None = None  # [N] the name of each image's file
    votes: Integers | None = None  # [N, C] how many raters chose each class

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def probs(self) -> Floats:
        return np.exp(self.log_probs)

    @cached_property
    def confidence(self) -> Floats:
        """The probability of each example's likeliest class."""
        return self.probs.max(axis=1)

    @cached_property
    def correct(self) -> Mask:
        return self.log_probs.argmax(axis=1) == self.labels

    @property
    def losses(self) -> Mask:
        """The 0-1 loss of each example."""
        return ~self.correct

    @property
    def is_finite(self) -> Mask:
        return np.asarray(np.isfinite(self.probs).all(axis=1))

    @property
    def is_ambiguous(self) -> Mask:
        if self.soft_labels is None:
            return np.zeros(len(self), bool)
        largest = self.soft_labels.max(axis=1)  # 0 for an example that nobody has rated
        return (largest > 0) & (largest < AMBIGUOUS_BELOW)

    def in_words(self, row: int, class_names: Sequence[str]) -> tuple[str, str]:
        """Return an example's label and its prediction, as texts."""
        return class_names[self.labels[row]], class_names[self.log_probs[row].argmax()]

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the stored arrays that are particular to classification."""
        arrays: dict[str, np.ndarray] = {"log_probs": self.log_probs}
        if self.soft_labels is not None:
            arrays["soft_labels"] = self.soft_labels
        if self.votes is not None:
            arrays["votes"] = self.votes
        return arrays


@dataclass(frozen=True, eq=False)
class RegressionOutputs:
    """A regressor's predictive distributions on one split's N examples, in the target's units."""

    role: Role
    mean: Floats  # [N]
    distribution: "Distribution"
    labels: Floats  # [N] the targets
    ids: np.ndarray  # [N] what identifies each example in its data set
    scores: dict[str, Floats]  # each [N]; `spread`, the standard deviation, is always among them
    soft_labels: Floats | None = None  # [N, 2] the true mean and standard deviation
    groups: np.ndarray | None = None  # [N] clusters, whose examples depend on one another
    floor: float = -math.inf  # the target's lower bound
    by: Integers | None = None  # [N, columns] each example's subgroups of metrics.by
    dates: np.ndarray | None = None  # [N], where the splits follow one another in time
    ceiling: float = math.inf  # the target's upper bound
    files: np.ndarray | None = None  # [N] the name of each image's file

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def losses(self) -> Floats:
        """The absolute error of each example."""
        return abs(self.labels - self.mean)

    @cached_property
    def covering_level(self) -> Floats:
        """The level of the narrowest central interval that holds each target."""
        return abs(2 * self.distribution.cdf(self.labels) - 1)

    @property
    def confidence(self) -> Floats:
        """The input of a reliability diagram, which for a forecast is its `covering_level`."""
        return self.covering_level

    @property
    def is_finite(self) -> Mask:
        return np.isfinite(self.mean) & np.isfinite(self.scores["spread"])

    @property
    def is_ambiguous(self) -> Mask:
        return np.zeros(len(self), bool)

    def in_words(self, row: int, class_names: Sequence[str]) -> tuple[str, str]:
        """Return an example's target and its prediction, as texts."""
        return f"{self.labels[row]:.4g}", f"{self.mean[row]:.4g} ± {self.scores['spread'][row]:.2g}"

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the stored arrays that are particular to regression."""
        arrays: dict[str, np.ndarray] = {"mean": self.mean}
        for name, parameter in vars(self.distribution).items():
            if parameter is not None:
                arrays[name] = parameter
        if self.soft_labels is not None:
            arrays["soft_labels"] = self.soft_labels
        for name, bound in {"floor": self.floor, "ceiling": self.ceiling}.items():
            if math.isfinite(bound):
                arrays[name] = np.array(bound)
        return arrays


Outputs = ClassificationOutputs | RegressionOutputs
OutputsT = TypeVar("OutputsT", bound=Outputs)


def outputs_from_arrays(
    role: Role,
    arrays: Mapping[str, np.ndarray | float | None],
    scores: Collection[str] | None = None,
    without_probs: bool = False,
) -> Outputs:
    """Build a split's outputs from arrays under their stored names.

    `arrays` may be an open .npz file, where each access is a read. So only the named `scores` are
    read if they are given, and with `without_probs` a classifier's probabilities are left empty.
    """

    def required(name: str) -> np.ndarray:
        return np.asarray(arrays[name])

    def optional(name: str) -> np.ndarray | None:
        array = arrays.get(name)
        return None if array is None else np.asarray(array)

    if scores is None:
        scores = [name.removeprefix("score_") for name in arrays if name.startswith("score_")]
    score_arrays = {name: required(f"score_{name}") for name in scores}
    if "mean" not in arrays:
        return ClassificationOutputs(
            role=role,
            log_probs=np.empty((0, 0)) if without_probs else required("log_probs"),
            labels=required("labels"),
            ids=required("ids"),
            scores=score_arrays,
            soft_labels=optional("soft_labels"),
            groups=optional("groups"),
            probs_std=optional("probs_std"),
            by=optional("by"),
            dates=optional("dates"),
            files=optional("files"),
            votes=optional("votes"),
        )

    from uqbench.metrics.distributions import distribution_from_arrays  # SciPy is slow to import

    floor, ceiling = optional("floor"), optional("ceiling")
    return RegressionOutputs(
        role=role,
        mean=required("mean"),
        distribution=distribution_from_arrays(arrays),
        labels=required("labels"),
        ids=required("ids"),
        scores=score_arrays | {"spread": required("score_spread")},
        soft_labels=optional("soft_labels"),
        groups=optional("groups"),
        by=optional("by"),
        dates=optional("dates"),
        files=optional("files"),
        floor=-math.inf if floor is None else float(floor),
        ceiling=math.inf if ceiling is None else float(ceiling),
    )


def stored_arrays(split: Outputs) -> dict[str, np.ndarray]:
    """Return the arrays of a split's .npz file, which `outputs_from_arrays` takes back."""
    arrays = split.arrays() | {"labels": split.labels, "ids": split.ids}
    optional = {"groups": split.groups, "by": split.by, "dates": split.dates, "files": split.files}
    for name, array in optional.items():
        if array is not None:
            arrays[name] = array
    for name, values in split.scores.items():
        arrays[f"score_{name}"] = values
    return arrays


def take_rows(split: OutputsT, rows: np.ndarray) -> OutputsT:
    """Return the examples that `rows` selects, by index or by mask."""
    subset = {
        name: array if name in _NOT_PER_EXAMPLE else array[rows]
        for name, array in stored_arrays(split).items()
    }
    return cast(OutputsT, outputs_from_arrays(split.role, subset))


def concatenate_outputs(first: OutputsT, second: OutputsT) -> OutputsT:
    """Return the examples of both in the role of the first, with the arrays that both have."""
    second_arrays = stored_arrays(second)
    joined = {
        name: array if name in _NOT_PER_EXAMPLE else np.concatenate([array, second_arrays[name]])
        for name, array in stored_arrays(first).items()
        if name in second_arrays
    }
    return cast(OutputsT, outputs_from_arrays(first.role, joined))
