"""One column's cells, read as numbers or as categories. Each distinct text is looked at once."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from uqbench.runtime.columns import Numbers
from uqbench.runtime.far_values import is_far
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import (
    BOOLEAN_WORDS,
    DECIMAL_MARKS,
    DecimalMark,
    caseless,
    currency_sign,
    folded,
    is_date,
    is_number,
    is_percentage,
    parse_number,
    split_unit,
    tidy,
    trimmed,
)
from uqbench.system.wording import abridged

CodedColumn = tuple[np.ndarray, list[str]]  # each row's code, and the sorted categories
_Problems = dict[int, str]  # what is wrong with a text, by its index among the distinct ones

LARGEST_FLOAT = float(np.finfo(np.float32).max)
# Among numbers these can only mean that there is none. Among categories they may be one.
_NO_NUMBER = {"na", "n/a", "#n/a", "n.a", "<na>", "null", "none", "nil", "missing"}
_NO_NUMBER |= {"?", ".", "-", "--", "\u2013", "\u2014"}
_VALUES_SAMPLED = 50  # which decide a column's type and its decimal mark
_TEXTS_AT_ONCE = 4096
_MAX_DEVIATIONS = 5  # from the mean, of a share that a column of percentages may be given

_LACKS_PERCENT = "has no % sign, unlike the training values. Write it as they were."
_HAS_PERCENT = "has a % sign, unlike the training values. Write it as they were."
_CORRECT_CELL = "Correct or empty the cell."
_WRITE_PLAINLY = "Write it without a thousands separator, or with one more decimal."
_SET_DECIMAL = (
    "Set dataset.decimal to point or comma, or save it with commas between cells and no thousands "
    "separators."
)


class _Factorized(NamedTuple):
    codes: np.ndarray  # [N] each row's index in `uniques`
    uniques: np.ndarray  # the distinct values, of which the last is the empty text


@dataclass(frozen=True, eq=False)
class Cells:
    """One column of a sheet, with all that can be told from its cells and the ways to read them."""

    sheet: Sheet
    position: int  # the column's index in the sheet
    missing: Sequence[str]  # the texts that count as empty
    unit: str = ""  # which its numbers may carry
    are_codes: bool = False  # if so, 250.0 is another category than 250

    @property
    def name(self) -> str:
        return self.sheet.names[self.position]

    # --- What kind of column it is

    def sampled_share(self, fits: Callable[[str], bool]) -> float:
        """Return the share that pass a test, in a sample of the distinct values without gaps."""
        step = math.ceil(len(self._uniques) / _VALUES_SAMPLED)
        sample = [str(value).strip() for value in self._uniques[::step]]
        verdicts = [fits(text) for text in sample if not self._means_no_number(text)]
        return sum(verdicts) / max(len(verdicts), 1)

    def looks_numeric(self) -> bool:
        return self.sampled_share(is_number) > 0.5

    def looks_like_dates(self) -> bool:
        return self.sampled_share(is_date) > 0.5

    @property
    def n_distinct(self) -> int:
        """The number of distinct values, without the empty one."""
        return len(self._uniques) - 1

    @cached_property
    def is_text(self) -> np.ndarray:
        """A mask of the rows whose cell was given as text. Any other cell has no spelling."""
        return np.array([isinstance(cell, str) for cell in self._column.tolist()])

    @cached_property
    def non_numeric_counts(self) -> dict[str, int]:
        """The texts that are neither numbers nor empty, with how many rows have each."""
        if self._has_numeric_dtype:
            return {}
        is_other = np.isnan(self._plain_numbers)
        return {
            text: count
            for text, count in zip(self._uniques[is_other], self._counts()[is_other], strict=True)
            if not is_number(text) and not self._means_no_number(text)
        }

    @cached_property
    def units(self) -> set[str]:
        """The units of the texts that are no bare numbers, with '' for any that is no quantity."""
        return {split[1] if split else "" for split in map(split_unit, self.non_numeric_counts)}

    @cached_property
    def currency(self) -> str:
        """The first currency sign among the values, or an empty text."""
        return next(filter(None, map(currency_sign, self._formatted_texts)), "")

    @cached_property
    def has_percent(self) -> bool:
        """Whether any value has a % sign."""
        return is_percentage("".join(self._formatted_texts))

    @cached_property
    def has_truths(self) -> bool:
        """Whether all the values are words such as yes and no."""
        if self._has_numeric_dtype:
            return False
        texts = (text for text in self._uniques if not self._means_no_number(text))
        first = next(texts, "")
        return folded(first) in BOOLEAN_WORDS and all(
            folded(text) in BOOLEAN_WORDS for text in texts
        )

    @cached_property
    def proven_mark(self) -> DecimalMark | None:
        """The decimal mark that the values prove, if any: 1.5 does, and 1.500 does not."""
        if self._has_numeric_dtype:
            return None
        votes: list[DecimalMark] = []
        for text in self._uniques:
            if "." not in text and "," not in text:
                continue
            fitting = [mark for mark in DECIMAL_MARKS if parse_number(text, mark) is not None]
            if len(fitting) == 1:
                votes += fitting
            if len(votes) == _VALUES_SAMPLED:
                break
        return Counter(votes).most_common(1)[0][0] if votes else None

    # --- As categories or as text

    def categories(self, keep_case: bool, case_sensitive: Container[str] = ()) -> CodedColumn:
        """Return each row's code, and the sorted categories that they index. A gap's is ''.

        The spellings in `case_sensitive` keep their case in any event.
        """
        keys = []
        for value in self._uniques:
            text = self._spelling(str(value))
            if folded(text) in self._missing_keys:
                keys.append("")
            elif keep_case or text in case_sensitive:
                keys.append(text)
            else:
                keys.append(self.folded(text))
        categories = sorted(set(keys))
        index_by_key = {key: index for index, key in enumerate(categories)}
        return np.array([index_by_key[key] for key in keys])[self._codes], categories

    def folded(self, text: str) -> str:
        """Return the key that a category has unless its case is kept."""
        return caseless(text) if self.are_codes else folded(text)

    def spellings(self) -> Counter[str]:
        """Count the rows of each spelling, with its case."""
        counts: Counter[str] = Counter()
        for value, count in zip(self._uniques, self._counts(), strict=True):
            counts[self._spelling(str(value))] += count
        return counts

    def distinct_texts(self) -> set[str]:
        """Return the values that were given as text, without those that count as empty."""
        if self._has_numeric_dtype:
            return set()
        texts = self._uniques if self._is_all_text else self._column[self.is_text]
        return {text for text in map(str.strip, texts) if text.casefold() not in self._missing_keys}

    def texts(self) -> np.ndarray:
        """Return each row's text as it was written. An empty cell gives an empty text."""
        # The round trip replaces lone surrogates, which a tokenizer refuses.
        texts = [str(value).encode(errors="replace").decode().strip() for value in self._uniques]
        return np.array(texts, object)[self._codes]

    def _spelling(self, text: str) -> str:
        return trimmed(text) if self.are_codes else tidy(text)

    # --- As numbers

    def numbers(self, mark: DecimalMark | None, fix: str, takes_truths: bool = False) -> np.ndarray:
        """Read a whole column, whose values must be written alike. An empty cell gives NaN.

        Without a decimal `mark`, a value that the two marks would read differently is refused.
        `fix` ends the message for a cell that is no number. With `takes_truths`, yes is 1.
        """
        if self._has_numeric_dtype:
            return self._without_markers_or_overflow(self._column.astype(np.float64))
        values, problems = self._parse([mark or "."], takes_truths, self.currency, fix)
        ambiguities = {} if mark else self._find_ambiguous(None, None, _SET_DECIMAL)
        if self.has_percent:
            problems |= self._find_mixed_percentages(values)
        return self._values_by_row(values, problems, ambiguities)

    def numbers_like(
        self, trained: Numbers, mark: DecimalMark | None, proven: DecimalMark | None
    ) -> np.ndarray:
        """Read each cell as a value of the trained column, whatever the other rows hold.

        Only a value such as 1,500 needs a decimal mark. `mark` is the one that training gives it,
        and `proven` is the one that this table's other values prove. They must not disagree.
        """
        if self._has_numeric_dtype:
            values = self._without_markers_or_overflow(self._column.astype(np.float64))
            if trained.has_percent:
                self.reject_rows(self._lacks_percent(values, trained), _LACKS_PERCENT)
            return values
        marks = DECIMAL_MARKS[::-1] if (mark or proven) == "," else DECIMAL_MARKS
        currency = trained.currency or self.currency
        values, problems = self._parse(marks, trained.takes_truths, currency, _CORRECT_CELL)
        ambiguities = self._find_ambiguous(mark, proven, _WRITE_PLAINLY)
        if trained.has_percent or self.has_percent:
            problems |= self._find_other_scale(values, trained)
        return self._values_by_row(values, problems, ambiguities)

    def reject_rows(self, is_bad: np.ndarray, problem: str) -> None:
        """Refuse or mark the rows in a mask, with a message that starts with the cell's text."""
        for row in np.flatnonzero(is_bad).tolist():
            self._reject_row(row, problem)

    def _reject_row(self, row: int, problem: str) -> None:
        text = abridged(str(self._column[row]))
        self.sheet.reject([self.sheet.rows[row]], f"{text!r} {problem}", self.name)

    def _parse(
        self, marks: Sequence[DecimalMark], takes_truths: bool, currency: str, fix: str
    ) -> tuple[np.ndarray, _Problems]:
        """Read each distinct text by the first decimal mark that fits it."""
        texts = self._uniques
        values = np.full(len(texts), np.nan) if marks[0] == "," else self._plain_numbers.copy()
        problems = {}
        for code in np.flatnonzero(np.isnan(values)).tolist():
            text = texts[code]
            for mark in marks:
                value = parse_number(text, mark)
                if value is not None:
                    break
            if value is None and takes_truths:
                value = BOOLEAN_WORDS.get(folded(text))
            if value is None:
                if not self._means_no_number(text):
                    kind = f"a number in {self.unit}" if self.unit else "a number"
                    problems[code] = f"is not {kind}, unlike the column's other values. {fix}"
            elif currency and currency_sign(text) not in ("", currency):
                problems[code] = (
                    f"is not in {currency}, unlike the column's other values. Write them in one "
                    "currency."
                )
            else:
                values[code] = value
        return values, problems

    def _find_ambiguous(
        self, mark: DecimalMark | None, proven: DecimalMark | None, fix: str
    ) -> _Problems:
        """Find the texts such as 1,500 whose decimal mark is unknown, or is in dispute."""
        problems = {}
        for sign in DECIMAL_MARKS:
            expected = mark
            if mark is None and sign == "." and self.sheet.delimiter == ",":
                expected = "."  # between commas, a number without quotes has a decimal point
            is_settled = len({expected, proven} - {None}) == 1  # by one of them, or by both alike
            if is_settled:
                continue
            for code, text in enumerate(self._uniques):
                if sign not in text:
                    continue
                by_point, by_comma = parse_number(text, "."), parse_number(text, ",")
                if by_point is not None and by_comma is not None and by_point != by_comma:
                    problems[code] = f"may mean {by_point:g} or {by_comma:g}. {fix}"
        return problems

    def _find_mixed_percentages(self, values: np.ndarray) -> _Problems:
        """Find the texts of the rarer kind, in a column that has both 45% and 45."""
        has_sign = np.array(list(map(is_percentage, self._uniques)))
        is_bare = ~has_sign & (np.abs(values) > 0) & ~np.isin(values, self._missing_numbers)
        if not is_bare.any():
            return {}
        if is_bare[self._codes].sum() <= has_sign[self._codes].sum():
            is_rare, finding = is_bare, "has no % sign"
        else:
            is_rare, finding = has_sign, "has a % sign"
        problem = f"{finding}, unlike the column's other values. Write them on one scale."
        return dict.fromkeys(np.flatnonzero(is_rare).tolist(), problem)

    def _find_other_scale(self, values: np.ndarray, trained: Numbers) -> _Problems:
        """Find 45 for a column of percentages, and 45% for one of numbers like 45."""
        has_sign = np.array(list(map(is_percentage, self._uniques)))
        if trained.has_percent:
            is_bad = ~has_sign & self._lacks_percent(values, trained)
            return dict.fromkeys(np.flatnonzero(is_bad).tolist(), _LACKS_PERCENT)
        if abs(trained.mean) <= 1 and trained.deviation <= 1:  # shares, for which 45% is 0.45
            return {}
        fits_without_sign = np.abs(100 * values - trained.mean) < np.abs(values - trained.mean)
        return dict.fromkeys(np.flatnonzero(has_sign & fits_without_sign).tolist(), _HAS_PERCENT)

    def _lacks_percent(self, values: np.ndarray, trained: Numbers) -> np.ndarray:
        """Mark 45 for a column of percentages. A spreadsheet gives 0.45 where it shows 45%."""
        is_too_far = is_far(values, trained.mean, trained.mean, _MAX_DEVIATIONS, trained.deviation)
        return is_too_far & (values != 0) & ~np.isin(values, self._missing_numbers)

    def _values_by_row(
        self, values: np.ndarray, problems: _Problems, ambiguities: _Problems
    ) -> np.ndarray:
        """Give each row its text's value, and refuse the rows whose text is bad or ambiguous."""
        codes, column = self._codes, self._column
        values = values[codes]
        is_bad = np.isin(codes, list(ambiguities)) if ambiguities else np.zeros(len(codes), bool)
        if not self._is_all_text:  # a float among texts has no decimal mark to misread
            is_float = np.array([isinstance(cell, float) for cell in column])
            values[is_float] = column[is_float]
            is_bad &= ~is_float
        if problems:
            is_bad |= np.isin(codes, list(problems))
        messages = ambiguities | problems
        for row in np.flatnonzero(is_bad).tolist():
            self._reject_row(row, messages[codes[row]])
        values[is_bad] = np.nan
        return self._without_markers_or_overflow(values)

    def _without_markers_or_overflow(self, values: np.ndarray) -> np.ndarray:
        """Turn markers of a gap, such as -999, into NaN, and refuse what float32 cannot hold."""
        for marker in self._missing_numbers:
            values[values == marker] = np.nan
        is_huge = np.abs(values) > LARGEST_FLOAT
        self.reject_rows(is_huge, f"is infinite or too large. {_CORRECT_CELL}")
        values[is_huge] = np.nan
        return values

    # --- The distinct values

    @property
    def _column(self) -> np.ndarray:
        return self.sheet.columns[self.position]

    @cached_property
    def _has_numeric_dtype(self) -> bool:
        return self._column.dtype.kind in "iuf"

    @cached_property
    def _is_all_text(self) -> bool:
        return set(map(type, self._column.tolist())) == {str}

    @cached_property
    def _factorized(self) -> _Factorized:
        column = self._column
        if self._has_numeric_dtype:
            cells = np.where(np.isnan(column), "", column.astype(object)).tolist()
        elif self._is_all_text:
            cells = column.tolist()
        else:
            cells = list(map(cell_text, column.tolist()))
        distinct = dict.fromkeys(cells)
        distinct.pop("", None)
        uniques = [*distinct, ""]
        code_by_value = dict(zip(uniques, range(len(uniques)), strict=True))
        codes = np.fromiter(map(code_by_value.__getitem__, cells), np.intp, len(cells))
        if self.unit and not self._has_numeric_dtype:
            uniques = list(map(self._without_unit, uniques))
        return _Factorized(codes, np.array(uniques, object))

    @property
    def _codes(self) -> np.ndarray:
        return self._factorized.codes

    @property
    def _uniques(self) -> np.ndarray:
        return self._factorized.uniques

    def _counts(self) -> np.ndarray:
        return np.bincount(self._codes, minlength=len(self._uniques))

    def _without_unit(self, text: str) -> str:
        digits, unit = split_unit(text) or (text, "")
        return digits if unit == self.unit else text

    @cached_property
    def _plain_numbers(self) -> np.ndarray:
        """The distinct texts as Python's `float` reads them, which is done in fast batches.

        A batch with any other text is all NaN, and is left to `parse_number`.
        """
        texts = self._uniques[:-1]
        values = np.full(len(texts) + 1, np.nan)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = texts[start : start + _TEXTS_AT_ONCE]
            with suppress(ValueError):
                if "_" not in "".join(batch):
                    values[start : start + len(batch)] = batch.astype(np.float64)
        return values

    @property
    def _formatted_texts(self) -> Iterable[str]:
        """The distinct texts that may carry a sign, since they are not known as plain numbers."""
        return () if self._has_numeric_dtype else self._uniques[np.isnan(self._plain_numbers)]

    @property
    def _missing_numbers(self) -> list[float]:
        return numeric_markers(tuple(self.missing))

    @cached_property
    def _missing_keys(self) -> set[str]:
        return _folded_markers(tuple(self.missing))

    def _means_no_number(self, text: str) -> bool:
        key = folded(text)
        return key in self._missing_keys or key in _NO_NUMBER


def common_decimal_mark(columns: Iterable[Cells]) -> DecimalMark | None:
    """Return the decimal mark of a whole table, if its columns agree on one."""
    marks = {column.proven_mark for column in columns} - {None}
    return marks.pop() if len(marks) == 1 else None


def cell_text(cell: object) -> str:
    """Return the text of a cell in memory. A gap is empty, and a date loses its midnight."""
    if isinstance(cell, str):
        return cell
    text = str(cell)
    return "" if text in ("None", "nan", "<NA>", "NaT") else text.removesuffix(" 00:00:00")


@cache
def numeric_markers(missing: tuple[str, ...]) -> list[float]:
    """Return those of the markers of a gap that are numbers, such as -999."""
    values = (parse_number(text, ".") for text in missing)
    return [value for value in values if value is not None and not math.isnan(value)]


@cache
def _folded_markers(missing: tuple[str, ...]) -> set[str]:
    return {"", *map(folded, missing)}
