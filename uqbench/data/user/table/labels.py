"""The column of a user's table that is to be predicted, as classes or as a numeric target."""

import re
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from uqbench.data.readers.labels import parse_targets
from uqbench.data.user.base import class_order
from uqbench.data.user.table.checks import list_option
from uqbench.data.user.table.columns import measurement_units
from uqbench.data.user.table.outliers import (
    find_far_values,
    find_target_codes,
    find_target_outliers,
)
from uqbench.data.user.table.spellings import as_labels
from uqbench.runtime.cells import Cells
from uqbench.runtime.spelling import BOOLEAN_WORDS, DecimalMark, folded, is_number
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.wording import counted, listed

_DEFAULT_MARKERS = ("NA", "N/A", "NaN", "NULL", "#N/A", "?")  # those of dataset.missing
_MAY_BE_A_CLASS = ("na", "null")  # North America, sodium, or no activity
_NOT_APPLICABLE = "n/a"  # an answer that people give, even beside yes and no
_MIN_COMMON_SHARE = 0.05  # of the rows, for a label to count as common
_MOST_ODD_CLASSES = 20  # that look like fractions or lists
_MOST_NUMBERED_CLASSES = 30
_FRACTION = re.compile(r"-?\d*[.,]\d+")
_LIST_SEPARATOR = re.compile(r"\s*[,;|]\s*")
_ABBREVIATION = re.compile(r"[A-Z]{2,5}")


class Labels(NamedTuple):
    """The classes or the targets of a table's rows."""

    values: np.ndarray  # of the labelled rows: indices of classes, or float targets
    is_labelled: np.ndarray  # of all rows
    class_names: tuple[str, ...]  # each in its commonest spelling; empty for a target
    notes: list[Notice]
    warnings: list[Notice]


def read_classes(cells: Cells, keep_case: bool, case_sensitive: Container[str] = ()) -> Labels:
    """Read a column of classes. Spellings that differ only in case are one, unless excepted."""
    cells = as_labels(cells)
    codes, keys = cells.categories(keep_case, case_sensitive)
    spellings: dict[str, list[str]] = {key: [] for key in keys if key}  # the commonest first
    counts = cells.spellings()
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        key = text if keep_case or text in case_sensitive else cells.folded(text)
        if key in spellings:
            spellings[key].append(text)
    names = class_order(texts[0] for texts in spellings.values())
    _refuse_lists_of_labels(cells, names)
    _refuse_measurements(cells, names)
    _refuse_ambiguous_marker(cells, names)

    index_by_name = {name: index for index, name in enumerate(names)}
    label_by_code = np.array([index_by_name[spellings[key][0]] if key else -1 for key in keys])
    labels = label_by_code[codes]
    is_labelled = labels >= 0

    notes, warnings = [], []
    merged = [" = ".join(texts) for texts in spellings.values() if len(texts) > 1]
    if merged:
        template = "These spellings were read as one class: {spellings}."
        notes.append(Notice("merged_classes", template, spellings=listed(merged, 5)))
    if len(names) > _MOST_NUMBERED_CLASSES and all(map(is_number, names)):
        warnings.append(
            Notice(
                "numbers_as_classes",
                "Column {column} has {count:,} numbers as classes. {advice}",
                column=cells.name,
                count=len(names),
                advice=_advise_a_target(cells),
            )
        )
    warnings += _warn_of_unlabelled(cells, is_labelled)
    return Labels(labels[is_labelled], is_labelled, names, notes, warnings)


def read_targets(cells: Cells, mark: DecimalMark | None, is_declared: bool) -> Labels:
    """Read a column of numbers. If the user has declared it numeric, its outliers are trusted."""
    if not (cells.looks_numeric() or measurement_units(cells)):
        raise UserError(
            f"{cells.sheet.source}: column {cells.name} does not hold numbers. For classes, set "
            f"dataset.label={cells.name} in place of dataset.target."
        )
    targets = parse_targets(cells, mark)
    is_labelled = ~np.isnan(targets)
    warnings = _warn_of_unlabelled(cells, is_labelled)
    if not is_declared and is_labelled.any():
        _refuse_outliers(cells, targets)
        warnings += _warn_of_far_targets(cells, targets)
    return Labels(targets[is_labelled], is_labelled, (), [], warnings)


