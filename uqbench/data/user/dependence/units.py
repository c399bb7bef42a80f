"""Find a column that names a unit with several rows, such as a patient, a machine or a recording.

Its name plays no part. Rows of one value are more similar than rows of neighbouring values, which
tells an id from a measurement, and a quick forest then shows whether that would flatter a model.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uqbench.data.user.column_values import Pairs, next_value_pairs, select_pairs, tied_pairs
from uqbench.data.user.dependence.probe import MIN_BRIER_GAIN, Probe, probe_units
from uqbench.data.user.dependence.rows import Rows, SearchColumn, significant_similarity

# How a column's values must be distributed to be those of units.
_MAX_TIE_PROBABILITY = 0.22  # as among five units of about the same size
_MIN_REPEATED_SHARE = 0.1  # of the rows
_MAX_GAP_SHARE = 0.5
_MANY_UNITS = 10  # fewer values are a plain category, unless the inputs reveal them
_MIN_NUMERIC_UNITS = 20  # fewer are the levels of a scale, unless they are whole and evenly filled
_MAX_EVEN_SIZE_RATIO = 5  # of the largest unit to the smallest
_SMOOTH_COUNT_CORRELATION = 0.4  # between the counts of neighbouring values
_FEW_ROWS_PER_UNIT = 10  # with more, a value's effect can be learned
_MAX_UNLEARNABLE_SHARE = 0.1  # of the rows, whose class no other unit has

# Levels of `SearchColumn.similarity`.
_SLIGHTLY_SIMILAR = 0.05
_CLEARLY_SIMILAR = 0.3
_NEARLY_EQUAL = 0.5
_FIXED_WITHIN_UNIT = 0.7
_SAME_CLASS = 0.9

_MAX_PROBED_COLUMNS = 3


@dataclass(frozen=True)
class Units:
    """A column whose values tie rows together.

    Attributes:
        column: That column.
        groups: [N] each row's unit. A row with a gap is a unit by itself.
        is_id: Whether its values are mere names, which are of no use as an input for a new unit.
        later_units_are_new: Whether later rows will belong to new units, as patients do. It is
            False for a category, such as a city, that they will share.
        probe: The quick forest's predictions on new and on known units.
    """

    column: SearchColumn
    groups: np.ndarray
    is_id: bool
    later_units_are_new: bool
    probe: Probe


class _Similarity(NamedTuple):
    """How similar some pairs of rows are, in each of the other inputs and in their labels."""

    inputs: np.ndarray
    label: float

    @classmethod
    def measure(cls, rows: Rows, pairs: Pairs, without: SearchColumn) -> "_Similarity":
        return cls(rows.input_similarities(pairs, without), rows.label.similarity(pairs))

    def largest(self) -> float:
        return max(self.inputs.max(), self.label)

    def clipped(self, low: float, high: float) -> "_Similarity":
        return _Similarity(self.inputs.clip(low, high), float(np.clip(self.label, low, high)))

    def rescaled_above(self, baseline: "_Similarity") -> "_Similarity":
        """Rescale the similarities so that the baseline is 0, and full agreement is still 1."""
        return _Similarity(
            (self.inputs - baseline.inputs) / (1 - baseline.inputs),
            (self.label - baseline.label) / (1 - baseline.label),
        )


@dataclass(frozen=True)
class _Candidate:
    """A column that has passed the screening, and that the forest has yet to confirm."""

    column: SearchColumn
    groups: np.ndarray
    is_id: bool
    label_excess: float  # how much more similar rows of one value are than those of the next
    input_excess: float  # the same, as a mean over the other inputs
    shows_in_inputs: bool  # whether rows of one value stand out in the other inputs

    @property
    def strength(self) -> tuple[float, bool]:
        """The key that ranks candidates. Between two that are about as strong, an id wins."""
        return np.round(self.label_excess + self.input_excess, 2), self.is_id


def find_units(rows: Rows) -> Units | None:
    """Return the column that ties rows together most, if any does so enough to matter.

    Units that will be new in later rows take precedence over a category that those will share.
    """
    screened = (_screen(column, rows) for column in rows.columns)
    candidates = [candidate for candidate in screened if candidate]
    candidates.sort(key=lambda candidate: candidate.strength, reverse=True)
    category = None
    for candidate in candidates[:_MAX_PROBED_COLUMNS]:
        units = _confirm(candidate, rows)
        if units and units.later_units_are_new:
            return units
        if category is None:
            category = units
    return category


def can_be_held_out(groups: np.ndarray, rows: Rows) -> bool:
    """Return whether nearly every class is in several groups, and so can be learned from others."""
    if not rows.label.is_category:
        return True
    classes = rows.label.codes
    one_group_of_class = np.empty(rows.label.n_distinct, groups.dtype)
    one_group_of_class[classes] = groups
    has_several_groups = np.bincount(classes, groups != one_group_of_class[classes]) > 0
    return bool(np.mean(~has_several_groups[classes]) <= _MAX_UNLEARNABLE_SHARE)


def _screen(column: SearchColumn, rows: Rows) -> _Candidate | None:
    """Judge a column by pairs of rows alone, which costs far less than a forest."""
    if not _is_distributed_like_units(column):
        return None
    groups = np.where(column.is_gap, len(rows) + np.arange(len(rows)), column.codes)
    pairs = _pairs_within_units(column, groups, rows)
    within = _Similarity.measure(rows, pairs, column)
    threshold = max(_SLIGHTLY_SIMILAR, significant_similarity(pairs))
    if within.largest() < threshold:
        return None

    if column.is_category:
        excess, is_id = within, True
    else:
        evidence = _screen_numbers(column, rows, pairs)
        if evidence is None:
            return None
        excess, is_id, compared_pairs = evidence
        threshold = max(threshold, significant_similarity(compared_pairs))
    if excess.largest() < threshold or not can_be_held_out(groups, rows):
        return None

    shows_in_most_inputs = excess.inputs.mean() >= _SLIGHTLY_SIMILAR
    shows_in_one_input = excess.inputs.max() >= max(_CLEARLY_SIMILAR, threshold)
    shows_in_inputs = shows_in_most_inputs or shows_in_one_input
    return _Candidate(column, groups, is_id, excess.label, excess.inputs.mean(), shows_in_inputs)


def _screen_numbers(
    column: SearchColumn, rows: Rows, pairs_within: Pairs
) -> tuple[_Similarity, bool, Pairs] | None:
    """Tell the numbers of units from a measurement, whose next value's rows are similar too.

    Returns:
        None for a measurement. Otherwise, how much more similar the rows of one value are than
        those of neighbouring values, whether the numbers are ids, and the pairs that show this.
    """
    if not _has_enough_numbers(column):
        return None
    pairs_between = next_value_pairs(column.codes)
    # Both kinds of pairs must weigh the values alike, and a common value has few partners.
    pairs = select_pairs(pairs_within, np.isin(pairs_within[0], pairs_between[0]))
    within = _Similarity.measure(rows, pairs, column)
    between = _Similarity.measure(rows, pairs_between, column).clipped(0, 1 - _SLIGHTLY_SIMILAR)
    is_id = _are_ids(column, within, between)
    if not (is_id or _is_fixed_for_each_unit(within, between)):
        return None
    return within.rescaled_above(between), is_id, pairs


def _is_distributed_like_units(column: SearchColumn) -> bool:
    """Return whether some of a column's values repeat, while ties are still rare."""
    if not column.may_be_id_or_time or column.dates or column.is_gap.mean() > _MAX_GAP_SHARE:
        return False
    if column.n_distinct > (1 - _MIN_REPEATED_SHARE) * len(column.codes):
        return False
    counts = np.bincount(column.codes[~column.is_gap])
    # One large unit among many does not count, unless it is a floor, as the zeros of an amount are.
    commonest_is_floor = not column.is_category and counts.argmax() == 0
    if len(counts) > _MIN_NUMERIC_UNITS and not commonest_is_floor:
        counts = np.delete(counts, counts.argmax())
    return bool(np.square(counts).sum() <= _MAX_TIE_PROBABILITY * counts.sum() ** 2)


