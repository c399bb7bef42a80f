"""Signs in a table's columns that its figures would mislead, each with the option that mends it."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence

import numpy as np

from uqbench.data.readers.tabular.image_paths import names_images
from uqbench.data.readers.tabular.outliers import limits_of
from uqbench.data.user.leakage import MOST_ROWS, leaking_columns
from uqbench.data.user.likeness import Variable, neighbours
from uqbench.data.user.table_columns import Column, is_a_time
from uqbench.runtime.columns import Numbers
from uqbench.runtime.far_values import is_far as is_beyond
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

_LEAST_CHANGES = 30  # of label between neighbours that chance must give, before few mean anything
_GIVES_AWAY = 0.03  # how often neighbours' labels differ, as a share of how often chance would
_SLIPS = 0.02  # of the rows outside the commonest class, in which a copy of the label may differ
_SAME_ORDER = 0.9999  # the rank correlation of a target with itself in other units
_MOSTLY = 0.95
_MOST_RULES = 3
_MOST_WARNINGS = 6


def check_columns(
    columns: Sequence[Column], labels: np.ndarray, train: np.ndarray, known: np.ndarray
) -> list[str]:
    """Refuses a column that is sure to mislead, and warns of one that may."""
    warnings: list[str] = []
    suspects: list[Column] = []
    label = Variable.of_labels(labels).take(train)
    for column in columns:
        if column.encoder is None:
            warnings += _unused(column)
            continue
        if not column.is_declared:
            _refuse_leak(column, label, train, is_alone=len(columns) == 1)
            suspects.append(column)
        warnings += _far_values(column, known)
    warnings = [*_leaks(suspects, labels, train), *warnings]
    if len(warnings) > _MOST_WARNINGS:
        rest = len(warnings) - _MOST_WARNINGS + 1
        warnings[_MOST_WARNINGS - 1 :] = [f"The check of the columns has {rest:,} more warnings."]
    return warnings


def _refuse_leak(column: Column, label: Variable, train: np.ndarray, is_alone: bool) -> None:
    variable = column.variable.take(train)
    if label.is_category and _renames(variable.codes(), label.codes()):
        finding = "is the label under other names"
    elif not (label.is_category or variable.is_category or is_alone) and _has_same_order(
        variable, label
    ):
        finding = "is the target in other units"
    elif label.is_category and column.is_numeric and _numbers_sorted_rows(column, label):
        finding = "seems to number the rows, which are sorted by their label"
    else:
        return
    names, keeping = [column.cells.name], "numeric" if column.is_numeric else "categorical"
    raise UserError(
        f"{column.cells.sheet.source}: column {column.cells.name} {finding}, so every figure would "
        f"be too good. Add {list_option('drop', names)}, or if it really is known beforehand, "
        f"{list_option(keeping, names)}."
    )


def _renames(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether each class has one value of its own, but for a few slips."""
    counts = np.bincount(labels)
    if (others := len(labels) - counts.max()) < _LEAST_CHANGES / 3:
        return False
    pairs, sizes = np.unique(values * len(counts) + labels, return_counts=True)
    largest = np.argsort(-sizes)[: len(counts)]
    is_one_to_one = all(
        len(set(side)) == len(counts) for side in divmod(pairs[largest], len(counts))
    )
    return is_one_to_one and len(labels) - sizes[largest].sum() <= _SLIPS * others


def _has_same_order(variable: Variable, target: Variable) -> bool:
    if min(variable.codes().max(), target.codes().max()) < _LEAST_CHANGES:
        return False
    return abs(np.corrcoef(variable.ranks(), target.ranks())[0, 1]) > _SAME_ORDER


def _numbers_sorted_rows(column: Column, label: Variable) -> bool:
    steps, classes = np.diff(column.values), label.values
    is_counter = not (steps % 1).any() and max((steps > 0).mean(), (steps < 0).mean()) > _MOSTLY
    is_sorted = bool(np.count_nonzero(np.diff(classes)) < len(np.unique(classes)))
    return is_counter and is_sorted and len(classes) >= _LEAST_CHANGES and not is_a_time(column)


