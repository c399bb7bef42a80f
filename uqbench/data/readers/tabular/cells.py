"""One column's cells, as numbers or as categories. Each distinct text is looked at once."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd

from uqbench.data.readers.tabular.sheet import Sheet
from uqbench.data.readers.tabular.spelling import (
    MARKS,
    Mark,
    folded,
    is_date,
    is_number,
    number,
    quantity,
    tidy,
)
from uqbench.system.wording import abridged

# Among numbers these can only mean that there is none. Among categories they may be one.
NO_NUMBER = {"none", "nil", "missing", "n.a", "<na>", ".", "-", "--", "\u2013", "\u2014"}
_SAMPLE = 50  # values that decide a column's type and its decimal mark
_AT_ONCE = 4096
_LARGEST = float(np.finfo(np.float32).max)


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
        sample = [str(value).strip() for value in values[:: math.ceil(len(values) / _SAMPLE)]]
        verdicts = [fits(text) for text in sample if not self._is_no_number(text)]
        return sum(verdicts) / max(len(verdicts), 1)

    def looks_numeric(self) -> bool:
        return self.share(is_number) > 0.5

    def looks_like_dates(self) -> bool:
        return self.share(is_date) > 0.5

    def categories(self, keep_case: bool) -> tuple[np.ndarray, list[str]]:
        """Each row's place among the sorted keys, and those. An empty cell has the key ''."""
        codes, values = self._distinct
        texts = (tidy(str(value)) for value in values)
        keys = ["" if folded(t) in self._empty else t if keep_case else folded(t) for t in texts]
        distinct, merged = np.unique(np.array(keys, object), return_inverse=True)
        return merged[codes], distinct.tolist()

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

    def texts(self) -> np.ndarray:
        """As they were written. An empty cell is an empty text."""
        codes, values = self._distinct
        return np.array(
            [str(value).encode(errors="replace").decode().strip() for value in values], object
        )[codes]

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
        votes = Counter(islice((marks[0] for marks in readings if len(marks) == 1), _SAMPLE))
        return votes.most_common(1)[0][0] if votes else None

    def numbers(self, mark: Mark | None, fix: str) -> np.ndarray:
        """NaN where empty. Without a `mark`, refuses values that the two would read differently."""
        (codes, texts), problems = self._distinct, dict[int, str]()
        if self._is_typed:
            values = np.append(texts[:-1].astype(np.float64), np.nan)
        else:
            if mark is None:
                problems = dict(self._doubtful())
            values = np.full(len(texts), np.nan) if mark == "," else self._plain.copy()
            for code in np.flatnonzero(np.isnan(values)).tolist():
                if (value := number(texts[code], mark or ".")) is not None:
                    values[code] = value
                elif not self._is_no_number(texts[code]):
                    kind = f"a number in {self.unit}" if self.unit else "a number"
                    problems[code] = f"is not {kind}, unlike the column's other values. {fix}"
        markers = [value for text in self.missing if (value := number(text, ".")) is not None]
        values[np.isin(values, markers)] = np.nan
        problems |= dict.fromkeys(
            np.flatnonzero(np.abs(values) > _LARGEST).tolist(),
            "is infinite or too large. Correct or empty the cell.",
        )
        for problem in dict.fromkeys(problems.values()):
            bad = [code for code, own in problems.items() if own == problem]
            self.refuse_rows(np.isin(codes, bad), problem)
            values[bad] = np.nan
        return values[codes]

    def refuse_rows(self, is_bad: np.ndarray, problem: str) -> None:
        codes, values = self._distinct
        for row, code in zip(self.sheet.cells.index[is_bad], codes[is_bad], strict=True):
            self.sheet.refuse([row], f"{abridged(str(values[code]))!r} {problem}", self.name)

    @cached_property
    def _is_typed(self) -> bool:
        return self.sheet.cells[self.place].dtype.kind in "iuf"

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place among the distinct values, and those, of which the last is empty."""
        column = self.sheet.cells[self.place]
        if not (self._is_typed or pd.api.types.infer_dtype(column) == "string"):
            column = column.astype(str).where(column.notna())
        codes, distinct = pd.factorize(column)
        values = np.append(np.asarray(distinct, object), "")
        if self.unit and not self._is_typed:
            values = np.array(list(map(self._without_unit, values)), object)
        return np.where(codes < 0, len(values) - 1, codes), values

    def _without_unit(self, text: str) -> str:
        digits, unit = quantity(text) or (text, "")
        return digits if unit == self.unit else text

    @cached_property
    def _plain(self) -> np.ndarray:
        """The distinct texts as Python reads numbers, in fast runs. NaN where a run has another."""
        texts = self._distinct[1]
        values = np.full(len(texts), np.nan)
        for start in range(0, len(texts), _AT_ONCE):
            run = texts[start : start + _AT_ONCE]
            with suppress(ValueError):
                if "_" not in "".join(run):
                    values[start : start + _AT_ONCE] = run.astype(np.float64)
        return values

    @cached_property
    def _empty(self) -> set[str]:
        return {"", *map(folded, self.missing)}

    def _is_no_number(self, text: str) -> bool:
        return (key := folded(text)) in self._empty or key in NO_NUMBER

    def _doubtful(self) -> Iterator[tuple[int, str]]:
        for code, text in enumerate(self._distinct[1]):
            is_doubtful = "," in text or ("." in text and self.sheet.delimiter != ",")
            if is_doubtful and (by_point := number(text, ".")) != (by_comma := number(text, ",")):
                yield (
                    code,
                    (
                        f"may mean {by_point:g} or {by_comma:g}. Set dataset.decimal to point or "
                        "comma, or save it with commas between cells and no thousands separators."
                    ),
                )
                if self.sheet.faults is None:
                    return


def common_mark(columns: Iterable[Cells]) -> Mark | None:
    """The decimal mark of a whole table, if its columns agree on one."""
    shown = {column.shown_mark for column in columns} - {None}
    return shown.pop() if len(shown) == 1 else None
