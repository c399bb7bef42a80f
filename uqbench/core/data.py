"""Data as NumPy arrays. Nothing here imports torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np

from uqbench.core.bins import Bin, quantile_bins
from uqbench.core.bounds import bounds_of
from uqbench.core.histograms import Variable
from uqbench.core.options import Count, Natural, Options
from uqbench.core.roles import Role, title_of
from uqbench.core.texts import numbers_of
from uqbench.runtime.bands import shifted_log
from uqbench.runtime.raw import RawColumns
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import digest, digest_array

OOD_LABEL = -1
_SMALL_TARGETS = 0.05  # of the positive ones: a log scale tells no smaller ones apart
Evaluated = Literal["test", "val"]
TaskKind = Literal["classification", "regression"]
Modality = Literal["vector", "image", "series", "text"]


@dataclass(frozen=True)
class Target:
    """A number to predict. Networks see it standardised on the training split."""

    name: str
    mean: float
    deviation: float
    n_train: int
    floor: float | None = None  # 0 if it is never negative, or 1 for a rating that starts there
    # If networks see log(target + shift): that shift, and the logs' mean, deviation and largest.
    logs: tuple[float, float, float, float] | None = None
    ceiling: float | None = None  # of a share, a percentage or a rating

    @classmethod
    def of(cls, name: str, train: "Split", takes_logs: bool) -> "Target":
        values = train.labels
        floor, ceiling = bounds_of(values, train.times)
        moments = float(values.mean()), float(values.std()) or 1.0
        target = cls(name, *moments, len(values), floor, ceiling=ceiling)
        if not takes_logs:
            return target
        shift = float(np.quantile(values[values > 0], _SMALL_TARGETS))
        logs = shifted_log(values, shift)
        found = float(logs.mean()), float(logs.std()) or 1.0, float(logs.max())
        return replace(target, logs=(shift, *found))

    def standardised(self, values: np.ndarray) -> np.ndarray:
        if self.logs is None:
            return (values - self.mean) / self.deviation
        shift, mean, deviation, _ = self.logs
        return (shifted_log(values, shift) - mean) / deviation

    @property
    def bounds(self) -> dict[str, float | None]:
        return {"floor": self.floor, "ceiling": self.ceiling}

    @property
    def scaling(self) -> tuple[float, float]:
        """The mean and deviation of what networks see, before it is standardised."""
        return self.logs[1:3] if self.logs else (self.mean, self.deviation)


@dataclass(frozen=True)
class Task:
    """What a network must know of the data."""

    input_shape: tuple[int, ...]  # (features,), (channels, height, width) or (channels, time)
    class_names: tuple[str, ...]
    class_counts: tuple[int, ...]  # in the training split
    modality: Modality
    bins: tuple[Bin, ...] | None = None  # of the training numbers, if they are to be encoded
    target: Target | None = None  # in place of classes
    # The `Layout` of a table's inputs, as plain data.
    table: dict[str, Any] | None = field(default=None, compare=False, repr=False)
    label_is_text: bool = field(default=False, compare=False, repr=False)  # see `Data`

    @property
    def kind(self) -> TaskKind:
        return "regression" if self.target else "classification"

    @property
    def n_classes(self) -> int:
        return len(self.class_names)

    @property
    def n_train(self) -> int:
        return self.target.n_train if self.target else sum(self.class_counts)


@dataclass(frozen=True, eq=False)
class Split:
    inputs: np.ndarray  # [N, *input_shape], uint8 or float32 before scaling; or see core.texts
    labels: np.ndarray  # [N] int64 classes, or float64 targets
    ids: np.ndarray  # [N] int64, each example's place in its source
    soft_labels: np.ndarray | None = None  # the true probabilities, or mean and deviation
    role: Role = Role.TRAIN  # `Data` gives each of its splits the role that its name spells
    groups: np.ndarray | None = None  # [N]; the examples of one group are not independent
    times: np.ndarray | None = None  # [N], where the splits follow one another in time
    dates: np.ndarray | None = None  # [N], those times as dates, or as the numbers that they were
    by: np.ndarray | None = None  # [N, columns], each example's groups of metrics.by
    raw: RawColumns | None = None  # a table's columns, which `inputs` encode

    @classmethod
    def unlabelled(
        cls, inputs: np.ndarray, first_id: int = 0, raw: RawColumns | None = None
    ) -> "Split":
        labels, ids = np.full(len(inputs), OOD_LABEL), first_id + np.arange(len(inputs))
        return cls(inputs, labels, ids, role=Role.OOD, raw=raw)

    def __len__(self) -> int:
        return len(self.labels)

    def known(self, task: Task) -> dict[str, Any]:
        """What is stored beside the predictions on it."""
        names = ("labels", "ids", "soft_labels", "groups", "dates", "by")
        bounds = task.target.bounds if task.target else {}
        return {name: getattr(self, name) for name in names} | bounds

    @property
    def strata(self) -> np.ndarray:
        """What random splits keep the shares of: the classes, and nothing of a target."""
        return np.zeros(len(self), np.int64) if self.labels.dtype.kind == "f" else self.labels

    def take(self, rows: np.ndarray | slice) -> "Split":
        arrays = {name: array[rows] for name, array in self._arrays().items()}
        return replace(self, **arrays, raw=self.raw and self.raw.take(rows))

    def followed_by(self, other: "Split") -> "Split":
        ours, theirs = self._arrays(), other._arrays()
        joined: dict[str, Any] = {
            name: np.concatenate([array, theirs[name]]) if name in theirs else None
            for name, array in ours.items()
        }
        raw = self.raw.followed_by(other.raw) if self.raw and other.raw else None
        return replace(self, **joined, raw=raw)

    def _arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @cached_property
    def fingerprint(self) -> str:
        arrays = (self.inputs, self.labels, self.ids, self.soft_labels)
        return digest([digest_array(array) for array in arrays if array is not None])


@dataclass(frozen=True)
class Preprocessing:
    """How a raw input becomes a network's input. Plain data, saved with the model."""

    # The network sees (input - offset) / scale, with one value, or one per channel or feature.
    offset: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    # What `read_inputs` needs to turn a user's file into inputs, as JSON-like values.
    reading: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Augmentation:
    crop_padding: int = 0
    flip: bool = False


