"""What the users' own data sets share: a path, held-out classes, splits and their checks."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from uqbench.core.data import Data, Evaluated, Split
from uqbench.core.roles import Role
from uqbench.core.splitting import hold_out
from uqbench.core.texts import row_keys
from uqbench.data.folds import Foldable
from uqbench.data.readers.inputs import existing
from uqbench.data.source import Source
from uqbench.data.user.dependence.copies import FEW_REPEATS
from uqbench.data.user.dependence.search import RowDependence
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, in_words, listed

_FEW_EXAMPLES = 5
_MANY_CLASSES = 20


@dataclass(frozen=True)
class Catalogue:
    """The examples of a source, before any input is read. An example's id is its place here."""

    labels: np.ndarray
    class_names: tuple[str, ...]
    given: Mapping[str, np.ndarray] = field(default_factory=dict)  # the ids of ready-made splits
    dependence: RowDependence = field(default_factory=RowDependence)
    is_held_out: np.ndarray | None = None  # as OOD, whatever their class
    has_test_file: bool = False  # then no example here is tested on

    def describe(self, data: Data) -> Data:
        units = self.dependence.unsettled
        return replace(
            data,
            split_by=self.dependence.split_by,
            group_column=self.dependence.group_name,
            time_column=self.dependence.time_name,
            unsettled_group=units.column.name if units else "",
            has_own_test=self.has_test_file or "test" in self.given,
            warnings=(*data.warnings, *self._about_given_test()),
        )

    def _about_given_test(self) -> list[str]:
        """Warn if the user's own test set shares groups with the other examples."""
        groups, tested = self.dependence.groups, self.given.get("test")
        if groups is None or tested is None:
            return []
        count = np.isin(groups[tested], np.delete(groups, tested)).sum()
        if count <= FEW_REPEATS * len(tested):
            return []
        return [
            f"{count:,} of the {counted(len(tested), 'test example')} have a near-copy or a member "
            "of their group in training, so new data will give worse figures. Put all examples "
            "together, and uqbench splits them so that this cannot happen."
        ]


