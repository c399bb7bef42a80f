"""Which columns of a user's table are inputs, what type each has, and how each is encoded."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

import numpy as np

from uqbench.core.options import Count, Options
from uqbench.data.readers.tabular.time_order import (
    Times,
    approximate_time_parses,
    holds_times,
    possible_time_parses,
)
from uqbench.data.user.column_values import ColumnValues
from uqbench.data.user.dependence.rows import SearchColumn
from uqbench.data.user.table.outliers import find_missing_codes, fit_limits
from uqbench.data.user.table.spellings import as_categories, find_case_sensitive
from uqbench.runtime.cells import Cells, CodedColumn, common_decimal_mark
from uqbench.runtime.columns import Categories, Encoder, Numbers
from uqbench.runtime.far_values import is_far
from uqbench.runtime.layout import Layout
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import DecimalMark, is_number, name_key, parse_number, split_unit
from uqbench.system.errors import UserError
from uqbench.system.wording import listed

_DECIMAL_MARKS: dict[str, DecimalMark] = {"point": ".", "comma": ","}
_ENOUGH_TO_JUDGE = 10  # rows, or distinct values
_FEW_VALUES = 12
# From these shares of the rows, or of the distinct values, texts among numbers are no typos.
_MANY_TEXT_ROWS = 0.05
_MANY_CODES = 0.02
# Numbers are ticket numbers or the like if this share are integers, beside so many such as A12.
_MANY_INTEGERS = 0.4
_FEWEST_CODES = 3
_WORDS_OF_A_SENTENCE = 4
_LONGEST_WORD = 8  # characters, in a script that may put no spaces between words
_EARLIEST_YEAR, _LATEST_YEAR = 1500, 2200
_MOST_UNITS = 6
_MIN_UNIT_STEP_SHARE = 0.9  # of a counter's steps within a class, which are exactly 1
_ORDINALS = {"st", "nd", "rd", "th"}
_MULTIPLES = ("bn", "mn", "mio", "mil", "million", "billion", "thousand", "lakh", "crore")
_IDENTIFIER = re.compile(r"([\w./]{1,10} ){0,2}[\w./#-]*\d[\w./-]*")  # such as PC 17599
_PLAIN_WORD = re.compile(r"\b[a-z]{3,} ")
# These match a column's name, as lower-case words.
_ID_NAME = re.compile(
    r"(.* )?(id|index)|column 1|unnamed: 0"
    r"|row ?(name|number)?s?|no|nr|key|serial( number)?|record( number)?"
)
_TIME_NAME = re.compile(
    r"(.* )?(year|yr|month|week|day|hour|minute|second|time|period|age)s?( .*)?"
)
_BIRTH_NAME = re.compile(r".*(birth|\bborn\b|\bdob\b|\bbday\b|geburt|naissance|nacimiento|nasc).*")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=\w)[.-](?=[^\W\d])")  # in birdId or bird.id


class DropReason(StrEnum):
    """Why a column is no input, although no option has dropped it."""

    EMPTY = "it is empty in the training split"
    ROW_NUMBERS = "it counts the rows (dataset.numeric would keep it)"
    ROW_NUMBERS_BY_CLASS = "it counts the rows of each class (dataset.numeric would keep it)"
    NUMERIC_IDS = "it holds ids (dataset.numeric would keep it)"
    TEXT_IDS = "it holds ids (dataset.categorical would keep it)"
    DATES = "it holds dates (dataset.categorical would keep it)"
    FREE_TEXT = "it holds free text (dataset.text would read it)"
    RARE_TEXTS = "few of its texts recur (dataset.categorical would keep it)"


@dataclass(frozen=True, eq=False)
class Column:
    """A column that has been typed as numeric or categorical, and may then get an encoder."""

    cells: Cells
    values: np.ndarray  # [N] numbers with NaN for a gap, or indices into `keys`
    keys: list[str] | None = None  # the sorted categories, of which the first, "", is the gap
    is_declared: bool = False  # whether the user has named its type
    drop_reason: DropReason | None = None
    encoder: Encoder | None = None  # once it has been fitted, unless it is dropped

    @property
    def name(self) -> str:
        return self.cells.name

    @property
    def position(self) -> int:
        """The column's index in its sheet."""
        return self.cells.position

    @property
    def is_numeric(self) -> bool:
        return self.keys is None

    @property
    def is_gap(self) -> np.ndarray:
        return np.isnan(self.values) if self.is_numeric else self.values == 0

    @property
    def parsed(self) -> np.ndarray | CodedColumn:
        """The column's values, as `Layout.encode` takes them."""
        return self.values if self.keys is None else (self.values, self.keys)

    @property
    def variable(self) -> ColumnValues:
        return ColumnValues(self.values, not self.is_numeric)

    @property
    def looks_like_time(self) -> bool:
        """Whether the column holds years or the like, which rise with the rows but are no ids."""
        if _is_named_like(_ID_NAME, self.name):
            return False
        are_years = self.values.min() >= _EARLIEST_YEAR and self.values.max() <= _LATEST_YEAR
        return bool(are_years) or _is_named_like(_TIME_NAME, self.name)

    def for_search(self) -> SearchColumn:
        """Return the column as the search for dependent rows takes it.

        A column whose type the user has declared is never taken for an id or a time.
        """
        # Without an age beside them, evenly spread births look just like the dates of a record.
        may_be_id_or_time = not (self.is_declared or _is_named_like(_BIRTH_NAME, self.name))
        dates = _read_as_dates(self.cells) if may_be_id_or_time and not self.is_numeric else []
        is_input = self.drop_reason is None
        return SearchColumn(
            self.name, self.variable, self.is_gap, is_input, may_be_id_or_time, dates
        )


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(Options):
    """The options that type a table's columns and encode them. conf/dataset/table.yaml has each."""

    categorical: tuple[str, ...]
    numeric: tuple[str, ...] = ()
    max_categories: Count
    standardise: bool
    missing: tuple[str, ...]
    keep_case: bool
    decimal: Literal["auto", "point", "comma"]

    @property
    def declared_mark(self) -> DecimalMark | None:
        """The decimal mark that the user has set, if any."""
        return _DECIMAL_MARKS.get(self.decimal)

    def type_columns(self, sheet: Sheet, positions: Iterable[int]) -> list[Column]:
        """Read the columns at these positions as numbers or categories, which needs no split."""
        as_categorical = {
            sheet.find(name, "dataset.categorical names") for name in self.categorical
        }
        as_numeric = {sheet.find(name, "dataset.numeric names") for name in self.numeric}
        all_cells = [Cells(sheet, position, self.missing) for position in positions]

        numeric: dict[int, Cells] = {}
        for cells in all_cells:
            if cells.position in as_numeric:
                numeric[cells.position] = _as_numbers(cells) or cells
            elif cells.position in as_categorical or cells.position in sheet.declared_categorical:
                continue
            elif with_unit := _as_numbers(cells):
                numeric[cells.position] = with_unit
            else:
                _require_one_unit(cells)

        table_mark = self.declared_mark or common_decimal_mark(numeric.values())
        columns = []
        for cells in all_cells:
            if cells.position in numeric:
                is_declared = cells.position in as_numeric
                columns.append(
                    self._numeric_column(numeric[cells.position], table_mark, is_declared)
                )
            else:
                columns.append(self._categorical_column(cells, cells.position in as_categorical))
        return columns

    def _numeric_column(
        self, cells: Cells, table_mark: DecimalMark | None, is_declared: bool
    ) -> Column:
        """Parse a column of numbers, and mark it to be dropped if it only identifies the rows."""
        fix = (
            "Correct it, add it to dataset.missing, or name the column in dataset.categorical or "
            "dataset.drop."
        )
        mark = self.declared_mark or cells.proven_mark or table_mark
        values = cells.numbers(mark, fix, cells.has_truths)
        column = Column(cells, values, is_declared=is_declared)
        if is_declared or len(values) < _ENOUGH_TO_JUDGE:
            return column
        # Files are often sorted by class, and then a row's number gives its label away.
        if (np.diff(values) == 1).all() and not column.looks_like_time:
            return replace(column, drop_reason=DropReason.ROW_NUMBERS)
        if _is_named_like(_ID_NAME, cells.name) and _are_distinct_integers(values):
            return replace(column, drop_reason=DropReason.NUMERIC_IDS)
        return column

    def _categorical_column(self, cells: Cells, is_declared: bool) -> Column:
        """Code a column of texts, and mark it to be dropped if its values are no categories."""
        cells = as_categories(cells, is_declared)
        codes, keys = cells.categories(self.keep_case)
        column = Column(cells, codes, keys, is_declared)
        if is_declared:
            return column
        if cells.looks_like_dates() and cells.position not in cells.sheet.declared_categorical:
            return replace(column, drop_reason=DropReason.DATES)
        filled = codes[~column.is_gap]
        if len(np.unique(filled)) <= max(_ENOUGH_TO_JUDGE, len(filled) / 2):
            return column
        if holds_sentences(cells):
            return replace(column, drop_reason=DropReason.FREE_TEXT)
        if cells.sampled_share(_is_identifier) > 0.5:
            return replace(column, drop_reason=DropReason.TEXT_IDS)
        return replace(column, drop_reason=DropReason.RARE_TEXTS)

    def fit_column(
        self, column: Column, labels: np.ndarray, train: np.ndarray, val: np.ndarray
    ) -> Column:
        """Return the column with an encoder for the `train` rows, or with a reason to drop it."""
        if column.drop_reason:
            return column
        if column.is_gap[train].all():
            return replace(column, drop_reason=DropReason.EMPTY)
        if column.is_numeric and not column.is_declared and _counts_within_classes(column, labels):
            return replace(column, drop_reason=DropReason.ROW_NUMBERS_BY_CLASS)
        column.cells.sheet.find(column.name, "is an input")  # refuses a name that is used twice
        if column.is_numeric:
            return replace(column, encoder=self._fit_scaler(column, train, val))
        if not self.keep_case:
            case_sensitive = find_case_sensitive(
                column.cells, train, [ColumnValues.of_labels(labels)]
            )
            if case_sensitive:
                codes, keys = column.cells.categories(self.keep_case, case_sensitive)
                column = replace(column, values=codes, keys=keys)
        return replace(column, encoder=self._fit_one_hot(column, train))

    def _fit_scaler(self, column: Column, train: np.ndarray, val: np.ndarray) -> Numbers:
        """Fit the imputation and the standardisation, to the training values that are not far."""
        # The limits cover val too, where one far value would decide when training stops.
        seen = column.values[np.concatenate([train, val])]
        low, high = fit_limits(seen)
        values = column.values[train]
        without_far = np.where(is_far(values, low, high), np.nan, values)
        if self.standardise and not np.isnan(without_far).all():
            values = without_far
        else:
            low = high = None
        has_limits = low is not None or high is not None

        is_gap = np.isnan(values)
        median = float(np.median(values[~is_gap]))
        mean, deviation = 0.0, 1.0
        if self.standardise:
            mean, deviation = _mean_and_deviation(np.where(is_gap, median, values))
        return Numbers(
            column.name,
            fill=median,
            mean=mean,
            deviation=deviation,
            marks_gaps=bool(is_gap.any()),
            unit=column.cells.unit,
            low=low,
            high=high,
            codes=find_missing_codes(seen, (low, high)) if has_limits else None,
            currency=column.cells.currency,
            has_percent=column.cells.has_percent,
            has_truths=column.cells.has_truths,
        )

    def _fit_one_hot(self, column: Column, train: np.ndarray) -> Categories:
        """Give an input to each of the `max_categories` categories that training has most often."""
        assert column.keys is not None
        seen, counts = np.unique(column.values[train], return_counts=True)
        most_frequent = np.sort(seen[np.argsort(counts, kind="stable")[-self.max_categories :]])
        return Categories(
            column.name,
            keys=[column.keys[code] for code in most_frequent],
            pools_rare=len(seen) > self.max_categories,
            are_codes=column.cells.are_codes,
        )

    def build_layout(self, sheet: Sheet, columns: Sequence[Column], label_position: int) -> Layout:
        """Collect the columns' encoders, and note how the training file was written."""
        numeric = (column.cells for column in columns if column.is_numeric)
        mark = self.declared_mark or common_decimal_mark(numeric)
        encoders: list[Encoder] = []
        for column in columns:
            if isinstance(column.encoder, Numbers) and mark is None:
                encoders.append(replace(column.encoder, decimal=column.cells.proven_mark))
            elif column.encoder:
                encoders.append(column.encoder)
        layout = Layout(
            encoders, list(self.missing), self.keep_case, sheet.delimiter, mark, sheet.encoding
        )
        if not sheet.has_header:  # so its columns are named by their numbers
            n_columns = int(sheet.names[-1]) + 1
            layout = replace(layout, places=(n_columns, int(sheet.names[label_position])))
        return layout


