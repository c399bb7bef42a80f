"""How a table's columns become a network's inputs, in training and for every later table."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

import numpy as np

from uqbench.runtime.cells import Cells, CodedColumn, common_decimal_mark, numeric_markers
from uqbench.runtime.columns import UNKNOWN, Categories, Encoder, Numbers, Spellings
from uqbench.runtime.date_features import Dates
from uqbench.runtime.predicted import Predicted
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import DecimalMark
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.wording import listed

_LARGEST_STANDARDISED = 1e30
_DECODED_DIGITS = 5  # of a standard deviation; beyond them, the rounding to float32 shows
# Tables of so few rows look their categories up in a cache, of at most so many texts a column.
_FEW_ROWS = 16
_MOST_CACHED_TEXTS = 1000


class StoredLayout(TypedDict):
    """A `Layout` in model.pt and manifest.json. Each part is a dict of its dataclass's fields."""

    columns: list[dict[str, Any]]
    missing: list[str]
    keep_case: bool
    delimiter: str
    decimal: DecimalMark | None
    encoding: str | None
    places: NotRequired[tuple[int, int]]
    text: NotRequired[str]
    salt: NotRequired[str]
    dates: NotRequired[dict[str, Any]]
    predicted: NotRequired[dict[str, Any]]


class Encoded(NamedTuple):
    """A later table, as a layout has read it."""

    inputs: np.ndarray  # [N, D] float32
    has_outlier: np.ndarray  # [N] whether a row has an outlier like those that training set aside
    notes: list[Notice]  # on the gaps and categories that training never had
    numbers: dict[str, np.ndarray]  # each numeric column by name, as float64 with NaN for a gap


class _Scalers(NamedTuple):
    """The encoders of K numeric columns, as arrays [K]."""

    column_indices: np.ndarray  # in the layout
    input_indices: np.ndarray  # of each one's first input
    mean: np.ndarray
    deviation: np.ndarray
    low: np.ndarray  # between these limits, a value needs nothing but scaling
    high: np.ndarray


