"""A column that names a unit with several rows, such as a patient, a machine or a recording.

Its name plays no part. Rows of one value are more similar than rows of neighbouring values, which
tells an id from a measurement, and a quick forest then shows whether that would flatter a model.
"""

from dataclasses import dataclass

import numpy as np

from uqbench.data.user.dependence.probe import Probe, probe
from uqbench.data.user.dependence.rows import (
    Column,
    Pairs,
    Rows,
    chance_similarity,
    where,
    with_next_value,
)
from uqbench.data.user.likeness import twins

_MOST_TIES = 0.22  # as among five units of about the same size
_MANY_UNITS = 10  # fewer values are a plain category, unless the inputs betray them
_LEAST_NUMBERS = 20  # fewer are the levels of a scale, unless they are whole and evenly filled
_EVEN = 5  # the largest unit over the smallest
_SMOOTH = 0.4  # the correlation of neighbouring counts
_FEW_ROWS_EACH = 10  # with more, a value's effect can be learned
_LEAST_REPEATED, _MOST_GAPS = 0.1, 0.5  # of the rows
_SIMILAR, _MUCH_ALIKE, _NEARLY_EQUAL, _FIXED = 0.05, 0.3, 0.5, 0.7
_SAME_CLASS = 0.9
_MOST_PROBED = 3
_MOST_UNLEARNABLE = 0.1  # of the rows, whose class no other unit has


@dataclass(frozen=True)
class Units:
    """A column whose values tie rows together."""

    column: Column
    groups: np.ndarray  # [N]
    is_id: bool  # if so, it is of no use as an input for a new unit
    are_later_ones_new: bool  # False for a category, such as a city, that later rows will share
    probe: Probe


@dataclass(frozen=True)
class _Candidate:
    column: Column
    groups: np.ndarray
    is_id: bool
    label_excess: float  # how much more similar rows of one value are than those of the next
    input_excess: float  # the same, as a mean over the other inputs
    marks_inputs: bool  # whether rows of one value stand out in the other inputs

    @property
    def strength(self) -> tuple[float, bool]:
        return round(self.label_excess + self.input_excess, 2), self.is_id


def find_units(rows: Rows) -> Units | None:
    """Return the column that ties rows together most, if any does so enough to matter."""
    candidates = filter(None, (_candidate(column, rows) for column in rows.columns))
    ranked = sorted(candidates, key=lambda candidate: candidate.strength, reverse=True)
    shared = None
    for candidate in ranked[:_MOST_PROBED]:
        units = _confirmed(candidate, rows)
        if units and units.are_later_ones_new:
            return units
        shared = shared or units
    return shared


def can_be_held_out(groups: np.ndarray, rows: Rows) -> bool:
    """Whether nearly every class is in several groups, so that it can be learned from others."""
    if not rows.label.variable.is_category:
        return True
    classes = rows.label.codes
    some_group = np.empty(len(rows.label.counts), groups.dtype)
    some_group[classes] = groups
    has_another = np.bincount(classes, groups != some_group[classes]) > 0
    return bool(np.mean(~has_another[classes]) <= _MOST_UNLEARNABLE)


