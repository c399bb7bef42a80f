from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path

from uqbench.core.data import Data, Dataset, Evaluated, Split
from uqbench.core.roles import Role
from uqbench.data.readers.inputs import read_inputs
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed


@dataclass(frozen=True, kw_only=True)
class Source(Dataset):
    """The base of the built-in data sets. It adds the user's OOD sets to their own."""

    @abstractmethod
    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        """The data set's own splits."""

    def load(self, data_dir: Path, evaluate: Evaluated) -> Data:
        data = self.read(data_dir, evaluate)
        self._require_new_names(data)
        if evaluate == "val" and self.ood:
            note = f"evaluate=val leaves out these OOD test sets: {listed(self.ood)}."
            return replace(data, notes=(*data.notes, note))
        for name, path in self.ood.items():
            try:
                inputs = read_inputs(path, data.task, data.preprocessing)
            except UserError as error:
                raise UserError(f"dataset.ood.{name}: {error}") from error
            note = f"Read {counted(len(inputs.values), 'input')} from {path}, as ood_{name}."
            data = replace(
                data,
                splits=data.splits | {Role.OOD.named(name): Split.unlabelled(inputs.values)},
                notes=(*data.notes, note, *inputs.notes),
            )
        return data

    def _require_new_names(self, data: Data) -> None:
        # Sets and groups share the columns auroc_NAME, and some file systems ignore case.
        taken = {name.lower() for name in data.splits} | {*map(Role.OOD.named, data.ood_groups)}
        for name in self.ood:
            if (split := Role.OOD.named(name.lower())) in taken:
                raise UserError(
                    f"dataset.ood.{name}: {self.name} has an OOD set of that name already. "
                    "Choose another name."
                )
            taken.add(split)
