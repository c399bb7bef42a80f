"""How much an answer rests on an empty cell, where training had no gaps to learn from.

The model reads such a gap as the column's median, and is as sure as if that were true. So, as in
multiple imputation, it is asked again with values from all over the column's training distribution.
If its answer moves, it cannot judge the row. The column's dependence on the others is ignored.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from random import Random
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from uqbench.runtime.cells import Cells
from uqbench.runtime.columns import Categories, Numbers
from uqbench.runtime.date_features import Dates
from uqbench.runtime.layout import Layout
from uqbench.runtime.model_inputs import Inputs
from uqbench.runtime.reasons import ColumnProfile
from uqbench.runtime.rules import Arrays
from uqbench.runtime.sheet import Sheet

PredictSheet = Callable[[Sheet], Arrays]  # gives the model's outputs on further rows of a table

_N_IMPUTATIONS = 8
# A column's gaps taught the model nothing if their share of the training rows, times the number of
# columns with gaps, is at most this. The product bounds how many ordinary rows get flagged.
_RARE_GAPS = 0.01
# An answer has moved if its probabilities change by this much, in mean total variation.
_MOVED_PROBABILITY = 0.05
# A forecast has moved if its mean shifts by so many spreads. A 90% interval then covers 86%.
_MOVED_SPREADS = 0.5
_ROWS_AT_ONCE = 2048


class NewGaps(NamedTuple):
    """The effect of new gaps on N rows."""

    is_decisive: np.ndarray  # [N] whether the row's answer rests on them
    added_loss: np.ndarray  # [N] the chance of an error, or the squared error, that they add
    by_column: dict[str, np.ndarray]  # [N] for each column with a new gap: where it has one


class _Imputation(NamedTuple):
    """A column with new gaps, and the values to try in them."""

    values: np.ndarray  # [N]
    is_gap: np.ndarray  # [N]
    substitutes: np.ndarray  # one for each imputation

    def filled(self, rows: np.ndarray) -> np.ndarray:
        """Return these rows' values with the first substitute, then with the second, and so on."""
        repeated = np.tile(rows, _N_IMPUTATIONS)
        substitutes = self.substitutes.repeat(len(rows))
        return np.where(self.is_gap[repeated], substitutes, self.values[repeated])


def measure_new_gaps(
    inputs: Inputs,
    outputs: Arrays,
    layout: Layout,
    profile: ColumnProfile | None,
    predict_sheet: PredictSheet,
) -> NewGaps | None:
    """Return the effect of these inputs' new gaps on the outputs, or None if they have none."""
    assert inputs.sheet is not None
    sheet = layout.with_training_names(inputs.sheet)
    imputations = _plan_imputations(inputs, sheet, layout, profile)
    pooled_gaps = _find_pooled_gaps(inputs, sheet, layout)
    if not (imputations or pooled_gaps):
        return None

    gaps = {name: imputation.is_gap for name, imputation in imputations.items()}
    has_gap, has_pooled_gap = _in_any_column(gaps, inputs), _in_any_column(pooled_gaps, inputs)
    movement, added_loss = np.zeros(len(has_gap)), np.zeros(len(has_gap))
    if layout.predicted and not layout.predicted.is_computed:  # there is no model to ask again
        return NewGaps(has_gap | has_pooled_gap, added_loss, gaps | pooled_gaps)
    rows_with_gaps = np.flatnonzero(has_gap)
    for start in range(0, len(rows_with_gaps), _ROWS_AT_ONCE):
        rows = rows_with_gaps[start : start + _ROWS_AT_ONCE]
        imputed_outputs = predict_sheet(_imputed_sheet(sheet, rows, imputations, layout))
        movement[rows], added_loss[rows] = _movement_and_loss(outputs, rows, imputed_outputs)
    has_moved = (movement > 1) | np.isnan(movement)  # it is NaN if the model rejects a substitute
    return NewGaps(has_moved | has_pooled_gap, np.nan_to_num(added_loss), gaps | pooled_gaps)


def _plan_imputations(
    inputs: Inputs, sheet: Sheet, layout: Layout, profile: ColumnProfile | None
) -> dict[str, _Imputation]:
    """Return an imputation for each column of numbers or dates that has a new gap."""
    assert inputs.raw is not None
    imputations = {}
    for index, column in _columns_without_gaps(layout, profile).items():
        values = inputs.raw.numbers[column.name]
        is_gap = np.isnan(values)
        if is_gap.any():
            training_range = profile.ranges[index] if profile else None
            substitutes = _substitute_numbers(column, index, training_range)
            imputations[column.name] = _Imputation(values, is_gap, substitutes)
    dates = layout.dates
    if dates and dates.cycles:  # without a calendar, a gap is simply the latest time
        is_gap = _is_empty(sheet, dates.name, layout)
        if is_gap.any():
            cells = inputs.raw.cells[dates.name]
            imputations[dates.name] = _Imputation(cells, is_gap, _substitute_dates(dates))
    return imputations


