"""Read the labels that come with further inputs, as those of the training data were read.

Labels are floats here: a class's index or a target, `UNKNOWN` for a class that training lacked, and
NaN for a row without a label.
"""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path, PurePosixPath

import numpy as np

from uqbench.core.data import Data, Split, Task
from uqbench.data.readers.inputs import FileReader
from uqbench.data.readers.npz import read_arrays
from uqbench.runtime.cells import Cells
from uqbench.runtime.columns import UNKNOWN, Spellings
from uqbench.runtime.layout import Layout
from uqbench.runtime.model_inputs import Inputs
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import DecimalMark, folded, tidy
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.wording import listed


def read_labels(
    source: object, inputs: Inputs, column: str | None, task: Task, layout: Layout | None
) -> np.ndarray | None:
    """Return the labels of the inputs that were read from `source`, or None if it has none.

    They come from a table's `column`, an archive's y, or the names of folders.
    """
    path = Path(source).expanduser() if isinstance(source, str | PathLike) else None
    is_archive = path is not None and path.suffix.lower() == ".npz"
    if inputs.sheet is not None and not is_archive:
        return _from_column(inputs.sheet, column, task, layout)
    if path and path.is_dir():
        return _from_folders(inputs, task)
    if path and is_archive:
        return _from_archive(path, inputs, task)
    return None


def _from_column(
    sheet: Sheet, column: str | None, task: Task, layout: Layout | None
) -> np.ndarray | None:
    if column is None or not sheet.has(column):
        return None
    if layout and layout.places and sheet.width:  # neither this file nor training's has a header
        training_width, _ = layout.places
        if sheet.width < training_width:
            return None
    cells = Cells(sheet, sheet.find(column, "is the label"), layout.missing if layout else ())
    if task.target:
        return parse_targets(cells, layout.decimal if layout else None)
    return _parse_classes(cells, task.class_names)


def _from_folders(inputs: Inputs, task: Task) -> np.ndarray | None:
    """Take each image's top folder for its class, if any of those folders is a known class."""
    folders = []
    for name in inputs.names:
        first, *rest = PurePosixPath(str(name)).parts
        folders.append(first if rest else "")
    labels = _class_indices(folders, task.class_names)
    return labels if (labels > UNKNOWN).any() else None


def _from_archive(file: Path, inputs: Inputs, task: Task) -> np.ndarray | None:
    try:
        y = read_arrays(file, ("y",))["y"].ravel()[np.asarray(inputs.names)]
        if task.target:
            return y.astype(float)
    except (UserError, IndexError, ValueError):  # y is absent, too short, or holds no numbers
        return None
    return _class_indices(list(map(tidy, y.astype(str))), task.class_names)


def read_labelled(
    cells: Cells, keep_case: bool, data: Data, held_out: Sequence[str]
) -> tuple[Split, list[Notice]]:
    """Read a further test table, given its column of labels, as the table of `data` was read.

    Returns:
        The rows that have a target or a class that is trained on, with their indices in the table
        as ids, and notes on what was read.
    """
    sheet, class_names = cells.sheet, data.class_names
    if data.target_name is None:
        labels = _parse_classes(cells, [*class_names, *held_out], keep_case)
        if (labels == UNKNOWN).any():
            unknown = listed(dict.fromkeys(cells.texts()[labels == UNKNOWN]), 5)
            raise UserError(
                f"{sheet.source} has the classes {unknown}, but training had "
                f"{listed(class_names)}. Spell them alike, or remove those rows."
            )
        rows = np.flatnonzero(labels < len(class_names))
        labels = labels[rows].astype(np.int64)
    else:
        layout = data.preprocessing.layout
        targets = parse_targets(cells, layout.decimal if layout else None)
        rows = np.flatnonzero(~np.isnan(targets))
        labels = targets[rows]
    if not len(rows):
        requirement = "with a target" if data.target_name else "of a class that is trained on"
        raise UserError(f"{sheet.source} has no row {requirement}.")

    reader = FileReader.for_task(data.task, data.preprocessing)
    inputs = reader.read_sheet(sheet.take(rows), keeps_outliers=False)
    template = "Read {count:counted row} from {source}."
    n_left_out = len(sheet) - len(rows)
    if n_left_out:
        template += " Left out {left_out:,} with no label, or of a held-out class."
    note = Notice(
        "read_test_table", template, count=len(rows), source=sheet.source, left_out=n_left_out
    )
    split = Split(inputs.values, labels, rows, raw=inputs.raw, files=inputs.files)
    return split, [note, *map(Notice.of, inputs.notes)]


def parse_targets(cells: Cells, decimal_mark: DecimalMark | None) -> np.ndarray:
    """Return a column of targets, which may all carry one unit, with NaN for each gap."""
    if len(cells.units) == 1:
        cells = replace(cells, unit=min(cells.units))
    fix = "Correct it, or add it to dataset.missing."
    return cells.numbers(cells.proven_mark or decimal_mark, fix)


def _parse_classes(cells: Cells, class_names: Sequence[str], keep_case: bool = False) -> np.ndarray:
    """Return the index of each cell's class among `class_names`, however it is spelled."""
    # A class may be called what marks a gap elsewhere, such as "None".
    folded_names = set(map(folded, class_names))
    missing = [text for text in cells.missing if folded(text) not in folded_names]
    cells = replace(cells, missing=missing, are_codes=_are_codes(class_names))
    codes, texts = cells.categories(keep_case=True)
    return _class_indices(texts, class_names, keep_case)[codes]


def _class_indices(
    texts: Sequence[str], class_names: Sequence[str], keep_case: bool = False
) -> np.ndarray:
    spellings = Spellings.of(class_names, keep_case, _are_codes(class_names))
    return np.array([spellings.find(text) if text else np.nan for text in texts], float)


def _are_codes(class_names: Sequence[str]) -> bool:
    """Return whether classes such as 250 and 250.0 differ only in how they spell a number."""
    return len(set(map(tidy, class_names))) < len(class_names)
