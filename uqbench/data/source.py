"""The base of all data sets that come with uqbench, whether they read its data or the user's."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from uqbench.core.data import Data, Evaluated, Split
from uqbench.core.dataset import Dataset
from uqbench.core.histograms import Variable
from uqbench.core.profile import Profile
from uqbench.core.roles import Role, split_title
from uqbench.data.folds import with_inner_fold
from uqbench.data.readers.inputs import read_inputs
from uqbench.data.readers.variables import fit_profile, split_variables
from uqbench.runtime.input_reader import Reader
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.wording import listed

HELD_OUT_SETS = ("holdout", "range")  # OOD sets that are cut from the data themselves, and so near


@dataclass(frozen=True, kw_only=True)
class Source(Dataset):
    """A data set that reads its own splits, to which the user's OOD sets are then added."""

    is_public = True

    @abstractmethod
    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        """Read the data set's own splits. With evaluate="val", give no example of a test set."""

    def load(self, data_dir: Path, evaluate: Evaluated) -> Data:
        data = self.read(data_dir, evaluate)
        self._require_distinct_ood_sets(data)
        data = self._with_own_ood_sets(data, evaluate)
        if self.near:
            data = replace(data, ood_groups=self._near_and_far(data))
        return with_inner_fold(data, *self.inner_fold) if self.inner_fold else data

    def _with_own_ood_sets(self, data: Data, evaluate: Evaluated) -> Data:
        """Add the sets of `dataset.ood` and `dataset.val_ood`, as far as this evaluation may."""
        if evaluate == "test":
            if self.inner_fold:
                raise UserError("dataset.inner_fold scores no test example: add evaluate=val.")
            data = _with_ood_files(data, self.ood, "ood", Role.OOD)
            return _with_ood_files(data, self.val_ood, "val_ood", Role.VAL_OOD)

        if self.ood:
            note = Notice(
                "ood_sets_left_out",
                "evaluate=val leaves out these OOD test sets: {names:listed}.",
                names=list(self.ood),
            )
            data = replace(data, notes=(*data.notes, note))
        return _with_ood_files(data, self.val_ood, "val_ood", Role.OOD)

    def _near_and_far(self, data: Data) -> dict[str, tuple[str, ...]]:
        """Divide the OOD sets as `dataset.near` says. One that is near by nature stays so."""
        names = list(map(split_title, data.splits_with_role(Role.OOD)))
        known = list(dict.fromkeys([*names, *self.ood, *self.val_ood]))
        if unknown := [name for name in self.near if name not in known]:
            raise UserError(
                f"dataset.near names {listed(unknown)}, but the OOD sets are: "
                f"{listed(known) or 'none'}. Add one as +dataset.ood.NAME=PATH."
            )
        near = {*self.near, *data.ood_groups.get("near", ()), *HELD_OUT_SETS}
        groups = {
            "near": tuple(name for name in names if name in near),
            "far": tuple(name for name in names if name not in near),
        }
        # Sets and groups share the columns auroc_NAME, so a set may stand only for itself.
        for group, members in groups.items():
            if group in names and members != (group,):
                raise UserError(
                    f"dataset.near cannot go with an OOD set that is called {group}, unless that "
                    f"is the only {group} one. Rename the set, or leave dataset.near out."
                )
        return {group: sets for group, sets in groups.items() if sets and group not in names}

    def fit_profile(self, data: Data) -> Profile:
        return fit_profile(data)

    def variables(self, data: Data, split: str) -> list[Variable]:
        reader = Reader(data.modality, data.task.input_shape, data.preprocessing.reading)
        return list(split_variables(data.splits[split], reader)) if reader.layout else []

    def _require_distinct_ood_sets(self, data: Data) -> None:
        """Refuse an OOD set whose name is taken, or whose file serves both val and test."""
        # Sets and groups share the columns auroc_NAME, and some file systems ignore case.
        built_in = {name.lower() for name in data.splits}
        built_in.update(Role.OOD.named(group) for group in data.ood_groups)
        for option, names in (("ood", self.ood), ("val_ood", self.val_ood)):
            taken = set(built_in)
            for name in names:
                split = Role.OOD.named(name.lower())
                if split in taken:
                    raise UserError(
                        f"dataset.{option}.{name}: {self.name} has an OOD set of that name "
                        "already. Choose another name."
                    )
                taken.add(split)
        for name, path in self.val_ood.items():
            if _resolved(path) in map(_resolved, self.ood.values()):
                raise UserError(
                    f"dataset.val_ood.{name} is also an OOD test set. Give each its own examples."
                )


def _with_ood_files(data: Data, paths: Mapping[str, str], option: str, role: Role) -> Data:
    """Add a split with this role for each file or folder that `dataset.OPTION` names."""
    for name, path in paths.items():
        try:
            inputs = read_inputs(path, data.task, data.preprocessing)
        except UserError as error:
            raise UserError(f"dataset.{option}.{name}: {error}") from error
        split = role.named(name)
        note = Notice(
            "read_ood_set",
            "Read {count:counted input} from {path}, as {split}.",
            count=len(inputs.values),
            path=path,
            split=split,
        )
        examples = Split.unlabelled(inputs.values, raw=inputs.raw)
        data = replace(
            data,
            splits=data.splits | {split: replace(examples, files=inputs.files)},
            notes=(*data.notes, note, *map(Notice.of, inputs.notes)),
        )
    return data


def _resolved(path: str) -> Path:
    return Path(path).expanduser().resolve()
