"""One column's cells, as numbers or as categories. Each distinct text is looked at once."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice

import numpy as np

from uqbench.runtime.columns import Numbers
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import (
    MARKS,
    TRUTHS,
    Mark,
    caseless,
    currency_sign,
    folded,
    is_date,
    is_number,
    is_percentage,
    number,
    quantity,
    tidy,
    trimmed,
)
from uqbench.system.wording import abridged

# Among numbers these can only mean that there is none. Among categories they may be one.
NO_NUMBER = {"na", "n/a", "#n/a", "n.a", "<na>", "null", "none", "nil", "missing"}
NO_NUMBER |= {"?", ".", "-", "--", "\u2013", "\u2014"}
Coded = tuple[np.ndarray, list[str]]  # each row's place among the keys, and those
_NO_PERCENT = "has no % sign, unlike the training values. Write it as they were."
_JUDGED_VALUES = 50  # values that decide a column's type and its decimal mark
_TEXTS_AT_ONCE = 4096
_USUAL_DEVIATIONS = 5
_FIX_LATER = "Correct or empty the cell."
_WRITE_PLAINLY = "Write it without a thousands separator, or with one more decimal."
_SET_DECIMAL = (
    "Set dataset.decimal to point or comma, or save it with commas between cells and no thousands "
    "separators."
)
Problems = dict[int, str]  # by a text's place among the distinct ones
LARGEST_FLOAT = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False)
class Cells:
    sheet: Sheet
    place: int
    missing: Sequence[str]  # the texts that count as empty
    unit: str = ""  # that its numbers may carry
    are_codes: bool = False  # if so, 250.0 is another category than 250

    @property
    def name(self) -> str:
        return self.sheet.names[self.place]

    def share(self, fits: Callable[[str], bool]) -> float:
        """Among a sample of the distinct values."""
        values = self._distinct[1]
        sample = [
            str(value).strip() for value in values[:: math.ceil(len(values) / _JUDGED_VALUES)]
        ]
        verdicts = [fits(text) for text in sample if not self._is_no_number(text)]
        return sum(verdicts) / max(len(verdicts), 1)

    def looks_numeric(self) -> bool:
        return self.share(is_number) > 0.5

    def looks_like_dates(self) -> bool:
        return self.share(is_date) > 0.5

    def categories(self, keep_case: bool, apart: Container[str] = ()) -> Coded:
        """The keys are sorted, and an empty cell has ''. Spellings in `apart` keep their case."""
        codes, values = self._distinct
        pairs = ((text := self._spelled(str(value)), self.folded(text)) for value in values)
        keys = [
            "" if folded(text) in self._empty else text if keep_case or text in apart else plain
            for text, plain in pairs
        ]
        distinct = sorted(set(keys))
        place_of = {key: place for place, key in enumerate(distinct)}
        return np.array([place_of[key] for key in keys])[codes], distinct

    def folded(self, text: str) -> str:
        """Return the key that a category has unless its case is kept."""
        return caseless(text) if self.are_codes else folded(text)

    def _spelled(self, text: str) -> str:
        return trimmed(text) if self.are_codes else tidy(text)

    @cached_property
    def is_text(self) -> np.ndarray:
        """Mark the rows whose cell was given as text. Any other cell has no spelling."""
        return np.array([isinstance(cell, str) for cell in self.sheet.columns[self.place].tolist()])

    def distinct_texts(self) -> set[str]:
        """Return the values that were given as text, without those that count as empty."""
        if self._is_typed:
            return set()
        texts = self._distinct[1]
        if not self._is_all_text:
            texts = self.sheet.columns[self.place][self.is_text]
        return {text for text in map(str.strip, texts) if text.casefold() not in self._empty}

    @property
    def n_distinct(self) -> int:
        return len(self._distinct[1]) - 1

    @cached_property
    def strays(self) -> dict[str, int]:
        """The texts that are neither numbers nor empty, with how many rows have each."""
        codes, texts = self._distinct
        counts = np.bincount(codes, minlength=len(texts))
        return {
            texts[code]: counts[code]
            for code in (() if self._is_typed else np.flatnonzero(np.isnan(self._plain)))
            if not (is_number(texts[code]) or self._is_no_number(texts[code]))
        }

    @cached_property
    def units(self) -> set[str]:
        """Of those texts, with '' if any is no number with a unit."""
        return {(quantity(text) or ("", ""))[1] for text in self.strays}

    def texts(self) -> np.ndarray:
        """As they were written. An empty cell is an empty text."""
        codes, values = self._distinct
        return np.array(
            [str(value).encode(errors="replace").decode().strip() for value in values], object
        )[codes]

    @cached_property
    def currency(self) -> str:
        """The first currency sign among its values."""
        texts = () if self._is_typed else self._distinct[1][np.isnan(self._plain)]
        return next(filter(None, map(currency_sign, texts)), "")

    def spellings(self) -> Counter[str]:
        codes, values = self._distinct
        counts: Counter[str] = Counter()
        for value, count in zip(values, np.bincount(codes, minlength=len(values)), strict=True):
            counts[self._spelled(str(value))] += count
        return counts

    @cached_property
    def shown_mark(self) -> Mark | None:
        """The decimal mark that the values prove: 1.5 does, and 1.500 does not."""
        texts = () if self._is_typed else self._distinct[1]
        readings = (
            [mark for mark in MARKS if number(text, mark) is not None]
            for text in texts
            if "." in text or "," in text
        )
        votes = Counter(islice((marks[0] for marks in readings if len(marks) == 1), _JUDGED_VALUES))
        return votes.most_common(1)[0][0] if votes else None

    @cached_property
    def has_percent(self) -> bool:
        texts = () if self._is_typed else self._distinct[1][np.isnan(self._plain)]
        return is_percentage("".join(texts))

    @cached_property
    def has_truths(self) -> bool:
        """Whether all its values are words such as yes and no."""
        if self._is_typed:
            return False
        texts = (text for text in self._distinct[1] if not self._is_no_number(text))
        first = next(texts, "")
        return folded(first) in TRUTHS and all(folded(text) in TRUTHS for text in texts)

    def numbers(self, mark: Mark | None, fix: str, takes_truths: bool = False) -> np.ndarray:
        """Read a whole column, whose values must be written alike. An empty cell gives NaN.

        Without a decimal `mark`, a value that the two would read differently is refused.
        """
        if self._is_typed:
            return self._finite(self.sheet.columns[self.place].astype(np.float64))
        values, problems = self._parsed([mark or "."], takes_truths, self.currency, fix)
        doubts = {} if mark else self._doubtful(None, None, _SET_DECIMAL)
        if self.has_percent:
            problems |= self._beside_percentages(values)
        return self._of_rows(values, problems, doubts)

    def numbers_like(self, trained: Numbers, mark: Mark | None, shown: Mark | None) -> np.ndarray:
        """Read each cell as a value of the trained column, whatever the other rows hold.

        Only a value such as 1,500 needs a decimal mark. `mark` is the one that training gives it,
        and `shown` is the one that this table's other values prove. They must not disagree.
        """
        if self._is_typed:
            values = self._finite(self.sheet.columns[self.place].astype(np.float64))
            if trained.has_percent:
                self.refuse_rows(self._lack_percent(values, trained), _NO_PERCENT)
            return values
        marks = MARKS[::-1] if (mark or shown) == "," else MARKS
        currency = trained.currency or self.currency
        values, problems = self._parsed(marks, trained.takes_truths, currency, _FIX_LATER)
        doubts = self._doubtful(mark, shown, _WRITE_PLAINLY)
        if trained.has_percent or self.has_percent:
            problems |= self._on_another_scale(values, trained)
        return self._of_rows(values, problems, doubts)

    def refuse_rows(self, is_bad: np.ndarray, problem: str) -> None:
        for place in np.flatnonzero(is_bad):
            text = abridged(str(self.sheet.columns[self.place][place]))
            self.sheet.refuse([self.sheet.rows[place]], f"{text!r} {problem}", self.name)

    def _parsed(
        self, marks: Sequence[Mark], takes_truths: bool, currency: str, fix: str
    ) -> tuple[np.ndarray, Problems]:
        """Read each distinct text by the first decimal mark that fits it."""
        texts, problems = self._distinct[1], Problems()
        values = np.full(len(texts), np.nan) if marks[0] == "," else self._plain.copy()
        for code in np.flatnonzero(np.isnan(values)).tolist():
            text = texts[code]
            for mark in marks:
                if (value := number(text, mark)) is not None:
                    break
            if value is None and takes_truths:
                value = TRUTHS.get(folded(text))
            if value is None:
                if not self._is_no_number(text):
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

    def _doubtful(self, mark: Mark | None, shown: Mark | None, fix: str) -> Problems:
        """Find the texts such as 1,500 whose decimal mark nothing settles, or two things do."""
        # Between commas, a number without quotes can only have a decimal point.
        usual = {",": mark, ".": mark or ("." if self.sheet.delimiter == "," else None)}
        in_doubt = [sign for sign in MARKS if len({usual[sign], shown} - {None}) != 1]
        problems, texts = Problems(), self._distinct[1]
        codes = {code for sign in in_doubt for code, text in enumerate(texts) if sign in text}
        for code in codes:
            text = texts[code]
            by_point, by_comma = number(text, "."), number(text, ",")
            if by_point is not None and by_comma is not None and by_point != by_comma:
                problems[code] = f"may mean {by_point:g} or {by_comma:g}. {fix}"
        return problems

    def _beside_percentages(self, values: np.ndarray) -> Problems:
        """Find the texts of the rarer kind, in a column that has both 45% and 45."""
        codes, texts = self._distinct
        has_sign = np.array(list(map(is_percentage, texts)))
        is_bare = ~has_sign & (np.abs(values) > 0) & ~np.isin(values, self._markers)
        if not is_bare.any():
            return {}
        if is_bare[codes].sum() <= has_sign[codes].sum():
            rare, finding = is_bare, "has no % sign"
        else:
            rare, finding = has_sign, "has a % sign"
        problem = f"{finding}, unlike the column's other values. Write them on one scale."
        return dict.fromkeys(np.flatnonzero(rare).tolist(), problem)

    def _on_another_scale(self, values: np.ndarray, trained: Numbers) -> Problems:
        """Find 45 for a column of percentages, and 45% for one of numbers like 45."""
        has_sign = np.array(list(map(is_percentage, self._distinct[1])))
        distance = np.abs(values - trained.mean)
        if trained.has_percent:
            is_bad, problem = ~has_sign & self._lack_percent(values, trained), _NO_PERCENT
        else:
            are_shares = abs(trained.mean) <= 1 and trained.deviation <= 1
            is_bad = has_sign & (np.abs(100 * values - trained.mean) < distance) & (not are_shares)
            problem = "has a % sign, unlike the training values. Write it as they were."
        return dict.fromkeys(np.flatnonzero(is_bad).tolist(), problem)

    def _lack_percent(self, values: np.ndarray, trained: Numbers) -> np.ndarray:
        """Mark 45 for a column of percentages. A spreadsheet gives 0.45 where it shows 45%."""
        is_far = np.abs(values - trained.mean) > _USUAL_DEVIATIONS * trained.deviation
        return is_far & (values != 0) & ~np.isin(values, self._markers)

    def _of_rows(self, values: np.ndarray, problems: Problems, doubts: Problems) -> np.ndarray:
        """Give each row its text's value, and refuse those whose text has a problem or a doubt."""
        codes, column = self._distinct[0], self.sheet.columns[self.place]
        values = values[codes]
        is_doubtful = np.isin(codes, list(doubts)) if doubts else np.zeros(len(codes), bool)
        if not self._is_all_text:  # a float among texts has no decimal mark to misread
            is_float = np.array([isinstance(cell, float) for cell in column])
            values[is_float] = column[is_float]
            is_doubtful &= ~is_float
        is_bad = is_doubtful | np.isin(codes, list(problems)) if problems else is_doubtful
        problems = doubts | problems
        for row in np.flatnonzero(is_bad).tolist():
            problem = f"{abridged(str(column[row]))!r} {problems[codes[row]]}"
            self.sheet.refuse([self.sheet.rows[row]], problem, self.name)
        values[is_bad] = np.nan
        return self._finite(values)

    def _finite(self, values: np.ndarray) -> np.ndarray:
        for marker in self._markers:
            values[values == marker] = np.nan
        is_huge = np.abs(values) > LARGEST_FLOAT
        self.refuse_rows(is_huge, f"is infinite or too large. {_FIX_LATER}")
        values[is_huge] = np.nan
        return values

    @property
    def _markers(self) -> list[float]:
        return numbers_among(tuple(self.missing))

    @cached_property
    def _is_typed(self) -> bool:
        return self.sheet.columns[self.place].dtype.kind in "iuf"

    @cached_property
    def _is_all_text(self) -> bool:
        return set(map(type, self.sheet.columns[self.place].tolist())) == {str}

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place among the distinct values, and those, of which the last is empty."""
        column = self.sheet.columns[self.place]
        cells = column.tolist()
        if self._is_typed:
            cells = np.where(np.isnan(column), "", column.astype(object)).tolist()
        elif not self._is_all_text:
            cells = list(map(cell_text, cells))
        distinct = dict.fromkeys(cells)
        distinct.pop("", None)
        values = [*distinct, ""]
        place_of = dict(zip(values, range(len(values)), strict=True))
        codes = np.fromiter(map(place_of.__getitem__, cells), np.intp, len(cells))
        if self.unit and not self._is_typed:
            values = list(map(self._without_unit, values))
        return codes, np.array(values, object)

    def _without_unit(self, text: str) -> str:
        digits, unit = quantity(text) or (text, "")
        return digits if unit == self.unit else text

    @cached_property
    def _plain(self) -> np.ndarray:
        """The distinct texts as Python reads numbers, in fast runs. NaN where a run has another."""
        texts = self._distinct[1][:-1]
        values = np.full(len(texts) + 1, np.nan)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            run = texts[start : start + _TEXTS_AT_ONCE]
            with suppress(ValueError):
                if "_" not in "".join(run):
                    values[start : start + len(run)] = run.astype(np.float64)
        return values

    @cached_property
    def _empty(self) -> set[str]:
        return _folded_markers(tuple(self.missing))

    def _is_no_number(self, text: str) -> bool:
        return (key := folded(text)) in self._empty or key in NO_NUMBER


def common_mark(columns: Iterable[Cells]) -> Mark | None:
    """The decimal mark of a whole table, if its columns agree on one."""
    shown = {column.shown_mark for column in columns} - {None}
    return shown.pop() if len(shown) == 1 else None


def cell_text(cell: object) -> str:
    """Of a cell in memory. A date is shown without its midnight."""
    if isinstance(cell, str):
        return cell
    text = str(cell)
    return "" if text in ("None", "nan", "<NA>", "NaT") else text.removesuffix(" 00:00:00")


@cache
def _folded_markers(missing: tuple[str, ...]) -> set[str]:
    return {"", *map(folded, missing)}


@cache
def numbers_among(missing: tuple[str, ...]) -> list[float]:
    values = (number(text, ".") for text in missing)
    return [value for value in values if value is not None and not math.isnan(value)]
