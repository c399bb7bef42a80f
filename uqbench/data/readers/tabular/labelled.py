"""A further labelled table, read as the training table was."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from uqbench.core.data import Data, Split
from uqbench.data.readers.tabular.cells import Cells
from uqbench.data.readers.tabular.inputs import read_sheet
from uqbench.data.readers.tabular.spelling import Mark, folded, number, quantity
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed

_LEFT_OUT = -1


def read_labelled(
    cells: Cells, keep_case: bool, data: Data, held_out: Sequence[str]
) -> tuple[Split, list[str]]:
    """From its labels, the rows of the trained classes, and notes. An id is a row's place."""
    sheet = cells.sheet
    if data.target_name is None:
        labels = _classes_in(cells, keep_case, data.class_names, held_out)
        rows = np.flatnonzero(labels != _LEFT_OUT)
    else:
        labels = targets_in(cells, data.preprocessing.reading.get("table", {}).get("decimal"))
        rows = np.flatnonzero(~np.isnan(labels))
    if not len(rows):
        wanted = "with a target" if data.target_name else "of a class that is trained on"
        raise UserError(f"{sheet.source} has no row {wanted}.")
    kept = replace(sheet, cells=sheet.cells.iloc[rows])
    inputs = read_sheet(kept, data.task, data.preprocessing.reading)
    note = f"Read {counted(len(rows), 'row')} from {sheet.source}."
    if len(rows) < len(labels):
        note += f" Left out {len(labels) - len(rows):,} with no label, or of a held-out class."
    return Split(inputs.values, labels[rows], rows), [note, *inputs.notes]


def targets_in(cells: Cells, mark: Mark | None) -> np.ndarray:
    """NaN where there is none. They may carry one unit."""
    units = {(quantity(text) or ("", ""))[1] for text in cells.strays}
    cells = replace(cells, unit=units.pop()) if len(units) == 1 else cells
    return cells.numbers(cells.shown_mark or mark, "Correct it, or add it to dataset.missing.")


def _classes_in(
    cells: Cells, keep_case: bool, class_names: Sequence[str], held_out: Sequence[str]
) -> np.ndarray:
    def key(text: str) -> str | float:
        value = number(text, ".")  # one gap makes a spreadsheet write 1 as 1.0
        return value if value is not None else text if keep_case else folded(text)

    codes, texts = cells.categories(keep_case)
    label_of = {key(name): _LEFT_OUT for name in ("", *held_out)}
    label_of |= {key(name): place for place, name in enumerate(class_names)}
    # The exact spelling goes first, since 1 and 1.0 may be two classes.
    exact = {name if keep_case else folded(name): k for k, name in enumerate(class_names)}
    if unknown := [text for text in texts if key(text) not in label_of]:
        raise UserError(
            f"{cells.sheet.source} has the classes {listed(unknown, 5)}, but training had "
            f"{listed(class_names)}. Spell them alike, or remove those rows."
        )
    return np.array([exact.get(text, label_of[key(text)]) for text in texts])[codes]
