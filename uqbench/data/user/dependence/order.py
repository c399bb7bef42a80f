"""Find an order in time along which rows are correlated: dates, periods, a count or row numbers.

Rows that are near in a measurement are similar too, so similarity alone shows nothing. A column
must first look like a clock, which here is any column that tells when a row was recorded.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from uqbench.core.splitting import split_rows_by_group_and_time, split_rows_in_time
from uqbench.data.readers.tabular.time_order import Times
from uqbench.data.user.column_values import Pairs, adjacent_pairs, next_value_pairs, select_pairs
from uqbench.data.user.dependence.probe import probe_units, sample_residuals
from uqbench.data.user.dependence.rows import Rows, SearchColumn, significant_similarity

# What dates and periods look like.
_MIN_DATES = 5  # distinct ones
_MAX_GAP_SHARE = 0.2
_FIRST_YEAR, _LAST_YEAR = 1900, 2100
_PERIODS_PER_YEAR = (4, 12, 52, 53)
_MAX_RECORDED_YEARS = 30  # a longer file is rather sorted by a year of construction
_COMPACT_DATE_RANGES = ((190_001, 210_012), (19_000_101, 21_001_231))  # as 202412 or 20241231
_UNIX_TIME_RANGES = ((8e8, 2.2e9), (8e11, 2.2e12))  # seconds or milliseconds, from 1995 to 2039
_AGE_CORRELATION = -0.98  # of the ranks of a date of birth and an age
_FINAL_SPAN, _MIN_FINAL_SHARE = 0.1, 0.03  # the last tenth of a record has at least 3% of its rows

# What a bare number that counts time looks like. Its distinct values are its ticks.
_MIN_TICKS = 30
_MIN_EVEN_STEP_SHARE = 0.6  # working days skip the weekends
_MIN_FULL_TICK_SHARE = 0.9  # of the ticks, which have the median number of rows
_LONGEST_CYCLE = 60  # of whole numbers that come round again, as hours and minutes do
_FIRST_SERIAL_DAY = 30_000  # spreadsheets count the days since 1900
_LONG_LAG = 0.05  # as a share of the rows
_RANDOM_WALK_RATIO = 0.4  # of the difference over one tick to that over the long lag
_MIN_LONG_DIFFERENCE = 0.05

# How similar the rows at neighbouring times must be, as `SearchColumn.similarity` measures it.
_SIMILAR_LABELS = 0.1
_SIMILAR_INPUTS = 0.3
_NEARLY_EQUAL_INPUTS = 0.5
_STANDARD_ERRORS_OVER_TICKS = 2.5  # where each tick counts once

_N_STRETCHES = 8  # of the rows, which the forest holds out in turn
_MAX_RUNS_PER_CLASS = 2  # in a file that is sorted by class, or two such files that were joined
_MAX_LATE_CLASS_SHARE = 0.05  # of the rows
_LATER_HALF = {"test": 0.5}  # every split in time trains on the earlier half


@dataclass(frozen=True)
class TimeOrder:
    """An order of the rows in time."""

    column: SearchColumn | None  # None for the rows' own order
    times: Times
    name: str  # as a sentence names it


def find_time_order(rows: Rows, groups: np.ndarray | None) -> TimeOrder | None:
    """Return the clock along which the rows are most autocorrelated.

    Rows of one group are no sign of that. Dates and periods take precedence over bare numbers.
    """
    best, best_strength = None, (False, -np.inf)
    for order in _clocks(rows):
        is_calendar = order.times.is_calendar
        pairs = _across_groups(_consecutive_pairs(order.times.ranks, is_calendar), groups)
        label_similarity = rows.label.similarity(pairs)
        input_similarity = _lower_median(rows.input_similarities(pairs, order.column))

        significant = significant_similarity(pairs)
        if not is_calendar:  # the rows of one tick may all be alike
            n_steps = order.times.ranks.max()
            significant = max(significant, _STANDARD_ERRORS_OVER_TICKS / np.sqrt(n_steps))
        min_input_similarity = _SIMILAR_INPUTS if is_calendar else _NEARLY_EQUAL_INPUTS
        labels_correlate = label_similarity >= max(_SIMILAR_LABELS, significant)
        inputs_correlate = input_similarity >= max(min_input_similarity, significant)
        if not (labels_correlate or inputs_correlate or _residuals_correlate(order, rows, groups)):
            continue

        strength = is_calendar, label_similarity + input_similarity
        times = _with_late_classes_first(order.times, rows)
        if strength > best_strength and trains_every_class(times, groups, rows):
            best, best_strength = replace(order, times=times), strength
    return best


def find_row_order(rows: Rows, groups: np.ndarray | None) -> TimeOrder | None:
    """Return the rows' own order if each resembles the last, as frames and sliding windows do."""
    row_numbers = np.arange(len(rows))
    pairs = _across_groups(adjacent_pairs(row_numbers), groups)
    if rows.label.similarity(pairs) < max(_SIMILAR_LABELS, significant_similarity(pairs)):
        return None
    if _lower_median(rows.input_similarities(pairs)) < _NEARLY_EQUAL_INPUTS:
        return None
    times = Times(row_numbers, row_numbers.astype(float), None)
    if _is_sorted_by_something_else(rows, None) or not trains_every_class(times, groups, rows):
        return None
    stretches = row_numbers * _N_STRETCHES // len(rows)
    if rows.inputs and not probe_units(rows, stretches, rows.inputs).inputs_reveal_unit:
        return None
    return TimeOrder(None, times, "the rows")


