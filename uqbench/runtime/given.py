"""Further inputs, once they are read, and the table of their answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from uqbench.runtime.layout import Layout
from uqbench.runtime.raw import RawColumns
from uqbench.runtime.rules import Arrays
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.texts import with_text_of
from uqbench.system.errors import UserError

_OVERFLOW = "Check the scale of its values."


@dataclass(frozen=True)
class Inputs:
    values: np.ndarray  # as a `Split` holds them
    names: Sequence[Any] | np.ndarray  # each one's row number, file name or index
    notes: list[str] = field(default_factory=list)
    faults: Mapping[int, str] = field(default_factory=dict)  # by place; their values mean nothing
    sheet: Sheet | None = None  # if they came from a table
    index: Any = None  # if they came from a DataFrame
    is_stray: np.ndarray | None = None  # see `Layout.read`
    raw: RawColumns | None = None  # the columns that `values` encode, if training read a table

    @classmethod
    def of_table(cls, layout: Layout, sheet: Sheet, keeps_strays: bool = True) -> "Inputs":
        """Read a sheet by the names of its columns, as the training table was read."""
        encoded = layout.read(sheet, keeps_strays)
        arranged = layout.arranged(sheet)
        values = with_text_of(layout, arranged, encoded.inputs)
        inputs = cls.of_sheet(sheet, values, encoded.is_stray, encoded.notes)
        return replace(inputs, raw=RawColumns.of(layout, arranged, encoded.numbers))

    @classmethod
    def of_sheet(
        cls, sheet: Sheet, values: np.ndarray, is_stray: np.ndarray | None, notes: list[str]
    ) -> "Inputs":
        known = sheet.faults or {}
        places = np.flatnonzero(np.isin(sheet.rows, list(known))).tolist() if known else []
        faults = {place: known[sheet.rows[place]] for place in places}
        return cls(values, sheet.rows, sheet.notes + notes, faults, sheet, is_stray=is_stray)

    def column(self, name: str) -> np.ndarray:
        """Of their table, as it was given."""
        if self.sheet is None:
            raise UserError(f"These inputs are no table, so they have no column {name} to keep.")
        return self.sheet.columns[self.sheet.find(name, "is to be kept")]

    def errors(self, outputs: Arrays, marks: bool) -> np.ndarray:
        """Why each input has no answer, or an empty text. Unless it `marks`, that is refused."""
        if "mean" in outputs:
            failed = ~np.isfinite(outputs["mean"] + outputs["score_spread"])
        else:
            failed = np.isnan(outputs["log_probs"]).any(axis=1)
        failed |= np.isnan([array for n, array in outputs.items() if n.startswith("score_")]).any(0)
        if failed.any() and not marks:
            first = self.names[int(failed.argmax())]
            raise UserError(f"The model overflows on input {first}. {_OVERFLOW}")
        errors = np.full(len(failed), "", object)
        errors[failed] = f"The model overflows on it. {_OVERFLOW}"
        errors[list(self.faults)] = list(self.faults.values())
        return errors


def table_of(
    names: np.ndarray, kept: Arrays, answers: Arrays, errors: np.ndarray | None
) -> dict[str, np.ndarray]:
    """The columns of a file of predictions."""
    results = {**answers, **({} if errors is None else {"error": errors})}
    kept = {f"input_{n}" if n in ("input", *results) else n: values for n, values in kept.items()}
    return {"input": names, **kept, **results}
