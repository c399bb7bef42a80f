"""The column of a user's table that is to be predicted."""

import re
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from uqbench.data.readers.labels import targets_in
from uqbench.data.readers.tabular.outliers import limits_of
from uqbench.data.user.base import class_order
from uqbench.data.user.table_checks import list_option
from uqbench.data.user.table_columns import units_of
from uqbench.runtime.cells import Cells
from uqbench.runtime.columns import is_beyond, is_missing_code
from uqbench.runtime.spelling import TRUTHS, Mark, folded, is_number
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed

USUAL_MARKERS = ("NA", "N/A", "NaN", "NULL", "#N/A", "?")  # the default of dataset.missing
_MOST_FRACTIONAL_CLASSES, _MOST_NUMBERED_CLASSES = 20, 30
_MAY_BE_A_CLASS = ("na", "null")  # North America, sodium, or no activity
_MANY_ROWS = 0.05
_ABBREVIATION = re.compile(r"[A-Z]{2,5}")


class Labels(NamedTuple):
    values: np.ndarray  # of the rows that have one
    has_one: np.ndarray  # of all rows
    class_names: tuple[str, ...]  # each by its commonest spelling
    notes: list[str]
    warnings: list[str]


def classes_of(cells: Cells, keep_case: bool, apart: Container[str] = ()) -> Labels:
    codes, keys = cells.categories(keep_case, apart)
    spellings: dict[str, list[str]] = {key: [] for key in keys if key}
    counts = cells.spellings()
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        spellings.get(text if keep_case or text in apart else folded(text), []).append(text)
    names, warnings = class_order(texts[0] for texts in spellings.values()), []
    instead = (
        f"To predict it as a number, set dataset.target={cells.name} in place of dataset.label."
    )
    fractional = [name for name in names if re.fullmatch(r"-?\d*[.,]\d+", name)]
    if len(fractional) > _MOST_FRACTIONAL_CLASSES:
        raise UserError(
            f"{cells.sheet.source}: column {cells.name} holds measurements "
            f"({listed(fractional, 3)}), not classes. {instead}"
        )
    if len(names) > _MOST_NUMBERED_CLASSES and all(map(is_number, names)):
        warnings.append(f"Column {cells.name} has {len(names):,} numbers as classes. {instead}")
    _refuse_doubtful_marker(cells, names)
    merged = [" = ".join(texts) for texts in spellings.values() if len(texts) > 1]
    notes = [f"These spellings were read as one class: {listed(merged, 5)}."] * bool(merged)
    label_of = {name: label for label, name in enumerate(names)}
    labels = np.array([label_of[spellings[key][0]] if key else -1 for key in keys])[codes]
    has_one = labels >= 0
    return Labels(labels[has_one], has_one, names, notes, warnings + _left_out(cells, has_one))


def targets_of(cells: Cells, mark: Mark | None, is_declared: bool) -> Labels:
    if not (cells.looks_numeric() or units_of(cells)):
        raise UserError(
            f"{cells.sheet.source}: column {cells.name} does not hold numbers. For classes, set "
            f"dataset.label={cells.name} in place of dataset.target."
        )
    values = targets_in(cells, mark)
    warnings = _left_out(cells, has_one := ~np.isnan(values))
    far = [] if is_declared else np.unique(values[is_beyond(values, *limits_of(values))]).tolist()
    if codes := [f"{value:.10g}" for value in far if is_missing_code(value)]:
        raise UserError(
            f"{cells.sheet.source}: the target {cells.name} has {listed(codes, 3)}, far from its "
            f"other values. If that means that there is none, add "
            f"{list_option('missing', [*cells.missing, *codes])}, and otherwise "
            f"{list_option('numeric', [cells.name])}."
        )
    if far:
        warnings.append(
            f"The target {cells.name} has values far from its others, which will dominate the "
            f"errors: {listed(map('{:.10g}'.format, far), 3)}. Correct them, or if they mean that "
            "there is no value, add them to dataset.missing."
        )
    return Labels(values[has_one], has_one, (), [], warnings)


def _refuse_doubtful_marker(cells: Cells, names: tuple[str, ...]) -> None:
    """Any list but the default is the user's answer."""
    is_closed = all(is_number(name) or folded(name) in TRUTHS for name in names)
    if tuple(cells.missing) != USUAL_MARKERS or is_closed:
        return
    has_its_like = all(map(_ABBREVIATION.fullmatch, names))
    for text, count in cells.spellings().items():
        if folded(text) in _MAY_BE_A_CLASS and (
            has_its_like or count >= _MANY_ROWS * len(cells.sheet)
        ):
            raise UserError(
                f"{cells.sheet.source}: the label {text}, in {counted(count, 'row')}, may be a "
                f"class or a gap. To keep it as a class, add {list_option('missing', [])}. To "
                f"leave those rows out, add {list_option('missing', [text])}."
            )


def _left_out(cells: Cells, has_one: np.ndarray) -> list[str]:
    if not len(rows := cells.sheet.rows[~has_one]):
        return []
    return [
        f"Left out {counted(len(rows), 'row')} of {cells.sheet.source} whose label "
        f"is empty or in dataset.missing: row {listed(rows[:5])}."
    ]
