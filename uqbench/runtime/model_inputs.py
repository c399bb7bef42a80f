"""New inputs as a model takes them, with where each came from and what was wrong with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from uqbench.runtime.layout import Layout
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.table import Table
from uqbench.runtime.text_embedding import attach_text_column
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

if TYPE_CHECKING:
    from pandas import Index

_CHECK_SCALE = "Check the scale of its values."


@dataclass(frozen=True)
class Inputs:
    """The rows, arrays or images to predict on, once a `Reader` has read them."""

    values: np.ndarray  # as a `Split` holds them
    names: Sequence[object] | np.ndarray  # each one's row number, file name or index
    notes: list[Notice | str] = field(default_factory=list)
    # Why an input could not be read, by its position. Its values then mean nothing.
    faults: Mapping[int, str] = field(default_factory=dict)
    sheet: Sheet | None = None  # if they came from a table
    index: "Index | None" = None  # if they came from a DataFrame
    has_outlier: np.ndarray | None = None  # [N] whether a row has an outlier like training's
    raw: Table | None = None  # the columns that `values` encode, if training read a table
    files: np.ndarray | None = None  # [N] each image's path, if a folder or a table listed them

    @classmethod
    def from_table(cls, layout: Layout, sheet: Sheet, keeps_outliers: bool = True) -> "Inputs":
        """Read a sheet by the names of its columns, as the training table was read."""
        encoded = layout.read(sheet, keeps_outliers)
        arranged = layout.with_training_names(sheet)
        values = attach_text_column(layout, arranged, encoded.inputs)
        inputs = cls.from_sheet(sheet, values, encoded.has_outlier, encoded.notes)
        return replace(inputs, raw=Table.of(layout, arranged, encoded.numbers))

    @classmethod
    def from_sheet(
        cls,
        sheet: Sheet,
        values: np.ndarray,
        has_outlier: np.ndarray | None,
        notes: Sequence[Notice | str],
    ) -> "Inputs":
        """Join the values that were read from a sheet with its row numbers, notes and faults."""
        faults = {}
        if sheet.faults:
            positions = np.flatnonzero(np.isin(sheet.rows, list(sheet.faults))).tolist()
            faults = {position: sheet.faults[sheet.rows[position]] for position in positions}
        return cls(
            values,
            sheet.rows,
            [*sheet.notes, *notes],
            faults,
            sheet,
            has_outlier=has_outlier,
        )

    def column(self, name: str) -> np.ndarray:
        """Return a column of the table that the inputs came from, as it was given."""
        if self.sheet is None:
            raise UserError(f"These inputs are no table, so they have no column {name} to keep.")
        return self.sheet.columns[self.sheet.find(name, "is to be kept")]

    def errors(self, outputs: Mapping[str, np.ndarray], marks_bad_rows: bool) -> np.ndarray:
        """Return why each input has no answer, or an empty text for one that has.

        An input on which the model's `outputs` overflowed is refused, unless bad rows are marked.
        """
        if "mean" in outputs:
            overflows = ~np.isfinite(outputs["mean"] + outputs["score_spread"])
        else:
            overflows = np.isnan(outputs["log_probs"]).any(axis=1)
        scores = [array for name, array in outputs.items() if name.startswith("score_")]
        overflows |= np.isnan(scores).any(axis=0)
        if overflows.any() and not marks_bad_rows:
            first = self.names[int(overflows.argmax())]
            raise UserError(f"The model overflows on input {first}. {_CHECK_SCALE}")
        errors = np.full(len(overflows), "", object)
        errors[overflows] = f"The model overflows on it. {_CHECK_SCALE}"
        errors[list(self.faults)] = list(self.faults.values())
        return errors


def prediction_columns(
    names: np.ndarray,
    kept: Mapping[str, np.ndarray],
    answers: Mapping[str, np.ndarray],
    errors: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """Return the columns of a file of predictions: `input`, the kept ones, the answers, `error`."""
    results = dict(answers)
    if errors is not None:
        results["error"] = errors
    columns = {"input": names}
    for name, values in kept.items():
        is_taken = name == "input" or name in results
        columns[f"input_{name}" if is_taken else name] = values
    return columns | results