def _pairs_within_units(column: SearchColumn, groups: np.ndarray, rows: Rows) -> Pairs:
    """Pair rows of one value, but leave out exact copies, which agree in every input column.

    Copies speak for a column only if it may be an id, and has no other repeats.
    """
    pairs = tied_pairs(groups)
    if not column.is_input:
        return pairs
    first, second = pairs
    differ = rows.first_copies[first] != rows.first_copies[second]
    may_be_id = column.is_category or column.is_integer
    if may_be_id and not differ.any():
        return pairs
    return select_pairs(pairs, differ)


def _has_enough_numbers(column: SearchColumn) -> bool:
    """Return whether a numeric column has more values than a scale would, or fills them evenly."""
    is_even = column.counts.max() <= _MAX_EVEN_SIZE_RATIO * column.counts.min()
    return (column.is_integer and is_even) or column.n_distinct >= _MIN_NUMERIC_UNITS


def _are_ids(column: SearchColumn, within: _Similarity, between: _Similarity) -> bool:
    """Return whether a column's numbers are ids, which say nothing of the next number's rows."""
    if not column.is_integer:
        return False
    if between.inputs.mean() >= _SLIGHTLY_SIMILAR + within.inputs.mean() / 3:
        return False  # over a third of the similarity carries on to the next number
    if column.is_sorted:  # ids may be given out class by class
        return True
    # This is two standard errors, where each value counts as one observation.
    by_chance = min(2 / np.sqrt(column.n_distinct), _NEARLY_EQUAL)
    return between.label < max(by_chance, _SLIGHTLY_SIMILAR) and not _has_smooth_counts(column)


