"""Which columns of a user's table serve as inputs, and as what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from uqbench.core.options import Count, Options
from uqbench.data.readers.tabular.outliers import Limits, codes_among, limits_of
from uqbench.data.user.likeness import Variable
from uqbench.data.user.table_names import suggests
from uqbench.data.user.table_spellings import as_categories, kept_apart
from uqbench.runtime.cells import Cells, Coded, common_mark
from uqbench.runtime.columns import Categories, Numbers
from uqbench.runtime.far_values import is_far as is_beyond
from uqbench.runtime.layout import Layout
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import Mark, is_number, number, quantity
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed

DECIMAL_MARKS: dict[str, Mark] = {"point": ".", "comma": ","}
_CODE = re.compile(r"([\w./]{1,10} ){0,2}[\w./#-]*\d[\w./-]*")
_PLAIN_WORD = re.compile(r"\b[a-z]{3,} ")
_MULTIPLES = ("bn", "mn", "mio", "mil", "million", "billion", "thousand", "lakh", "crore")
_STRAY_ROWS, _STRAY_CODES = 0.05, 0.02  # from these shares on, texts among numbers are no slips
_FEW_VALUES = 12
_WORDS_OF_A_SENTENCE = 4
_ENOUGH_TO_JUDGE = 10
_YEARS = 1500, 2200
_MOST_NUMBER_LINES = 100
_EMPTY = "it is empty in the training split"
_KEEPING = "(dataset.categorical would keep it)"
_KEEPING_NUMBERS = "(dataset.numeric would keep it)"
_ORDINALS = {"st", "nd", "rd", "th"}
_MOST_UNITS = 6
_MOSTLY = 0.9


@dataclass(frozen=True, eq=False)
class Column:
    cells: Cells
    values: Any  # of every row: numbers, or coded categories
    is_declared: bool = False  # whether the user has named its type
    encoder: Numbers | Categories | None = None
    reason: str = ""  # why it is no input

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.values, np.ndarray)

    @property
    def variable(self) -> Variable:
        return Variable(self.values if self.is_numeric else self.values[0], not self.is_numeric)

    @property
    def is_gap(self) -> np.ndarray:
        return np.isnan(self.values) if self.is_numeric else self.values[0] == 0  # '' sorts first

    @property
    def role(self) -> str:
        if (encoder := self.encoder) is None:
            return f"dropped, since {self.reason}"
        if isinstance(encoder, Categories):
            keys = listed((key or "(missing)" for key in encoder.keys), 6)
            return f"category: {keys}{', and rare ones pooled' if encoder.pools_rare else ''}"
        values = np.where(encoder.is_far(self.values), np.nan, self.values)
        gaps, unit = np.isnan(values).sum(), f" {encoder.unit}".rstrip()
        codes = f" or {listed(map('{:.10g}'.format, encoder.codes), 3)}" if encoder.codes else ""
        filled = f"; {gaps:,} missing{codes}, filled with the median" if gaps else ""
        return f"number from {np.nanmin(values):g} to {np.nanmax(values):g}{unit}{filled}"


@dataclass(frozen=True, kw_only=True)
class ColumnRules(Options):
    categorical: tuple[str, ...]
    numeric: tuple[str, ...] = ()
    max_categories: Count
    standardise: bool
    missing: tuple[str, ...]
    keep_case: bool
    decimal: Literal["auto", "point", "comma"]

    def typed(self, sheet: Sheet, roles: dict[int, str]) -> list[Column]:
        """The columns without a role, as numbers or categories. No split is needed for that."""
        categorical = {sheet.find(name, "dataset.categorical names") for name in self.categorical}
        declared = {sheet.find(name, "dataset.numeric names") for name in self.numeric}
        places = (place for place in range(len(sheet.names)) if place not in roles)
        candidates = [Cells(sheet, place, self.missing) for place in places]
        numeric = {
            cells.place: numbers
            for cells in candidates
            if cells.place in declared or cells.place not in categorical | sheet.categories
            if (numbers := _as_numbers(cells) or (cells if cells.place in declared else None))
        }
        for cells in candidates:
            if cells.place not in numeric.keys() | categorical | sheet.categories:
                _require_one_unit(cells)
        mark = DECIMAL_MARKS.get(self.decimal) or common_mark(numeric.values())
        return [
            self._numbers(numeric[cells.place], mark, cells.place in declared)
            if cells.place in numeric
            else self.categories(cells, cells.place in categorical)
            for cells in candidates
        ]

    def fitted(
        self, column: Column, labels: np.ndarray, train: np.ndarray, val: np.ndarray
    ) -> Column:
        """To the training rows, or with why it is not."""
        if column.reason:
            return column
        if column.is_gap[train].all():
            return replace(column, reason=_EMPTY)
        if column.is_numeric and not column.is_declared and _counts_within(column, labels):
            return replace(column, reason=f"it counts the rows of each class {_KEEPING_NUMBERS}")
        cells = column.cells
        encoder: Numbers | Categories
        if column.is_numeric:
            encoder = self._scaling(cells, column.values, train, val)
        else:
            apart = (
                set() if self.keep_case else kept_apart(cells, train, [Variable.of_labels(labels)])
            )
            codes, keys = coded = (
                cells.categories(self.keep_case, apart) if apart else column.values
            )
            column = replace(column, values=coded)
            encoder = _one_hot(cells.name, (codes[train], keys), self.max_categories)
            encoder = replace(encoder, are_codes=cells.are_codes)
        cells.sheet.find(cells.name, "is an input")  # refuses a name that is used twice
        return replace(column, encoder=encoder)

    def layout(self, sheet: Sheet, columns: Sequence[Column], label: int) -> Layout:
        numeric = (column.cells for column in columns if column.is_numeric)
        mark = DECIMAL_MARKS.get(self.decimal) or common_mark(numeric)
        places = (int(sheet.names[-1]) + 1, int(sheet.names[label])) if sheet.width else None
        encoders: list[Numbers | Categories] = []
        for column in columns:
            if isinstance(column.encoder, Numbers) and mark is None:
                encoders.append(replace(column.encoder, decimal=column.cells.shown_mark))
            elif column.encoder:
                encoders.append(column.encoder)
        written = (sheet.delimiter, mark, sheet.encoding, places)
        return Layout(encoders, list(self.missing), self.keep_case, *written)

    def categories(self, cells: Cells, is_declared: bool = False) -> Column:
        cells = as_categories(cells, is_declared)
        column = Column(cells, cells.categories(self.keep_case), is_declared)
        filled = column.values[0][~column.is_gap]
        if is_declared:
            return column
        if cells.looks_like_dates() and cells.place not in cells.sheet.categories:
            return replace(column, reason=f"it holds dates {_KEEPING}")
        if len(np.unique(filled)) > max(_ENOUGH_TO_JUDGE, len(filled) / 2):
            if holds_sentences(cells):
                return replace(column, reason="it holds free text (dataset.text would read it)")
            reason = "it holds ids" if cells.share(_is_code) > 0.5 else "few of its texts recur"
            return replace(column, reason=f"{reason} {_KEEPING}")
        return column

    def _numbers(self, cells: Cells, mark: Mark | None, is_declared: bool) -> Column:
        fix = (
            "Correct it, add it to dataset.missing, or name the column in dataset.categorical or "
            "dataset.drop."
        )
        mark = DECIMAL_MARKS.get(self.decimal) or cells.shown_mark or mark
        values = cells.numbers(mark, fix, cells.has_truths)
        column = Column(cells, values, is_declared)
        # Files are often sorted by class, and then a row's number gives its label away.
        if len(values) >= _ENOUGH_TO_JUDGE and not is_declared:
            if (np.diff(values) == 1).all() and not is_a_time(column):
                return replace(column, reason=f"it counts the rows {_KEEPING_NUMBERS}")
            if suggests(cells.name, "row") and not (values % 1).any() and _all_differ(values):
                return replace(column, reason=f"it holds ids {_KEEPING_NUMBERS}")
        return column

    def _scaling(
        self, cells: Cells, values: np.ndarray, train: np.ndarray, val: np.ndarray
    ) -> Numbers:
        # One far value in val would decide when training stops.
        limits: Limits = limits_of(seen := values[np.concatenate([train, val])])
        training = np.where(is_beyond(values[train], *limits), np.nan, values[train])
        if not self.standardise or np.isnan(training).all():
            limits, training = (None, None), values[train]
        is_gap = np.isnan(training)
        fill, has_gaps = float(np.median(training[~is_gap])), bool(is_gap.any())
        scaling = _moments(np.where(is_gap, fill, training)) if self.standardise else (0.0, 1.0)
        codes = None if limits == (None, None) else codes_among(seen, limits)
        (mean, deviation), (low, high) = scaling, limits
        return Numbers(
            cells.name,
            fill,
            mean,
            deviation,
            has_gaps,
            cells.unit,
            low,
            high,
            codes,
            cells.currency,
            cells.has_percent,
            cells.has_truths,
        )


def _moments(values: np.ndarray) -> tuple[float, float]:
    """To the last bit as scikit-learn's scaler, which is slow to import, has them."""
    count, rounding = len(values), len(values) * np.finfo(float).eps
    offsets = values - (mean := values.sum() / count)
    variance = (np.square(offsets).sum() - offsets.sum() ** 2 / count) / count
    is_constant = variance <= rounding * variance + (rounding * mean) ** 2
    return float(mean), 1.0 if is_constant else float(np.sqrt(variance))


