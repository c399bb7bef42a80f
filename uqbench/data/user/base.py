"""What the users' own data sets share: a path, held-out classes, splits and their checks."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np

from uqbench.core.data import OOD_LABEL, Data, Evaluated, Split, Task
from uqbench.core.roles import Role
from uqbench.core.splitting import HELD_OUT_VAL_SHARE, hold_out
from uqbench.core.texts import row_hashes
from uqbench.data.folds import Foldable
from uqbench.data.readers.inputs import existing_path
from uqbench.data.source import Source
from uqbench.data.user.dependence.copies import HARMLESS_REPEAT_SHARE
from uqbench.data.user.dependence.search import RowDependence
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.wording import listed

_MIN_CLASS_SIZE = 5  # training examples
_MANY_CLASSES = 20
_HOLDOUT = Role.OOD.named("holdout")
_MIN_HELD_OUT = 20  # examples; an AUROC from fewer is noisier than all of them are biased
_MAX_SUGGESTED_FOLDS = 5
# The search for copies joins generously. It ties about a tenth of a clean test set to training.
_SHARE_JOINED_BY_CHANCE = 0.15
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")


@dataclass(frozen=True)
class ExampleIndex:
    """All that is needed to split the examples of a source, before any input is read.

    Attributes:
        labels: [N] classes or targets. An example's id is its index here.
        class_names: The name of each class. It is empty for regression.
        predefined: The ids of each split that the user has made, by the split's name.
        dependence: The groups and times that the splits must respect.
        is_held_out: [N] whether each example serves as OOD, whatever its class.
    """

    labels: np.ndarray
    class_names: tuple[str, ...]
    predefined: Mapping[str, np.ndarray] = field(default_factory=dict)
    dependence: RowDependence = field(default_factory=RowDependence)
    is_held_out: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True)
class UserData(Source, Foldable):
    """A user's own data set.

    A subclass's `read` makes an `ExampleIndex`, calls `split_ids`, fills in each split's inputs,
    and returns the result of `with_split_details`.

    Attributes:
        path: The file or folder. For data in memory, it is what messages call them.
        test_path: A labelled file or folder to test on, in place of a part of `path`.
        shifted: The file or folder of each further labelled test set, by its name.
        scale: The scale on which a numeric target is learned.
        other_split: Whether the units that the search finds are kept apart if they otherwise would
            not be, and the other way round. It is no option, and `with_other_split` sets it.
        in_memory: The data themselves, in place of a file, in a type that each subclass names. It
            is no option either.
    """

    unhashed = (*Source.unhashed, "in_memory", "test_path", "shifted")
    is_public = False

    path: str
    test_path: str | None = None
    shifted: dict[str, str] = field(default_factory=dict)
    scale: Literal["auto", "linear", "log"] = "linear"
    other_split: bool = field(default=False, metadata={"stored": False})
    in_memory: object = field(default=None, repr=False, compare=False, metadata={"stored": False})

    def __post_init__(self) -> None:
        if not self.name:
            object.__setattr__(self, "name", _default_name(Path(self.path).expanduser()))
        if len({name.lower() for name in self.shifted}) < len(self.shifted):
            raise UserError("The names in dataset.shifted must differ in more than their case.")

    @property
    def test_files(self) -> dict[str, str]:
        """The paths of the further labelled sets, by the name of the split that each gives."""
        files = {"test": self.test_path} if self.test_path else {}
        return files | {Role.SHIFTED.named(name): path for name, path in self.shifted.items()}

    @property
    def location(self) -> Path:
        """The file or folder that `path` names, which must exist."""
        return existing_path(self.path)

    def load(self, data_dir: Path, evaluate: Evaluated) -> Data:
        data = super().load(data_dir, evaluate)
        if data.target_name is not None:
            data = replace(data, scales=self._candidate_scales(data.splits["train"].labels))
        return replace(
            data,
            notes=(*data.notes, _describe_labels(data.task), _describe_splits(data)),
            warnings=(*data.warnings, *_warn_of_rare_classes(data), *_warn_of_duplicates(data)),
        )

    def with_other_split(self) -> Self:
        return replace(self, other_split=True)

    def identity(self) -> dict[str, object]:
        identity = super().identity()
        if not getattr(self, "target", None):  # classes have no scale
            identity.pop("scale", None)
        if self.test_path:
            identity["has_test_file"] = True
        return identity

    def _candidate_scales(self, targets: np.ndarray) -> tuple[str, ...]:
        """Return the scales to try. With scale=auto, a skewed target is tried on both."""
        allows_log = targets.min() >= 0 and targets.std() > 0
        if self.scale == "log" and not allows_log:
            raise UserError("dataset.scale=log needs targets that are never negative.")
        if self.scale != "auto":
            return (self.scale,)
        if allows_log and np.mean((targets - targets.mean()) ** 3) > targets.std() ** 3:
            return ("linear", "log")  # the skewness is over 1
        return ("linear",)

    def split_ids(
        self, example_index: ExampleIndex, evaluate: Evaluated
    ) -> tuple[dict[str, Split], tuple[str, ...]]:
        """Return each split, with ids in place of its inputs, and the classes to train on."""
        if self.test_path and "test" in example_index.predefined:
            raise UserError(
                f"{self.path} has a test set of its own, and dataset.test_path gives another. "
                f"To test on both, write +dataset.shifted.NAME={self.test_path} instead."
            )
        example_index = self._with_effective_groups(example_index)
        pool, class_names, ood = self._hold_out_classes(example_index, evaluate)
        if example_index.is_held_out is not None:
            is_held_out = example_index.is_held_out[pool.ids]
            ood[Role.OOD.named("range")] = _held_out_split(pool.ids[is_held_out], evaluate)
            pool = pool.take(~is_held_out)

        splits = {}
        for name, ids in example_index.predefined.items():
            is_in_split = np.isin(pool.ids, ids)
            # Chosen groups are no random sample of groups, so intervals speak of just these.
            splits[name] = replace(pool.take(is_in_split), groups=None)
            pool = pool.take(~is_in_split)
        predefined = [*splits, "test"] if self.test_path else list(splits)
        splits |= self.split_pool(pool, evaluate, predefined)
        self._require_every_class(splits["train"], class_names)
        if evaluate == "test" and _HOLDOUT in ood:
            ood[_HOLDOUT] = _as_new_as_test(ood[_HOLDOUT], splits, example_index)

        splits = {
            name: splits[name] for name in ("train", "val", "cal", evaluate) if name in splits
        }
        # A share of 0 asks for an empty split, which folds of the training rows then fill.
        if evaluate in splits and not len(splits[evaluate]) and self.shares[evaluate]:
            raise self._cannot_fill(evaluate, example_index)
        for name, split in ood.items():
            if not len(split):
                raise self._cannot_fill(name, example_index)
        return splits | ood, class_names

    def with_split_details(self, data: Data, example_index: ExampleIndex) -> Data:
        """Return the data with the fields that say how `split_ids` has split their examples."""
        example_index = self._with_effective_groups(example_index)
        dependence = example_index.dependence
        return replace(
            data,
            split_by=dependence.split_by,
            group_column=dependence.group_name,
            time_column=dependence.time_name,
            ambiguous_unit_column=dependence.units.column.name if dependence.units else "",
            has_own_test=bool(self.test_path) or "test" in example_index.predefined,
            warnings=(*data.warnings, *_warn_of_groups_in_test(example_index)),
        )

    def index_test_set(
        self, source: str, classes: np.ndarray, class_names: Sequence[str]
    ) -> tuple[Split, Notice]:
        """Return a further test set with ids in place of its inputs, and a note on what it has.

        `classes` names the class of each example in `source`. Those of held-out classes are left
        out, and any other class that is not among `class_names` is refused.
        """
        names, codes = np.unique(classes, return_inverse=True)
        label_of = {name: label for label, name in enumerate(class_names)}
        label_of |= {name: OOD_LABEL for name in self.holdout if name not in label_of}
        spelled = [_spelled_as_in(list(label_of), name) for name in names.tolist()]
        if unknown := [name for name in spelled if name not in label_of]:
            raise UserError(
                f"{source} has the classes {listed(unknown, 5)}, but training had "
                f"{listed(class_names)}. Spell them alike, or give new classes as "
                "+dataset.ood.NAME=PATH."
            )
        labels = np.array([label_of[name] for name in spelled], np.int64)[codes]
        ids = np.flatnonzero(labels != OOD_LABEL)
        if not len(ids):
            raise UserError(f"{source} has no example of a class that is trained on.")
        return Split(ids, labels[ids], ids), describe_test_set(source, len(ids), len(labels))

    def warn_of_too_few_groups(self, groups: np.ndarray, empty: Sequence[str]) -> Notice:
        """Return the warning that the groups were too few to fill the splits named in `empty`."""
        count = len(np.unique(groups))
        return Notice(
            "too_few_groups",
            "{path} has {count:counted group}, too few groups per class to fill {splits:in words}. "
            "Test on some of them with dataset.group=COLUMN 'dataset.test_groups=[NAME]', or on "
            "each in turn with dataset.folds={folds}.",
            path=self.path,
            count=count,
            splits=list(empty),
            folds=min(count, _MAX_SUGGESTED_FOLDS),
        )

    def _with_effective_groups(self, example_index: ExampleIndex) -> ExampleIndex:
        """Return the example index with the groups that this data set is split by."""
        if not self.other_split:
            return example_index
        return replace(example_index, dependence=example_index.dependence.with_unit_split_flipped())

    def _hold_out_classes(
        self, example_index: ExampleIndex, evaluate: Evaluated
    ) -> tuple[Split, tuple[str, ...], dict[str, Split]]:
        """Return the examples of the classes to train on, those classes, and the OOD splits."""
        ids = np.arange(len(example_index.labels))
        pool = Split(ids, example_index.labels, ids, groups=example_index.dependence.groups)
        if times := example_index.dependence.times:
            pool = replace(pool, times=times.ranks, dates=times.dates)
        if example_index.labels.dtype.kind == "f":
            self._require_valid_target(example_index.labels)
            return pool, (), {}

        self._require_valid_classes(example_index)
        holdout = [_spelled_as_in(example_index.class_names, name) for name in self.holdout]
        test_groups = None
        if pool.groups is not None:
            test_groups = pool.groups[example_index.predefined.get("test", [])]
        return hold_out(
            pool, example_index.class_names, holdout, evaluate, self.split_seed, test_groups
        )

    def _require_valid_target(self, targets: np.ndarray) -> None:
        if self.holdout:
            raise UserError(
                "dataset.holdout names classes, and a numeric target has none. Give unfamiliar "
                "inputs as +dataset.ood.NAME=PATH."
            )
        if len(np.unique(targets)) < 2:
            raise UserError(f"The target in {self.path} needs at least two different values.")

    def _require_valid_classes(self, example_index: ExampleIndex) -> None:
        names, n_examples = example_index.class_names, len(example_index.labels)
        if len(names) < 2:
            content = f"a single class, {names[0]}" if names else "no labelled example"
            raise UserError(f"{self.path} has {content}. A classifier needs at least two classes.")
        if len(names) > max(_MANY_CLASSES, n_examples / 2):
            raise UserError(
                f"{self.path} has {len(names):,} different labels for {n_examples:,} examples "
                f"({listed(names, 3)}). Labels must be classes, not measurements or ids. To "
                "predict a number, use dataset.target."
            )

    def _require_every_class(self, train: Split, class_names: tuple[str, ...]) -> None:
        trained = set(np.unique(train.labels))
        absent = [name for label, name in enumerate(class_names) if label not in trained]
        if absent:
            raise UserError(
                f"{self.path} leaves no training example of {listed(absent)}. "
                "Add some, or name the class in dataset.holdout."
            )

    def _cannot_fill(self, split: str, example_index: ExampleIndex) -> UserError:
        """Return the error for a split that is needed but has stayed empty."""
        groups, times = example_index.dependence.groups, example_index.dependence.times
        has_share = split in self.shares
        if has_share and groups is not None and times is None:
            return UserError(str(self.warn_of_too_few_groups(groups, [split])))
        lacking = "examples" if times is None else "times"
        if example_index.class_names:
            lacking += " per class"
        fix = f"Add more, or raise dataset.{split}." if has_share else "Add more."
        return UserError(f"{self.path} has too few {lacking} to fill {split}. {fix}")


def with_file_names(splits: Mapping[str, Split], names: np.ndarray) -> dict[str, Split]:
    """Give each example the name of its file, which `names` has at the example's id."""
    return {title: replace(split, files=names[split.ids]) for title, split in splits.items()}