@dataclass(frozen=True)
class Layout:
    """The fitted encoders of a table's columns, like scikit-learn's `ColumnTransformer`.

    The inputs are those of `columns`, then those of `dates`, and then those of `predicted`. Models
    are stored with these fields, so they keep their names.
    """

    columns: list[Encoder]
    missing: list[str]  # the texts that stand for a gap
    keep_case: bool
    # How the training file was written, for a later file that leaves it in doubt.
    delimiter: str
    decimal: DecimalMark | None
    encoding: str | None
    # If that file had no header: its number of columns, and the label's position among them.
    places: tuple[int, int] | None = None
    text: str | None = None  # the name of a column of free text, which is passed on as it is
    salt: str = ""  # of the categories' hashes
    dates: Dates | None = None
    predicted: Predicted | None = None  # the columns that hold another model's predictions

    @classmethod
    def restore(cls, stored: StoredLayout) -> "Layout":
        """Rebuild the layout that `as_plain_data` has described."""
        return cls(
            columns=[
                Categories(**column) if "keys" in column else Numbers(**column)
                for column in stored["columns"]
            ],
            missing=stored["missing"],
            keep_case=stored["keep_case"],
            delimiter=stored["delimiter"],
            decimal=stored["decimal"],
            encoding=stored["encoding"],
            places=stored.get("places"),
            text=stored.get("text"),
            salt=stored.get("salt", ""),
            dates=Dates(**stored["dates"]) if "dates" in stored else None,
            predicted=Predicted(**stored["predicted"]) if "predicted" in stored else None,
        )

    def as_plain_data(self) -> StoredLayout:
        """Return the layout as dicts and lists, to be stored or fingerprinted.

        Fields at their defaults are left out, so a new field changes no stored run's fingerprint.
        """
        stored = _non_default_fields(self)
        stored["columns"] = [_non_default_fields(column) for column in self.columns]
        if self.dates:
            stored["dates"] = _non_default_fields(self.dates)
        if self.predicted:
            stored["predicted"] = _non_default_fields(self.predicted)
        return cast(StoredLayout, stored)

    def __reduce__(self) -> tuple[Callable[[StoredLayout], "Layout"], tuple[StoredLayout]]:
        """Pickle the plain data, and not the caches, which hold cells that have been read."""
        return Layout.restore, (self.as_plain_data(),)

    def hashed(self, salt: str) -> "Layout":
        """Return a layout that encodes as this one does, but holds no category's name."""
        columns = list(self.columns)
        for index, column in enumerate(self.columns):
            if isinstance(column, Categories):
                hashes = self._spellings[index].hashed(salt).index_by_form
                columns[index] = replace(column, keys=[""] * len(column.keys), hashes=hashes)
        return replace(self, columns=columns, salt=salt)

    @property
    def names(self) -> list[str]:
        """The names of the raw columns that the layout reads, in the order an array must have."""
        names = [column.name for column in self.columns]
        if self.dates:
            position = len(names) if self.dates.place is None else self.dates.place
            names.insert(position, self.dates.name)
        if self.predicted and not self.predicted.is_computed:
            names += self.predicted.names
        return [name for name in (self.text, *names) if name]

    @property
    def expected_header(self) -> list[str]:
        """The names that a later file's header should have."""
        return [] if self.places else self.names

    @cached_property
    def input_names(self) -> list[str]:
        names = [name for column in self.columns for name in column.input_names]
        if self.dates:
            names += self.dates.input_names
        if self.predicted:
            names += self.predicted.names
        return names

    @property
    def width(self) -> int:
        """The number of inputs."""
        return len(self.input_names)

    @property
    def columns_width(self) -> int:
        """The number of inputs before those of the dates and predictions."""
        return self.spans[-1][1] if self.columns else 0

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        """The start and the end of each column's inputs."""
        widths = [len(column.input_names) for column in self.columns]
        return list(pairwise(np.cumsum([0, *widths]).tolist()))

    @cached_property
    def numeric_indices(self) -> list[int]:
        """The indices of the numeric columns."""
        return [index for index, column in enumerate(self.columns) if isinstance(column, Numbers)]

    def blocks(self, inputs: np.ndarray) -> Iterator[tuple[Encoder, np.ndarray]]:
        """Yield each column's encoder, with a view of its part of the inputs [N, D]."""
        for column, (start, end) in zip(self.columns, self.spans, strict=True):
            yield column, inputs[:, start:end]

    def encode(
        self, values: Sequence[np.ndarray | CodedColumn], size: int, source: str
    ) -> np.ndarray:
        """Return float32 inputs [size, D] from each column's numbers or coded categories.

        The inputs of the dates and predictions are left at zero.
        """
        inputs = np.zeros((size, self.width), np.float32)
        for index, (column, block) in enumerate(self.blocks(inputs)):
            parsed = values[index]
            if not isinstance(parsed, np.ndarray):
                parsed = self._category_indices(index, parsed)
            with np.errstate(over="ignore"):
                column.encode(parsed, block)
            if not np.isfinite(block[:, 0]).all():
                raise UserError(f"{source}: column {column.name} has values too large to scale.")
        return inputs

    def decoded(self, inputs: np.ndarray) -> Iterator[tuple[str, np.ndarray, list[str] | None]]:
        """Yield each column's name, values and categories, as far as the inputs tell them.

        A numeric column has no categories. Any other has indices into them as its values.
        """
        for column, block in self.blocks(inputs):
            if isinstance(column, Categories):
                yield column.name, *column.decode(block)
                continue
            values = block[:, 0].astype(np.float64) * column.deviation + column.mean
            decimals = _DECODED_DIGITS - math.floor(math.log10(column.deviation))
            values = values.round(decimals) + 0.0  # adding zero turns -0.0 into 0.0
            is_gap = block[:, 1:].any(axis=1)
            yield column.name, np.where(is_gap, np.nan, values), None

    def with_training_names(self, sheet: Sheet) -> Sheet:
        """Return the sheet, with its columns named as in training if neither had a header."""
        if self.places and not sheet.has_header:
            n_columns, label_position = self.places
            return sheet.named_as_in_training(n_columns, label_position)
        return sheet

    def read(self, sheet: Sheet, keeps_outliers: bool = True) -> Encoded:
        """Parse and encode a later table, whose columns are found by name.

        A test set is read without `keeps_outliers`, which makes its outliers gaps as in training.
        """
        sheet = self.with_training_names(sheet)
        inputs = np.zeros((len(sheet), self.width), np.float32)
        positions = [sheet.find(column.name, "the model needs") for column in self.columns]

        # Two shortcuts take the columns that have nothing odd in them, which makes one row quick.
        plain_numbers = self._encode_plain_numbers(sheet, positions, inputs)
        done = plain_numbers.keys() | self._encode_cached_categories(sheet, positions, inputs)
        numbers = {self.columns[index].name: values for index, values in plain_numbers.items()}
        remaining = {
            index: self._cells(sheet, positions[index], column)
            for index, column in enumerate(self.columns)
            if index not in done
        }

        proven_mark = common_decimal_mark(
            remaining[index] for index in self.numeric_indices if index in remaining
        )
        # A file that was written in another way than that of training may have another mark.
        is_like_training = sheet.is_in_memory or sheet.delimiter == self.delimiter
        has_outlier = np.zeros(len(sheet), bool)
        notices: list[Notice] = []
        for index, cells in remaining.items():
            column, block = self.columns[index], inputs[:, slice(*self.spans[index])]
            if isinstance(column, Numbers):
                trained_mark = (column.decimal or self.decimal) if is_like_training else None
                values = _parse_numbers(column, cells, trained_mark, proven_mark)
                column.encode(values, block, keeps_outliers)
                numbers[column.name] = values
                has_outlier |= column.is_outlier(values)
                if not column.marks_gaps:
                    notices += _note_new_gaps(cells, np.isnan(values))
            else:
                notices += self._encode_categories(index, column, cells, block)

        mark = proven_mark or (self.decimal if is_like_training else None)
        if self.dates:
            cells = Cells(sheet, sheet.find(self.dates.name, "the model needs"), self.missing)
            calendar = self.dates.encode(self.dates.read(cells, mark))
            inputs[:, self.columns_width : self.columns_width + calendar.shape[1]] = calendar
        if self.predicted:
            inputs[:, -len(self.predicted.names) :] = self.predicted.read(sheet, mark)
        return Encoded(inputs, has_outlier, notices, numbers)

    def _cells(self, sheet: Sheet, position: int, column: Encoder) -> Cells:
        """Return a sheet's column, to be read with the unit or the spelling that training had."""
        if isinstance(column, Numbers):
            return Cells(sheet, position, self.missing, unit=column.unit)
        return Cells(sheet, position, self.missing, are_codes=column.are_codes)

    def _encode_categories(
        self, index: int, column: Categories, cells: Cells, out: np.ndarray
    ) -> list[Notice]:
        """Write a categorical column's inputs to `out`, and return a note on new categories."""
        codes, texts = cells.categories(keep_case=True)
        indices = self._category_indices(index, (codes, texts))
        if column.are_codes:
            # A code that comes as a number has lost its spelling, so only its value can match.
            by_value = np.array([self._spellings[index].find_number(text) for text in texts])
            is_empty = codes == 0
            indices = np.where(cells.is_text | is_empty, indices, by_value[codes])
        column.encode(indices, out)

        cache = self._cached_categories[index]
        if len(indices) <= _FEW_ROWS and len(cache) < _MOST_CACHED_TEXTS:
            raw_cells = cells.sheet.columns[cells.position].tolist()
            for cell, category in zip(raw_cells, indices.tolist(), strict=True):
                if type(cell) is str and category != UNKNOWN:
                    cache[cell] = category

        if column.pools_rare:
            return []
        is_new = indices == UNKNOWN
        new_texts = [texts[code] or "(missing)" for code in sorted(set(codes[is_new]))]
        return _note_new_categories(cells, is_new, new_texts)

    def _encode_plain_numbers(
        self, sheet: Sheet, positions: list[int], out: np.ndarray
    ) -> dict[int, np.ndarray]:
        """Encode, all at once, the columns that hold only ordinary numbers, and return those.

        It does nothing where a comma may be a decimal mark, since all columns must then tell.
        """
        if sheet.delimiter != "," or self.decimal == ",":
            return {}
        scalers = self._scalers
        values = np.full((len(scalers.column_indices), len(sheet)), np.nan)  # [K, N]
        for index, column_values in zip(scalers.column_indices.tolist(), values, strict=True):
            cells = sheet.columns[positions[index]]
            if cells.dtype.kind != "O":
                column_values[:] = cells
                continue
            text = _joined(cells)
            if "," in text:  # it may be a decimal mark, so every column takes the careful path
                return {}
            # Python's float() would also take 1_000 and booleans.
            if "_" not in text and "True" not in text and "False" not in text:
                with suppress(ValueError, TypeError, OverflowError):
                    column_values[:] = cells.astype(float)
        is_ordinary = (scalers.low <= values.T) & (scalers.high >= values.T)  # [N, K]
        for marker in numeric_markers(tuple(self.missing)):
            is_ordinary &= marker != values.T
        is_plain = is_ordinary.all(axis=0)
        plain = values[is_plain]
        standardised = (plain.T - scalers.mean[is_plain]) / scalers.deviation[is_plain]
        out[:, scalers.input_indices[is_plain]] = standardised
        return dict(zip(scalers.column_indices[is_plain].tolist(), plain, strict=True))

    def _encode_cached_categories(
        self, sheet: Sheet, positions: list[int], out: np.ndarray
    ) -> set[int]:
        """Encode the columns whose every cell has been seen before, and return their indices."""
        done: set[int] = set()
        if len(sheet) > _FEW_ROWS:
            return done
        for index, cache in self._cached_categories.items():
            cells = sheet.columns[positions[index]].tolist()
            if all(type(cell) is str and cell in cache for cell in cells):
                first_input = self.spans[index][0]
                for row, cell in enumerate(cells):
                    out[row, first_input + cache[cell]] = 1
                done.add(index)
        return done

    def _category_indices(self, index: int, coded: CodedColumn) -> np.ndarray:
        """Return each row's index among the keys of a categorical column, or `UNKNOWN`."""
        codes, texts = coded
        return np.array(list(map(self._spellings[index].find, texts)))[codes]

    @cached_property
    def _spellings(self) -> dict[int, Spellings]:
        """The known categories of each categorical column, by that column's index."""
        spellings = {}
        for index, column in enumerate(self.columns):
            if isinstance(column, Numbers):
                continue
            if column.hashes is None:
                known = Spellings.of(column.keys, self.keep_case, column.are_codes)
            else:
                known = Spellings(column.hashes, self.keep_case, self.salt, column.are_codes)
            spellings[index] = known
        return spellings

    @cached_property
    def _cached_categories(self) -> dict[int, dict[str, int]]:
        """The texts that each categorical column has had, with their indices among its keys."""
        return {index: {} for index in self._spellings}

    @cached_property
    def _scalers(self) -> _Scalers:
        """The encoders of the numeric columns whose cells Python's `float` may be able to read."""
        encoders = {
            index: column
            for index, column in enumerate(self.columns)
            if isinstance(column, Numbers) and not column.has_percent and column.decimal != ","
        }
        parameters = [
            (column.mean, column.deviation, column.low, column.high) for column in encoders.values()
        ]
        # An open limit becomes NaN here, which fmax and fmin pass over.
        mean, deviation, low, high = np.array(parameters, float).reshape(-1, 4).T
        largest_offset = _LARGEST_STANDARDISED * deviation.clip(max=1)
        return _Scalers(
            column_indices=np.array(list(encoders), int),
            input_indices=np.array([self.spans[index][0] for index in encoders], int),
            mean=mean,
            deviation=deviation,
            low=np.fmax(low, mean - largest_offset),
            high=np.fmin(high, mean + largest_offset),
        )


