"""How a table's columns become a network's inputs, as plain data that a model is saved with."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from uqbench.runtime.cells import Cells, Coded, common_mark, numbers_among
from uqbench.runtime.columns import UNKNOWN, Categories, Numbers, Spellings
from uqbench.runtime.dates import Dates
from uqbench.runtime.predicted import Predicted
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import Mark
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed

_LARGEST_SCALED = 1e30
_FURTHER = {"dates": Dates, "predicted": Predicted}
_DIGITS = 5  # of a deviation; beyond them, float32 shows
_FEW_ROWS, _MOST_MET = 16, 1000


class Encoded(NamedTuple):
    inputs: np.ndarray  # [N, D] float32
    is_stray: np.ndarray  # [N] whether a value is as far out as those that training set aside
    notes: list[str]  # on what is new in the table
    numbers: dict[str, np.ndarray]  # each column of numbers by name, as float64 with NaN for a gap


@dataclass(frozen=True)
class Layout:
    """All that turns a table into inputs."""

    columns: list[Numbers | Categories]
    missing: list[str]
    keep_case: bool
    # How the training file was written, for a later file that leaves it in doubt.
    delimiter: str
    decimal: Mark | None
    encoding: str | None
    places: tuple[int, int] | None = None  # if it had no header: its width, and the label's place
    text: str | None = None  # a column that is passed on as it is
    salt: str = ""  # of the categories' hashes
    # Their inputs follow those of the columns.
    dates: Dates | None = None
    predicted: Predicted | None = None

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Layout":
        columns = [(Categories if "keys" in kept else Numbers)(**kept) for kept in saved["columns"]]
        further = {key: kind(**saved[key]) for key, kind in _FURTHER.items() if key in saved}
        return cls(**{**saved, "columns": columns, **further})

    def as_plain_data(self) -> dict[str, Any]:
        """Without the fields at their defaults, which keeps the fingerprints of stored runs."""
        further = {key: _set_fields(part) for key in _FURTHER if (part := getattr(self, key))}
        return _set_fields(self) | {"columns": list(map(_set_fields, self.columns))} | further

    def hashed(self, salt: str) -> "Layout":
        """It reads as this one does, but names no category."""
        columns = [
            replace(column, keys=[""] * len(column.keys), hashes=self._known[k].hashed(salt).places)
            if isinstance(column, Categories)
            else column
            for k, column in enumerate(self.columns)
        ]
        return replace(self, columns=columns, salt=salt)

    @property
    def names(self) -> list[str]:
        names = [column.name for column in self.columns]
        if dates := self.dates:
            names.insert(len(names) if dates.place is None else dates.place, dates.name)
        if self.predicted and not self.predicted.is_computed:
            names += self.predicted.names
        return list(filter(None, [self.text, *names]))

    @cached_property
    def input_names(self) -> list[str]:
        names = [name for column in self.columns for name in column.input_names]
        names += self.dates.input_names if self.dates else []
        return names + (self.predicted.names if self.predicted else [])

    @property
    def wanted(self) -> list[str]:
        """The names that a later file's header should have."""
        return [] if self.places else self.names

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        """Where each column's inputs start and end."""
        ends = np.cumsum([0, *(len(column.input_names) for column in self.columns)]).tolist()
        return list(pairwise(ends))

    @property
    def width(self) -> int:
        return len(self.input_names)

    @cached_property
    def numbers(self) -> list[int]:
        """The places of the columns of numbers."""
        return [k for k, column in enumerate(self.columns) if isinstance(column, Numbers)]

    @property
    def columns_width(self) -> int:
        return self.spans[-1][1] if self.columns else 0

    def encode(self, values: Sequence[np.ndarray | Coded], size: int, source: str) -> np.ndarray:
        """From each column's numbers or coded categories to float32 [N, D]."""
        inputs = np.zeros((size, self.width), np.float32)
        for k, (column, given) in enumerate(zip(self.columns, values, strict=True)):
            block = inputs[:, slice(*self.spans[k])]
            with np.errstate(over="ignore"):
                given = given if isinstance(given, np.ndarray) else self._places(k, given)
                column.encode(given, block, False)
            if not np.isfinite(block[:, 0]).all():
                raise UserError(f"{source}: column {column.name} has values too large to scale.")
        return inputs

    def decoded(self, inputs: np.ndarray) -> Iterator[tuple[str, np.ndarray, list[str] | None]]:
        """Each column's name with its numbers, or with its places among the keys that follow."""
        for column, span in zip(self.columns, self.spans, strict=True):
            encoded = inputs[:, slice(*span)]
            if isinstance(column, Numbers):
                values = encoded[:, 0].astype(np.float64) * column.deviation + column.mean
                values = values.round(_DIGITS - math.floor(math.log10(column.deviation))) + 0.0
                yield column.name, np.where(encoded[:, 1:].any(axis=1), np.nan, values), None
            else:
                rest = "rare or new" if column.pools_rare else "new"
                places = np.where(encoded.any(axis=1), encoded.argmax(axis=1), len(column.keys))
                yield column.name, places, [*(key or "empty" for key in column.keys), rest]

    def arranged(self, sheet: Sheet) -> Sheet:
        return sheet.in_place_of(*self.places) if self.places and sheet.width else sheet

    def read(self, sheet: Sheet, keeps_strays: bool = True) -> Encoded:
        """A later table. A set to be tested on has its strays read as gaps, as training had."""
        sheet = self.arranged(sheet)
        inputs = np.zeros((len(sheet), self.width), np.float32)
        is_stray = np.zeros(len(sheet), bool)
        places = [sheet.find(column.name, "the model needs") for column in self.columns]
        plain = self._read_plain(sheet, places, inputs)
        done = plain.keys() | self._read_met(sheet, places, inputs)
        numbers = {self.columns[k].name: values for k, values in plain.items()}
        notes = list[str]()
        found = {
            k: Cells(sheet, places[k], self.missing, unit=column.unit)
            if isinstance(column, Numbers)
            else Cells(sheet, places[k], self.missing, are_codes=column.are_codes)
            for k, column in enumerate(self.columns)
            if k not in done
        }
        shown = common_mark(cells for k, cells in found.items() if k not in self._known)
        # A file that was written in another way than that of training may have another mark.
        is_like_training = sheet.is_in_memory or sheet.delimiter == self.delimiter
        mark = self.decimal if is_like_training else None
        for k, cells in found.items():
            if isinstance(column := self.columns[k], Numbers):
                trained = column.decimal if column.decimal and is_like_training else mark
                values = numbers[column.name] = _later_numbers(column, cells, trained, shown)
                is_stray |= column.is_stray(values)
                is_new = np.isnan(values) & (not column.marks_gaps)
                novelty = "no value, so the training median stands in"
            else:
                codes, texts = coded = cells.categories(keep_case=True)
                values = self._places(k, coded)
                if column.are_codes:
                    values = self._with_numbers_as_codes(k, cells, values)
                if len(sheet) <= _FEW_ROWS and len(self._met[k]) < _MOST_MET:
                    pairs = zip(sheet.columns[places[k]].tolist(), values.tolist(), strict=True)
                    self._met[k] |= {c: v for c, v in pairs if type(c) is str and v != UNKNOWN}
                is_new = (values == UNKNOWN) & (not column.pools_rare)
                unknown = (texts[code] or "(missing)" for code in sorted(set(codes[is_new])))
                novelty = f"training never saw {listed(unknown, 5)}"
            column.encode(values, inputs[:, slice(*self.spans[k])], keeps_strays)
            if rows := [row for row in sheet.rows[is_new] if row not in (sheet.faults or ())]:
                notes.append(
                    f"{sheet.source}, column {cells.name}: {novelty} "
                    f"({counted(len(rows), 'row')}, from row {rows[0]})."
                )
        if dates := self.dates:
            cells = Cells(sheet, sheet.find(dates.name, "the model needs"), self.missing)
            encoded = dates.encode(dates.read(cells, shown or mark))
            inputs[:, self.columns_width :][:, : encoded.shape[1]] = encoded
        if self.predicted:
            inputs[:, -len(self.predicted.names) :] = self.predicted.read(sheet, shown or mark)
        return Encoded(inputs, is_stray, notes, numbers)

    def _with_numbers_as_codes(self, k: int, cells: Cells, places: np.ndarray) -> np.ndarray:
        """A code that comes as a number has lost its spelling, so only its value can match."""
        codes, texts = cells.categories(keep_case=True)
        by_value = np.array(list(map(self._known[k].find_number, texts)))[codes]
        return np.where(cells.is_text | (codes == 0), places, by_value)

    def _read_plain(
        self, sheet: Sheet, places: list[int], into: np.ndarray
    ) -> dict[int, np.ndarray]:
        """Encodes the columns of ordinary numbers all at once, which makes a single row quick.

        Returns their values by place. With a comma about, all columns must tell the decimal mark.
        """
        numeric, starts, mean, deviation, low, high = self._scalings
        if sheet.delimiter != "," or self.decimal == ",":
            return {}
        values = np.full((len(numeric), len(sheet)), np.nan)
        for k, row in zip(numeric.tolist(), values, strict=True):
            cells = sheet.columns[places[k]]
            if cells.dtype.kind != "O":
                row[:] = cells
                continue
            text = _joined(cells.tolist())
            if "," in text:
                return {}
            is_plain = "_" not in text and "True" not in text and "False" not in text
            with suppress(ValueError, TypeError, OverflowError):
                row[:] = cells.astype(float) if is_plain else np.nan
        is_usual = (low <= values.T) & (high >= values.T)
        for marker in numbers_among(tuple(self.missing)):
            is_usual &= marker != values.T
        plain = is_usual.all(axis=0)
        into[:, starts[plain]] = (values[plain].T - mean[plain]) / deviation[plain]
        return dict(zip(numeric[plain].tolist(), values[plain], strict=True))

    def _read_met(self, sheet: Sheet, places: list[int], into: np.ndarray) -> set[int]:
        """The same for the columns of categories whose cells have all been met before."""
        done = set()
        for k, met in self._met.items() if len(sheet) <= _FEW_ROWS else ():
            cells = sheet.columns[places[k]].tolist()
            if all(type(cell) is str and cell in met for cell in cells):
                for row, cell in enumerate(cells):
                    into[row, self.spans[k][0] + met[cell]] = 1
                done.add(k)
        return done

    @cached_property
    def _met(self) -> dict[int, dict[str, int]]:
        """By column, the place of each known category's text, as it was spelled."""
        return {k: {} for k in self._known}

    @cached_property
    def _scalings(self) -> tuple[np.ndarray, ...]:
        """The places, first inputs, scales and limits of the columns of plain numbers."""
        numbers = {
            k: column
            for k, column in enumerate(self.columns)
            if isinstance(column, Numbers) and not column.has_percent and column.decimal != ","
        }
        starts = np.array([self.spans[k][0] for k in numbers], int)
        rows = [
            (column.mean, column.deviation, column.low, column.high) for column in numbers.values()
        ]
        mean, deviation, low, high = np.array(rows, float).reshape(-1, 4).T
        reach = _LARGEST_SCALED * deviation.clip(max=1)
        limits = np.fmax(low, mean - reach), np.fmin(high, mean + reach)
        return np.array(list(numbers), int), starts, mean, deviation, *limits

    def _places(self, column: int, coded: Coded) -> np.ndarray:
        codes, texts = coded
        return np.array(list(map(self._known[column].find, texts)))[codes]

    @cached_property
    def _known(self) -> dict[int, Spellings]:
        return {
            k: Spellings.of(column.keys, self.keep_case, column.are_codes)
            if column.hashes is None
            else Spellings(column.hashes, self.keep_case, self.salt, column.are_codes)
            for k, column in enumerate(self.columns)
            if isinstance(column, Categories)
        }