def describe_test_set(source: str, count: int, total: int) -> Notice:
    """Return the note that `count` of a further test set's examples were read."""
    template = "Read {count:counted example} from {source}."
    if count < total:
        template += " Left out {left_out:,} of held-out classes."
    return Notice("read_test_set", template, count=count, source=source, left_out=total - count)


def class_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sort the names of classes as scikit-learn does: numbers by value, and texts by code point."""
    names = sorted(names)
    try:
        return tuple(sorted(names, key=float))
    except ValueError:
        return tuple(names)


def _default_name(path: Path) -> str:
    """Return the name of a folder or the stem of a file, which is `birds` for birds.csv.gz too."""
    if path.is_dir():
        return path.resolve().name
    if path.suffix.lower() in _COMPRESSION_SUFFIXES:
        return Path(path.stem).stem
    return path.stem


def _spelled_as_in(class_names: Sequence[str], name: str) -> str:
    """Return the one class that differs from `name` only in case, or else `name` itself."""
    name = unicodedata.normalize("NFC", name)
    matches = [other for other in class_names if other.casefold() == name.strip().casefold()]
    return matches[0] if len(matches) == 1 else name


def _as_new_as_test(
    held_out: Split, splits: Mapping[str, Split], example_index: ExampleIndex
) -> Split:
    """Keep the examples of held-out classes that could have been in the test split, if enough are.

    One of a known person, or from the place of the training data, lies nearer to those data than a
    test example does. A distance would then seem to be worse than chance.
    """
    groups = example_index.dependence.groups
    if "test" in example_index.predefined:
        is_new = np.isin(held_out.ids, example_index.predefined["test"])
    elif groups is not None:
        known = np.concatenate([split.ids for name, split in splits.items() if name != "test"])
        is_new = ~np.isin(groups[held_out.ids], groups[known])
    else:
        return held_out
    return held_out.take(is_new) if is_new.sum() >= _MIN_HELD_OUT else held_out


def _held_out_split(ids: np.ndarray, evaluate: Evaluated) -> Split:
    """Return an OOD split of every fourth example for evaluate=val, and else of all the others."""
    serves_val = np.arange(len(ids)) % round(1 / HELD_OUT_VAL_SHARE) == 0
    ids = ids[serves_val] if evaluate == "val" else ids[~serves_val]
    return replace(Split.unlabelled(ids), ids=ids)


def _describe_labels(task: Task) -> Notice:
    if target := task.target:
        return Notice(
            "target_summary",
            "Target {name}: mean {mean:.4g}, deviation {deviation:.4g}",
            name=target.name,
            mean=target.mean,
            deviation=target.deviation,
        )
    counts = zip(task.class_names, task.class_counts, strict=True)
    return Notice(
        "class_summary",
        "{count:,} classes (training examples): {classes}",
        count=task.n_classes,
        classes=listed((f"{name} ({count:,})" for name, count in counts), most=_MANY_CLASSES),
    )


def _describe_splits(data: Data) -> Notice:
    sizes = [f"{name} {len(split):,}" for name, split in data.splits.items() if len(split)]
    template = "Splits, {split_by}: {sizes}" if data.split_by else "Splits: {sizes}"
    return Notice("split_summary", template, split_by=data.split_by, sizes=", ".join(sizes))


def _warn_of_groups_in_test(example_index: ExampleIndex) -> list[Notice]:
    """Return a warning if the user's own test set shares groups with the other examples."""
    groups, test_ids = example_index.dependence.groups, example_index.predefined.get("test")
    if groups is None or test_ids is None:
        return []
    count = int(np.isin(groups[test_ids], np.delete(groups, test_ids)).sum())
    is_named = bool(example_index.dependence.group_name)
    if count <= (HARMLESS_REPEAT_SHARE if is_named else _SHARE_JOINED_BY_CHANCE) * len(test_ids):
        return []
    warning = Notice(
        "test_shares_groups",
        "{count:,} of the {total:counted test example} have a near-copy or a member of their group "
        "in training, so new data will give worse figures. Put all examples together, and uqbench "
        "splits them so that this cannot happen.",
        count=count,
        total=len(test_ids),
    )
    return [warning]