def _candidate(column: Column, rows: Rows) -> _Candidate | None:
    """Screen a column by pairs of rows alone, which costs far less than a forest."""
    size = len(rows)
    if not column.is_free or column.dates or column.is_gap.mean() > _MOST_GAPS:
        return None
    if _has_few_values(column) or len(column.counts) > (1 - _LEAST_REPEATED) * size:
        return None

    groups = np.where(column.is_gap, size + np.arange(size), column.codes)
    within = twins(groups)
    may_be_id = column.variable.is_category or column.is_whole
    if column.is_input:
        # Copies agree in every column. They speak for one only if it has no other repeats.
        differ = rows.originals[within[0]] != rows.originals[within[1]]
        within = within if may_be_id and not differ.any() else where(within, differ)
    similarity = _similarities(rows, within, column)
    least = max(_SIMILAR, chance_similarity(within))
    if similarity.max() < least:
        return None

    if column.variable.is_category:
        excess, is_id = similarity, True
    else:
        across = with_next_value(column.codes)
        # Both kinds of pairs must weigh the values alike, and a common value has few partners.
        within = where(within, np.isin(within[0], across[0]))
        similarity = _similarities(rows, within, column)
        beside = _similarities(rows, across, column).clip(0, 1 - _SIMILAR)
        excess = (similarity - beside) / (1 - beside)
        least = max(least, chance_similarity(within))
        is_even = column.is_whole and column.counts.max() <= _EVEN * column.counts.min()
        has_enough = is_even or len(column.counts) >= _LEAST_NUMBERS
        is_id = has_enough and _is_arbitrary(column, similarity, beside)
        # A measurement that is fixed for each unit, as a height is, can stand in for an id.
        fixes_another = (similarity - beside)[:-1].max() >= _FIXED
        is_fixed = has_enough and (excess[:-1].mean() >= _MUCH_ALIKE or fixes_another)
        if not (is_id or is_fixed):
            return None
    if excess.max() < least or not can_be_held_out(groups, rows):
        return None
    inputs = excess[:-1]
    marks_inputs = inputs.mean() >= _SIMILAR or inputs.max() >= max(_MUCH_ALIKE, least)
    return _Candidate(column, groups, is_id, excess[-1], inputs.mean(), marks_inputs)


def _has_few_values(column: Column) -> bool:
    """Whether ties are too common for units. One large unit among many does not count."""
    counts = np.bincount(column.codes[~column.is_gap])
    is_floor = not column.variable.is_category and counts.argmax() == 0  # as zeros of an amount are
    if len(counts) > _LEAST_NUMBERS and not is_floor:
        counts = np.delete(counts, counts.argmax())
    return bool(np.square(counts).sum() > _MOST_TIES * counts.sum() ** 2)


def _is_arbitrary(column: Column, within: np.ndarray, beside: np.ndarray) -> bool:
    """Whether its numbers are mere names. A measurement says something of the next value's rows."""
    chance = min(2 / np.sqrt(len(column.counts)), _NEARLY_EQUAL)
    if not column.is_whole or beside[:-1].mean() >= _SIMILAR + within[:-1].mean() / 3:
        return False
    if column.is_sorted:  # ids may be given out class by class
        return True
    return beside[-1] < max(chance, _SIMILAR) and not _has_smooth_counts(column)


def _has_smooth_counts(column: Column) -> bool:
    """Whether common values lie beside common ones, as in the histogram of a measurement."""
    if column.counts.min() == column.counts.max():
        return False
    counts = np.log(column.counts) - np.log(column.counts).mean()
    return bool(counts[1:] @ counts[:-1] > _SMOOTH * (counts @ counts))


def _similarities(rows: Rows, pairs: Pairs, column: Column) -> np.ndarray:
    """Return the similarity of the pairs in each other input, and last in their labels."""
    return np.append(rows.input_similarities(pairs, column), rows.label.similarity(pairs))


def _confirmed(candidate: _Candidate, rows: Rows) -> Units | None:
    column = candidate.column
    has_many = candidate.is_id and len(column.counts) >= _MANY_UNITS
    if not (has_many or candidate.marks_inputs):
        return None
    inputs = [other for other in rows.inputs if other is not column or not candidate.is_id]
    measured = probe(rows, candidate.groups, inputs)
    are_new = candidate.marks_inputs and measured.inputs_betray_the_unit
    # Such values could not be learned as a category, or there would be nothing left to predict.
    has_one_class = rows.label.variable.is_category and candidate.label_excess >= _SAME_CLASS
    if has_many and (has_one_class or np.median(column.counts) <= _FEW_ROWS_EACH):
        # Nearly equal inputs mislead the OOD flag, even if they flatter no prediction.
        has_equal_inputs = candidate.input_excess >= _NEARLY_EQUAL and len(inputs) > 1
        are_new = measured.unit_matters or has_equal_inputs
    if not (are_new or (has_many and column.is_input and measured.unit_matters)):
        return None
    return Units(column, candidate.groups, candidate.is_id, are_new, measured)
