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
from uqbench.data.user.table_spellings import as_labels
from uqbench.data.user.table_targets import codes_in, slips_in
from uqbench.runtime.cells import Cells
from uqbench.runtime.far_values import is_far as is_beyond
from uqbench.runtime.spelling import TRUTHS, Mark, folded, is_number
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.wording import counted, listed

USUAL_MARKERS = ("NA", "N/A", "NaN", "NULL", "#N/A", "?")  # the default of dataset.missing
_MOST_FRACTIONAL_CLASSES, _MOST_NUMBERED_CLASSES = 20, 30
_MAY_BE_A_CLASS = ("na", "null")  # North America, sodium, or no activity
_NOT_APPLICABLE = "n/a"  # an answer that people give, even beside yes and no
_LIST_SEPARATOR = re.compile(r"\s*[,;|]\s*")
_MANY_ROWS = 0.05
_ABBREVIATION = re.compile(r"[A-Z]{2,5}")


class Labels(NamedTuple):
    values: np.ndarray  # of the rows that have one
    has_one: np.ndarray  # of all rows
    class_names: tuple[str, ...]  # each by its commonest spelling
    notes: list[str]
    warnings: list[str]


def classes_of(cells: Cells, keep_case: bool, apart: Container[str] = ()) -> Labels:
    cells = as_labels(cells)
    codes, keys = cells.categories(keep_case, apart)
    spellings: dict[str, list[str]] = {key: [] for key in keys if key}
    counts = cells.spellings()
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        key = text if keep_case or text in apart else cells.folded(text)
        spellings.get(key, []).append(text)
    names, warnings = class_order(texts[0] for texts in spellings.values()), []
    instead = (
        f"To predict it as a number, set dataset.target={cells.name} in place of dataset.label."
    )
    _refuse_several_labels(cells, names, instead)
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
    if not is_declared and has_one.any():
        _refuse_strays(cells, values)
        if far := np.unique(values[is_beyond(values, *limits_of(values))]).tolist():
            warnings.append(
                Notice(
                    "far_targets",
                    "The target {column} has values far from its others",
                    quoting=", which will dominate the errors: {values}. Correct them, or if "
                    "they mean that there is no value, add them to dataset.missing.",
                    column=cells.name,
                    values=listed(map("{:.10g}".format, far), 3),
                )
            )
    return Labels(values[has_one], has_one, (), [], warnings)


def _refuse_strays(cells: Cells, values: np.ndarray) -> None:
    """A single slip or a code for "unknown" would spoil every squared error."""
    known = values[~np.isnan(values)]
    strays = codes_in(known)
    strays += slips_in(known[~np.isin(known, strays)])
    if not strays:
        return
    texts, usual = [f"{value:.10g}" for value in strays], known[~np.isin(known, strays)]
    rows = cells.sheet.rows[np.isin(values, strays)]
    raise UserError(
        f"{cells.sheet.source}, row {listed(rows, 3)}: the target {cells.name} has "
        f"{listed(texts, 3)}, far from its other values, which go from {usual.min():g} to "
        f"{usual.max():g}. Correct that. If it means that there is no value, add "
        f"{list_option('missing', [*cells.missing, *texts])}, and if it is true, "
        f"{list_option('numeric', [cells.name])}."
    )


def _refuse_several_labels(cells: Cells, names: tuple[str, ...], instead: str) -> None:
    """Name the cause where lists such as 3,4 make too many classes. A few of them are classes."""
    lists = [name for name in names if _LIST_SEPARATOR.search(name)]
    items = {item for name in lists for item in _LIST_SEPARATOR.split(name)}
    are_digits = all(item.isdecimal() for item in items)
    is_too_many = are_digits or len(names) > len(cells.sheet) / 2
    # Lists combine a few labels in many ways, and their items have no leading zeros.
    are_lists = len(items) < len(lists) and not any(re.match(r"0\d", item) for item in items)
    if len(lists) <= _MOST_FRACTIONAL_CLASSES or not (is_too_many and are_lists):
        return
    may_be_decimals = all(re.fullmatch(r"\d+,\d+", name) for name in lists)
    raise UserError(
        f"{cells.sheet.source}: column {cells.name} seems to list several labels in a row, as in "
        f"{lists[0]!r}, and a model predicts just one. Keep one label in each row, or give each "
        "label a column of its own and predict that."
        + (f" Or is that a decimal comma? {instead}" if may_be_decimals else "")
    )


def _refuse_doubtful_marker(cells: Cells, names: tuple[str, ...]) -> None:
    """Any list but the default is the user's answer."""
    is_closed = all(is_number(name) or folded(name) in TRUTHS for name in names)
    if tuple(cells.missing) != USUAL_MARKERS:
        return
    has_its_like = all(map(_ABBREVIATION.fullmatch, names))
    for text, count in cells.spellings().items():
        is_common = count >= _MANY_ROWS * len(cells.sheet)
        may_be_a_word = folded(text) in _MAY_BE_A_CLASS and not is_closed
        if (may_be_a_word and (has_its_like or is_common)) or (
            folded(text) == _NOT_APPLICABLE and is_common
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