def _refuse_outliers(cells: Cells, targets: np.ndarray) -> None:
    """Refuse a typing error or a code for "unknown", which would spoil every squared error."""
    known = targets[~np.isnan(targets)]
    codes = find_target_codes(known)
    outliers = codes + find_target_outliers(known[~np.isin(known, codes)])
    if not outliers:
        return
    texts = [f"{value:.10g}" for value in outliers]
    others = known[~np.isin(known, outliers)]
    rows = cells.sheet.rows[np.isin(targets, outliers)]
    raise UserError(
        f"{cells.sheet.source}, row {listed(rows, 3)}: the target {cells.name} has "
        f"{listed(texts, 3)}, far from its other values, which go from {others.min():g} to "
        f"{others.max():g}. Correct that. If it means that there is no value, add "
        f"{list_option('missing', [*cells.missing, *texts])}, and if it is true, "
        f"{list_option('numeric', [cells.name])}."
    )


def _refuse_lists_of_labels(cells: Cells, names: tuple[str, ...]) -> None:
    """Refuse a column with many lists of labels, such as 3,4. A few such lists count as classes."""
    lists = [name for name in names if _LIST_SEPARATOR.search(name)]
    if len(lists) <= _MOST_ODD_CLASSES:
        return
    items = {item for name in lists for item in _LIST_SEPARATOR.split(name)}
    are_suspicious = all(item.isdecimal() for item in items) or len(names) > len(cells.sheet) / 2
    # Lists combine a few labels in many ways, and their items have no leading zeros.
    are_lists = len(items) < len(lists) and not any(re.match(r"0\d", item) for item in items)
    if not (are_suspicious and are_lists):
        return
    message = (
        f"{cells.sheet.source}: column {cells.name} seems to list several labels in a row, as in "
        f"{lists[0]!r}, and a model predicts just one. Keep one label in each row, or give each "
        "label a column of its own and predict that."
    )
    if all(re.fullmatch(r"\d+,\d+", name) for name in lists):
        message += f" Or is that a decimal comma? {_advise_a_target(cells)}"
    raise UserError(message)


def _refuse_measurements(cells: Cells, names: tuple[str, ...]) -> None:
    fractions = list(filter(_FRACTION.fullmatch, names))
    if len(fractions) > _MOST_ODD_CLASSES:
        raise UserError(
            f"{cells.sheet.source}: column {cells.name} holds measurements "
            f"({listed(fractions, 3)}), not classes. {_advise_a_target(cells)}"
        )


def _refuse_ambiguous_marker(cells: Cells, names: tuple[str, ...]) -> None:
    """Refuse a label such as NA that may be a class, unless the user has set dataset.missing."""
    if tuple(cells.missing) != _DEFAULT_MARKERS:
        return
    classes_are_words = not all(is_number(name) or folded(name) in BOOLEAN_WORDS for name in names)
    classes_are_abbreviations = all(map(_ABBREVIATION.fullmatch, names))
    for text, count in cells.spellings().items():
        is_common = count >= _MIN_COMMON_SHARE * len(cells.sheet)
        if folded(text) in _MAY_BE_A_CLASS:
            is_ambiguous = classes_are_words and (classes_are_abbreviations or is_common)
        else:
            is_ambiguous = folded(text) == _NOT_APPLICABLE and is_common
        if is_ambiguous:
            raise UserError(
                f"{cells.sheet.source}: the label {text}, in {counted(count, 'row')}, may be a "
                f"class or a gap. To keep it as a class, add {list_option('missing', [])}. To "
                f"leave those rows out, add {list_option('missing', [text])}."
            )


def _advise_a_target(cells: Cells) -> str:
    return f"To predict it as a number, set dataset.target={cells.name} in place of dataset.label."


def _warn_of_far_targets(cells: Cells, targets: np.ndarray) -> list[Notice]:
    far_values = find_far_values(targets)
    if not far_values:
        return []
    notice = Notice(
        "far_targets",
        "The target {column} has values far from its others",
        quoting=", which will dominate the errors: {values}. Correct them, or if they mean that "
        "there is no value, add them to dataset.missing.",
        column=cells.name,
        values=listed((f"{value:.10g}" for value in far_values), 3),
    )
    return [notice]


def _warn_of_unlabelled(cells: Cells, is_labelled: np.ndarray) -> list[Notice]:
    rows = cells.sheet.rows[~is_labelled]
    if not len(rows):
        return []
    notice = Notice(
        "unlabelled_rows",
        "Left out {count:counted row} of {source} whose label is empty or in dataset.missing: "
        "row {first_rows:listed}.",
        count=len(rows),
        source=cells.sheet.source,
        first_rows=rows[:5].tolist(),
    )
    return [notice]