def read_by_position(sheet: Sheet, width: int) -> np.ndarray:
    """Return a table of numbers as inputs [N, width], for a model that was trained on arrays."""
    if len(sheet.names) != width:
        raise UserError(
            f"{sheet.source} has the columns {listed(sheet.names)}, but the model needs exactly "
            f"{width} numbers per row."
        )
    columns = [Cells(sheet, position, ()) for position in range(width)]
    proven_mark = common_decimal_mark(columns)
    unscaled = Numbers("", fill=0, mean=0, deviation=1, marks_gaps=False)
    inputs = np.column_stack(
        [_parse_numbers(unscaled, cells, None, proven_mark) for cells in columns]
    )
    for row, position in np.argwhere(np.isnan(inputs)):
        problem = "there is no number, and this model cannot fill gaps."
        sheet.reject([sheet.rows[row]], problem, sheet.names[position])
    return np.nan_to_num(inputs).astype(np.float32)


def _parse_numbers(
    column: Numbers, cells: Cells, trained_mark: DecimalMark | None, proven_mark: DecimalMark | None
) -> np.ndarray:
    """Read later cells as values of a trained column. `proven_mark` is their whole table's."""
    if column.decimal:  # it had a mark of its own, so the other columns say nothing about it
        proven_mark = None
    values = cells.numbers_like(column, trained_mark, cells.proven_mark or proven_mark)
    is_huge = abs(values - column.mean) > _LARGEST_STANDARDISED * column.deviation
    cells.reject_rows(is_huge, "is too large to scale.")
    values[is_huge] = np.nan
    return values


