"""An order in time that the data move with: dates, periods, a count of days, or the rows' order.

Rows that are near in a measurement are similar too. So a column must first look like a clock.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from uqbench.core.splitting import grouped_and_ordered_rows, ordered_rows
from uqbench.data.readers.tabular.times import Times
from uqbench.data.user.dependence.probe import errors_in_a_sample, probe
from uqbench.data.user.dependence.rows import (
    Column,
    Pairs,
    Rows,
    chance_similarity,
    where,
    with_next_value,
)
from uqbench.data.user.likeness import neighbours

_LEAST_TIMES, _LEAST_TICKS = 5, 30  # of a calendar, and of a bare number
_FIRST_SERIAL_DAY = 30_000  # spreadsheets count the days since 1900
_MOST_YEARS = 30  # of a record; a longer file is rather sorted by a year of construction
_FEW_LATE_CLASSES = 0.05  # of the rows
_LONGEST_CYCLE = 60  # of whole numbers that come round again, as hours and minutes do
_STRETCHES = 8  # of the rows, which the forest holds out in turn
_FEW_RUNS = 2  # of each class, as in two sorted files that were joined
_CLEAR_STEPS = 2.5  # standard errors, where each step of the clock counts once
_MOST_GAPS = 0.2
_SIMILAR_LABELS, _SIMILAR_INPUTS, _NEARLY_EQUAL_INPUTS = 0.1, 0.3, 0.5
_COARSE_LAG, _ROUGH = 0.05, 0.4
_EVEN_STEPS = 0.6  # of all steps; working days skip the weekends
_COMPLETE = 0.9  # of the ticks, which have the usual number of rows
_LATEST_SPAN, _LEAST_LATEST = 0.1, 0.03
_SAME_ORDER = 0.98
_LATE = {"test": 0.5}  # of the rows; every split in time trains on the others
_YEARS, _PARTS_OF_A_YEAR = (1900, 2100), (4, 12, 52, 53)
# As 202412 or 20241231, or as seconds or milliseconds from 1995 to 2039.
_STAMPS = ((190_001, 210_012), (19_000_101, 21_001_231), (8e8, 2.2e9), (8e11, 2.2e12))


@dataclass(frozen=True)
class Order:
    column: Column | None  # None for the order of the rows
    times: Times
    name: str


def find_order(rows: Rows, groups: np.ndarray | None) -> Order | None:
    """Return the clock that the data move with most. Rows of one group are no sign of that."""
    best, best_strength = None, (False, -np.inf)
    for order in _clocks(rows):
        if order.times.is_calendar:
            pairs, least_inputs = neighbours(order.times.ranks), _SIMILAR_INPUTS
        else:  # rows of one number may be those of one id, so they are not compared
            pairs, least_inputs = with_next_value(order.times.ranks), _NEARLY_EQUAL_INPUTS
        pairs = _across(pairs, groups)
        labels = rows.label.similarity(pairs)
        inputs = _typical(rows.input_similarities(pairs, order.column))
        chance = chance_similarity(pairs)
        if not order.times.is_calendar:  # the rows of one value may all be alike
            chance = max(chance, _CLEAR_STEPS / np.sqrt(order.times.ranks.max()))
        moves = labels >= max(_SIMILAR_LABELS, chance) or inputs >= max(least_inputs, chance)
        if not (moves or _errors_move(order, rows, groups)):
            continue
        strength = order.times.is_calendar, labels + inputs
        order = replace(order, times=_with_late_classes_first(order.times, rows))
        if strength > best_strength and can_be_split(order.times, groups, rows):
            best, best_strength = order, strength
    return best


def find_row_order(rows: Rows, groups: np.ndarray | None) -> Order | None:
    """Return the rows' own order if each resembles the last, as frames and sliding windows do."""
    counter = np.arange(len(rows))
    times, pairs = Times(counter, counter.astype(float), None), _across(neighbours(counter), groups)
    if rows.label.similarity(pairs) < max(_SIMILAR_LABELS, chance_similarity(pairs)):
        return None
    if _typical(rows.input_similarities(pairs)) < _NEARLY_EQUAL_INPUTS:
        return None
    if _is_sorted_otherwise(rows, None) or not can_be_split(times, groups, rows):
        return None
    stretches = counter * _STRETCHES // len(rows)
    if rows.inputs and not probe(rows, stretches, rows.inputs).inputs_betray_the_unit:
        return None
    return Order(None, times, "the rows")