def _one_hot(name: str, training: Coded, most: int) -> Categories:
    codes, keys = training
    seen, counts = np.unique(codes, return_counts=True)
    frequent = np.sort(seen[np.argsort(counts, kind="stable")[-most:]])
    return Categories(name, [keys[code] for code in frequent], len(seen) > most)


def is_a_time(column: Column) -> bool:
    """Years and the like rise from row to row too, and are no row numbers."""
    name, values = column.cells.name, column.values
    are_years = _YEARS[0] <= values.min() and values.max() <= _YEARS[1]
    return not suggests(name, "row") and bool(suggests(name, "time") or are_years)


def holds_sentences(cells: Cells) -> bool:
    def is_sentence(text: str) -> bool:
        return len(text.split()) >= _WORDS_OF_A_SENTENCE or (len(text) > 8 and not text.isascii())

    return cells.share(is_sentence) > 0.5


def units_of(cells: Cells) -> set[str]:
    """Empty unless each of its values is a number, with or without a unit."""
    if cells.share(lambda text: is_number(text) or bool(quantity(text))) <= 0.5:
        return set()
    return set() if "" in cells.units else cells.units


def _as_numbers(cells: Cells) -> Cells | None:
    """With their unit. None for texts, and for codes or categories of which many are digits."""
    if cells.n_distinct > _ENOUGH_TO_JUDGE and len(units := units_of(cells)) == 1:
        has_bare = cells.share(lambda text: is_number(text) and number(text, ".") != 0) > 0
        # Among bare numbers, 12A is a code and 3k a thousand times more.
        if not has_bare or (len(unit := min(units)) > 1 and unit not in _MULTIPLES):
            return replace(cells, unit=min(units))
    if not cells.looks_numeric():
        return None
    if cells.n_distinct <= _FEW_VALUES:  # such as 2, 4 and more
        return None if sum(cells.strays.values()) >= _STRAY_ROWS * len(cells.sheet) else cells
    codes = sum(bool(_CODE.fullmatch(text.strip())) for text in cells.strays)
    is_whole = cells.share(lambda text: text.removesuffix(".0").isdecimal()) >= 0.4
    return None if is_whole and codes >= max(3, _STRAY_CODES * cells.n_distinct) else cells


