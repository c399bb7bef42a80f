"""The records that hold a data set as NumPy arrays. Nothing here imports torch.

`Data` holds a `Split` for each of train, val, cal, test and the OOD sets. A `Task` is the little
that a network must know of those data.
"""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, NotRequired, TypedDict, cast

import numpy as np

from uqbench.core.bins import Bin, quantile_bins
from uqbench.core.bounds import infer_bounds
from uqbench.core.roles import Role, split_title
from uqbench.core.texts import numeric_part
from uqbench.runtime.bands import shifted_log
from uqbench.runtime.input_reader import Reading
from uqbench.runtime.layout import Layout
from uqbench.runtime.mondrian import Grouping
from uqbench.runtime.table import Table
from uqbench.system.fingerprint import digest, digest_array
from uqbench.system.notice import Notice

OOD_LABEL = -1
_LOG_SHIFT_QUANTILE = 0.05  # of the positive targets: a log scale tells no smaller ones apart

Evaluated = Literal["test", "val"]  # the split that a run is scored on
TaskKind = Literal["classification", "regression"]
Modality = Literal["vector", "image", "series", "text"]


class LogScale(NamedTuple):
    """The shift in log(target + shift), and the training statistics of that logarithm."""

    shift: float
    mean: float
    deviation: float
    maximum: float


@dataclass(frozen=True)
class Target:
    """A number to predict, which networks see standardised on the training split.

    Attributes:
        name: The name of its column.
        mean: Its mean in the training split.
        deviation: Its standard deviation there, or 1 if it is constant.
        n_train: The number of training examples.
        floor: 0 if it is never negative, 1 for a rating that starts there, and else None.
        logs: None, unless networks see log(target + shift). It then holds the values of a
            `LogScale`, as the plain tuple that model.pt can store.
        ceiling: The upper bound of a share, a percentage or a rating, and else None.
    """

    name: str
    mean: float
    deviation: float
    n_train: int
    floor: float | None = None
    logs: tuple[float, float, float, float] | None = None
    ceiling: float | None = None

    @classmethod
    def fit(cls, name: str, train: "Split", takes_logs: bool) -> "Target":
        """Measure the targets of the training split."""
        values = train.labels
        floor, ceiling = infer_bounds(values, train.times)
        target = cls(name, *_mean_and_std(values), len(values), floor=floor, ceiling=ceiling)
        if not takes_logs:
            return target
        shift = float(np.quantile(values[values > 0], _LOG_SHIFT_QUANTILE))
        logs = shifted_log(values, shift)
        return replace(target, logs=(shift, *_mean_and_std(logs), float(logs.max())))

    def standardised(self, values: np.ndarray) -> np.ndarray:
        """Return targets as networks see them."""
        if self.log_scale is not None:
            values = shifted_log(values, self.log_scale.shift)
        mean, deviation = self.scaling
        return (values - mean) / deviation

    @property
    def log_scale(self) -> LogScale | None:
        """The shift and the statistics of the target's logarithm, if networks see that."""
        return None if self.logs is None else LogScale(*self.logs)

    @property
    def bounds(self) -> dict[str, float | None]:
        """The floor and the ceiling, by the names that stored predictions give them."""
        return {"floor": self.floor, "ceiling": self.ceiling}

    @property
    def scaling(self) -> tuple[float, float]:
        """The mean and the standard deviation that standardise the target, or its logarithm."""
        scale = self.log_scale or self
        return scale.mean, scale.deviation


def _mean_and_std(values: np.ndarray) -> tuple[float, float]:
    """Return the mean and the standard deviation, which counts as 1 for a constant."""
    return float(values.mean()), float(values.std()) or 1.0


class StoredTarget(TypedDict):
    """The fields of a `Target` in model.pt."""

    name: str
    mean: float
    deviation: float
    n_train: int
    floor: NotRequired[float | None]
    logs: NotRequired[tuple[float, float, float, float] | None]
    ceiling: NotRequired[float | None]


class StoredTask(TypedDict):
    """The fields of a `Task` in model.pt. Earlier formats lack some of them."""

    input_shape: tuple[int, ...]
    class_names: tuple[str, ...]
    class_counts: tuple[int, ...]
    modality: Modality
    bins: NotRequired[tuple[Bin, ...] | None]
    target: NotRequired[StoredTarget | None]