def _columns_without_gaps(layout: Layout, profile: ColumnProfile | None) -> dict[int, Numbers]:
    """Return, by index, the numeric columns that had no gaps in training, or too few to learn."""
    numeric = {
        index: column for index, column in enumerate(layout.columns) if isinstance(column, Numbers)
    }
    n_with_gaps = sum(column.marks_gaps for column in numeric.values())

    def had_hardly_any(index: int) -> bool:
        if profile is None:
            return False
        (share_of_gaps,) = profile.shares[index]
        return n_with_gaps * share_of_gaps <= _RARE_GAPS

    return {
        index: column
        for index, column in numeric.items()
        if not column.marks_gaps or had_hardly_any(index)
    }


def _find_pooled_gaps(inputs: Inputs, sheet: Sheet, layout: Layout) -> dict[str, np.ndarray]:
    """Mark, by column, the gaps that training never had but that pass for a rare category.

    They always matter, since a shipped model has no names of categories to try in their place.
    """
    encoded = inputs.values["columns"] if layout.text else inputs.values
    pooled_gaps = {}
    for column, (_, end) in zip(layout.columns, layout.spans, strict=True):
        if isinstance(column, Categories) and column.pools_rare and encoded[:, end - 1].any():
            is_pooled = encoded[:, end - 1] > 0
            is_gap = is_pooled & _is_empty(sheet, column.name, layout)
            if is_gap.any():
                pooled_gaps[column.name] = is_gap
    return pooled_gaps


def _is_empty(sheet: Sheet, name: str, layout: Layout) -> np.ndarray:
    cells = Cells(sheet, sheet.find(name, "the model needs"), layout.missing)
    codes, _ = cells.categories(keep_case=True)
    return codes == 0  # the empty text sorts first


def _in_any_column(gaps: Arrays, inputs: Inputs) -> np.ndarray:
    """Mark the readable rows that have a gap in any of these columns."""
    has_gap = np.zeros(len(inputs.values), bool)
    for is_gap in gaps.values():
        has_gap |= is_gap
    has_gap[list(inputs.faults)] = False
    return has_gap


def _substitute_numbers(
    column: Numbers, index: int, training_range: Sequence[float] | None
) -> np.ndarray:
    """Return quantiles of a Gaussian like the column, as values that the column could have had."""
    values = column.mean + column.deviation * np.array(_shuffled_normal_quantiles(index))
    if not training_range:
        return values
    if all(value == round(value) for value in (*training_range, column.fill)):
        values = values.round()
    return values.clip(*training_range)


@cache
def _shuffled_normal_quantiles(seed: int) -> list[float]:
    """Return the quantiles in an order for one column, so that two gaps do not cancel out."""
    levels = [(step + 0.5) / _N_IMPUTATIONS for step in range(_N_IMPUTATIONS)]
    generator = Random(seed)  # whose `random`, unlike `shuffle`, is the same in every Python
    return sorted(map(NormalDist().inv_cdf, levels), key=lambda _: generator.random())


def _substitute_dates(dates: Dates) -> np.ndarray:
    times = [Random(seed).uniform(dates.first, dates.last) for seed in range(_N_IMPUTATIONS)]
    return np.array(list(map(dates.text, times)), object)


def _imputed_sheet(
    sheet: Sheet, rows: np.ndarray, imputations: dict[str, _Imputation], layout: Layout
) -> Sheet:
    """Return the rows once for each imputation, without the columns that a wrapped model added."""
    sheet = sheet.take(np.tile(rows, _N_IMPUTATIONS))
    columns = list(sheet.columns)
    for name, imputation in imputations.items():
        columns[sheet.find(name, "the model needs")] = imputation.filled(rows)
    added = layout.predicted.names if layout.predicted else ()
    kept = [position for position, name in enumerate(sheet.names) if name not in added]
    return replace(
        sheet,
        names=[sheet.names[position] for position in kept],
        columns=[columns[position] for position in kept],
        rows=np.arange(len(sheet)),
        faults={},
        notes=[],
    )


def _movement_and_loss(
    outputs: Arrays, rows: np.ndarray, imputed: Arrays
) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each row's answer moved, which matters above 1, and the loss that it adds."""
    if "mean" in outputs:
        shifts = imputed["mean"].reshape(_N_IMPUTATIONS, -1) - outputs["mean"][rows]
        mean_square = np.square(shifts).mean(axis=0)
        return np.sqrt(mean_square) / (_MOVED_SPREADS * outputs["score_spread"][rows]), mean_square
    probs = np.exp(outputs["log_probs"][rows])  # [R, C]
    changes = np.exp(imputed["log_probs"]).reshape(_N_IMPUTATIONS, *probs.shape) - probs
    total_variation = abs(changes).sum(axis=2).mean(axis=0) / 2
    lost_probability = -changes[:, np.arange(len(rows)), probs.argmax(axis=1)].mean(axis=0)
    return total_variation / _MOVED_PROBABILITY, lost_probability