def _note_new_gaps(cells: Cells, is_gap: np.ndarray) -> list[Notice]:
    rows = _readable_rows(cells.sheet, is_gap)
    if not rows:
        return []
    notice = Notice(
        "new_gaps",
        "{source}, column {column}: no value, so the training median stands in "
        "({count:counted row}, from row {first}).",
        source=cells.sheet.source,
        column=cells.name,
        count=len(rows),
        first=rows[0],
    )
    return [notice]


def _note_new_categories(cells: Cells, is_new: np.ndarray, texts: list[str]) -> list[Notice]:
    rows = _readable_rows(cells.sheet, is_new)
    if not rows:
        return []
    notice = Notice(
        "new_categories",
        "{source}, column {column}: training never saw",
        quoting=" {categories} ({count:counted row}, from row {first}).",
        source=cells.sheet.source,
        column=cells.name,
        categories=listed(texts, 5),
        count=len(rows),
        first=rows[0],
    )
    return [notice]


def _readable_rows(sheet: Sheet, is_selected: np.ndarray) -> list[int]:
    """Return the numbers of the selected rows, without those that have been refused."""
    refused = sheet.faults or ()
    return [row for row in sheet.rows[is_selected] if row not in refused]


def _joined(cells: np.ndarray) -> str:
    """Return a column's cells as one text, to be searched at once."""
    values = cells.tolist()
    try:
        return "".join(values)
    except TypeError:
        return "".join(map(str, values))


def _non_default_fields(record: Layout | Encoder | Dates | Predicted) -> dict[str, object]:
    return {
        field.name: getattr(record, field.name)
        for field in fields(record)
        if getattr(record, field.name) != field.default
    }
