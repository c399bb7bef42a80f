from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from uqbench.core.data import Data, Dataset, Evaluated, Split
from uqbench.core.histograms import Variable
from uqbench.core.roles import Role
from uqbench.data.folds import within_training
from uqbench.data.readers.inputs import read_inputs
from uqbench.data.readers.variables import profile_of, split_variables
from uqbench.runtime.reader import Reader
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed


@dataclass(frozen=True, kw_only=True)
class Source(Dataset):
    """The base of the built-in data sets. It adds the user's OOD sets to their own."""

    is_public = True

    @abstractmethod
    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        """The data set's own splits."""

    def load(self, data_dir: Path, evaluate: Evaluated) -> Data:
        data = self.read(data_dir, evaluate)
        self._require_new_names(data)
        if evaluate == "test":
            if self.inner_fold:
                raise UserError("dataset.inner_fold scores no test example: add evaluate=val.")
            data = self._with_files(data, "ood", Role.OOD)
            return self._with_files(data, "val_ood", Role.VAL_OOD)
        if self.ood:
            note = f"evaluate=val leaves out these OOD test sets: {listed(self.ood)}."
            data = replace(data, notes=(*data.notes, note))
        data = self._with_files(data, "val_ood", Role.OOD)
        return within_training(data, *self.inner_fold) if self.inner_fold else data

    def profile(self, data: Data) -> dict[str, Any]:
        return profile_of(data)

    def variables(self, data: Data, split: str) -> list[Variable]:
        reader = Reader(data.modality, data.task.input_shape, data.preprocessing.reading)
        return list(split_variables(data.splits[split], reader)) if reader.layout else []

    def _with_files(self, data: Data, option: str, role: Role) -> Data:
        for name, path in getattr(self, option).items():
            try:
                inputs = read_inputs(path, data.task, data.preprocessing)
            except UserError as error:
                raise UserError(f"dataset.{option}.{name}: {error}") from error
            split = role.named(name)
            note = f"Read {counted(len(inputs.values), 'input')} from {path}, as {split}."
            data = replace(
                data,
                splits=data.splits | {split: Split.unlabelled(inputs.values, raw=inputs.raw)},
                notes=(*data.notes, note, *inputs.notes),
            )
        return data

    def _require_new_names(self, data: Data) -> None:
        # Sets and groups share the columns auroc_NAME, and some file systems ignore case.
        built_in = {name.lower() for name in data.splits} | {*map(Role.OOD.named, data.ood_groups)}
        for option in ("ood", "val_ood"):
            taken = set(built_in)
            for name in getattr(self, option):
                if (split := Role.OOD.named(name.lower())) in taken:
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


def _resolved(path: str) -> Path:
    return Path(path).expanduser().resolve()