def _is_fixed_for_each_unit(within: _Similarity, between: _Similarity) -> bool:
    """Return whether a measurement is the unit's own, as a height is, and so stands for an id."""
    fixes_most_inputs = within.rescaled_above(between).inputs.mean() >= _CLEARLY_SIMILAR
    fixes_one_input = (within.inputs - between.inputs).max() >= _FIXED_WITHIN_UNIT
    return bool(fixes_most_inputs or fixes_one_input)


def _has_smooth_counts(column: SearchColumn) -> bool:
    """Return whether common values lie beside common ones, as in a measurement's histogram."""
    if column.counts.min() == column.counts.max():
        return False
    centred = np.log(column.counts) - np.log(column.counts).mean()
    return bool(centred[1:] @ centred[:-1] > _SMOOTH_COUNT_CORRELATION * (centred @ centred))


def _may_shift_labels(candidate: _Candidate, rows: Rows) -> bool:
    """Return whether the units' own levels could lower the forest's error enough to count.

    They lower the Brier score by at most the labels' similarity. For a target, a tiny share of its
    variance counts if the inputs explain the rest.
    """
    return not rows.label.is_category or candidate.label_excess >= MIN_BRIER_GAIN


def _confirm(candidate: _Candidate, rows: Rows) -> Units | None:
    """Have the forest show whether the units matter, and decide whether later ones will be new."""
    column = candidate.column
    has_many_ids = candidate.is_id and column.n_distinct >= _MANY_UNITS
    if not (has_many_ids or candidate.shows_in_inputs):
        return None
    has_few_rows_each = np.median(column.counts) <= _FEW_ROWS_PER_UNIT
    if not (has_few_rows_each or candidate.shows_in_inputs or _may_shift_labels(candidate, rows)):
        return None  # it is a plain category, as most tables have, and the forest is slow to import

    inputs = rows.inputs_without(column) if candidate.is_id else rows.inputs
    probe = probe_units(rows, candidate.groups, inputs)
    has_one_class_each = rows.label.is_category and candidate.label_excess >= _SAME_CLASS
    if has_many_ids and (has_one_class_each or has_few_rows_each):
        # Such values could not be learned as a category, or there would be nothing left to predict.
        # Nearly equal inputs mislead the OOD flag, even if they flatter no prediction.
        has_equal_inputs = candidate.input_excess >= _NEARLY_EQUAL and len(inputs) > 1
        are_new = probe.unit_matters or has_equal_inputs
    else:
        are_new = candidate.shows_in_inputs and probe.inputs_reveal_unit
    if are_new or (has_many_ids and column.is_input and probe.unit_matters):
        return Units(column, candidate.groups, candidate.is_id, are_new, probe)
    return None