def untyped_column(cells: Cells, is_input: bool) -> SearchColumn:
    """Describe a column for the search for dependent rows, without refusing any of its cells."""
    column = None
    if cells.looks_numeric():
        with suppress(UserError):
            column = Column(cells, cells.numbers(cells.proven_mark, ""))
    if column is None:
        column = Column(cells, *cells.categories(keep_case=False))
    return replace(column.for_search(), is_input=is_input)


def _read_as_dates(cells: Cells) -> list[Times]:
    """Return each way in which a column's texts can be read as dates or periods."""
    dates: list[Times] = []
    if holds_times(cells):
        with suppress(UserError):
            dates = possible_time_parses(cells, None)
    return dates or approximate_time_parses(cells)


def holds_sentences(cells: Cells) -> bool:
    """Say whether most of a column's texts have several words, or are long and not ASCII."""

    def is_sentence(text: str) -> bool:
        has_many_words = len(text.split()) >= _WORDS_OF_A_SENTENCE
        return has_many_words or (len(text) > _LONGEST_WORD and not text.isascii())

    return cells.sampled_share(is_sentence) > 0.5


def measurement_units(cells: Cells) -> set[str]:
    """Return the units, such as kg, of a column whose values are all numbers or quantities."""
    # A sample rules out a column of words, and spares looking at each of them.
    if cells.sampled_share(lambda text: is_number(text) or bool(split_unit(text))) <= 0.5:
        return set()
    return set() if "" in cells.units else cells.units  # "" stands for any other text