def trains_every_class(times: Times, groups: np.ndarray | None, rows: Rows) -> bool:
    """Return whether a split in time trains on all classes. They may have been gathered in turn."""
    if not rows.label.is_category:
        return True
    if groups is None:
        early = split_rows_in_time(times.ranks, _LATER_HALF)["train"]
    else:
        early = split_rows_by_group_and_time(groups, times.ranks, _LATER_HALF)["train"]
    return bool(np.isin(rows.labels, rows.labels[early]).all())


def _consecutive_pairs(ranks: np.ndarray, is_calendar: bool) -> Pairs:
    """Pair rows that follow one another in time.

    Rows of one bare number may be those of one id, so they are not paired with one another.
    """
    return adjacent_pairs(ranks) if is_calendar else next_value_pairs(ranks)


def _across_groups(pairs: Pairs, groups: np.ndarray | None) -> Pairs:
    """Leave out the pairs whose rows are of one group."""
    if groups is None:
        return pairs
    first, second = pairs
    return select_pairs(pairs, groups[first] != groups[second])


def _residuals_correlate(order: TimeOrder, rows: Rows, groups: np.ndarray | None) -> bool:
    """Return whether a forest errs alike at near times. Strong inputs can hide a trend."""
    assert order.column is not None
    if not (order.times.is_calendar or order.column.is_input):
        return False  # nearly every file has a count of its rows, so this must cost nothing
    sample, residuals = sample_residuals(rows, rows.inputs_without(order.column))
    residuals = residuals - residuals.mean(axis=0)
    pairs = _consecutive_pairs(order.times.ranks[sample], order.times.is_calendar)
    pairs = _across_groups(pairs, None if groups is None else groups[sample])
    min_correlation = max(_SIMILAR_LABELS, significant_similarity(pairs))
    earlier, later = residuals[pairs[0]], residuals[pairs[1]]
    return bool((earlier * later).sum() > min_correlation * np.square(earlier).sum())


def _with_late_classes_first(times: Times, rows: Rows) -> Times:
    """Count the rows of rare classes that only come late as the earliest, so that they train."""
    if not rows.label.is_category:
        return times
    early = split_rows_in_time(times.ranks, _LATER_HALF)["train"]
    has_late_class = ~np.isin(rows.labels, rows.labels[early])
    if has_late_class.mean() > _MAX_LATE_CLASS_SHARE:
        return times
    return times._replace(ranks=np.where(has_late_class, -1, times.ranks))


