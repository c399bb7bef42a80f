"""Why an input is flagged or deferred, in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from uqbench.runtime.cells import cell_text
from uqbench.runtime.columns import Categories, Numbers
from uqbench.runtime.given import Inputs
from uqbench.runtime.layout import Layout
from uqbench.runtime.raw import RawColumns
from uqbench.runtime.rules import Answers, Arrays
from uqbench.runtime.spelling import folded
from uqbench.system.wording import abridged, in_words

# Surprises are like deviations of a Gaussian. What training never had is at least _NEVER_SEEN.
_NEVER_SEEN, _UNUSUAL = 100.0, 2.5
_SLACK = 0.05  # of its range, by which a value may pass the training values and be ordinary
_MOST_NAMED = 3
_UNLIKE = "It is unlike the training examples."


@dataclass(frozen=True)
class Usual:
    """What a table's columns were like in training, in the order of its layout."""

    ranges: list[list[float] | None]  # of a number
    shares: list[list[float]]  # of each category and of the rest, or of a number's gaps
    # From the numbers' asinh, less its mean, to how far each is from what the others imply.
    centre: list[float] | None = None
    residuals: list[list[float]] | None = None

    def surprises(self, layout: Layout, inputs: np.ndarray, raw: RawColumns) -> np.ndarray:
        """Return how unusual each value is, as [N, columns]."""
        found, numbers = np.zeros((len(inputs), len(layout.columns))), layout.numbers
        values = np.arcsinh(inputs[:, [layout.spans[k][0] for k in numbers]].astype(float))
        if self.residuals:
            values = (values - self.centre) @ np.array(self.residuals)
        found[:, numbers] = abs(values).clip(max=_NEVER_SEEN / 2)
        for k, column in enumerate(layout.columns):
            block, shares = inputs[:, slice(*layout.spans[k])], np.array(self.shares[k])
            rarity = np.sqrt(-2 * np.log(shares.clip(1e-6, 1)))
            if isinstance(column, Categories):
                found[:, k] = np.where(block.any(1), rarity[block.argmax(1)], _NEVER_SEEN)
                continue
            low, high = self.ranges[k] or (-np.inf, np.inf)
            given = numbers_in(column, block, raw)
            beyond = np.maximum(low - given, given - high) / (high - low or column.deviation)
            found[:, k] = np.where(beyond > _SLACK, _NEVER_SEEN + beyond, found[:, k])
            found[np.isnan(given), k] = rarity[0] if column.marks_gaps else 0
        return found

    def remark(self, k: int, is_empty: bool, surprise: float) -> str:
        """On a value of the column at this place."""
        if surprise >= _NEVER_SEEN:
            ends = self.ranges[k]
            return (
                f"where training had {ends[0]:,.6g} to {ends[1]:,.6g}" if ends else "which is new"
            )
        if self.ranges[k] and not is_empty:
            return "which is unusual beside the other values"
        return "which is rare" if surprise >= _UNUSUAL else "which is not the usual value"


def numbers_in(column: Numbers, block: np.ndarray, raw: RawColumns) -> np.ndarray:
    """Return a column's values, with NaN for all that its `block` of inputs marks as a gap."""
    return np.where(block[:, 1:].any(axis=1), np.nan, raw.numbers[column.name])


def reasons_for(
    answers: Answers,
    read: Inputs,
    layout: Layout | None,
    usual: Usual | None,
    names: Sequence[str],
    gaps: Arrays,
) -> np.ndarray:
    """Return each row's reason, which is empty where no flag is set.

    `names` are those of the classes. `gaps` has, by column, the rows that rest on a new gap in it.
    """
    reasons = np.full(len(read.values), "", object)
    if answers.defer is not None:
        probs = np.exp(answers.outputs["log_probs"][answers.defer])
        reasons[answers.defer] = [
            f"The model is unsure: {names[first]} has {row[first]:.0%}, and {names[second]} "
            f"{row[second]:.0%}."
            for row, (first, second) in zip(probs, np.argsort(-probs)[:, :2].tolist(), strict=True)
        ]
    if answers.is_ood is not None and len(rows := np.flatnonzero(answers.is_ood)):
        reasons[rows] = _UNLIKE
        if layout and layout.columns and usual and read.raw:
            reasons[rows] = list(_unusual(read.raw.take(rows), read.values[rows], layout, usual))
        for row in np.flatnonzero(np.any(list(gaps.values()), axis=0)):
            empty = [name for name, is_gap in gaps.items() if is_gap[row]]
            others = "" if reasons[row].startswith(_UNLIKE[:-1]) else f" {reasons[row]}"
            reasons[row] = (
                f"{in_words(empty, _MOST_NAMED)} {'is' if len(empty) == 1 else 'are'} empty, which "
                f"is new and could change the answer.{others}"
            )
    return np.where(answers.errors == "", reasons, answers.errors)


def _unusual(raw: RawColumns, values: np.ndarray, layout: Layout, usual: Usual) -> Iterator[str]:
    values = values["columns"] if layout.text else values
    surprises = usual.surprises(layout, values, raw)
    largest = np.argsort(-surprises, axis=1, kind="stable")[:, :_MOST_NAMED].tolist()
    for row, found, columns in zip(range(len(values)), surprises, largest, strict=True):
        top = found[columns[0]]
        # One wild value makes its neighbours look odd, and a text may be the cause itself.
        least = (
            _NEVER_SEEN if top >= _NEVER_SEEN or layout.text else min(max(top / 2, _UNUSUAL), top)
        )
        by_remark: dict[str, list[str]] = {}
        for k in (k for k in columns if found[k] >= least):
            if isinstance(column := layout.columns[k], Numbers):  # a file's spelling does not show
                number = raw.numbers[column.name][row] + 0.0
                is_gap = np.isnan(number) or values[row, slice(*layout.spans[k])][1:].any()
                text = "" if is_gap else f"{number:,.6g}"
            else:
                text = abridged(folded(cell_text(raw.cells[column.name][row])), 40)
            named = f"{column.name} is {text or 'empty'}"
            by_remark.setdefault(usual.remark(k, not text, found[k]), []).append(named)
        clauses = [f"{in_words(values)}, {remark}" for remark, values in by_remark.items()]
        start = "" if top >= _NEVER_SEEN else f"{_UNLIKE[:-1]}: "
        yield f"{start}{'; '.join(clauses)}." if clauses else _UNLIKE
