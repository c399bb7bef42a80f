"""One column's cells, as numbers or as categories. Each distinct text is looked at once."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice

import numpy as np

from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import (
    MARKS,
    TRUTHS,
    Mark,
    currency_sign,
    folded,
    is_date,
    is_number,
    number,
    quantity,
    tidy,
)
from uqbench.system.wording import abridged

# Among numbers these can only mean that there is none. Among categories they may be one.
NO_NUMBER = {"na", "n/a", "#n/a", "n.a", "<na>", "null", "none", "nil", "missing"}
NO_NUMBER |= {"?", ".", "-", "--", "\u2013", "\u2014"}
Coded = tuple[np.ndarray, list[str]]  # each row's place among the keys, and those
_JUDGED_VALUES = 50  # values that decide a column's type and its decimal mark
_TEXTS_AT_ONCE = 4096
LARGEST_FLOAT = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False)
class Cells:
    sheet: Sheet
    place: int
    missing: Sequence[str]  # the texts that count as empty
    unit: str = ""  # that its numbers may carry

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
        pairs = ((text := tidy(str(value)), folded(text)) for value in values)
        keys = [
            "" if plain in self._empty else text if keep_case or text in apart else plain
            for text, plain in pairs
        ]
        distinct = sorted(set(keys))
        place_of = {key: place for place, key in enumerate(distinct)}
        return np.array([place_of[key] for key in keys])[codes], distinct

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
            counts[tidy(str(value))] += count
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

    def numbers(self, mark: Mark | None, fix: str, currency: str = "") -> np.ndarray:
        """NaN where empty. Without a `mark`, refuses values that the two would read differently."""
        if self._is_typed:
            values = self.sheet.columns[self.place].astype(np.float64)
        else:
            values = self._parsed(mark, fix, currency)[self._distinct[0]]
        for marker in numbers_among(tuple(self.missing)):
            values[values == marker] = np.nan
        is_huge = np.abs(values) > LARGEST_FLOAT
        self.refuse_rows(is_huge, "is infinite or too large. Correct or empty the cell.")
        values[is_huge] = np.nan
        return values

    def refuse_rows(self, is_bad: np.ndarray, problem: str) -> None:
        for place in np.flatnonzero(is_bad):
            text = abridged(str(self.sheet.columns[self.place][place]))
            self.sheet.refuse([self.sheet.rows[place]], f"{text!r} {problem}", self.name)

    def _parsed(self, mark: Mark | None, fix: str, currency: str) -> np.ndarray:
        """Of the distinct texts."""
        codes, texts = self._distinct
        if len(texts) <= len(TRUTHS) and all(
            folded(text) in TRUTHS or self._is_no_number(text) for text in texts
        ):
            return np.array([TRUTHS.get(folded(text), np.nan) for text in texts])
        problems = dict(self._doubtful()) if mark is None else {}
        values = np.full(len(texts), np.nan) if mark == "," else self._plain.copy()
        currency = currency or self.currency
        for code in np.flatnonzero(np.isnan(values)).tolist():
            if (value := number(texts[code], mark or ".")) is None:
                if not self._is_no_number(texts[code]):
                    kind = f"a number in {self.unit}" if self.unit else "a number"
                    problems[code] = f"is not {kind}, unlike the column's other values. {fix}"
            elif currency and currency_sign(texts[code]) not in ("", currency):
                problems[code] = (
                    f"is not in {currency}, unlike the column's other values. Write them in one "
                    "currency."
                )
            else:
                values[code] = value
        for problem in dict.fromkeys(problems.values()):
            bad = [code for code, found in problems.items() if found == problem]
            self.refuse_rows(np.isin(codes, bad), problem)
            values[bad] = np.nan
        return values

    @cached_property
    def _is_typed(self) -> bool:
        return self.sheet.columns[self.place].dtype.kind in "iuf"

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place among the distinct values, and those, of which the last is empty."""
        column = self.sheet.columns[self.place]
        cells = column.tolist()
        if self._is_typed:
            cells = np.where(np.isnan(column), "", column.astype(object)).tolist()
        elif set(map(type, cells)) != {str}:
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

    def _doubtful(self) -> Iterator[tuple[int, str]]:
        for code, text in enumerate(self._distinct[1]):
            is_doubtful = "," in text or ("." in text and self.sheet.delimiter != ",")
            if is_doubtful and (by_point := number(text, ".")) != (by_comma := number(text, ",")):
                problem = (
                    f"may mean {by_point:g} or {by_comma:g}. Set dataset.decimal to point or "
                    "comma, or save it with commas between cells and no thousands separators."
                )
                yield code, problem
                if self.sheet.faults is None:
                    return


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
