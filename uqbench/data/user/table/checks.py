"""Signs in a table's columns that its figures would mislead, each with the option that mends it."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence

import numpy as np

from uqbench.data.user.column_values import ColumnValues, adjacent_pairs
from uqbench.data.user.table.columns import Column
from uqbench.data.user.table.leakage import (
    MOST_ROWS,
    TOLERATED_ERRORS,
    find_leaking_columns,
    find_vote_columns,
)
from uqbench.data.user.table.outliers import fit_limits
from uqbench.runtime.columns import Numbers
from uqbench.runtime.far_values import is_far
from uqbench.runtime.image_paths import holds_image_paths
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

_ENOUGH_EVIDENCE = 30  # rows, distinct values or expected changes of label, for a test to count
_FEWEST_MINORITY_ROWS = 10  # outside the commonest class, to tell that a column copies the label
_FEW_CHANGES = 0.03  # of label between neighbours, as a share of those that chance would give
_SAME_ORDER = 0.9999  # the rank correlation of a target with itself in other units
_MIN_MONOTONE_SHARE = 0.95  # of a counter's steps, which go in one direction
_MOST_RULES = 3
_MOST_WARNINGS = 6


def check_columns(
    columns: Sequence[Column],
    labels: np.ndarray,
    train: np.ndarray,
    in_distribution: np.ndarray,
    with_warnings: bool = True,
) -> list[Notice]:
    """Refuse a column that is sure to mislead, and return warnings of those that may.

    Leaks are sought in the `train` rows, and far values in all rows that are `in_distribution`.
    """
    label = ColumnValues.of_labels(labels).take(train)
    warnings: list[Notice] = []
    suspects: list[Column] = []
    for column in columns:
        if column.encoder is None:
            warnings += _warn_of_unused_images(column)
            continue
        if not column.is_declared:
            _refuse_certain_leak(column, label, train, is_only_column=len(columns) == 1)
            suspects.append(column)
        warnings += _warn_of_far_values(column, in_distribution)
    if not with_warnings:  # the search for leaks is the slow part
        return []
    warnings = [*_warn_of_leaks(suspects, labels, train), *warnings]
    if len(warnings) <= _MOST_WARNINGS:
        return warnings
    shown = warnings[: _MOST_WARNINGS - 1]
    template = "The check of the columns has {count:,} more warnings."
    return [*shown, Notice("more_column_warnings", template, count=len(warnings) - len(shown))]


def _refuse_certain_leak(
    column: Column, label: ColumnValues, train: np.ndarray, is_only_column: bool
) -> None:
    """Refuse a column that copies the label, rescales the target, or numbers sorted rows."""
    variable = column.variable.take(train)
    if label.is_category:
        if _is_renamed_label(variable.codes(), label.codes()):
            raise _leak_error(column, "is the label under other names")
        if column.is_numeric and _is_counter_in_sorted_file(column, label):
            raise _leak_error(column, "seems to number the rows, which are sorted by their label")
    elif column.is_numeric and not is_only_column and _has_same_order(variable, label):
        raise _leak_error(column, "is the target in other units")


def _leak_error(column: Column, finding: str) -> UserError:
    kind = "numeric" if column.is_numeric else "categorical"
    return UserError(
        f"{column.cells.sheet.source}: column {column.name} {finding}, so every figure would be "
        f"too good. Add {list_option('drop', [column.name])}, or if it really is known beforehand, "
        f"{list_option(kind, [column.name])}."
    )


def _is_renamed_label(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Say whether each class has one value of its own in a column, but for a few rows."""
    class_counts = np.bincount(labels)
    n_classes = len(class_counts)
    n_minority = len(labels) - class_counts.max()
    if n_minority < _FEWEST_MINORITY_ROWS:
        return False
    pairs, pair_counts = np.unique(codes * n_classes + labels, return_counts=True)
    commonest = np.argsort(-pair_counts)[:n_classes]
    their_codes, their_labels = divmod(pairs[commonest], n_classes)
    is_one_to_one = len(set(their_codes)) == len(set(their_labels)) == n_classes
    n_exceptions = len(labels) - pair_counts[commonest].sum()
    return is_one_to_one and n_exceptions <= TOLERATED_ERRORS * n_minority


def _has_same_order(variable: ColumnValues, target: ColumnValues) -> bool:
    """Say whether Spearman's correlation is all but perfect, over many distinct values."""
    if min(variable.codes().max(), target.codes().max()) < _ENOUGH_EVIDENCE:
        return False
    return abs(np.corrcoef(variable.ranks(), target.ranks())[0, 1]) > _SAME_ORDER


def _is_counter_in_sorted_file(column: Column, label: ColumnValues) -> bool:
    """Say whether the column is a counter, in a file that is sorted by its label."""
    if len(label.values) < _ENOUGH_EVIDENCE:
        return False
    steps = np.diff(column.values)
    monotone_share = max((steps > 0).mean(), (steps < 0).mean())
    is_counter = not (steps % 1).any() and monotone_share > _MIN_MONOTONE_SHARE
    is_sorted = np.count_nonzero(np.diff(label.values)) < len(np.unique(label.values))
    return bool(is_counter and is_sorted) and not column.looks_like_time