@dataclass(frozen=True)
class Task:
    """What a method or a backbone must know of the data to build its network.

    A method gets it as `ctx.task` or `blueprint.task`. It also has the properties `kind`,
    `n_classes` and `n_train`.

    Args:
        input_shape: The shape of one input: (features,), (channels, height, width) or
            (channels, time).
        class_names: The name of each class. It is empty for regression.
        class_counts: The number of training examples of each class.
        modality: "vector", "image", "series" or "text".
        bins: The quantile bins of the training inputs, if numbers are to be encoded by those.
        target: The number to predict, or None for classification.
        layout: The encoders of a table's columns, if the inputs came from a table.
        label_is_text: Whether the labels were given as text, even if they look like numbers.
        feature_blocks: Behind image encoders, the width of each kind of feature, in their order.

    Example:
        >>> task = Task((3, 32, 32), ("cat", "dog"), (400, 100), "image")
        >>> task.kind, task.n_classes, task.n_train
        ('classification', 2, 500)
    """

    input_shape: tuple[int, ...]
    class_names: tuple[str, ...]
    class_counts: tuple[int, ...]
    modality: Modality
    bins: tuple[Bin, ...] | None = None
    target: Target | None = None
    layout: Layout | None = field(default=None, compare=False, repr=False)
    label_is_text: bool = field(default=False, compare=False, repr=False)
    feature_blocks: tuple[int, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def restore(cls, stored: StoredTask, preprocessing: "Preprocessing") -> "Task":
        """Rebuild a task from what `as_plain_data` gave, and the preprocessing of its model."""
        target = stored.get("target")
        return cls(
            input_shape=stored["input_shape"],
            class_names=stored["class_names"],
            class_counts=stored["class_counts"],
            modality=stored["modality"],
            bins=stored.get("bins"),
            target=Target(**target) if target else None,
            layout=preprocessing.layout,
        )

    def as_plain_data(self) -> StoredTask:
        """Return what model.pt stores of this task."""
        return {
            "input_shape": self.input_shape,
            "class_names": self.class_names,
            "class_counts": self.class_counts,
            "modality": self.modality,
            "bins": self.bins,
            "target": cast(StoredTarget, asdict(self.target)) if self.target else None,
        }

    @property
    def kind(self) -> TaskKind:
        """The kind of task, which is "regression" if there is a target."""
        return "regression" if self.target else "classification"

    @property
    def n_classes(self) -> int:
        """The number of classes, which is 0 for regression."""
        return len(self.class_names)

    @property
    def vector_blocks(self) -> tuple[int, ...]:
        """The widths of the parts of a flattened input, which is one part unless it has blocks."""
        return self.feature_blocks or (math.prod(self.input_shape),)

    @property
    def n_train(self) -> int:
        """The number of training examples."""
        return self.target.n_train if self.target else sum(self.class_counts)


@dataclass(frozen=True, eq=False)
class Split:
    """N examples, as arrays that each have one row for each example.

    Attributes:
        inputs: [N, *input_shape], as uint8 or float32 before scaling. See core/texts.py for texts.
        labels: [N] classes as int64, or targets as float64. An OOD example has `OOD_LABEL`.
        ids: [N] each example's index in its source, as int64.
        soft_labels: The true class probabilities, or the true mean and deviation of a target.
        role: What the split is for. `Data` sets it from the split's name.
        groups: [N] each example's group. The examples of one group are not independent.
        times: [N] each example's rank in time, if the splits follow one another in time.
        dates: [N] those times as dates, or as the numbers that the user gave.
        by: [N, columns] each example's group in each column of metrics.by.
        raw: The columns of a table, which `inputs` encode.
        files: [N] each image's path within its folder, or as its table lists it. No fingerprint
            covers these names.
        votes: [N, classes] how many raters chose each class, as int64. A row may have no vote.
    """

    inputs: np.ndarray
    labels: np.ndarray
    ids: np.ndarray
    soft_labels: np.ndarray | None = None
    role: Role = Role.TRAIN
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    dates: np.ndarray | None = None
    by: np.ndarray | None = None
    raw: Table | None = None
    files: np.ndarray | None = None
    votes: np.ndarray | None = None

    @classmethod
    def unlabelled(cls, inputs: np.ndarray, first_id: int = 0, raw: Table | None = None) -> "Split":
        """Return an OOD split of these inputs, with ids that count up from `first_id`."""
        labels = np.full(len(inputs), OOD_LABEL)
        return cls(inputs, labels, first_id + np.arange(len(inputs)), role=Role.OOD, raw=raw)

    def __len__(self) -> int:
        return len(self.labels)

    def ground_truth(self, task: Task) -> dict[str, np.ndarray | float | None]:
        """Return what is stored beside the predictions on this split, by its stored names."""
        bounds = task.target.bounds if task.target else {}
        soft_labels = self.soft_labels
        if self.votes is not None:
            soft_labels = self.votes / self.votes.sum(axis=1, keepdims=True).clip(min=1)
        return {
            "labels": self.labels,
            "ids": self.ids,
            "soft_labels": soft_labels,
            "votes": self.votes,
            "groups": self.groups,
            "dates": self.dates,
            "by": self.by,
            "files": self.files,
            **bounds,
        }

    @property
    def strata(self) -> np.ndarray:
        """The classes to stratify by. For a numeric target, all examples form one stratum."""
        if self.labels.dtype.kind == "f":
            return np.zeros(len(self), np.int64)
        return self.labels

    def take(self, rows: np.ndarray | slice) -> "Split":
        """Return the examples that these indices, this mask or this slice select."""
        arrays = {name: array[rows] for name, array in self._arrays().items()}
        raw = self.raw.take(rows) if self.raw else None
        return Split(**arrays, role=self.role, raw=raw)

    def followed_by(self, other: "Split") -> "Split":
        """Return the examples of both splits, with only the arrays that both have."""
        other_arrays = other._arrays()
        arrays = {
            name: np.concatenate([array, other_arrays[name]])
            for name, array in self._arrays().items()
            if name in other_arrays
        }
        raw = self.raw.followed_by(other.raw) if self.raw and other.raw else None
        return Split(**arrays, role=self.role, raw=raw)

    def _arrays(self) -> dict[str, np.ndarray]:
        # Photos may stay on the disk, behind a stand-in for an array.
        return {name: value for name, value in vars(self).items() if hasattr(value, "__array__")}

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the inputs, labels, ids and soft labels."""
        arrays = (self.inputs, self.labels, self.ids, self.soft_labels)
        return digest([digest_array(array) for array in arrays if array is not None])


@dataclass(frozen=True)
class Preprocessing:
    """The steps from a raw input to a network's input, as plain data that a model saves.

    The network sees (input - offset) / scale. Each of the two holds one value, or one for each
    channel or feature. `reading` says how a user's file becomes such inputs.
    """

    offset: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    reading: Reading = field(default_factory=Reading)

    @classmethod
    def for_table(cls, layout: Layout) -> "Preprocessing":
        """Return the preprocessing of a table, whose layout does all of the scaling."""
        return cls(reading={"table": layout.as_plain_data()})

    @cached_property
    def layout(self) -> Layout | None:
        """The encoders of a table's columns, or None if the inputs came from no table."""
        stored = self.reading.get("table")
        return Layout.restore(stored) if stored else None


@dataclass(frozen=True)
class Augmentation:
    """The random crops and horizontal flips that training applies to images."""

    crop_padding: int = 0
    flip: bool = False


@dataclass(frozen=True, eq=False)
class Data:
    """A loaded data set: its splits, and what is known about them.

    Attributes:
        splits: train, val, cal, test (unless evaluate=val), and each ood_NAME and shifted_NAME.
            Where val is scored, and so must stay unseen, `inner` takes its place in fitting.
        class_names: The name of each class. It is empty for regression.
        modality: The kind of input.
        preprocessing: The steps from a raw input to a network's input.
        augmentation: The random changes to training images.
        ood_groups: The names of the OOD sets in each group of them, such as "near" and "far".
        input_names: The name of each input feature, if they have names, as those of a table do.
        one_hot: The start and end of each span of features that a new category leaves all zero.
        n_auxiliary_inputs: How many of the last features are times or another model's predictions.
            Those never make an input unfamiliar.
        ends_with_predictions: Whether the very last features are another model's predictions.
        encodes_numbers: Whether networks see each number through its quantile bins.
        split_by: How the examples were split, in words, or an empty text if at random.
        group_column: The column that gives the groups, whether it was named or found.
        time_column: The column that gives the times, whether it was named or found.
        ambiguous_unit_column: A column of which the data cannot tell whether later rows will have
            its known values or new ones. `Dataset.with_other_split` splits for the other case.
        has_own_test: Whether the user gave the test set, which may then be unlike the others.
        target_name: The name of the target, if the labels are numbers to predict.
        scales: The scales that the target may be learned on. The first one is in use.
        label_is_text: Whether labels in memory were given as text, even if they look like numbers.
        notes: What was read, for the terminal.
        warnings: What the user should check in the data.
        val_ood: OOD examples that are in no test set, on which the declared score is checked.
            Their predictions are never stored.
        out_of_fold: The names of the splits that hold training rows, each scored by its fold.
        grouping: How the columns of metrics.by divide the rows.
        group_names: The names of the groups in each of those columns.
    """

    splits: dict[str, Split]
    class_names: tuple[str, ...]
    modality: Modality
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    augmentation: Augmentation = field(default_factory=Augmentation)
    ood_groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    input_names: tuple[str, ...] = ()
    one_hot: tuple[tuple[int, int], ...] = ()
    n_auxiliary_inputs: int = 0
    ends_with_predictions: bool = False
    encodes_numbers: bool = False
    split_by: str = ""
    group_column: str = ""
    time_column: str = ""
    ambiguous_unit_column: str = ""
    has_own_test: bool = False
    target_name: str | None = None
    scales: tuple[str, ...] = ("linear",)
    label_is_text: bool = False
    notes: tuple[Notice, ...] = ()
    warnings: tuple[Notice, ...] = ()
    val_ood: dict[str, Split] = field(default_factory=dict)
    out_of_fold: tuple[str, ...] = ()
    grouping: Grouping | None = None
    group_names: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Give each split the role that its name spells, and move valood_NAME to `val_ood`."""
        splits, val_ood = {}, dict(self.val_ood)
        for name, split in self.splits.items():
            role = Role.of(name)
            if role is Role.VAL_OOD:
                val_ood[split_title(name)] = replace(split, role=role)
            else:
                splits[name] = replace(split, role=role)
        object.__setattr__(self, "splits", splits)
        object.__setattr__(self, "val_ood", val_ood)

    def splits_with_role(self, role: Role) -> dict[str, Split]:
        """Return the splits that have this role."""
        return {name: split for name, split in self.splits.items() if split.role is role}

    @property
    def seen(self) -> dict[str, Split]:
        """The only splits that a method may see: train, and val or else `inner` as its val."""
        return {"train": self.splits["train"], "val": self.splits.get("inner", self.splits["val"])}

    @property
    def selection_split(self) -> str:
        """The name of the split that decides between fits, or an empty text if there is none."""
        if len(self.splits["val"]):
            return "val"
        return self.out_of_fold[0] if self.out_of_fold else ""

    @property
    def class_counts(self) -> tuple[int, ...]:
        """The number of training examples of each class."""
        n_classes = len(self.class_names)
        counts = np.bincount(self.splits["train"].strata, minlength=n_classes)
        return tuple(counts[:n_classes].tolist())

    @cached_property
    def task(self) -> Task:
        """What a network must know of these data, measured on the training split."""
        train = self.splits["train"]
        target = None
        if self.target_name is not None:
            target = Target.fit(self.target_name, train, takes_logs=self._is_log_scale)
        bins = None
        if self.encodes_numbers:
            offset, scale = self.preprocessing.offset, self.preprocessing.scale
            bins = quantile_bins(train.inputs, np.array(offset), np.array(scale))
        return Task(
            input_shape=numeric_part(train.inputs).shape[1:],
            class_names=self.class_names,
            class_counts=self.class_counts,
            modality=self.modality,
            bins=bins,
            target=target,
            layout=self.preprocessing.layout,
            label_is_text=self.label_is_text,
        )

    @property
    def _is_log_scale(self) -> bool:
        return self.scales[0] == "log"

    @cached_property
    def training_fingerprint(self) -> str:
        """A digest of what a method may see, and of nothing else. Cache keys are built on it."""
        parts: list[object] = [
            [split.fingerprint for split in self.seen.values()],
            (self.preprocessing.offset, self.preprocessing.scale),
            self.augmentation,
            len(self.class_names),
        ]
        if self.encodes_numbers:
            parts.append(self.task.bins)
        if self._is_log_scale:
            parts.append("log")
        return digest(*parts)

    def raw_fingerprint(self, splits: Iterable[Split]) -> str:
        """Return a digest of these splits as a user's estimator sees them, before any encoding."""
        description = self.class_names, self.label_is_text, self.preprocessing.reading
        return digest(description, [_digest_raw(split.raw) for split in splits if split.raw])

    @property
    def split_fingerprints(self) -> dict[str, str]:
        """A digest of each split. Only runs that agree in these are compared with one another."""
        splits = self.splits
        # Each wrapped model brings inputs of its own, so those do not count.
        if self.ends_with_predictions:
            splits = {name: replace(split, inputs=split.ids) for name, split in splits.items()}
        return {name: split.fingerprint for name, split in splits.items()}

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all the data. A stored run is current only while it stays the same."""
        parts: list[object] = [
            self.training_fingerprint,
            self.split_fingerprints,
            (self.class_names, self.preprocessing.reading),
        ]
        if self.out_of_fold:  # no rows are held out, so no split shows the groups and times
            train = self.splits["train"]
            arrays = (train.groups, train.times)
            parts += [digest_array(array) for array in arrays if array is not None]
        # Votes are in no split's fingerprint, so that runs with and without them are compared.
        votes = [split.votes for split in self.splits.values()]
        parts += [digest_array(array) for array in votes if array is not None]
        return digest(*parts)


def _digest_raw(raw: Table) -> str:
    """Return a digest of a table's cells, its numbers and the types of its columns."""
    arrays = [*raw.cells.values(), *raw.numbers.values()]
    # The repr of a categorical dtype abridges its levels.
    types = [
        (label, repr(dtype), list(getattr(dtype, "categories", ())))
        for label, dtype in (raw.frame_types or {}).values()
    ]
    return digest(list(raw.cells), list(map(digest_array, arrays)), types)
