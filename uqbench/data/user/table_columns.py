"""Which columns of a user's table serve as inputs, and as what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from uqbench.core.options import Count, Options
from uqbench.data.readers.tabular.cells import Cells, common_mark
from uqbench.data.readers.tabular.columns import Categories, Layout, Numbers
from uqbench.data.readers.tabular.outliers import is_beyond, limits_of
from uqbench.data.readers.tabular.sheet import Sheet
from uqbench.data.readers.tabular.spelling import Mark, is_number, name_key, number, quantity
from uqbench.system.wording import counted

DECIMAL_MARKS: dict[str, Mark] = {"point": ".", "comma": ","}
_ID_NAME = re.compile(r"(.* )?(id|index)|column 1|unnamed: 0")
_CODE = re.compile(r"([\w./]{1,10} ){0,2}[\w./#-]*\d[\w./-]*")
_PLAIN_WORD = re.compile(r"\b[a-z]{3,} ")
_MULTIPLES = ("bn", "mn", "mio", "mil", "million", "billion", "thousand", "lakh", "crore")
_STRAY_ROWS, _STRAY_CODES = 0.05, 0.02  # from these shares on, texts among numbers are no slips
_FEW_VALUES = 12
_WORDS_OF_A_SENTENCE = 4
_ENOUGH_TO_JUDGE = 10
_MOST_NUMBER_LINES = 100


@dataclass(frozen=True, eq=False)
class Column:
    cells: Cells
    values: Any  # of every row: numbers, or coded categories
    encoder: Numbers | Categories | None = None
    reason: str = ""  # why it has none

    @property
    def role(self) -> str:
        return (
            self.encoder.describe(self.values) if self.encoder else f"dropped, since {self.reason}"
        )


@dataclass(frozen=True, kw_only=True)
class ColumnRules(Options):
    categorical: tuple[str, ...]
    max_categories: Count
    standardise: bool
    missing: tuple[str, ...]
    keep_case: bool
    decimal: Literal["auto", "point", "comma"]

    def fit(
        self, sheet: Sheet, roles: dict[int, str], train: np.ndarray, val: np.ndarray
    ) -> list[Column]:
        """The columns without a role, each fitted to the training rows or with why it is not."""
        forced = {sheet.find(name, "dataset.categorical names") for name in self.categorical}
        places = (place for place in range(len(sheet.names)) if place not in roles)
        candidates = [Cells(sheet, place, self.missing) for place in places]
        forced |= sheet.categories
        numeric = {
            c.place: n for c in candidates if c.place not in forced and (n := _as_numbers(c))
        }
        mark = DECIMAL_MARKS.get(self.decimal) or common_mark(numeric.values())
        columns = [
            self._numbers(numeric[cells.place], mark, train, val)
            if cells.place in numeric
            else self._categories(cells, cells.place in forced, train)
            for cells in candidates
        ]
        for column in columns:
            if column.encoder:
                sheet.find(column.cells.name, "is an input")  # refuses a name that is used twice
        return columns

    def layout(self, sheet: Sheet, columns: Sequence[Column], label: int) -> Layout:
        numeric = (column.cells for column in columns if isinstance(column.values, np.ndarray))
        mark = DECIMAL_MARKS.get(self.decimal) or common_mark(numeric)
        places = (int(sheet.names[-1]) + 1, int(sheet.names[label])) if sheet.width else None
        encoders = [column.encoder for column in columns if column.encoder]
        written = (sheet.delimiter, mark, sheet.encoding, places)
        return Layout(encoders, list(self.missing), self.keep_case, *written)

    def _numbers(
        self, cells: Cells, mark: Mark | None, train: np.ndarray, val: np.ndarray
    ) -> Column:
        fix = (
            "Correct it, add it to dataset.missing, or name the column in dataset.categorical or "
            "dataset.drop."
        )
        values = cells.numbers(DECIMAL_MARKS.get(self.decimal) or cells.shown_mark or mark, fix)
        if np.isnan(values[train]).all():
            return Column(cells, values, reason="it is empty in the training split")
        # Files are often sorted by class, and then a row's number gives its label away.
        if len(values) >= _ENOUGH_TO_JUDGE:
            if (np.diff(values) == 1).all():
                return Column(cells, values, reason="it counts the rows")
            if is_named_id(cells.name) and not (values % 1).any() and _all_differ(values):
                return Column(cells, values, reason="it holds ids")
        # One far value in val would decide when training stops.
        limits = limits_of(values[np.concatenate([train, val])])
        if (
            not self.standardise
            or np.isnan(values[train][~is_beyond(values[train], *limits)]).all()
        ):
            limits = None, None
        return Column(cells, values, Numbers.fit(cells, values[train], self.standardise, limits))

    def _categories(self, cells: Cells, forced: bool, train: np.ndarray) -> Column:
        codes, keys = coded = cells.categories(self.keep_case)
        filled = codes[train][codes[train] != keys.index("")]
        keeping = "(dataset.categorical would keep it)"
        if not forced and cells.looks_like_dates():
            return Column(cells, coded, reason=f"it holds dates {keeping}")
        if not len(filled):
            return Column(cells, coded, reason="it is empty in the training split")
        if not forced and len(np.unique(filled)) > max(_ENOUGH_TO_JUDGE, len(filled) / 2):
            if holds_sentences(cells):
                return Column(
                    cells, coded, reason="it holds free text (dataset.text would read it)"
                )
            reason = "it holds ids" if cells.share(_is_code) > 0.5 else "few of its texts recur"
            return Column(cells, coded, reason=f"{reason} {keeping}")
        encoder = Categories.fit(cells.name, (codes[train], keys), self.max_categories)
        return Column(cells, coded, encoder)


def holds_sentences(cells: Cells) -> bool:
    def is_sentence(text: str) -> bool:
        return len(text.split()) >= _WORDS_OF_A_SENTENCE or (len(text) > 8 and not text.isascii())

    return cells.share(is_sentence) > 0.5


def is_named_id(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name_key(re.sub(r"(?<=[a-z])I", " I", name))))


def units_of(cells: Cells) -> set[str]:
    """Empty unless each of its values is a number, with or without a unit."""
    if cells.share(lambda text: is_number(text) or bool(quantity(text))) <= 0.5:
        return set()
    units = {(quantity(text) or ("", ""))[1] for text in cells.strays}
    return set() if "" in units else units


def _as_numbers(cells: Cells) -> Cells | None:
    """With their unit. None for texts, and for codes or categories of which many are digits."""
    if cells.n_distinct > _ENOUGH_TO_JUDGE and len(units := units_of(cells)) == 1:
        has_bare = cells.share(lambda text: is_number(text) and number(text, ".") != 0) > 0
        # Among bare numbers, 12A is a code and 3k a thousand times more.
        if not has_bare or (len(unit := min(units)) > 1 and unit not in _MULTIPLES):
            return replace(cells, unit=units.pop())
    if not cells.looks_numeric():
        return None
    if cells.n_distinct <= _FEW_VALUES:  # such as 2, 4 and more
        return None if sum(cells.strays.values()) >= _STRAY_ROWS * len(cells.sheet.cells) else cells
    codes = sum(bool(_CODE.fullmatch(text.strip())) for text in cells.strays)
    is_whole = cells.share(lambda text: text.removesuffix(".0").isdecimal()) >= 0.4
    return None if is_whole and codes >= max(3, _STRAY_CODES * cells.n_distinct) else cells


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