def _as_numbers(cells: Cells) -> Cells | None:
    """Return the cells with their unit if they are numbers, and None for texts or codes."""
    units = measurement_units(cells) if cells.n_distinct > _ENOUGH_TO_JUDGE else set()
    if len(units) == 1:
        (unit,) = units
        has_bare_numbers = (
            cells.sampled_share(lambda text: is_number(text) and parse_number(text, ".") != 0) > 0
        )
        # Among bare numbers, 12A is a code and 3k a thousand times more.
        if not has_bare_numbers or (len(unit) > 1 and unit not in _MULTIPLES):
            return replace(cells, unit=unit)
    if not cells.looks_numeric():
        return None
    if cells.n_distinct <= _FEW_VALUES:  # these may be levels, such as 2, 4 and "more"
        are_levels = sum(cells.non_numeric_counts.values()) >= _MANY_TEXT_ROWS * len(cells.sheet)
        return None if are_levels else cells
    n_codes = sum(bool(_IDENTIFIER.fullmatch(text.strip())) for text in cells.non_numeric_counts)
    has_many_integers = (
        cells.sampled_share(lambda text: text.removesuffix(".0").isdecimal()) >= _MANY_INTEGERS
    )
    are_codes = has_many_integers and n_codes >= max(_FEWEST_CODES, _MANY_CODES * cells.n_distinct)
    return None if are_codes else cells


