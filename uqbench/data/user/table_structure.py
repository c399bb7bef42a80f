"""Whether a table's rows depend on one another, so that a random split would flatter a model."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from uqbench.core.texts import row_keys
from uqbench.data.readers.tabular.times import readings
from uqbench.data.user.copies import Structure, copies_by_key, copies_of_rows
from uqbench.data.user.likeness import Variable, neighbours, twins
from uqbench.data.user.table_columns import Column, holds_sentences
from uqbench.data.user.table_names import suggests
from uqbench.system.errors import UserError

_LEAST_GROUPS, _LEAST_TIMES = 10, 10
_LEAST_REPEATED = 0.2  # of the rows, before an id matters
_MOST_GAPS = 0.2
_FEW_ROWS_EACH = 10  # with more, a value is a category that can be learned
_ALIKE, _MUCH_ALIKE, _NEARLY_EQUAL = 0.1, 0.3, 0.7
_AGE = -0.98  # the rank correlation of an age with the date of birth
_INPUTS_JUDGED = 30
_EARLY = 0.5  # of the rows, which every split in time trains on
# As 20241231, or as seconds or milliseconds since 1970.
_DATES_AS_NUMBERS = ((19_000_101, 21_001_231), (5e8, 3e9), (5e11, 3e12))


def find_structure(
    columns: Sequence[Column], labels: np.ndarray, texts: np.ndarray | None, by: set[str]
) -> Structure | None:
    """`by` has "group", "time" or both. A column that the user has given a type stays an input."""
    label = Variable.of_labels(labels)
    free = [column for column in columns if not column.is_declared]
    inputs = [column for column in columns if not column.reason]
    found = [_by_id(column, label, inputs) for column in free if "group" in by]
    found += [_by_date(column, label, inputs) for column in free if "time" in by]
    best = max(filter(None, found), key=lambda structure: structure.strength, default=None)
    if "group" in by and (best is None or best.column is None):
        return _by_copies(inputs, labels, texts) or best
    return best


def _by_id(column: Column, label: Variable, inputs: Sequence[Column]) -> Structure | None:
    name, size = column.cells.name, len(label.values)
    is_unit, is_id = suggests(name, "unit"), suggests(name, "id")
    if column.cells.place in column.cells.sheet.categories and not is_id:
        return None  # its file declares it a category
    if not _LEAST_GROUPS <= column.cells.n_distinct <= (1 - _LEAST_REPEATED) * size:
        return None
    is_small = size <= _FEW_ROWS_EACH * column.cells.n_distinct
    if not (is_unit or is_small) or column.is_gap.mean() > _MOST_GAPS or not _may_be_ids(column):
        return None
    groups = np.where(column.is_gap, size + np.arange(size), column.variable.codes())
    pairs = twins(groups)
    if not label.is_alike(*pairs, _ALIKE if is_unit else _MUCH_ALIKE):
        return None
    if not (is_unit or is_id):
        # Rows that are near in a measurement are alike too, and those of the next id are not.
        first, second = neighbours(groups)
        across = first[is_new := groups[first] != groups[second]], second[is_new]
        within, beside = (_likeness_of(inputs, column, *rows) for rows in (pairs, across))
        if within - beside < _NEARLY_EQUAL:
            return None
    why = f"rows of one {name} have alike labels"
    place = column.cells.place if is_unit or is_id else None
    return Structure(f"by {name}", why, label.likeness(*pairs), groups, column=place)


def _may_be_ids(column: Column) -> bool:
    if column.is_numeric:
        return not np.nansum(column.values % 1)
    return not (column.cells.looks_like_dates() or holds_sentences(column.cells))


def _by_date(column: Column, label: Variable, inputs: Sequence[Column]) -> Structure | None:
    cells = column.cells
    if (
        not _holds_dates(column)
        or suggests(cells.name, "birth")
        or column.is_gap.mean() > _MOST_GAPS
    ):
        return None
    orders = []
    with suppress(UserError):  # then it is no time that the rows could be put in order by
        orders = [each for each in readings(cells, None) if each.ranks.max() + 1 >= _LEAST_TIMES]
    if not orders:
        return None
    times = max(orders, key=lambda order: label.likeness(*neighbours(order.ranks)))
    pairs, ranks = neighbours(times.ranks), Variable(times.ranks, False).ranks()
    has_moved = label.is_alike(*pairs, _ALIKE)
    if not (has_moved or _likeness_of(inputs, column, *pairs) >= _MUCH_ALIKE):
        return None
    ages = (other.variable.ranks() for other in inputs if other.is_numeric)
    if any(age.std() and np.corrcoef(age, ranks)[0, 1] < _AGE for age in ages):
        return None
    if label.is_category and not np.isin(label.values, label.values[ranks < _EARLY]).all():
        return None  # the classes were gathered one after another, so some would go untrained
    how, strength = f"in the order of {cells.name}", label.likeness(*pairs)
    return Structure(how, "the data move with it", strength, times=times, column=cells.place)


def _holds_dates(column: Column) -> bool:
    if not column.is_numeric:
        return column.cells.looks_like_dates()
    known = column.values[~column.is_gap]
    return suggests(column.cells.name, "date") and any(
        ((low <= known) & (known <= high)).all() for low, high in _DATES_AS_NUMBERS
    )


def _likeness_of(
    inputs: Sequence[Column], apart_from: Column, first: np.ndarray, second: np.ndarray
) -> float:
    """Of most inputs."""
    others = [column for column in inputs if column is not apart_from][:_INPUTS_JUDGED]
    found = sorted(column.variable.likeness(first, second) for column in others)
    return found[(len(found) - 1) // 2] if found else 0.0


def _by_copies(
    inputs: Sequence[Column], labels: np.ndarray, texts: np.ndarray | None
) -> Structure | None:
    columns = [column.variable for column in inputs]
    numbers = np.column_stack([np.zeros(len(labels)), *(column.values for column in columns)])
    if texts is None:
        return copies_of_rows(row_keys(numbers), columns, labels)
    return copies_by_key(list(zip(texts, row_keys(numbers), strict=True)))