def _warn_of_leaks(
    columns: Sequence[Column], labels: np.ndarray, train: np.ndarray
) -> Iterator[Notice]:
    """Yield a warning for each set of columns that decides the label or the target.

    Such columns may be legitimate inputs, so this raises no error.
    """
    label = ColumnValues.of_labels(labels).take(train)
    answer = "label" if label.is_category else "target"
    rows = np.random.default_rng(0).permutation(train)[:MOST_ROWS]
    if label.is_category and (votes := _find_votes(columns, labels, rows)):
        yield _votes_warning(votes)
        columns = [column for column in columns if column not in votes]
    numeric = []
    for column in columns:
        if label.is_category and _decides_alone(column, label, train):
            yield _leak_warning([column], answer)
        elif column.is_numeric:
            numeric.append(column)
    # Another rule may hide behind the first, and would leak once the advice is followed.
    for _ in range(_MOST_RULES):
        if not numeric:
            return
        values = np.array([_without_far_values(column, rows) for column in numeric]).T
        leaking = find_leaking_columns(values, labels[rows])
        if not leaking:
            return
        yield _leak_warning([numeric[index] for index in leaking], answer)
        numeric = [column for index, column in enumerate(numeric) if index not in leaking]


def _find_votes(columns: Sequence[Column], labels: np.ndarray, rows: np.ndarray) -> list[Column]:
    numeric = [column for column in columns if column.is_numeric]
    if not numeric:
        return []
    values = np.array([column.values[rows] for column in numeric]).T
    return [numeric[index] for index in sorted(find_vote_columns(values, labels[rows]))]


def _votes_warning(columns: Sequence[Column]) -> Notice:
    names = [column.name for column in columns]
    return Notice(
        "leak",
        "Columns {columns:in words} seem to count raters' votes, which gives the answer away. "
        "Unless they are known before the label is, add {option}. They are then no inputs, and "
        "show how well each method agrees with the raters.",
        columns=names,
        option=list_option("votes", names),
    )


def _without_far_values(column: Column, rows: np.ndarray) -> np.ndarray:
    assert isinstance(column.encoder, Numbers)
    values = column.values[rows]
    return np.where(column.encoder.is_far(values), np.nan, values)


def _leak_warning(columns: Sequence[Column], answer: str) -> Notice:
    names = [column.name for column in columns]
    if len(names) == 1:
        template = (
            "Column {columns:in words} alone decides the {answer}, which gives the answer away. "
            "Unless it is known before the {answer} is, add {option}."
        )
    else:
        template = (
            "Columns {columns:in words} together decide the {answer}, which gives the answer away. "
            "Unless they are known before the {answer} is, add {option}."
        )
    return Notice("leak", template, columns=names, answer=answer, option=list_option("drop", names))


def _decides_alone(column: Column, label: ColumnValues, train: np.ndarray) -> bool:
    """Say whether rows that are neighbours in this column hardly ever differ in their class."""
    codes = column.variable.take(train).codes()
    first, second = adjacent_pairs(codes)
    is_change = label.values[first] != label.values[second]
    class_shares = np.bincount(label.values) / len(train)
    changes_by_chance = (1 - np.square(class_shares).sum()) * len(is_change)
    # Each class has one stretch of a measurement, but may have many of a column's few values.
    if column.cells.n_distinct <= len(is_change) / 10:
        unavoidable_changes = is_change[codes[first] != codes[second]].sum()
    else:
        unavoidable_changes = len(class_shares)
    are_few = is_change.sum() - unavoidable_changes <= _FEW_CHANGES * changes_by_chance
    return bool(changes_by_chance >= _ENOUGH_EVIDENCE and are_few)


def _warn_of_far_values(column: Column, rows: np.ndarray) -> Iterator[Notice]:
    """Yield a warning if these rows have outliers. A code for "unknown" needs none."""
    if not isinstance(column.encoder, Numbers):
        return
    values = column.values[rows]
    is_beyond = column.encoder.is_far(values)
    if is_beyond.any():
        is_outlier = column.encoder.is_outlier(values)
        effect = "They are read as gaps, since they would flatten the others."
    else:  # training had none, or nothing is standardised
        is_beyond = is_outlier = is_far(values, *fit_limits(values))
        effect = "They are used as they are."
    if not is_outlier.any():
        return
    examples = [f"{value:.10g}" for value in np.unique(values[is_outlier])[:3]]
    yield Notice(
        "far_values",
        "Column {column} has values far from its others",
        quoting=", which go from {low:g} to {high:g}: {values:listed} ({count:counted row}, from "
        "row {first}). {effect} Correct them, or if they mean that there is no value, add "
        "{option}.",
        column=column.name,
        low=float(np.nanmin(values[~is_beyond])),
        high=float(np.nanmax(values[~is_beyond])),
        values=examples,
        count=int(is_outlier.sum()),
        first=int(column.cells.sheet.rows[rows[is_outlier].min()]),
        effect=effect,
        option=list_option("missing", [*column.cells.missing, *examples]),
    )


def _warn_of_unused_images(column: Column) -> Iterator[Notice]:
    """Yield a warning if a dropped column names images, which were probably meant as the inputs."""
    if not column.is_numeric and holds_image_paths(column.cells):
        yield Notice(
            "unused_images",
            "Column {column} names images, which are not used. To train on them in place of the "
            "other columns, set {option}.",
            column=column.name,
            option=shlex.quote(f"dataset.images={_quoted_for_hydra(column.name)}"),
        )


def list_option(key: str, items: Sequence[str]) -> str:
    """Return the override that sets a data set's list, ready to be pasted into a shell.

    >>> print(list_option("drop", ["id", "paid back"]))
    'dataset.drop=[id,"paid back"]'
    """
    return shlex.quote(f"dataset.{key}=[{','.join(map(_quoted_for_hydra, items))}]")


def _quoted_for_hydra(text: str) -> str:
    if re.fullmatch(r"[\w/.?-]+", text, re.ASCII) and text.lower() not in ("null", "nan"):
        return text
    return json.dumps(text, ensure_ascii=False).replace("${", "\\${")
