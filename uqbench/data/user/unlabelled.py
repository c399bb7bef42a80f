"""Inputs that have no labels yet, read as they will be once they have some.

Each function gives `Data` whose training split is the whole pool. Its labels mean nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from uqbench.core.data import Data, Split
from uqbench.data.user.arrays import Arrays
from uqbench.data.user.image_folder import ImageFolder
from uqbench.data.user.image_format import ImageFormat
from uqbench.data.user.table.columns import holds_sentences
from uqbench.data.user.table.dataset import Table
from uqbench.runtime.cells import Cells
from uqbench.runtime.image_files import relative_name
from uqbench.runtime.image_reader import list_folder
from uqbench.runtime.sheet import Sheet
from uqbench.system.errors import UserError

NO_LABEL = "(no label)"  # the name of the column that stands in for the labels
UNSPLIT: Mapping[str, object] = {"test": 0, "val": 0, "cal": 0, "group": None, "time": None}


def read_unlabelled_folder(options: ImageFolder, data_dir: Path) -> Data:
    root = options.location
    files, notes = list_folder(root)
    ids = np.arange(len(files))
    names = np.array([relative_name(file, root) for file in files])
    pool = Split(ids, np.zeros_like(ids), ids, files=names)
    data = ImageFormat.fit(files, options.size).as_data(files, {"train": pool}, (), data_dir)
    return replace(data, warnings=(*data.warnings, *notes))


def read_unlabelled_array(options: Arrays, inputs: np.ndarray, data_dir: Path) -> Data:
    arrays = {"x": inputs, "y": _placeholders(len(inputs), options.path)}
    return replace(options, in_memory=arrays).with_options(UNSPLIT).read(data_dir, "test")


def read_unlabelled_table(options: Table, sheet: Sheet, data_dir: Path) -> Data:
    given = {field.name: getattr(options, field.name) for field in fields(options)}
    given.update(UNSPLIT, label=NO_LABEL)
    data = _UnlabelledTable(**given, given_sheet=sheet).read(data_dir, "test")
    dropped = tuple(note for note in data.notes if note.code == "dropped_column")
    return replace(data, notes=dropped, warnings=())  # the others are about the placeholders


def column_of_sentences(sheet: Sheet) -> str | None:
    """Return the name of the sheet's column of sentences, if it has exactly one."""
    columns = (Cells(sheet, position, ()) for position in range(len(sheet.names)))
    names = [
        cells.name
        for cells in columns
        if cells.n_distinct > len(sheet) / 2 and holds_sentences(cells)
    ]
    return names[0] if len(names) == 1 else None


@dataclass(frozen=True, kw_only=True)
class _UnlabelledTable(Table):
    """A table with one more column, which stands in for its labels."""

    checks_columns = False

    given_sheet: Sheet

    def open_sheet(self) -> Sheet:
        sheet = self.given_sheet
        labels = _placeholders(len(sheet), sheet.source)
        return replace(sheet, names=[*sheet.names, NO_LABEL], columns=[*sheet.columns, labels])


def _placeholders(count: int, source: str) -> np.ndarray:
    """Return two classes in turn, since a data set needs at least two."""
    if count < 2:
        raise UserError(f"{source} has fewer than two inputs, so there is no choice to make.")
    return np.arange(count) % 2
