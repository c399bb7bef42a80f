"""The column that a table is ordered by, as inputs: the time, and its hour, weekday and month."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import product
from typing import NamedTuple

import numpy as np

from uqbench.runtime.cells import Cells
from uqbench.runtime.spelling import DecimalMark


class _Cycle(NamedTuple):
    seconds: int
    unit: str  # NumPy's name for one of its steps
    n_steps: int


_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = 86_400
_CYCLES = {
    "hour": _Cycle(_DAY, "h", 24),
    "weekday": _Cycle(7 * _DAY, "D", 7),
    "month": _Cycle(365 * _DAY, "M", 12),
}
_THREE_NUMBERS = re.compile(r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})(?:[ T]+(.+))?")
_NAMED_MONTH = re.compile(r"(\w+)[-/ .]+(\w+)[-/ .,]+(\d{4}|\d\d)(?:[ T,]+(.+))?")
_CLOCK_FORMATS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%H:%M:%S%z")


@dataclass(frozen=True)
class Dates:
    """The encoder of a time column: a standardised trend, and a sine and cosine for each cycle.

    A time beyond the horizon counts as the horizon, since no trend is known to last.
    """

    name: str
    form: str | None  # as `strptime` takes it, or None for numbers, which have no calendar
    first: float  # of the training period, in seconds or as the column's number
    last: float
    cycles: list[str]
    place: int | None = None  # among the columns of an array of rows, if it is not the last
    horizon: float = 0.0  # how far a later time may go on, as a share of the training period

    @classmethod
    def fit(cls, name: str, form: str | None, training: np.ndarray) -> "Dates":
        """Fit the encoder to training times. It gets the cycles that they go through in full."""
        times = training[~np.isnan(training)]
        cycles = []
        if form is not None:
            steps = np.diff(np.unique(times))
            min_step = steps.min() if len(steps) else 0  # a monthly date's weekday means nothing
            for cycle_name, cycle in _CYCLES.items():
                if min_step < cycle.seconds <= np.ptp(times) and np.ptp(_phase(times, cycle)):
                    cycles.append(cycle_name)
        return cls(name, form, float(times.min()), float(times.max()), cycles)

    @property
    def input_names(self) -> list[str]:
        waves = (f"{wave} of the {cycle}" for cycle in self.cycles for wave in ("sine", "cosine"))
        return [self.name, *waves]

    def text(self, time: float) -> str:
        """Write a time as a cell that `read` takes."""
        if self.form is None:
            return repr(time)
        return (_EPOCH + timedelta(seconds=time)).replace(tzinfo=None).isoformat(" ", "seconds")

    def read(self, cells: Cells, mark: DecimalMark | None) -> np.ndarray:
        """Return each row's time in seconds, or its number. A gap gives NaN."""
        if self.form is None:
            return cells.numbers(cells.proven_mark or mark, "Correct or empty the cell.")
        codes, texts = cells.categories(keep_case=True)
        dates = [parse_unambiguous_date(text, self.form) if text else None for text in texts]
        times = timestamps(dates)[codes]
        problem = "is no date, or one whose day and month are in doubt. Write it as in 2024-12-31."
        cells.reject_rows(np.isnan(times) & (codes > 0), problem)
        return times

    def encode(self, times: np.ndarray) -> np.ndarray:
        """Return the inputs as [N, inputs]. A gap counts as the latest time, in no cycle."""
        is_known = ~np.isnan(times)
        times = np.nan_to_num(times, nan=self.last)
        progress = ((times - self.first) / (self.last - self.first or 1)).clip(0, 1 + self.horizon)
        inputs = [12**0.5 * (progress - 0.5)]  # a uniform variable has the variance 1 / 12
        for cycle in self.cycles:
            angle = 2 * np.pi * _phase(times, _CYCLES[cycle])
            inputs += [is_known * np.sin(angle), is_known * np.cos(angle)]
        return np.column_stack(inputs)


def parse_date(text: str, form: str) -> datetime | None:
    """Read a date as ISO 8601, or else in the `form` that `strptime` takes, or return None."""
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    with suppress(ValueError):
        return datetime.strptime(text, form)
    return None


def parse_unambiguous_date(text: str, form: str) -> datetime | None:
    """Read a date in the trained `form`, or in any other in which it can mean only one day."""
    if (date := parse_date(text, form)) is not None:
        return date
    if match := _THREE_NUMBERS.fullmatch(text):
        first, separator, second, third, clock = match.groups()
        day_formats = _numeric_day_formats(first, separator, third, form)
    elif match := _NAMED_MONTH.fullmatch(text):
        first, second, third, clock = match.groups()
        year = "%Y" if len(third) == 4 else "%y"
        day_formats = [f"{start} {year}" for start in ("%d %b", "%d %B", "%b %d", "%B %d")]
    else:
        return None
    normalised = f"{first} {second} {third}|{clock or ''}"
    clock_formats = _CLOCK_FORMATS if clock else [""]
    dates = set()
    for day_format, clock_format in product(day_formats, clock_formats):
        with suppress(ValueError):
            dates.add(datetime.strptime(normalised, f"{day_format}|{clock_format}"))
    return dates.pop() if len(dates) == 1 else None


def timestamps(dates: list[datetime | None], in_utc: bool = False) -> np.ndarray:
    """Return the seconds since 1970, on the clock that each date was written by, or `in_utc`."""
    seconds = np.full(len(dates), np.nan)
    for index, date in enumerate(dates):
        if date is not None:
            zoned = date if in_utc and date.tzinfo else date.replace(tzinfo=UTC)
            seconds[index] = (zoned - _EPOCH).total_seconds()
    return seconds


def _numeric_day_formats(first: str, separator: str, third: str, form: str) -> list[str]:
    """Return the orders that a date of three numbers may have. That of training settles it."""
    if len(first) == 4:
        return ["%Y %m %d"]
    year = "%Y" if len(third) == 4 else "%y"
    day_first, month_first = f"%d %m {year}", f"%m %d {year}"
    if form.startswith("%d") and "%m" in form:
        return [day_first]
    if form.startswith("%m") and "%d" in form and (separator != "." or "." in form[:3]):
        return [month_first]
    if separator == ".":
        return [day_first]
    return [day_first, month_first, "%y %m %d"]


def _phase(seconds: np.ndarray, cycle: _Cycle) -> np.ndarray:
    """Return how far each time is through the cycle, from 0 to 1 in whole steps."""
    steps = seconds.astype(np.int64).astype("datetime64[s]").astype(f"datetime64[{cycle.unit}]")
    return steps.astype(np.int64) % cycle.n_steps / cycle.n_steps
