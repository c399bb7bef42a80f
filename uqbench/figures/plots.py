"""What a comparison figure shows. svg.py draws it for the page, and paper.py for print."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from uqbench.figures.marks import Mark


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    is_log: bool = False
    text: Callable[[float], str] = "{:g}".format
    even_within: float | None = None  # even up to here on both sides of 0, and logarithmic beyond

    @classmethod
    def around(cls, title: str, values: ArrayLike, is_log: bool = False) -> "Axis":
        low, high = float(np.min(values)), float(np.max(values))
        if is_log:
            return cls(title, low / 1.6, high * 1.6, is_log)
        pad = 0.05 * (high - low) or 0.01
        return cls(title, low - pad, high + pad)

    def share(self, values: ArrayLike) -> np.ndarray:
        low, high = self._scaled(self.low), self._scaled(self.high)
        return (self._scaled(np.clip(values, self.low, self.high)) - low) / (high - low)

    def _scaled(self, values: ArrayLike) -> np.ndarray:
        if self.even_within:
            return np.arcsinh(np.divide(values, self.even_within))
        return np.log(values) if self.is_log else np.asarray(values)

    def ticks(self, most: int) -> list[float]:
        if self.even_within:
            steps = [self.even_within * 10.0**power for power in range(12)]
            choices = [
                [0, *(sign * step for step in steps[start::stride] for sign in (-1, 1))]
                for start, stride in ((0, 1), (1, 1), (1, 2), (2, 4))
            ]
        elif self.is_log:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            choices = [
                [digit * 10.0**power for power in powers[::stride] for digit in digits]
                for digits, stride in (((1, 2, 5), 1), ((1, 3), 1), ((1,), 1), ((1,), 2), ((1,), 4))
            ]
        else:
            unit = 10.0 ** math.floor(math.log10((self.high - self.low) / most))
            choices = [
                [k * step for k in range(int(self.low // step), int(self.high // step) + 2)]
                for step in (unit, 2 * unit, 5 * unit, 10 * unit, 20 * unit)
            ]
        inside = [[t for t in ticks if self.low <= round(t, 12) <= self.high] for ticks in choices]
        return next((ticks for ticks in inside if len(ticks) <= most), inside[-1])


class Series(NamedTuple):
    """One row of a leaderboard: a line, or a point with its interval."""

    row: str  # its id in the page
    label: str
    mark: Mark
    x: ArrayLike
    y: ArrayLike
    note: str = ""  # stands beside its label
    interval: tuple[float, float] | None = None
    readings: Sequence[tuple[float, float, str]] = ()  # values to show when the row is selected
    is_hollow: bool = False


@dataclass(frozen=True)
class Plot:
    name: str  # of its files
    caption: str
    # rows: a line of the figure for each series. ends: labels lead to the last points.
    layout: Literal["rows", "ends", "legend"]
    x: Axis
    y: Axis
    series: list[Series]
    has_diagonal: bool = False
    band: tuple[float, float] | None = None  # along x
