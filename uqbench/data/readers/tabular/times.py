"""A column of dates or numbers as an order of the rows."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from uqbench.runtime.cells import Cells
from uqbench.runtime.dates import moment, seconds_of
from uqbench.runtime.spelling import Mark
from uqbench.system.errors import UserError

_ISO = "Write them as in 2024-12-31."
_SHORT_YEARS = ["%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y"]  # which pandas does not guess
_YEAR, _PART = r"(?:fy ?)?(?P<year>(?:19|20)\d\d)", r"(?:[qwmhts]|kw|wk|cw|week ?)(?P<part>\d\d?)"
_PERIODS = [
    re.compile(f"{a}[-_/ .]?{b}", re.IGNORECASE) for a, b in ((_YEAR, _PART), (_PART, _YEAR))
]
_MONTH = re.compile(r"(19|20)\d\d[-/ ](\d\d?|[a-z]{3,9})|(\d\d?|[a-z]{3,9})[-/ ](19|20)\d\d", re.I)
_NAME = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY_OR_MONTH = re.compile(
    rf"\b\d+([-/.])\d\d?\1\d+|\b(?:\d\d?[- ])?{_NAME}[- ]\d+(?:, \d{{4}})?", re.IGNORECASE
)
_NEARLY_ALL, _GUESSED = 0.9, 5
_MONTH_FORMS = [
    separator.join(parts)
    for month in ("%m", "%b", "%B")
    for parts in (("%Y", month), (month, "%Y"))
    for separator in "-/ "
]


class Times(NamedTuple):
    """One way to read a column of times."""

    ranks: np.ndarray  # each row's place among the distinct times, or -1 where there is none
    values: np.ndarray  # numbers, or seconds
    form: str | None  # of dates
    is_calendar: bool = False  # whether it is known to be a time, and not only an order

    @property
    def dates(self) -> np.ndarray:
        """Or numbers. A row without one counts as the earliest."""
        values = np.nan_to_num(self.values, nan=np.nanmin(self.values))
        return values if self.form is None else values.astype(np.int64).astype("datetime64[s]")


def only_reading(cells: Cells, mark: Mark | None) -> Times:
    """Dates that allow two orders are refused."""
    where, (first, *others) = f"{cells.sheet.source}, column {cells.name}", readings(cells, mark)
    if any((other.ranks != first.ranks).any() for other in others):
        raise UserError(f"{where}: its dates may start with the day or with the month. {_ISO}")
    problem = f"the time column {cells.name} is empty. Give every row a time."
    cells.sheet.refuse(cells.sheet.rows[first.ranks < 0], problem)
    return first


def holds_times(cells: Cells) -> bool:
    """Whether most of a column's texts are dates, months, quarters or weeks."""
    return cells.looks_like_dates() or cells.share(_is_period) > 0.5


def loose_readings(cells: Cells) -> list[Times]:
    """Read dates in any form, of which a few may be wrong. That gives an order, but no input."""
    if cells.share(lambda text: bool(_DAY_OR_MONTH.search(text))) < _NEARLY_ALL:
        return []
    codes, texts = cells.categories(keep_case=True)
    days = pd.Series([match[0] if (match := _DAY_OR_MONTH.search(t)) else "" for t in texts])
    with warnings.catch_warnings(action="ignore"):
        common = days[np.bincount(codes).argsort()[-_GUESSED:]]
        guesses = [guess_datetime_format(day, first) for day in common for first in (False, True)]
    orders = []
    for form in dict.fromkeys([*filter(None, guesses), *_SHORT_YEARS, "%b-%y", "%b %y"]):
        dates = pd.to_datetime(days, format=form, errors="coerce")
        numbers = (dates.dt.year + dates.dt.day_of_year / 400).to_numpy(float)[codes]
        if not form.startswith(("%Y-%d", "%Y/%d")) and np.mean(~np.isnan(numbers)) >= _NEARLY_ALL:
            orders.append(Times(pd.factorize(numbers, sort=True)[0], numbers, None, True))
    return orders


def _is_period(text: str) -> bool:
    return bool(_MONTH.fullmatch(text) or _year_and_part(text))


def _year_and_part(text: str) -> float | None:
    """Return a period such as 2020Q1 or W07 2020 as a number that sorts as the periods do."""
    for pattern in _PERIODS:
        if match := pattern.fullmatch(text):
            return int(match["year"]) + int(match["part"]) / 100
    return None


def readings(cells: Cells, mark: Mark | None) -> list[Times]:
    if cells.looks_numeric():
        numbers = cells.numbers(mark or cells.shown_mark, "Correct it.")
        return [Times(pd.factorize(numbers, sort=True)[0], numbers, None)]
    codes, (_, *texts) = cells.categories(keep_case=True)  # the empty text sorts first
    if None not in (periods := list(map(_year_and_part, texts))):
        numbers = np.array([np.nan, *periods])[codes]
        return [Times(pd.factorize(numbers, sort=True)[0], numbers, None, is_calendar=True)]
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on each day that comes first
        guesses = [
            guess_datetime_format(t, dayfirst=first) for t in texts[:1] for first in (False, True)
        ]
    # A date that starts with its year goes on with its month.
    forms = [form for k, form in enumerate(guesses) if form and not (k and form.startswith("%Y"))]
    if _MONTH.fullmatch(texts[0]):
        forms = [form for form in _MONTH_FORMS if moment(texts[0], form)]
    read = {
        form: [moment(text, form) for text in texts]
        for form in dict.fromkeys(forms or _SHORT_YEARS)
    }
    if all(None in moments for moments in read.values()):
        best = min(read.values(), key=lambda moments: moments.count(None))
        raise UserError(
            f"{cells.sheet.source}, column {cells.name}: {texts[best.index(None)]!r} cannot be "
            f"read as a date. {_ISO}"
        )
    return [
        Times(
            pd.factorize(seconds_of([None, *moments], as_written=False), sort=True)[0][codes],
            seconds_of([None, *moments])[codes],
            form,
            is_calendar=True,
        )
        for form, moments in read.items()
        if None not in moments
    ]