def _errors_move(order: Order, rows: Rows, groups: np.ndarray | None) -> bool:
    """Whether a forest errs alike at near times. Strong inputs can hide a trend in the labels."""
    assert order.column is not None
    if not (order.times.is_calendar or order.column.is_input):
        return False  # nearly every file has a count of its rows, so this must cost nothing
    sample, errors = errors_in_a_sample(rows, [c for c in rows.inputs if c is not order.column])
    ranks, errors = order.times.ranks[sample], errors - errors.mean(axis=0)
    pairs = neighbours(ranks) if order.times.is_calendar else with_next_value(ranks)
    first, second = _across(pairs, None if groups is None else groups[sample])
    least = max(_SIMILAR_LABELS, chance_similarity((first, second)))
    return bool((errors[first] * errors[second]).sum() > least * np.square(errors[first]).sum())


def _with_late_classes_first(times: Times, rows: Rows) -> Times:
    """Count the rows of rare classes that only come late as the earliest, so that they train."""
    if not rows.label.variable.is_category:
        return times
    is_late = ~np.isin(rows.labels, rows.labels[ordered_rows(times.ranks, _LATE)["train"]])
    if is_late.mean() > _FEW_LATE_CLASSES:
        return times
    return times._replace(ranks=np.where(is_late, -1, times.ranks))


def _clocks(rows: Rows) -> Iterator[Order]:
    for column in rows.columns:
        if not column.is_free or column.is_gap.mean() > _MOST_GAPS:
            continue
        for times in column.dates:
            if _is_a_time_of_recording(times, column, rows):
                yield Order(column, times, column.name)
        if not column.variable.is_category:
            yield from _numeric_clocks(column, rows)


def _numeric_clocks(column: Column, rows: Rows) -> Iterator[Order]:
    values = column.variable.values.astype(float)
    known = values[~column.is_gap]
    if len(column.counts) < 2 or not (column.is_whole or column.is_sorted):
        return
    times = Times(np.where(column.is_gap, -1, column.codes), values, None)
    if column.is_whole and _YEARS[0] <= known.min() and known.max() <= _YEARS[1]:
        for part in filter(_divides_a_year, rows.columns):
            moments = values + (part.variable.values - 1) / part.variable.values.max()
            ranks = np.where(column.is_gap, -1, np.unique(moments, return_inverse=True)[1])
            if _runs_through_the_file(Column.of_numbers("", ranks.astype(float)), column, rows):
                name = f"{column.name} and {part.name}"
                yield Order(column, Times(ranks, values, None, is_calendar=True), name)
        if _runs_through_the_file(column, column, rows):
            yield Order(column, times._replace(is_calendar=True), column.name)
    elif _holds_stamps(known):
        if _is_a_time_of_recording(times, column, rows):
            yield Order(column, times._replace(is_calendar=True), column.name)
    elif _counts_time(column, rows):
        yield Order(column, times, column.name)


def _divides_a_year(column: Column) -> bool:
    values = column.variable.values
    return column.is_whole and values.min() == 1 and values.max() in _PARTS_OF_A_YEAR


def _holds_stamps(numbers: np.ndarray) -> bool:
    """Whether the numbers are dates without their dashes, or times since 1970."""
    if not any(low <= numbers.min() and numbers.max() <= high for low, high in _STAMPS):
        return False
    if numbers.min() >= _STAMPS[2][0]:
        return bool(numbers.max() < 2 * numbers.min())
    return bool((numbers % 100).max() <= 31)


def _is_a_time_of_recording(times: Times, column: Column, rows: Rows) -> bool:
    """Whether these dates say when a row was recorded, as a date of birth does not."""
    clock = Column.of_numbers("", np.where(times.ranks < 0, np.nan, times.ranks))
    if len(clock.counts) < _LEAST_TIMES:
        return False
    if clock.is_sorted:
        return True
    for other in rows.inputs:
        is_number = not other.variable.is_category and other is not column
        if is_number and np.corrcoef(other.ranks, clock.ranks)[0, 1] < -_SAME_ORDER:
            return False  # that is an age
    return _ends_abruptly(times.values) or _is_rough(clock, column, rows)


