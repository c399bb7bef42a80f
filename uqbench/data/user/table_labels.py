"""The column of a user's table that is to be predicted."""

import re
from typing import NamedTuple

import numpy as np

from uqbench.data.readers.tabular.cells import Cells
from uqbench.data.readers.tabular.labelled import targets_in
from uqbench.data.readers.tabular.outliers import is_beyond, limits_of
from uqbench.data.readers.tabular.spelling import Mark, folded, is_number
from uqbench.data.user.base import class_order
from uqbench.data.user.table_columns import units_of
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed

_MOST_FRACTIONAL_CLASSES, _MOST_NUMBERED_CLASSES = 20, 30


class Labels(NamedTuple):
    values: np.ndarray  # of the rows that have one
    has_one: np.ndarray  # of all rows
    class_names: tuple[str, ...]  # each by its commonest spelling
    warnings: list[str]


def classes_of(cells: Cells, keep_case: bool) -> Labels:
    codes, keys = cells.categories(keep_case)
    spellings: dict[str, list[str]] = {key: [] for key in keys if key}
    for text, _ in sorted(cells.spellings().items(), key=lambda item: (-item[1], item[0])):
        spellings.get(text if keep_case else folded(text), []).append(text)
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
    if merged := [" = ".join(texts) for texts in spellings.values() if len(texts) > 1]:
        warnings.append(
            f"These spellings were read as one class: {listed(merged, 5)}. "
            "Set dataset.keep_case=true to keep them apart."
        )
    label_of = {name: label for label, name in enumerate(names)}
    labels = np.array([label_of[spellings[key][0]] if key else -1 for key in keys])[codes]
    return Labels(labels[labels >= 0], labels >= 0, names, warnings + _left_out(cells, labels >= 0))


def targets_of(cells: Cells, mark: Mark | None) -> Labels:
    if not (cells.looks_numeric() or units_of(cells)):
        raise UserError(
            f"{cells.sheet.source}: column {cells.name} does not hold numbers. For classes, set "
            f"dataset.label={cells.name} in place of dataset.target."
        )
    values = targets_in(cells, mark)
    warnings = _left_out(cells, has_one := ~np.isnan(values))
    if len(far := np.unique(values[is_beyond(values, *limits_of(values))])):
        warnings.append(
            f"The target {cells.name} has values far from its others, which will dominate the "
            f"errors: {listed(map('{:.10g}'.format, far), 3)}. Correct them, or if they mean that "
            "there is no value, add them to dataset.missing."
        )
    return Labels(values[has_one], has_one, (), warnings)


def _left_out(cells: Cells, has_one: np.ndarray) -> list[str]:
    if not len(rows := cells.sheet.cells.index[~has_one]):
        return []
    return [
        f"Left out {counted(len(rows), 'row')} of {cells.sheet.source} whose label "
        f"is empty or in dataset.missing: row {listed(rows[:5])}."
    ]
