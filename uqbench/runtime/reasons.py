"""Say in plain words why an input is flagged or deferred.

The reason for a flagged row of a table names its most surprising values. A value's surprise is on
the scale of a z-score: a number's distance from what the other numbers imply, or for a category
with the share p, sqrt(-2 log p). What training never had gets at least `_NEVER_SEEN`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uqbench.runtime.cells import cell_text
from uqbench.runtime.columns import Categories, Numbers
from uqbench.runtime.far_values import is_far
from uqbench.runtime.layout import Layout
from uqbench.runtime.model_inputs import Inputs
from uqbench.runtime.mondrian import unique_rows
from uqbench.runtime.rules import Answers, Arrays
from uqbench.runtime.spelling import folded
from uqbench.runtime.table import Table
from uqbench.system.wording import abridged, in_words

_NEVER_SEEN = 100.0
_UNUSUAL = 2.5
_RANGE_MARGIN = 0.05  # the share of the training range by which an ordinary value may pass it
_MAX_NAMED = 3
_UNLIKE = "It is unlike the training examples"


@dataclass(frozen=True)
class ColumnProfile:
    """What a table's columns were like in training, in the order of its layout."""

    ranges: list[list[float] | None]  # a numeric column's least and greatest value
    shares: list[list[float]]  # of each category and of the rest, or of a numeric column's gaps
    # `residuals` is a matrix: for the scaled numbers x, (asinh(x) - centre) @ residuals gives each
    # one's z-score, given the others. Both are None in a model that stored no correlations.
    centre: list[float] | None = None
    residuals: list[list[float]] | None = None

    def surprises(self, layout: Layout, encoded: np.ndarray, numbers: Arrays) -> np.ndarray:
        """Return how surprising each value is, as [N, columns].

        `encoded` [N, D] is what the layout gives, and `numbers` has the numeric columns unscaled.
        """
        starts = [layout.spans[index][0] for index in layout.numeric_indices]
        z_scores = np.arcsinh(encoded[:, starts].astype(float))
        if self.residuals:
            z_scores = (z_scores - self.centre) @ np.array(self.residuals)
        surprises = np.zeros((len(encoded), len(layout.columns)))
        surprises[:, layout.numeric_indices] = abs(z_scores).clip(max=_NEVER_SEEN / 2)

        for index, (column, block) in enumerate(layout.blocks(encoded)):
            rarities = np.sqrt(-2 * np.log(np.clip(self.shares[index], 1e-6, 1)))
            if isinstance(column, Categories):
                is_known = block.any(axis=1)
                surprises[:, index] = np.where(is_known, rarities[block.argmax(1)], _NEVER_SEEN)
                continue
            values = numbers[column.name]
            if training_range := self.ranges[index]:
                low, high = training_range
                scale = (high - low) or column.deviation
                is_outside = is_far(values, low, high, _RANGE_MARGIN, scale)
                excess = np.maximum(low - values, values - high) / scale
                surprises[is_outside, index] = _NEVER_SEEN + excess[is_outside]
            surprises[np.isnan(values), index] = rarities[0] if column.marks_gaps else 0
        return surprises

    def remark(self, index: int, is_empty: bool, surprise: float) -> str:
        """Return the clause that says what is odd about a value of the column at this index."""
        training_range = self.ranges[index]
        if surprise >= _NEVER_SEEN:
            if training_range:
                low, high = training_range
                return f"where training had {low:,.6g} to {high:,.6g}"
            return "which is new"
        if training_range and not is_empty:
            return "which is unusual beside the other values"
        return "which is rare" if surprise >= _UNUSUAL else "which is not the usual value"


def explain_flags(
    answers: Answers,
    inputs: Inputs,
    layout: Layout | None,
    profile: ColumnProfile | None,
    class_names: Sequence[str],
    decisive_gaps: Arrays,
) -> np.ndarray:
    """Return each row's reason [N], which is empty where no flag is set.

    A bad row's error goes before the OOD flag, and that before deferral. `decisive_gaps` has, by
    column, a mask of the rows whose answer rests on a new gap in it.
    """
    reasons = np.full(len(inputs.values), "", object)
    if answers.defer is not None and answers.defer.any():
        log_probs = answers.outputs["log_probs"][answers.defer]
        reasons[answers.defer] = _explain_deferrals(np.exp(log_probs), class_names)
    if answers.is_ood is not None and answers.is_ood.any():
        rows = np.flatnonzero(answers.is_ood)
        reasons[rows] = f"{_UNLIKE}."
        has_new_value = np.zeros(len(reasons), bool)
        if layout and layout.columns and profile and inputs.raw:
            reasons[rows], has_new_value[rows] = _explain_values(
                inputs.values[rows], inputs.raw.take(rows), layout, profile
            )
        for row in np.flatnonzero(np.any(list(decisive_gaps.values()), axis=0)):
            about_gaps = _explain_gaps([name for name, gaps in decisive_gaps.items() if gaps[row]])
            reasons[row] = f"{about_gaps} {reasons[row]}" if has_new_value[row] else about_gaps
    is_bad = answers.errors != ""
    reasons[is_bad] = answers.errors[is_bad]
    return reasons