@dataclass(frozen=True, eq=False)
class Data:
    splits: dict[str, Split]  # train, val, cal, test (unless evaluate=val) and each ood_NAME
    class_names: tuple[str, ...]
    modality: Modality
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    augmentation: Augmentation = field(default_factory=Augmentation)
    ood_groups: dict[str, tuple[str, ...]] = field(default_factory=dict)  # near -> OOD set names
    input_names: tuple[str, ...] = ()  # where they have any, as a table's do
    one_hot: tuple[tuple[int, int], ...] = ()  # the spans of inputs that a new category leaves 0
    n_aside: int = 0  # so many of the last inputs are times or predictions, and never unfamiliar
    is_predicted: bool = False  # whether the very last are another model's predictions
    encodes_numbers: bool = False
    split_by: str = ""  # in words, unless the examples are split at random
    group_column: str = ""  # what gives the groups, whether it was named or found
    time_column: str = ""
    unsettled_group: str = ""  # a column whose values later rows may share or not
    has_own_test: bool = False  # if so, it need not be like the other splits
    target_name: str | None = None  # if the labels are numbers to predict
    scales: tuple[str, ...] = ("linear",)  # that the target may be learned on; the first is in use
    label_is_text: bool = False  # in memory, even if its classes look like numbers
    notes: tuple[str, ...] = ()  # what was read, for the terminal
    warnings: tuple[str, ...] = ()
    # OOD examples that are in no test set, to check the declared score on. They are never stored.
    val_ood: dict[str, Split] = field(default_factory=dict)
    out_of_fold: tuple[str, ...] = ()  # the splits that are training rows, each scored by its fold
    grouping: dict[str, Any] | None = None  # a `Grouping` as plain data, with metrics.by
    group_names: dict[str, list[str]] = field(default_factory=dict)  # by its columns

    def __post_init__(self) -> None:
        splits = {name: replace(split, role=Role.of(name)) for name, split in self.splits.items()}
        apart = {title_of(name): splits.pop(name) for name in Role.VAL_OOD.among(splits)}
        object.__setattr__(self, "splits", splits)
        object.__setattr__(self, "val_ood", self.val_ood | apart)

    def having(self, role: Role) -> dict[str, Split]:
        return {name: split for name, split in self.splits.items() if split.role is role}

    @property
    def seen(self) -> dict[str, Split]:
        """What a method gets as train and val."""
        return {"train": self.splits["train"], "val": self.splits.get("inner", self.splits["val"])}

    @property
    def to_choose_by(self) -> str:
        """The split that validates a choice between fits, or an empty text if there is none."""
        if len(self.splits["val"]):
            return "val"
        return self.out_of_fold[0] if self.out_of_fold else ""

    @property
    def class_counts(self) -> tuple[int, ...]:
        counts = np.bincount(self.splits["train"].strata, minlength=len(self.class_names))
        return tuple(counts[: len(self.class_names)].tolist())

    @cached_property
    def task(self) -> Task:
        train = self.splits["train"]
        task = Task(
            numbers_of(train.inputs).shape[1:], self.class_names, self.class_counts, self.modality
        )
        task = replace(task, table=self.preprocessing.reading.get("table"))
        task = replace(task, label_is_text=self.label_is_text)
        if self.target_name is not None:
            target = Target.of(self.target_name, train, self.scales[0] == "log")
            task = replace(task, target=target)
        if not self.encodes_numbers:
            return task
        offset, scale = np.array(self.preprocessing.offset), np.array(self.preprocessing.scale)
        return replace(task, bins=quantile_bins(train.inputs, offset, scale))

    @cached_property
    def training_fingerprint(self) -> str:
        """Covers what a method may see, and nothing else."""
        seen = [split.fingerprint for split in self.seen.values()]
        scaling = (self.preprocessing.offset, self.preprocessing.scale)
        encoding: list[object] = [self.task.bins] if self.encodes_numbers else []
        encoding += ["log"] * (self.scales[0] == "log")
        return digest(seen, scaling, self.augmentation, len(self.class_names), *encoding)

    def raw_fingerprint(self, splits: Iterable[Split]) -> str:
        """Cover what a user's estimator sees of these splits, and their encoding does not show."""
        described = self.class_names, self.label_is_text, self.preprocessing.reading
        return digest(described, [_digest_raw(split.raw) for split in splits if split.raw])

    @property
    def split_fingerprints(self) -> dict[str, str]:
        """Runs with the same ones are compared. Each wrapped model brings inputs of its own."""
        return {
            name: (replace(split, inputs=split.ids) if self.is_predicted else split).fingerprint
            for name, split in self.splits.items()
        }

    @cached_property
    def fingerprint(self) -> str:
        described = (self.class_names, self.preprocessing.reading)
        train = self.splits["train"]
        # Where no rows are held out, no split shows the groups and times.
        ties = [array for array in (train.groups, train.times) if array is not None]
        ties = ties if self.out_of_fold else []
        marks = self.training_fingerprint, self.split_fingerprints, described
        return digest(*marks, *map(digest_array, ties))


