"""Reading a column of dates, periods or numbers as an order of the rows in time."""

import re
import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from uqbench.runtime.cells import Cells
from uqbench.runtime.date_features import parse_date, timestamps
from uqbench.runtime.spelling import DecimalMark
from uqbench.system.errors import UserError

_WRITE_AS_ISO = "Write them as in 2024-12-31."
_SHORT_YEAR_FORMATS = ["%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y"]  # pandas guesses none
_MONTH_FORMATS = [
    separator.join(parts)
    for month in ("%m", "%b", "%B")
    for parts in (("%Y", month), (month, "%Y"))
    for separator in "-/ "
]
_YEAR = r"(?:fy ?)?(?P<year>(?:19|20)\d\d)"
_PART_OF_YEAR = r"(?:[qwmhts]|kw|wk|cw|week ?)(?P<part>\d\d?)"  # such as Q1, H2 or week 7
_PERIODS = [
    re.compile(f"{_YEAR}[-_/ .]?{_PART_OF_YEAR}", re.IGNORECASE),
    re.compile(f"{_PART_OF_YEAR}[-_/ .]?{_YEAR}", re.IGNORECASE),
]
_MONTH = re.compile(r"(19|20)\d\d[-/ ](\d\d?|[a-z]{3,9})|(\d\d?|[a-z]{3,9})[-/ ](19|20)\d\d", re.I)
_MONTH_NAME = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_WITHIN_TEXT = re.compile(
    rf"\b\d+([-/.])\d\d?\1\d+|\b(?:\d\d?[- ])?{_MONTH_NAME}[- ]\d+(?:, \d{{4}})?", re.IGNORECASE
)
_MIN_DATE_SHARE = 0.9  # of a column, some of whose dates are wrong
_DATES_SAMPLED = 5  # the commonest, from which formats are guessed


class Times(NamedTuple):
    """One way to read a column of times. Dates such as 01/02/2024 allow more than one."""

    ranks: np.ndarray  # [N] each row's rank among the distinct times, or -1 for a gap
    values: np.ndarray  # [N] numbers, or seconds since 1970
    form: str | None  # the dates' format for `strptime`, or None for numbers
    is_calendar: bool = False  # whether it is known to be a time, and not only an order

    @property
    def dates(self) -> np.ndarray:
        """Each row's timestamp, or its raw value for a numeric column. A gap gets the minimum."""
        values = np.nan_to_num(self.values, nan=np.nanmin(self.values))
        return values if self.form is None else values.astype(np.int64).astype("datetime64[s]")


def holds_times(cells: Cells) -> bool:
    """Say whether most of a column's texts are dates, months, quarters or weeks."""
    return cells.looks_like_dates() or cells.sampled_share(_is_period) > 0.5


def parse_time_column(cells: Cells, mark: DecimalMark | None) -> Times:
    """Read the column that the user named as the time. It must allow one order, and have no gap."""
    times, *others = possible_time_parses(cells, mark)
    if any((other.ranks != times.ranks).any() for other in others):
        raise UserError(
            f"{cells.sheet.source}, column {cells.name}: its dates may start with the day or with "
            f"the month. {_WRITE_AS_ISO}"
        )
    problem = f"the time column {cells.name} is empty. Give every row a time."
    cells.sheet.reject(cells.sheet.rows[times.ranks < 0], problem)
    return times


def possible_time_parses(cells: Cells, mark: DecimalMark | None) -> list[Times]:
    """Return each way in which all of a column's cells can be read as times."""
    if cells.looks_numeric():
        numbers = cells.numbers(mark or cells.proven_mark, "Correct it.")
        return [Times(_ranks(numbers), numbers, None)]
    codes, (_, *texts) = cells.categories(keep_case=True)  # the empty text sorts first
    periods = list(map(_period_as_number, texts))
    if None not in periods:
        numbers = np.array([np.nan, *periods])[codes]
        return [Times(_ranks(numbers), numbers, None, is_calendar=True)]

    dates_by_format = {
        form: [parse_date(text, form) for text in texts] for form in _possible_formats(texts[0])
    }
    possible = []
    for form, dates in dates_by_format.items():
        if None not in dates:
            ranks = _ranks(timestamps([None, *dates], in_utc=True))[codes]
            seconds = timestamps([None, *dates])[codes]
            possible.append(Times(ranks, seconds, form, is_calendar=True))
    if not possible:
        best = min(dates_by_format.values(), key=lambda dates: dates.count(None))
        raise UserError(
            f"{cells.sheet.source}, column {cells.name}: {texts[best.index(None)]!r} cannot be "
            f"read as a date. {_WRITE_AS_ISO}"
        )
    return possible


def approximate_time_parses(cells: Cells) -> list[Times]:
    """Read dates in any form, of which a few may be wrong. That gives an order, but no input."""
    if cells.sampled_share(lambda text: bool(_DATE_WITHIN_TEXT.search(text))) < _MIN_DATE_SHARE:
        return []
    codes, texts = cells.categories(keep_case=True)
    matches = map(_DATE_WITHIN_TEXT.search, texts)
    days = pd.Series([match[0] if match else "" for match in matches])
    commonest = days[np.bincount(codes).argsort()[-_DATES_SAMPLED:]]
    guesses = [_guess_format(day, day_first) for day in commonest for day_first in (False, True)]
    possible = []
    for form in dict.fromkeys([*filter(None, guesses), *_SHORT_YEAR_FORMATS, "%b-%y", "%b %y"]):
        if form.startswith(("%Y-%d", "%Y/%d")):
            continue
        dates = pd.to_datetime(days, format=form, errors="coerce")
        # Only the order counts, so any divisor above 366 would do.
        numbers = (dates.dt.year + dates.dt.day_of_year / 400).to_numpy(float)[codes]
        if np.mean(~np.isnan(numbers)) >= _MIN_DATE_SHARE:
            possible.append(Times(_ranks(numbers), numbers, None, is_calendar=True))
    return possible


def _possible_formats(text: str) -> Iterable[str]:
    """Return the formats that a column may have, judging by one of its dates."""
    if _MONTH.fullmatch(text):
        formats = [form for form in _MONTH_FORMATS if parse_date(text, form)]
    else:
        month_first = _guess_format(text, day_first=False)
        day_first = _guess_format(text, day_first=True)
        formats = [month_first] if month_first else []
        if day_first and not day_first.startswith("%Y"):  # after a year comes the month
            formats.append(day_first)
    return dict.fromkeys(formats or _SHORT_YEAR_FORMATS)


def _guess_format(text: str, day_first: bool) -> str | None:
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on each day that comes first
        return guess_datetime_format(text, dayfirst=day_first)


def _ranks(values: np.ndarray) -> np.ndarray:
    return pd.factorize(values, sort=True)[0]


def _is_period(text: str) -> bool:
    return bool(_MONTH.fullmatch(text) or _period_as_number(text))


def _period_as_number(text: str) -> float | None:
    """Return a period such as 2020Q1 or W07 2020 as a number that sorts as the periods do."""
    for pattern in _PERIODS:
        if match := pattern.fullmatch(text):
            return int(match["year"]) + int(match["part"]) / 100  # a part has two digits
    return None