def _leaks(columns: Sequence[Column], labels: np.ndarray, train: np.ndarray) -> Iterator[Notice]:
    """Columns may rightly decide the answer, so this is no reason to stop."""
    label = Variable.of_labels(labels).take(train)
    numeric = []
    for column in columns:
        if label.is_category and _decides_alone(column, label, train):
            yield _leak([column], "label")
        elif column.is_numeric:
            numeric.append(column)
    # Another rule may hide behind the first, and would leak once the advice is followed.
    rows = np.random.default_rng(0).permutation(train)[:MOST_ROWS]
    for _ in range(_MOST_RULES):
        values = np.array([_without_codes(column, rows) for column in numeric]).T
        if not (numeric and (leaking := leaking_columns(values, labels[rows]))):
            return
        yield _leak(
            [numeric[index] for index in leaking], "label" if label.is_category else "target"
        )
        numeric = [column for index, column in enumerate(numeric) if index not in leaking]


def _without_codes(column: Column, rows: np.ndarray) -> np.ndarray:
    assert isinstance(column.encoder, Numbers)
    return np.where(column.encoder.is_far(column.values[rows]), np.nan, column.values[rows])


def _leak(columns: Sequence[Column], answer: str) -> Notice:
    names = [column.cells.name for column in columns]
    subject, they_are = "Column {columns:in words} alone decides", "it is"
    if len(names) > 1:
        subject, they_are = "Columns {columns:in words} together decide", "they are"
    return Notice(
        "leak",
        subject + " the {answer}, which gives the answer away. Unless {they_are} known before the "
        "{answer} is, add {option}.",
        columns=names,
        answer=answer,
        they_are=they_are,
        option=list_option("drop", names),
    )


def _decides_alone(column: Column, label: Variable, train: np.ndarray) -> bool:
    """Whether rows that are neighbours in this column hardly ever differ in their class."""
    first, second = neighbours(codes := column.variable.take(train).codes())
    changes = label.values[first] != label.values[second]
    shares = np.bincount(label.values) / len(train)
    by_chance = (1 - np.square(shares).sum()) * len(changes)
    # Each class has one stretch of a measurement, but may have many of a column's few values.
    has_few = column.cells.n_distinct <= len(changes) / 10
    unavoidable = changes[codes[first] != codes[second]].sum() if has_few else len(shares)
    is_rare = changes.sum() - unavoidable <= _GIVES_AWAY * by_chance
    return bool(by_chance >= _LEAST_CHANGES and is_rare)


def _far_values(column: Column, rows: np.ndarray) -> Iterator[str]:
    if not isinstance(encoder := column.encoder, Numbers):
        return
    values = column.values[rows]
    effect = "They are read as gaps, since they would flatten the others."
    is_far, is_shown = encoder.is_far(values), encoder.is_outlier(values)
    if not is_far.any():
        is_far = is_shown = is_beyond(values, *limits_of(values))
        effect = "They are used as they are."
    if is_shown.any():
        shown = [f"{value:.10g}" for value in np.unique(values[is_shown])[:3]]
        usual = values[~is_far]
        first = column.cells.sheet.rows[rows[is_shown].min()]
        markers = list_option("missing", [*column.cells.missing, *shown])
        yield Notice(
            "far_values",
            "Column {column} has values far from its others",
            quoting=", which go from {low:g} to {high:g}: {values:listed} ({count:counted row}, "
            "from row {first}). {effect} Correct them, or if they mean that there is no value, add "
            "{option}.",
            column=column.cells.name,
            low=np.nanmin(usual),
            high=np.nanmax(usual),
            values=shown,
            count=is_shown.sum(),
            first=first,
            effect=effect,
            option=markers,
        )


def _unused(column: Column) -> Iterator[str]:
    """A dropped column that was probably meant as an input."""
    cells = column.cells
    if column.is_numeric:
        return
    if names_images(cells):
        yield (
            f"Column {cells.name} names images, which are not used. To train on them in place of "
            f"the other columns, set {_option('images', _quoted(cells.name))}."
        )


def list_option(key: str, items: Sequence[str]) -> str:
    return _option(key, f"[{','.join(map(_quoted, items))}]")


def _quoted(text: str) -> str:
    """As Hydra needs it."""
    is_plain = re.fullmatch(r"[\w/.?-]+", text, re.ASCII) and text.lower() not in ("null", "nan")
    return text if is_plain else json.dumps(text, ensure_ascii=False).replace("${", "\\${")


def _option(key: str, value: str) -> str:
    return shlex.quote(f"dataset.{key}={value}")