def _digest_raw(raw: RawColumns) -> str:
    arrays = [*raw.cells.values(), *raw.numbers.values()]
    # The repr of a categorical dtype abridges its levels.
    types = [
        (label, repr(dtype), list(getattr(dtype, "categories", ())))
        for label, dtype in (raw.frame_types or {}).values()
    ]
    return digest(list(raw.cells), list(map(digest_array, arrays)), types)


@dataclass(frozen=True, kw_only=True)
class Dataset(Options, ABC):
    unhashed: ClassVar[tuple[str, ...]] = ("name", "path", "ood", "val_ood")
    is_public: ClassVar[bool] = False  # whether its examples may be shown unasked

    name: str
    ood: dict[str, str] = field(default_factory=dict)  # further OOD sets: name -> file or folder
    val_ood: dict[str, str] = field(default_factory=dict)  # the like, to tune and choose on
    # [k, n]: evaluate=val scores the k-th of n folds of train and val, and fits on the others.
    inner_fold: tuple[Natural, Count] | None = None

    @abstractmethod
    def load(self, data_dir: Path, evaluate: Evaluated) -> Data:
        """With evaluate="val" there is no test split, and no OOD example is in any test set."""

    def with_other_split(self) -> Self:
        """Return this data set split the other way with regard to `Data.unsettled_group`.

        If it was split by that column, the result is not, and the other way round. A data set with
        no such column gives the same splits as before.
        """
        return self

    def profile(self, data: Data) -> dict[str, Any]:
        """A summary of the training examples as plain data, to compare later ones with."""
        return {}

    def variables(self, data: Data, split: str) -> list[Variable]:
        """The columns that slices of a split's examples can be named by."""
        return []

    def with_groups(self, data: Data, by: tuple[str, ...]) -> Data:
        """With each labelled example's group in each of these columns."""
        raise UserError("metrics.by names columns, so it needs dataset=table.")