def _require_one_unit(cells: Cells) -> None:
    """Refuse amounts such as 10 kg and 900 g, which would otherwise each be a category."""
    if cells.n_distinct <= _FEW_VALUES:
        return
    units = measurement_units(cells)
    if not units or len(units) > _MOST_UNITS or units <= _ORDINALS:
        return
    # A letter right after a whole number makes a code, as in seat 12A, unless it is a multiple.
    are_codes = cells.sampled_share(lambda text: bool(re.fullmatch(r"\d+[^\W\d]?", text))) == 1
    if are_codes and not units <= {"k", "K", "M"}:
        return
    names = sorted(units) if len(units) > 1 else [*units, "none"]
    raise UserError(
        f"{cells.sheet.source}: column {cells.name} mixes the units {listed(names)}. Write it in "
        "one unit, or name it in dataset.categorical or dataset.drop."
    )


def _counts_within_classes(column: Column, labels: np.ndarray) -> bool:
    """Say whether the column numbers the rows of each class, and so gives the larger ones away."""
    values = column.values
    if labels.dtype.kind == "f" or len(values) < _ENOUGH_TO_JUDGE * (labels.max() + 1):
        return False
    largest_class = np.bincount(labels).max()
    has_range_of_a_counter = largest_class - 1 <= np.ptp(values) <= 2 * len(values)
    if not has_range_of_a_counter or (values % 1).any() or column.looks_like_time:
        return False
    order = np.lexsort((values, labels))
    steps = np.diff(values[order])[np.diff(labels[order]) == 0]
    return bool(steps.all() and (steps == 1).mean() >= _MIN_UNIT_STEP_SHARE)


def _mean_and_deviation(values: np.ndarray) -> tuple[float, float]:
    """Compute, to the last bit, what scikit-learn's scaler would, which is slow to import."""
    count = len(values)
    mean = values.sum() / count
    offsets = values - mean
    variance = (np.square(offsets).sum() - offsets.sum() ** 2 / count) / count
    rounding = count * np.finfo(float).eps
    is_constant = variance <= rounding * variance + (rounding * mean) ** 2
    return float(mean), 1.0 if is_constant else float(np.sqrt(variance))


def _is_named_like(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(name_key(_WORD_BREAK.sub(" ", name))))


def _is_identifier(text: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(text)) and not _PLAIN_WORD.search(text)


def _are_distinct_integers(values: np.ndarray) -> bool:
    return not (values % 1).any() and len(np.unique(values)) == len(values)