def _warn_of_rare_classes(data: Data) -> list[Notice]:
    counts = zip(data.class_names, data.class_counts, strict=True)
    rare = [name for name, count in counts if count < _MIN_CLASS_SIZE]
    if not rare:
        return []
    warning = Notice(
        "rare_classes",
        "These classes have fewer than {minimum} training examples: {classes:listed}. "
        "Check their spelling, or add examples.",
        minimum=_MIN_CLASS_SIZE,
        classes=rare,
    )
    return [warning]


def _warn_of_duplicates(data: Data) -> list[Notice]:
    """Return a warning for each of the user's own test sets that repeats training inputs.

    The splits that uqbench makes keep copies together, so they need no check.
    """
    roles = [Role.OOD, Role.SHIFTED]
    if data.has_own_test:
        roles.append(Role.TEST)
    splits = {name: split for name, split in data.splits.items() if split.role in roles}
    if not splits:
        return []
    trained_on = set(row_hashes(data.splits["train"].inputs))
    warnings = []
    for name, split in splits.items():
        count = sum(row in trained_on for row in row_hashes(split.inputs))
        if count > HARMLESS_REPEAT_SHARE * len(split):
            warning = Notice(
                "inputs_also_in_training",
                "{count:,} of the {total:counted input} of {split} also occur in training, which "
                "distorts the figures. Remove the duplicates, unless equal inputs are natural "
                "here.",
                count=count,
                total=len(split),
                split=name,
            )
            warnings.append(warning)
    return warnings