def _runs_through_the_file(clock: Column, column: Column, rows: Rows) -> bool:
    """Whether these periods are sorted or equally filled, or the inputs wander along them."""
    if len(clock.counts) < _LEAST_TIMES:
        return False
    is_complete = clock.counts.min() == clock.counts.max()
    is_record = clock.is_sorted and len(column.counts) <= _MOST_YEARS
    return bool(is_record or is_complete or _is_rough(clock, column, rows))


def _counts_time(column: Column, rows: Rows) -> bool:
    """Whether these numbers tick as a clock does, or the inputs wander along them.

    A file may also be sorted by an age, and an experiment may have a grid of speeds. But a clock
    has many even ticks, and either equally many rows at each, or a start that is usual for a count.
    """
    if len(column.counts) < _LEAST_TICKS or (
        column.is_sorted and _is_sorted_otherwise(rows, column)
    ):
        return False
    if _is_rough(column, column, rows):
        return True
    ticks = np.unique(column.variable.values[~column.is_gap])
    steps = np.diff(ticks)
    if np.isclose(steps, np.median(steps), rtol=0.01).mean() < _EVEN_STEPS:
        return False
    if not column.is_whole and len(rows.inputs) == 1:  # a grid that a function was measured on
        return False
    is_complete = np.mean(column.counts == np.median(column.counts)) >= _COMPLETE
    is_a_count = column.is_whole and len(ticks) > _LONGEST_CYCLE and np.median(steps) == 1
    is_a_count = is_a_count and (ticks[0] in (0, 1) or ticks[0] > _FIRST_SERIAL_DAY)
    if column.is_sorted:
        return bool(is_complete or (is_a_count and _ends_abruptly(column.variable.values)))
    return bool(is_complete and (is_a_count or len(ticks) == len(rows)))


def _ends_abruptly(times: np.ndarray) -> bool:
    """A record goes on until it is exported, whereas births and measurements tail off."""
    first, last = np.nanquantile(times, 0.01), np.nanmax(times)
    return bool(np.mean(times >= last - _LATEST_SPAN * (last - first)) >= _LEAST_LATEST)


def _is_rough(clock: Column, column: Column, rows: Rows) -> bool:
    """Whether the inputs differ far less from one row to the next than over a longer stretch.

    That is how a random walk moves. Along a measurement, they scatter around a smooth curve.
    """
    first, second = neighbours(clock.codes)
    is_tick = clock.codes[first] != clock.codes[second]
    if is_tick.sum() <= 2 / _COARSE_LAG:
        return False
    lag = round(_COARSE_LAG * len(first))
    fine = 1 - rows.input_similarities((first[is_tick], second[is_tick]), column)
    coarse = 1 - rows.input_similarities((first[:-lag], first[lag:]), column)
    return _typical((fine < _ROUGH * coarse) & (coarse > _COARSE_LAG)) > 0


def _is_sorted_otherwise(rows: Rows, clock: Column | None) -> bool:
    """Whether the file is sorted by its label or by an input, so that a count of rows is too."""
    runs = 1 + np.count_nonzero(np.diff(rows.label.codes))
    if rows.label.variable.is_category and runs <= _FEW_RUNS * len(rows.label.counts):
        return True
    if rows.label.is_sorted:
        return True
    if clock is not None and len(clock.counts) < len(rows):
        return False
    for column in rows.inputs:
        is_key = column.is_in_blocks if column.variable.is_category else column.is_sorted
        if is_key and column is not clock and len(column.counts) < len(rows) / 2:
            return True
        if is_key and column is not clock and not column.is_whole:
            return True
    return False


def can_be_split(times: Times, groups: np.ndarray | None, rows: Rows) -> bool:
    """Whether every class is trained on, which it is not if they were gathered one by one."""
    if not rows.label.variable.is_category:
        return True
    if groups is None:
        early = ordered_rows(times.ranks, _LATE)["train"]
    else:
        early = grouped_and_ordered_rows(groups, times.ranks, _LATE)["train"]
    return bool(np.isin(rows.labels, rows.labels[early]).all())


def _across(pairs: Pairs, groups: np.ndarray | None) -> Pairs:
    return pairs if groups is None else where(pairs, groups[pairs[0]] != groups[pairs[1]])


def _typical(values: np.ndarray) -> float:
    """Return the lower median, which at least half of the values reach."""
    return float(np.sort(values)[(len(values) - 1) // 2])
