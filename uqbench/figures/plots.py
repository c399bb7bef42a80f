"""What a chart shows. svg.py draws it for the page, and paper.py as a file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator, SymmetricalLogLocator
from numpy.typing import ArrayLike

from uqbench.figures.line_styles import LineStyle

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    is_log: bool = False
    text: Callable[[float], str] = "{:g}".format
    even_within: float | None = None  # even up to here on both sides of 0, and logarithmic beyond
    most_ticks: int = 99  # fewer, where their labels are long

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
        most = min(most, self.most_ticks)
        if unit := self.even_within:
            locator = SymmetricalLogLocator(base=10, linthresh=1)
            ticks = unit * np.array(locator.tick_values(self.low / unit, self.high / unit))
            is_apart = abs(self.share(ticks) - self.share(0)) > 0.7 / most  # from the label of 0
            ticks = ticks[is_apart | (ticks == 0)]
        elif self.is_log:
            digits = (1, 2, 5) if self.high < 10 ** (most / 3) * self.low else (1,)
            ticks = np.array(
                LogLocator(subs=digits, numticks=most).tick_values(self.low, self.high)
            )
        else:
            ticks = np.array(MaxNLocator(most, steps=(1, 2, 5)).tick_values(self.low, self.high))
            ticks[abs(ticks) < _ROUNDING * (self.high - self.low)] = 0
        return ticks[(self.low <= ticks) & (ticks <= self.high)].tolist()


class Series(NamedTuple):
    """A line, a histogram's outline, or points with their intervals."""

    label: str
    style: LineStyle
    x: ArrayLike
    y: ArrayLike
    note: str = ""  # stands beside its label
    interval: ArrayLike | None = None  # the low end, and the high one
    readings: Sequence[tuple[float, float, str]] = ()  # values to show when the row is selected
    is_hollow: bool = False
    row: str = ""  # the id in the page of its leaderboard row
    # A class in the page's style sheet. The last two are histograms.
    kind: Literal["curve", "dots", "known", "unknown"] = "curve"
    radii: np.ndarray | None = None  # of a dot on each point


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
