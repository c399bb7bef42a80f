"""The column that a table is ordered by, as inputs: the time, its hour, weekday and month."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from uqbench.runtime.cells import Cells
from uqbench.runtime.spelling import Mark

EPOCH, _DAY = datetime(1970, 1, 1, tzinfo=UTC), 86_400
_CYCLES = {"hour": _DAY, "weekday": 7 * _DAY, "month": 365 * _DAY}  # their seconds
_THREE_NUMBERS = re.compile(r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})(?:[ T]+(.+))?")
_NAMED_MONTH = re.compile(r"(\w+)[-/ .]+(\w+)[-/ .,]+(\d{4}|\d\d)(?:[ T,]+(.+))?")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%H:%M:%S%z")


def moment(text: str, form: str) -> datetime | None:
    """In the form that `strptime` names, or else as ISO 8601."""
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    with suppress(ValueError):
        return datetime.strptime(text, form)
    return None


def later_moment(text: str, form: str) -> datetime | None:
    """Read a date in the trained `form`, or in another that leaves no doubt about its day."""
    if (known := moment(text, form)) is not None:
        return known
    if digits := _THREE_NUMBERS.fullmatch(text):
        first, separator, second, third, clock = digits.groups()
        day, orders = f"{first} {second} {third}", _orders(first, separator, third, form)
    elif words := _NAMED_MONTH.fullmatch(text):
        first, second, year, clock = words.groups()
        day, ending = f"{first} {second} {year}", "%Y" if len(year) == 4 else "%y"
        orders = [f"{start} {ending}" for start in ("%d %b", "%d %B", "%b %d", "%B %d")]
    else:
        return None
    readings = set()
    for order in orders:
        for clock_form in _CLOCKS if clock else [""]:
            with suppress(ValueError):
                readings.add(datetime.strptime(f"{day}|{clock or ''}", f"{order}|{clock_form}"))
    return readings.pop() if len(readings) == 1 else None


def _orders(first: str, separator: str, third: str, form: str) -> list[str]:
    """Return the orders that a date of three numbers may have. That of training comes first."""
    if len(first) == 4:
        return ["%Y %m %d"]
    year = "%Y" if len(third) == 4 else "%y"
    day_first, month_first = f"%d %m {year}", f"%m %d {year}"
    if form.startswith(("%d", "%m")) and "%d" in form and "%m" in form:
        if form.startswith("%d"):
            return [day_first]
        if separator != "." or "." in form[:3]:
            return [month_first]
    if separator == ".":
        return [day_first]
    return [day_first, month_first, "%y %m %d"]


def seconds_of(moments: list[datetime | None], as_written: bool = True) -> np.ndarray:
    """Since 1970, on the clock that they were written by, or else in UTC. NaN for None."""
    zoned = (m and (m if m.tzinfo and not as_written else m.replace(tzinfo=UTC)) for m in moments)
    return np.array([(m - EPOCH).total_seconds() if m else np.nan for m in zoned])


def _turns(seconds: np.ndarray, cycle: str) -> np.ndarray:
    """How far each time is through the cycle, in whole hours, days or months."""
    unit, count = {"hour": ("h", 24), "weekday": ("D", 7), "month": ("M", 12)}[cycle]
    steps = seconds.astype(np.int64).astype("datetime64[s]").astype(f"datetime64[{unit}]")
    return steps.astype(np.int64) % count / count


@dataclass(frozen=True)
class Dates:
    """A time beyond the horizon counts as the horizon, since no trend is known to last."""

    name: str
    form: str | None  # None for numbers, which have no calendar
    first: float
    last: float
    cycles: list[str]
    place: int | None = None  # among the columns of an array of rows, if it is not the last
    horizon: float = 0.0  # how far a later time may go on, as a share of the training period

    @classmethod
    def of(cls, name: str, form: str | None, training: np.ndarray) -> "Dates":
        """With the cycles that the training period goes through in full."""
        times = training[~np.isnan(training)]
        steps = np.diff(np.unique(times))
        step = steps.min() if len(steps) else 0  # a monthly date's weekday means nothing
        cycles = [
            cycle
            for cycle, seconds in ({} if form is None else _CYCLES).items()
            if step < seconds <= np.ptp(times) and np.ptp(_turns(times, cycle))
        ]
        return cls(name, form, float(times.min()), float(times.max()), cycles)

    @property
    def input_names(self) -> list[str]:
        waves = (f"{wave} of the {cycle}" for cycle in self.cycles for wave in ("sine", "cosine"))
        return [self.name, *waves]

    def text(self, time: float) -> str:
        if self.form is None:
            return repr(time)
        return (EPOCH + timedelta(seconds=time)).replace(tzinfo=None).isoformat(" ", "seconds")

    def read(self, cells: Cells, mark: Mark | None) -> np.ndarray:
        if self.form is None:
            return cells.numbers(cells.shown_mark or mark, "Correct or empty the cell.")
        codes, texts = cells.categories(keep_case=True)
        times = seconds_of([later_moment(text, self.form) if text else None for text in texts])[
            codes
        ]
        problem = "is no date, or one whose day and month are in doubt. Write it as in 2024-12-31."
        cells.refuse_rows(np.isnan(times) & (codes > 0), problem)
        return times

    def encode(self, times: np.ndarray) -> np.ndarray:
        """[N, inputs]. A row without a time counts as the latest, in no part of any cycle."""
        is_known, times = ~np.isnan(times), np.nan_to_num(times, nan=self.last)
        progress = ((times - self.first) / (self.last - self.first or 1)).clip(0, 1 + self.horizon)
        angles = [2 * np.pi * _turns(times, cycle) for cycle in self.cycles]
        waves = (is_known * wave(angle) for angle in angles for wave in (np.sin, np.cos))
        return np.column_stack([12**0.5 * (progress - 0.5), *waves])
