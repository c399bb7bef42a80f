"""The labels that come with further inputs, read as those of the training data were."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from uqbench.core.data import Data, Split, Task
from uqbench.data.readers.inputs import FileReader
from uqbench.data.readers.npz import read_arrays
from uqbench.runtime.cells import Cells
from uqbench.runtime.columns import UNKNOWN, Spellings
from uqbench.runtime.given import Inputs
from uqbench.runtime.layout import Layout
from uqbench.runtime.spelling import Mark, folded, tidy
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed


def labels_of(
    source: Any, read: Inputs, column: str | None, task: Task, layout: Layout | None
) -> np.ndarray | None:
    """From a table's column, an archive's y or the names of folders. NaN where there is none.

    A class that training lacks is `UNKNOWN`.
    """
    path = Path(source).expanduser() if isinstance(source, str | PathLike) else None
    is_archive = path is not None and path.suffix.lower() == ".npz"
    if (sheet := read.sheet) is not None and not is_archive:
        lacks_it = layout and layout.places and sheet.width and sheet.width < layout.places[0]
        if column is None or lacks_it or not sheet.has(column):
            return None
        cells = Cells(sheet, sheet.find(column, "is the label"), layout.missing if layout else ())
        if task.target:
            return targets_in(cells, layout.decimal if layout else None)
        return classes_in(cells, task.class_names)
    if path and path.is_dir():
        folders = [PurePosixPath(name).parts[:-1] or ("",) for name in read.names]
        labels = places_among([parts[0] for parts in folders], task.class_names)
        return labels if (labels > UNKNOWN).any() else None
    if path and is_archive:
        with suppress(UserError, IndexError, ValueError):
            given = read_arrays(path, ("y",))["y"].ravel()[np.asarray(read.names)]
            if task.target:
                return given.astype(float)
            return places_among(list(map(tidy, given.astype(str))), task.class_names)
    return None


def read_labelled(
    cells: Cells, keep_case: bool, data: Data, held_out: Sequence[str]
) -> tuple[Split, list[str]]:
    """From its labels, the rows of the trained classes, and notes. An id is a row's place."""
    sheet, names = cells.sheet, data.class_names
    if data.target_name is None:
        labels = classes_in(cells, [*names, *held_out], keep_case)
        if (labels == UNKNOWN).any():
            unknown = listed(dict.fromkeys(cells.texts()[labels == UNKNOWN]), 5)
            raise UserError(
                f"{sheet.source} has the classes {unknown}, but training had {listed(names)}. "
                "Spell them alike, or remove those rows."
            )
        rows = np.flatnonzero(labels < len(names))
        kept = labels[rows].astype(np.int64)
    else:
        labels = targets_in(cells, data.preprocessing.reading.get("table", {}).get("decimal"))
        kept = labels[rows := np.flatnonzero(~np.isnan(labels))]
    if not len(rows):
        wanted = "with a target" if data.target_name else "of a class that is trained on"
        raise UserError(f"{sheet.source} has no row {wanted}.")
    reader = FileReader.of(data.task, data.preprocessing)
    inputs = reader.of_sheet(sheet.take(rows), keeps_strays=False)
    note = f"Read {counted(len(rows), 'row')} from {sheet.source}."
    if len(rows) < len(labels):
        note += f" Left out {len(labels) - len(rows):,} with no label, or of a held-out class."
    return Split(inputs.values, kept, rows, raw=inputs.raw), [note, *inputs.notes]


def targets_in(cells: Cells, mark: Mark | None) -> np.ndarray:
    """NaN where there is none. They may carry one unit."""
    cells = replace(cells, unit=min(cells.units)) if len(cells.units) == 1 else cells
    return cells.numbers(cells.shown_mark or mark, "Correct it, or add it to dataset.missing.")


def classes_in(cells: Cells, names: Sequence[str], keep_case: bool = False) -> np.ndarray:
    """Each row's place among the names, `UNKNOWN`, or NaN where it has no label."""
    markers = [text for text in cells.missing if folded(text) not in map(folded, names)]
    cells = replace(cells, missing=markers, are_codes=_are_codes(names))
    codes, texts = cells.categories(keep_case=True)
    return places_among(texts, names, keep_case)[codes]


def places_among(texts: Sequence[str], names: Sequence[str], keep_case: bool = False) -> np.ndarray:
    known = Spellings.of(names, keep_case, _are_codes(names))
    return np.array([known.find(text) if text else np.nan for text in texts], float)


def _are_codes(names: Sequence[str]) -> bool:
    """Say whether classes such as 250 and 250.0 differ only in how they spell a number."""
    return len(set(map(tidy, names))) < len(names)