@dataclass(frozen=True, kw_only=True)
class UserData(Source, Foldable):
    unhashed = (*Source.unhashed, "in_memory")
    is_public = False

    path: str
    scale: Literal["auto", "linear", "log"] = "linear"  # of a target
    # These two are no options: only code sets them, and no config holds them.
    other_split: bool = field(default=False, metadata={"stored": False})
    in_memory: Any = field(default=None, repr=False, compare=False, metadata={"stored": False})

    def __post_init__(self) -> None:
        if not self.name:
            path = Path(self.path).expanduser()
            object.__setattr__(self, "name", path.resolve().name if path.is_dir() else _stem(path))

    @property
    def location(self) -> Path:
        return existing(self.path)

    def load(self, data_dir: Path, evaluate: Evaluated) -> Data:
        data = super().load(data_dir, evaluate)
        if data.target_name is not None:
            data = replace(data, scales=self._scales(data.splits["train"].labels))
        task = data.task
        classes = listed(map("{} ({:,})".format, task.class_names, task.class_counts), most=20)
        sizes = ", ".join(
            f"{name} {len(split):,}" for name, split in data.splits.items() if len(split)
        )
        about = f"{task.n_classes:,} classes (training examples): {classes}"
        if target := task.target:
            about = (
                f"Target {target.name}: mean {target.mean:.4g}, deviation {target.deviation:.4g}"
            )
        notes = (about, f"Splits{data.split_by and ', '}{data.split_by}: {sizes}")
        warnings = (*_rare_classes(data), *_overlap(data))
        return replace(data, notes=data.notes + notes, warnings=data.warnings + warnings)

    def with_other_split(self) -> Self:
        return replace(self, other_split=True)

    def identity(self) -> dict[str, Any]:
        idle = "" if getattr(self, "target", None) else "scale"
        return {name: value for name, value in super().identity().items() if name != idle}

    def _scales(self, targets: np.ndarray) -> tuple[str, ...]:
        has_logs = targets.min() >= 0 and targets.std() > 0
        if self.scale == "log" and not has_logs:
            raise UserError("dataset.scale=log needs targets that are never negative.")
        if self.scale != "auto":
            return (self.scale,)
        is_skewed = has_logs and np.mean((targets - targets.mean()) ** 3) > targets.std() ** 3
        return ("linear", "log") if is_skewed else ("linear",)

    def plan(
        self, catalogue: Catalogue, evaluate: Evaluated
    ) -> tuple[dict[str, Split], tuple[str, ...]]:
        """Each split, with ids in place of its inputs, and the classes that are trained on."""
        if self.other_split:
            catalogue = replace(catalogue, dependence=catalogue.dependence.other_way())
        groups, times = catalogue.dependence.groups, catalogue.dependence.times
        known, names, ood = self._known(catalogue, evaluate)
        if catalogue.is_held_out is not None:
            is_held = catalogue.is_held_out[known.ids]
            known, held = known.take(~is_held), known.ids[is_held]
            # As of held-out classes, a quarter serves evaluate=val, and only the rest is tested on.
            held = held[(np.arange(len(held)) % 4 == 0) == (evaluate == "val")]
            ood[Role.OOD.named("range")] = replace(Split.unlabelled(held), ids=held)
        splits = {}
        for name, given in catalogue.given.items():
            is_given = np.isin(known.ids, given)
            # Chosen groups are no random sample of groups, so intervals speak of just these.
            splits[name], known = replace(known.take(is_given), groups=None), known.take(~is_given)
        given_names = [*splits, "test"] if catalogue.has_test_file else list(splits)
        splits |= self.divided(known, evaluate, given_names)

        if absent := sorted(set(range(len(names))) - set(np.unique(splits["train"].labels))):
            raise UserError(
                f"{self.path} leaves no training example of {listed(names[k] for k in absent)}. "
                "Add some, or name the class in dataset.holdout."
            )
        wanted = ("train", "val", "cal", "test") if evaluate == "test" else ("train", "val", "cal")
        splits = {name: splits[name] for name in wanted if name in splits} | ood
        for name in (evaluate, *ood):
            if name in splits and not len(splits[name]) and getattr(self, name, True):
                if groups is not None and times is None and name not in ood:
                    raise UserError(self.too_few_groups(groups, [name]))
                unit = "examples" if times is None else "times"
                fix = "" if name in ood else f", or raise dataset.{name}"
                unit += " per class" * bool(names)
                raise UserError(f"{self.path} has too few {unit} to fill {name}. Add more{fix}.")
        return splits, names

    def _known(
        self, catalogue: Catalogue, evaluate: Evaluated
    ) -> tuple[Split, tuple[str, ...], dict[str, Split]]:
        ids = np.arange(len(catalogue.labels))
        pool = Split(ids, catalogue.labels, ids, groups=catalogue.dependence.groups)
        if times := catalogue.dependence.times:
            pool = replace(pool, times=times.ranks, dates=times.dates)
        if catalogue.labels.dtype.kind == "f":
            if self.holdout:
                raise UserError(
                    "dataset.holdout names classes, and a numeric target has none. Give unfamiliar "
                    "inputs as +dataset.ood.NAME=PATH."
                )
            if len(np.unique(pool.labels)) < 2:
                raise UserError(f"The target in {self.path} needs at least two different values.")
            return pool, (), {}
        self._require_classes(catalogue)
        holdout = [_spelled_as_in(catalogue.class_names, name) for name in self.holdout]
        tested = None if pool.groups is None else pool.groups[catalogue.given.get("test", [])]
        return hold_out(pool, catalogue.class_names, holdout, evaluate, self.split_seed, tested)

    def too_few_groups(self, groups: np.ndarray, empty: Sequence[str]) -> str:
        count = len(np.unique(groups))
        return (
            f"{self.path} has {counted(count, 'group')}, too few groups per class "
            f"to fill {in_words(empty)}. Test on some of them with dataset.group=COLUMN "
            "'dataset.test_groups=[NAME]', "
            f"or on each in turn with dataset.folds={min(count, 5)}."
        )

    def _require_classes(self, catalogue: Catalogue) -> None:
        names, count = catalogue.class_names, len(catalogue.labels)
        if len(names) < 2:
            found = f"a single class, {names[0]}" if names else "no labelled example"
            raise UserError(f"{self.path} has {found}. A classifier needs at least two classes.")
        if len(names) > max(_MANY_CLASSES, count / 2):
            raise UserError(
                f"{self.path} has {len(names):,} different labels for {count:,} examples "
                f"({listed(names, 3)}). Labels must be classes, not measurements or ids. To "
                "predict a number, use dataset.target."
            )


def class_order(names: Iterable[str]) -> tuple[str, ...]:
    """Numbers by value and texts by code point, as scikit-learn orders labels."""
    names = sorted(names)
    try:
        return tuple(sorted(names, key=float))
    except ValueError:
        return tuple(names)


def _stem(file: Path) -> str:
    """`birds` for birds.csv.gz too."""
    return (
        Path(file.stem).stem if file.suffix.lower() in (".gz", ".bz2", ".xz", ".zip") else file.stem
    )


def _spelled_as_in(names: Sequence[str], wanted: str) -> str:
    wanted = unicodedata.normalize("NFC", wanted)
    alike = [name for name in names if name.casefold() == wanted.strip().casefold()]
    return alike[0] if len(alike) == 1 else wanted


def _rare_classes(data: Data) -> list[str]:
    counts = zip(data.class_names, data.task.class_counts, strict=True)
    if not (rare := [name for name, count in counts if count < _FEW_EXAMPLES]):
        return []
    return [
        f"These classes have fewer than {_FEW_EXAMPLES} training examples: {listed(rare)}. "
        "Check their spelling, or add examples."
    ]


def _overlap(data: Data) -> list[str]:
    """In the sets that the user brings. Our own splits keep copies together."""
    roles = (Role.OOD, Role.SHIFTED, *[Role.TEST] * data.has_own_test)
    given = {name: split for name, split in data.splits.items() if split.role in roles}
    trained_on, warnings = set(row_keys(data.splits["train"].inputs) if given else ()), []
    for name, split in given.items():
        count = sum(key in trained_on for key in row_keys(split.inputs))
        if count > FEW_REPEATS * len(split):
            warnings.append(
                f"{count:,} of the {counted(len(split), 'input')} of {name} also occur in "
                "training, which distorts the figures. Remove the duplicates, unless equal "
                "inputs are natural here."
            )
    return warnings