def _require_one_unit(cells: Cells) -> None:
    """Refuse amounts such as 10 kg and 900 g, which would otherwise each be a category."""
    if cells.n_distinct <= _FEW_VALUES or not 0 < len(units := units_of(cells)) <= _MOST_UNITS:
        return
    # A letter right after a whole number makes a code, as in seat 12A.
    is_code = cells.share(lambda text: bool(re.fullmatch(r"\d+[^\W\d]?", text))) == 1
    if units <= _ORDINALS or (is_code and not units <= set("kKM")):
        return
    names = sorted(units) if len(units) > 1 else [*units, "none"]
    raise UserError(
        f"{cells.sheet.source}: column {cells.name} mixes the units {listed(names)}. Write it in "
        "one unit, or name it in dataset.categorical or dataset.drop."
    )


def _counts_within(column: Column, labels: np.ndarray) -> bool:
    """Say whether the column numbers the rows of each class, and so tells the larger ones."""
    values = column.values
    if labels.dtype.kind == "f" or len(values) < _ENOUGH_TO_JUDGE * (labels.max() + 1):
        return False
    has_its_range = np.bincount(labels).max() - 1 <= np.ptp(values) <= 2 * len(values)
    if not has_its_range or (values % 1).any() or is_a_time(column):
        return False
    order = np.lexsort((values, labels))
    steps = np.diff(values[order])[np.diff(labels[order]) == 0]
    return bool(steps.all() and (steps == 1).mean() >= _MOSTLY)


def _is_code(text: str) -> bool:
    return bool(_CODE.fullmatch(text)) and not _PLAIN_WORD.search(text)


def _all_differ(values: np.ndarray) -> bool:
    return len(np.unique(values)) == len(values)


def column_lines(names: list[str], roles: dict[int, str]) -> list[str]:
    """In a very wide table, the plain numbers would bury the columns that need a look."""
    numbers = [place for place in sorted(roles) if roles[place].startswith("number")]
    hidden = set(numbers[_MOST_NUMBER_LINES:])
    lines = [f"  {name}: {roles[place]}" for place, name in enumerate(names) if place not in hidden]
    return [*lines, f"  and {counted(len(hidden), 'more column')} of numbers"] if hidden else lines
