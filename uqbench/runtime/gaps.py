"""How much an answer rests on a cell that is empty, where training had no gaps to learn from.

The model reads such a gap as the column's median, and is as sure as if that were true. So it is
asked again, with values from all over the column's training distribution in the gap's place. If its
answer moves, it cannot judge the row. The column's dependence on the others is ignored.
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
from uqbench.runtime.given import Inputs
from uqbench.runtime.layout import Layout
from uqbench.runtime.reasons import Usual
from uqbench.runtime.rules import Arrays
from uqbench.runtime.sheet import Sheet

Ask = Callable[[Sheet], Arrays]  # the model's outputs on further rows of a table
_TRIALS = 8
_RARE_GAPS = 0.01  # the most that training's gaps may add up to, as a share of rows, and be new
_MOVED_PROBABILITY = 0.05  # on average over the trials, in total variation
_MOVED_SPREADS = 0.5  # of a forecast's mean; an interval for 90% would then cover 86%
_ROWS_AT_ONCE = 2048


class NewGaps(NamedTuple):
    """The effect of new gaps on N rows."""

    matter: np.ndarray  # [N] whether the row's answer rests on them
    added_loss: np.ndarray  # [N] the chance of an error, or the squared error, that they add
    by_column: dict[str, np.ndarray]  # [N] for each column with a new gap: where it has one


def new_gaps(
    read: Inputs, outputs: Arrays, layout: Layout, usual: Usual | None, ask: Ask
) -> NewGaps | None:
    """Return the effect of these inputs' new gaps on the outputs, or None if they have none."""
    assert read.sheet is not None
    assert read.raw is not None
    sheet, numbers = layout.arranged(read.sheet), read.raw.numbers
    gaps, trials = {}, {}
    for place, column in _columns_without_gaps(layout, usual):
        if (is_gap := np.isnan(numbers[column.name])).any():
            gaps[column.name] = is_gap
            trials[column.name] = _trial_numbers(
                column, place, usual.ranges[place] if usual else None
            )
    if (dates := layout.dates) and dates.cycles:  # without a calendar, a gap is the latest time
        cells = Cells(sheet, sheet.find(dates.name, "the model needs"), layout.missing)
        if (is_gap := cells.categories(keep_case=True)[0] == 0).any():
            times = (Random(trial).uniform(dates.first, dates.last) for trial in range(_TRIALS))
            gaps[dates.name] = is_gap
            trials[dates.name] = np.array(list(map(dates.text, times)), object)
    pooled = _pooled_gaps(read, sheet, layout)
    if not (gaps or pooled):
        return None

    has_gap, is_pooled = (_in_any(masks, read) for masks in (gaps, pooled))
    if layout.predicted and not layout.predicted.is_computed:  # there is no model to ask again
        return NewGaps(has_gap | is_pooled, np.zeros(len(has_gap)), gaps | pooled)
    movement, added_loss = np.zeros((2, len(has_gap)))
    with_gaps = np.flatnonzero(has_gap)
    for start in range(0, len(with_gaps), _ROWS_AT_ONCE):
        rows = with_gaps[start : start + _ROWS_AT_ONCE]
        repeated = np.tile(rows, _TRIALS)  # trial after trial
        filled = {}
        for name, is_gap in gaps.items():
            given = numbers.get(name, read.raw.cells[name])[repeated]
            filled[name] = np.where(is_gap[repeated], trials[name].repeat(len(rows)), given)
        tried = ask(_with_columns(sheet.take(repeated), filled, layout))
        movement[rows], added_loss[rows] = _effect(outputs, rows, tried)
    # A trial that the model rejects gives NaN, which counts as a large effect.
    return NewGaps(~(movement <= 1) | is_pooled, np.nan_to_num(added_loss), gaps | pooled)


def _pooled_gaps(read: Inputs, sheet: Sheet, layout: Layout) -> dict[str, np.ndarray]:
    """Find the gaps that pass for a rare category, where another column would show a new one.

    They always matter, since a shipped model has no names of categories to try in their place.
    """
    inputs, pooled = read.values["columns"] if layout.text else read.values, {}
    for column, (_, end) in zip(layout.columns, layout.spans, strict=True):
        if isinstance(column, Categories) and column.pools_rare and inputs[:, end - 1].any():
            cells = Cells(sheet, sheet.find(column.name, "the model needs"), layout.missing)
            is_gap = (cells.categories(keep_case=True)[0] == 0) & (inputs[:, end - 1] > 0)
            if is_gap.any():
                pooled[column.name] = is_gap
    return pooled


def _in_any(masks: Arrays, read: Inputs) -> np.ndarray:
    """Mark the readable rows that any of the columns marks."""
    is_marked = np.any([np.zeros(len(read.values), bool), *masks.values()], axis=0)
    is_marked[list(read.faults)] = False
    return is_marked


def _columns_without_gaps(layout: Layout, usual: Usual | None) -> list[tuple[int, Numbers]]:
    """Return the columns of numbers in which training had no gaps, or too few to learn from."""
    columns = [
        (place, column)
        for place, column in enumerate(layout.columns)
        if isinstance(column, Numbers)
    ]
    with_gaps = sum(column.marks_gaps for _, column in columns)
    return [
        (place, column)
        for place, column in columns
        if not column.marks_gaps or (usual and with_gaps * usual.shares[place][0] <= _RARE_GAPS)
    ]


def _trial_numbers(column: Numbers, place: int, ends: Sequence[float] | None) -> np.ndarray:
    values = column.mean + column.deviation * np.array(_normal_quantiles(place))
    if not ends:
        return values
    is_whole = all(value == round(value) for value in (*ends, column.fill))
    return (values.round() if is_whole else values).clip(*ends)


@cache
def _normal_quantiles(place: int) -> list[float]:
    """Each column has its own order of them, or the gaps of two columns could cancel out."""
    quantiles = [NormalDist().inv_cdf((trial + 0.5) / _TRIALS) for trial in range(_TRIALS)]
    random = Random(place)  # whose `random` gives the same numbers in every version of Python
    return sorted(quantiles, key=lambda _: random.random())


def _with_columns(sheet: Sheet, replaced: Arrays, layout: Layout) -> Sheet:
    """Return the columns that the model is given, and not those that a wrapped model has added."""
    added = layout.predicted.names if layout.predicted else ()
    by_place = {sheet.find(name, "the model needs"): values for name, values in replaced.items()}
    places = [place for place, name in enumerate(sheet.names) if name not in added]
    return replace(
        sheet,
        names=[sheet.names[place] for place in places],
        columns=[by_place.get(place, sheet.columns[place]) for place in places],
        rows=np.arange(len(sheet)),
        faults={},
        notes=[],
    )


def _effect(outputs: Arrays, rows: np.ndarray, tried: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each row's answer moved, which matters from 1 on, and the loss it adds."""
    if "mean" in outputs:
        shifts = tried["mean"].reshape(_TRIALS, -1) - outputs["mean"][rows]
        squares = np.square(shifts).mean(axis=0)
        return np.sqrt(squares) / (_MOVED_SPREADS * outputs["score_spread"][rows]), squares
    probs = np.exp(outputs["log_probs"][rows])
    changes = np.exp(tried["log_probs"]).reshape(_TRIALS, *probs.shape) - probs
    variation = abs(changes).sum(axis=2).mean(axis=0) / 2
    lost = -changes[:, np.arange(len(rows)), probs.argmax(axis=1)].mean(axis=0)
    return variation / _MOVED_PROBABILITY, lost