def _clocks(rows: Rows) -> Iterator[TimeOrder]:
    """Yield each way to read a column as the time at which the rows were recorded."""
    for column in rows.columns:
        if not column.may_be_id_or_time or column.is_gap.mean() > _MAX_GAP_SHARE:
            continue
        for times in column.dates:
            if _is_time_of_recording(times, column, rows):
                yield TimeOrder(column, times, column.name)
        if not column.is_category:
            yield from _numeric_clocks(column, rows)


def _numeric_clocks(column: SearchColumn, rows: Rows) -> Iterator[TimeOrder]:
    """Yield the ways to read numbers as years, as timestamps or as a count of time."""
    if column.n_distinct < 2 or not (column.is_integer or column.is_sorted):
        return
    values = column.values.astype(float)
    present = values[~column.is_gap]
    times = Times(np.where(column.is_gap, -1, column.codes), values, None)
    calendar = times._replace(is_calendar=True)
    if column.is_integer and _lie_within(present, _FIRST_YEAR, _LAST_YEAR):
        yield from _years_with_periods(column, rows)
        if _are_periods_of_recording(clock=column, year=column, rows=rows):
            yield TimeOrder(column, calendar, column.name)
    elif _are_timestamps(present):
        if _is_time_of_recording(times, column, rows):
            yield TimeOrder(column, calendar, column.name)
    elif _counts_time(column, rows):
        yield TimeOrder(column, times, column.name)


def _years_with_periods(year: SearchColumn, rows: Rows) -> Iterator[TimeOrder]:
    """Yield the orders that a year gives together with a column of quarters, months or weeks."""
    years = year.values.astype(float)
    for period in filter(_divides_a_year, rows.columns):
        fractional_years = years + (period.values - 1) / period.values.max()
        _, ranks = np.unique(fractional_years, return_inverse=True)
        ranks = np.where(year.is_gap, -1, ranks)
        clock = SearchColumn.from_numbers("", ranks.astype(float))
        if _are_periods_of_recording(clock, year, rows):
            times = Times(ranks, years, None, is_calendar=True)
            yield TimeOrder(year, times, f"{year.name} and {period.name}")


def _divides_a_year(column: SearchColumn) -> bool:
    """Return whether a column counts quarters, months or weeks from 1."""
    values = column.values
    return column.is_integer and values.min() == 1 and values.max() in _PERIODS_PER_YEAR


def _are_timestamps(numbers: np.ndarray) -> bool:
    """Return whether the numbers are dates without their dashes, or times since 1970."""
    if any(_lie_within(numbers, *bounds) for bounds in _COMPACT_DATE_RANGES):
        days_or_months = numbers % 100
        return bool(days_or_months.max() <= 31)
    if any(_lie_within(numbers, *bounds) for bounds in _UNIX_TIME_RANGES):
        return bool(numbers.max() < 2 * numbers.min())  # sizes of files, say, spread further
    return False


def _lie_within(numbers: np.ndarray, low: float, high: float) -> bool:
    return bool(low <= numbers.min() and numbers.max() <= high)


def _is_time_of_recording(times: Times, column: SearchColumn, rows: Rows) -> bool:
    """Return whether these dates say when a row was recorded, as a date of birth does not."""
    clock = SearchColumn.from_numbers("", np.where(times.ranks < 0, np.nan, times.ranks))
    if clock.n_distinct < _MIN_DATES:
        return False
    if clock.is_sorted:
        return True
    for other in rows.inputs_without(column):
        if not other.is_category and np.corrcoef(other.ranks, clock.ranks)[0, 1] < _AGE_CORRELATION:
            return False
    return _ends_abruptly(times.values) or _inputs_are_random_walks(clock, column, rows)


def _are_periods_of_recording(clock: SearchColumn, year: SearchColumn, rows: Rows) -> bool:
    """Return whether these periods are sorted or equally filled, or the inputs are random walks."""
    if clock.n_distinct < _MIN_DATES:
        return False
    is_equally_filled = clock.counts.min() == clock.counts.max()
    is_sorted_record = clock.is_sorted and year.n_distinct <= _MAX_RECORDED_YEARS
    return bool(
        is_sorted_record or is_equally_filled or _inputs_are_random_walks(clock, year, rows)
    )


