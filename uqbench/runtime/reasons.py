"""Why an input is flagged or deferred, in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from uqbench.runtime.cells import cell_text
from uqbench.runtime.columns import Categories
from uqbench.runtime.given import Inputs
from uqbench.runtime.layout import Layout
from uqbench.runtime.rules import Answers
from uqbench.runtime.sheet import Sheet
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

    def surprises(self, layout: Layout, inputs: np.ndarray) -> np.ndarray:
        """[N, columns]"""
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
            raw = block[:, 0].astype(float) * column.deviation + column.mean
            beyond = np.maximum(low - raw, raw - high) / (high - low or column.deviation)
            found[:, k] = np.where(beyond > _SLACK, _NEVER_SEEN + beyond, found[:, k])
            found[block[:, 1:].any(1), k] = rarity[0]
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


def reasons_for(
    answers: Answers, read: Inputs, layout: Layout | None, usual: Usual | None, names: Sequence[str]
) -> np.ndarray:
    """[N], and empty where no flag is set. `names` are those of the classes."""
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
        if layout and layout.columns and usual and read.sheet:
            sheet = layout.arranged(read.sheet).take(rows)
            reasons[rows] = list(_unusual(sheet, read.values[rows], layout, usual))
    return np.where(answers.errors == "", reasons, answers.errors)


def _unusual(sheet: Sheet, values: np.ndarray, layout: Layout, usual: Usual) -> Iterator[str]:
    cells = [sheet.columns[sheet.find(column.name, "the model needs")] for column in layout.columns]
    values = values["columns"] if layout.text else values
    surprises, decoded = usual.surprises(layout, values), [v for _, v, _ in layout.decoded(values)]
    largest = np.argsort(-surprises, axis=1, kind="stable")[:, :_MOST_NAMED].tolist()
    for row, found, columns in zip(range(len(sheet)), surprises, largest, strict=True):
        top = found[columns[0]]
        # One wild value makes its neighbours look odd, and a text may be the cause itself.
        least = (
            _NEVER_SEEN if top >= _NEVER_SEEN or layout.text else min(max(top / 2, _UNUSUAL), top)
        )
        by_remark: dict[str, list[str]] = {}
        for k in (k for k in columns if found[k] >= least):
            value = decoded[k][row]  # so that a file's spelling does not show
            text = "" if np.isnan(value) else f"{value:,.6g}"
            text = text if k in layout.numbers else abridged(folded(cell_text(cells[k][row])), 40)
            named = f"{layout.columns[k].name} is {text or 'empty'}"
            by_remark.setdefault(usual.remark(k, not text, found[k]), []).append(named)
        clauses = [f"{in_words(values)}, {remark}" for remark, values in by_remark.items()]
        start = "" if top >= _NEVER_SEEN else f"{_UNLIKE[:-1]}: "
        yield f"{start}{'; '.join(clauses)}." if clauses else _UNLIKE