def _explain_deferrals(probs: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Name the two likeliest classes of each row. Each distinct sentence is written only once."""
    likeliest = np.argsort(-probs)[:, :2]
    their_probs = np.take_along_axis(probs, likeliest, axis=1).astype(float)
    percents = np.rint(100 * np.nan_to_num(their_probs)).astype(int)  # a bad row has NaN
    distinct, inverse = unique_rows(np.column_stack([likeliest, percents]))
    sentences = [
        f"The model is unsure: {class_names[first]} has {p}%, and {class_names[second]} {q}%."
        for first, second, p, q in distinct.tolist()
    ]
    return np.array(sentences, object)[inverse]


def _explain_gaps(column_names: Sequence[str]) -> str:
    verb = "is" if len(column_names) == 1 else "are"
    listing = in_words(column_names, _MAX_NAMED)
    return f"{listing} {verb} empty, which is new and could change the answer."


def _explain_values(
    inputs: np.ndarray, table: Table, layout: Layout, profile: ColumnProfile
) -> tuple[list[str], np.ndarray]:
    """Name each row's most surprising values. Also return whether training never had those."""
    encoded = inputs["columns"] if layout.text else inputs
    numbers = {
        column.name: np.where(block[:, 1:].any(axis=1), np.nan, table.numbers[column.name])
        for column, block in layout.blocks(encoded)
        if isinstance(column, Numbers)  # the further inputs of its block mark a gap
    }
    surprises = profile.surprises(layout, encoded, numbers)
    top_columns = np.argsort(-surprises, axis=1, kind="stable")[:, :_MAX_NAMED]
    top_surprises = np.take_along_axis(surprises, top_columns, axis=1)
    largest = top_surprises[:, 0]
    has_new_value = largest >= _NEVER_SEEN
    # One wild value makes its neighbours look odd, and a text may be the cause itself. In both
    # cases only new values are named. Otherwise those near the largest surprise are.
    min_surprise = np.minimum(np.maximum(largest / 2, _UNUSUAL), largest)
    min_surprise[has_new_value] = _NEVER_SEEN
    if layout.text:
        min_surprise[:] = _NEVER_SEEN
    is_named = top_surprises >= min_surprise[:, None]

    # For each row, the values that are named, under the remark that they share.
    remarks: list[dict[str, list[str]]] = [{} for _ in range(len(encoded))]
    for rank in range(top_columns.shape[1]):
        for index in np.unique(top_columns[is_named[:, rank], rank]).tolist():
            rows = np.flatnonzero(is_named[:, rank] & (top_columns[:, rank] == index))
            name = layout.columns[index].name
            if name in numbers:
                texts = _number_texts(numbers[name][rows])
            else:
                texts = _category_texts(table.cells[name][rows])
            row_surprises = top_surprises[rows, rank].tolist()
            for row, text, surprise in zip(rows.tolist(), texts, row_surprises, strict=True):
                remark = profile.remark(index, not text, surprise)
                remarks[row].setdefault(remark, []).append(f"{name} is {text or 'empty'}")
    return list(map(_sentence, remarks, has_new_value.tolist())), has_new_value


def _number_texts(values: np.ndarray) -> list[str]:
    """Write numbers in one way, whatever their spelling in the file. A gap is an empty text."""
    values = values + 0.0  # which turns -0.0 into 0.0
    return ["" if math.isnan(value) else f"{value:,.6g}" for value in values.tolist()]


def _category_texts(cells: np.ndarray) -> list[str]:
    texts = [cell_text(cell) for cell in cells]
    shown = {text: abridged(folded(text), 40) for text in set(texts)}
    return [shown[text] for text in texts]


def _sentence(values_by_remark: dict[str, list[str]], has_new_value: bool) -> str:
    if not values_by_remark:
        return f"{_UNLIKE}."
    clauses = [f"{in_words(values)}, {remark}" for remark, values in values_by_remark.items()]
    start = "" if has_new_value else f"{_UNLIKE}: "
    return f"{start}{'; '.join(clauses)}."
