"""What a chart shows, apart from how it is drawn: as SVG by svg.py, and as a file by paper.py."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator, SymmetricalLogLocator
from numpy.typing import ArrayLike

from uqbench.figures.line_styles import LineStyle

_ROUNDING = 1e-9  # a tick within this share of the axis from 0 is 0


@dataclass(frozen=True)
class Axis:
    """An axis with a linear, a logarithmic or an asinh scale."""

    title: str  # an axis without one has no ticks either
    low: float
    high: float
    is_log: bool = False
    text: Callable[[float], str] = "{:g}".format  # writes a tick's label
    linear_width: float | None = None  # for asinh: about linear so far from 0, and then logarithmic
    max_ticks: int = 99  # set it lower where the labels are long

    @classmethod
    def around(
        cls,
        title: str,
        values: ArrayLike,
        is_log: bool = False,
        within: tuple[float, float] = (-np.inf, np.inf),
    ) -> "Axis":
        """Return an axis that spans the values, with a margin that stays `within` some limits."""
        low, high = float(np.min(values)), float(np.max(values))
        if is_log:
            return cls(title, low / 1.6, high * 1.6, is_log)
        margin = 0.05 * (high - low) if high > low else 0.01
        return cls(title, max(low - margin, within[0]), min(high + margin, within[1]))

    def position(self, values: ArrayLike) -> np.ndarray:
        """Return where the values lie on the axis, from 0 to 1. Those beyond it lie at its ends."""
        low, high = self._scaled(self.low), self._scaled(self.high)
        return (self._scaled(np.clip(values, self.low, self.high)) - low) / (high - low)

    def _scaled(self, values: ArrayLike) -> np.ndarray:
        if self.linear_width:
            return np.arcsinh(np.divide(values, self.linear_width))
        return np.log(values) if self.is_log else np.asarray(values)

    def ticks(self, count: int) -> list[float]:
        """Return round values within the axis, about `count` of them at most."""
        count = min(count, self.max_ticks)
        if self.linear_width:
            ticks = self._asinh_ticks(count, self.linear_width)
        elif self.is_log:
            ticks = self._log_ticks(count)
        else:
            ticks = np.array(MaxNLocator(count, steps=(1, 2, 5)).tick_values(self.low, self.high))
            ticks[abs(ticks) < _ROUNDING * (self.high - self.low)] = 0
        return ticks[(self.low <= ticks) & (ticks <= self.high)].tolist()

    def _asinh_ticks(self, count: int, unit: float) -> np.ndarray:
        locator = SymmetricalLogLocator(base=10, linthresh=1)
        ticks = unit * np.array(locator.tick_values(self.low / unit, self.high / unit))
        is_clear_of_zero = abs(self.position(ticks) - self.position(0)) > 0.7 / count
        return ticks[is_clear_of_zero | (ticks == 0)]

    def _log_ticks(self, count: int) -> np.ndarray:
        has_room_for_three_a_decade = self.high < 10 ** (count / 3) * self.low
        multiples = (1, 2, 5) if has_room_for_three_a_decade else (1,)
        return np.array(LogLocator(subs=multiples, numticks=count).tick_values(self.low, self.high))


class Series(NamedTuple):
    """A line, a histogram's outline, or points with their intervals."""

    label: str
    style: LineStyle
    x: ArrayLike
    y: ArrayLike
    note: str = ""  # stands beside the label
    interval: ArrayLike | None = None  # [2, points]: the low ends and the high ends
    readings: Sequence[tuple[float, float, str]] = ()  # x, y and a text, shown while it is selected
    is_hollow: bool = False
    row: str = ""  # the id in the page of its leaderboard row
    # This is a class in the page's style sheet. `known` and `unknown` are the histograms of the
    # familiar inputs and of OOD ones.
    kind: Literal["curve", "dots", "known", "unknown"] = "curve"
    radii: np.ndarray | None = None  # if they are given, each point has a dot of this radius

    @property
    def label_with_note(self) -> str:
        return f"{self.label} {self.note}".strip()


@dataclass(frozen=True)
class Plot:
    """A chart of several series. Its `layout` says where their labels go.

    With `rows`, each series is one line of the chart, with its label at the left. With `ends`, a
    leader joins each label to the last point of its series. With `legend`, the labels are a list.
    """

    name: str  # names its files
    caption: str
    layout: Literal["rows", "ends", "legend"]
    x: Axis
    y: Axis
    series: list[Series]
    has_diagonal: bool = False
    band: tuple[float, float] | None = None  # a range of x that is shaded


@dataclass(frozen=True)
class Panels:
    """Plots of one kind in a grid, each under its caption. They share the first one's key."""

    name: str  # names its files
    plots: list[Plot]