def read_by_position(sheet: Sheet, width: int) -> np.ndarray:
    """For a model of vectors, which knows no names."""
    if len(sheet.names) != width:
        raise UserError(
            f"{sheet.source} has the columns {listed(sheet.names)}, but the model needs exactly "
            f"{width} numbers per row."
        )
    columns = [Cells(sheet, place, ()) for place in range(width)]
    shown, unknown = common_mark(columns), Numbers("", 0, 0, 1, marks_gaps=False)
    inputs = np.column_stack([_later_numbers(unknown, cells, None, shown) for cells in columns])
    for row, place in np.argwhere(np.isnan(inputs)):
        problem = "there is no number, and this model cannot fill gaps."
        sheet.refuse([sheet.rows[row]], problem, sheet.names[place])
    return np.nan_to_num(inputs).astype(np.float32)


def _joined(cells: list[Any]) -> str:
    try:
        return "".join(cells)
    except TypeError:
        return "".join(map(str, cells))


def _later_numbers(
    column: Numbers, cells: Cells, mark: Mark | None, shown: Mark | None
) -> np.ndarray:
    # The other columns say nothing about one that had a mark of its own.
    shown = cells.shown_mark or (None if column.decimal else shown)
    values = cells.numbers_like(column, mark, shown)
    is_huge = abs(values - column.mean) > _LARGEST_SCALED * column.deviation
    cells.refuse_rows(is_huge, "is too large to scale.")
    values[is_huge] = np.nan
    return values


def _set_fields(record: Any) -> dict[str, Any]:
    return {
        each.name: getattr(record, each.name)
        for each in fields(record)
        if getattr(record, each.name) != each.default
    }