def _counts_time(column: SearchColumn, rows: Rows) -> bool:
    """Return whether these numbers tick as a clock does, or the inputs are random walks.

    A file may also be sorted by an age, and an experiment may have a grid of speeds. But a clock
    has many even ticks, and either equally many rows at each, or a start that is usual for a count.
    """
    if column.n_distinct < _MIN_TICKS:
        return False
    if column.is_sorted and _is_sorted_by_something_else(rows, column):
        return False  # it may be a row number that was added after the sorting
    if _inputs_are_random_walks(clock=column, source=column, rows=rows):
        return True

    ticks = np.unique(column.values[~column.is_gap])
    steps = np.diff(ticks)
    if np.isclose(steps, np.median(steps), rtol=0.01).mean() < _MIN_EVEN_STEP_SHARE:
        return False
    if not column.is_integer and len(rows.inputs) == 1:  # a grid that a function was measured on
        return False
    is_equally_filled = np.mean(column.counts == np.median(column.counts)) >= _MIN_FULL_TICK_SHARE
    is_count = (
        column.is_integer
        and len(ticks) > _LONGEST_CYCLE
        and np.median(steps) == 1
        and (ticks[0] in (0, 1) or ticks[0] > _FIRST_SERIAL_DAY)
    )
    if column.is_sorted:
        # A log has as many rows at each tick, or counts on until it is exported.
        return bool(is_equally_filled or (is_count and _ends_abruptly(column.values)))
    # A shuffled grid of settings is equally filled too, so it must also count, or be unique.
    return bool(is_equally_filled and (is_count or len(ticks) == len(rows)))


def _ends_abruptly(times: np.ndarray) -> bool:
    """Return whether the times go on until an export, where births and measurements tail off."""
    first, last = np.nanquantile(times, 0.01), np.nanmax(times)
    return bool(np.mean(times >= last - _FINAL_SPAN * (last - first)) >= _MIN_FINAL_SHARE)


def _inputs_are_random_walks(clock: SearchColumn, source: SearchColumn, rows: Rows) -> bool:
    """Return whether most inputs differ far less from one tick to the next than over a long lag.

    That is how a random walk moves. Along a measurement, they scatter around a smooth curve.
    `source` is the column that the clock was made from, and is not compared.
    """
    first, second = adjacent_pairs(clock.codes)
    is_step = clock.codes[first] != clock.codes[second]
    if is_step.sum() <= 2 / _LONG_LAG:  # the long lag would span no more than two ticks
        return False
    lag = round(_LONG_LAG * len(first))
    short_differences = 1 - rows.input_similarities((first[is_step], second[is_step]), source)
    long_differences = 1 - rows.input_similarities((first[:-lag], first[lag:]), source)
    walks = short_differences < _RANDOM_WALK_RATIO * long_differences
    walks &= long_differences > _MIN_LONG_DIFFERENCE
    return bool(walks.mean() > 0.5)


def _is_sorted_by_something_else(rows: Rows, clock: SearchColumn | None) -> bool:
    """Return whether the file is sorted by its label or an input, so that a row number is too."""
    label = rows.label
    n_runs = 1 + np.count_nonzero(np.diff(label.codes))
    if label.is_sorted or (label.is_category and n_runs <= _MAX_RUNS_PER_CLASS * label.n_distinct):
        return True
    if clock is not None and clock.n_distinct < len(rows):
        return False  # it has ties, so it is no row number
    for column in rows.inputs:
        is_sort_key = column.is_in_blocks if column.is_category else column.is_sorted
        may_be_row_number = column.is_integer and column.n_distinct >= len(rows) / 2
        if is_sort_key and column is not clock and not may_be_row_number:
            return True
    return False


def _lower_median(values: np.ndarray) -> float:
    """Return the largest value that more than half of the values reach."""
    return float(np.sort(values)[(len(values) - 1) // 2])
