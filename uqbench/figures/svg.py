"""Small charts as inline SVG.

A report has hundreds of them. Matplotlib takes about a tenth of a second for each, and its images
neither reflow on a phone nor keep their text as text.
"""

import math
from collections.abc import Iterator
from html import escape

import numpy as np
from numpy.typing import ArrayLike

from uqbench.figures.plots import Plot, Series

_LEFT, _TOP, _BOTTOM = 46, 12, 32
_CHARACTER_WIDTH, _LINE_HEIGHT = 6, 14
_PLOT_WIDTH, _LEAST_HEIGHT = 200, 160
_SMALL = 140, 120


def as_svg(plot: Plot) -> str:
    """Each series is a group with its row's id, which the page's selection finds."""
    series, height = plot.series, _LINE_HEIGHT * len(plot.series)
    if plot.layout == "rows":
        left = 8 + _CHARACTER_WIDTH * max(len(row.label) for row in series)
        chart = _Chart(plot, _PLOT_WIDTH, height, left)
    else:
        chart = _Chart(plot, _PLOT_WIDTH, max(height, _LEAST_HEIGHT))
    places = _LINE_HEIGHT * (np.arange(len(series)) + 0.5) + _TOP
    if plot.layout == "ends":
        series = sorted(series, key=lambda row: -np.ravel(row.y)[-1])
        places = _spread(chart.at(0, [np.ravel(row.y)[-1] for row in series])[1], chart.bottom)
    for row, place in zip(series, places, strict=True):
        chart.add_named(row, plot.layout, place)
    return chart.svg(plot.caption)


def as_small_svg(plot: Plot, description: str) -> str:
    """Without names and intervals, for a gallery."""
    chart = _Chart(plot, *_SMALL)
    for series in plot.series:
        chart.add(series)
    return chart.svg(description)


class _Chart:
    def __init__(self, plot: Plot, width: int, height: int, left: int = _LEFT) -> None:
        """The size is that of the plotting area."""
        self.x, self.y, self.width, self.height = plot.x, plot.y, width, height
        self._y_ticks = self.y.ticks(height // 30 + 1) if self.y.title else []
        longest = max((len(self.y.text(tick)) for tick in self._y_ticks), default=0)
        self.left = max(left, _LINE_HEIGHT + 4 + _CHARACTER_WIDTH * longest)
        self.bottom, self._right = _TOP + height, 14
        self._parts = list(self._axes())
        xs, ys = [self.x.low, self.x.high], [self.y.low, self.y.high]
        if plot.band:
            self._parts.append(self._line(np.repeat(plot.band, 2), [*ys, *ys[::-1]], "band"))
        if plot.has_diagonal:
            self._parts.append(self._line(xs, ys, "ideal"))

    def add(self, series: Series) -> None:
        parts = [] if series.kind == "dots" else [self._line(series.x, series.y, series.kind)]
        if series.radii is not None:
            for x, y, radius in zip(*self.at(series.x, series.y), series.radii, strict=True):
                parts.append(_tag("circle", cx=f"{x:.1f}", cy=f"{y:.1f}", r=f"{radius:.1f}"))
        self._parts.append(_tag("g", "".join(parts), color=series.style.colour, class_="symbol"))

    def add_named(self, series: Series, layout: str, place: float) -> None:
        """Draw a series, with its name at the height `place`, where no other can overlap it."""
        style, edge = series.style, self.left + self.width
        xs, ys = np.ravel(series.x), np.ravel(series.y)
        x, y = self.at(xs[-1], ys[-1])
        parts = [_tag("title", escape(series.label))]
        if len(xs) > 1:
            parts.append(self._line(xs, ys, "curve", style.dashes))
        if series.interval is not None:
            for k, ends in enumerate(np.reshape(series.interval, (2, -1)).T):
                across, up = (ends, ys[k]) if layout == "rows" else (xs[k], ends)
                parts.append(self._line(across, up, "interval"))
        symbols = "" if layout == "legend" else f"M{x:.1f},{y:.1f}{style.shape}"
        if layout == "rows":
            beside, gap = series.note, 6
            parts.append(_text(series.label, self.left - 5, place + 3.5, "end"))
        else:
            beside, gap = f"{series.label} {series.note}".strip(), 26
            symbols += f"M{edge + 18},{place:.1f}{style.shape}"
            lead = f"M{x:.1f},{y:.1f}H{edge}L" if layout == "ends" else "M"
            parts.append(_tag("path", d=f"{lead}{edge + 14},{place:.1f}", class_="leader"))
        parts.append(_tag("path", d=symbols, class_="hollow" if series.is_hollow else "symbol"))
        parts.append(_text(beside, edge + gap, place + 3.5, "start"))
        self._right = max(self._right, gap + 4 + _CHARACTER_WIDTH * len(beside))
        for at_x, at_y, text in series.readings:
            a, b = self.at(at_x, at_y)
            is_alone = len(series.readings) == 1  # then it is long, and must keep off the edges
            is_at_left = a < self.left + (self.width / 2 if is_alone else 2 * _CHARACTER_WIDTH)
            anchor = "start" if is_at_left else "end" if is_alone else "middle"
            parts.append(_text(text, float(a) - 2, float(b) - 5, anchor, class_="reading"))
        self._parts.append(
            _tag("g", "".join(parts), color=style.colour, class_="named", data_row=series.row)
        )

    def svg(self, description: str) -> str:
        box = f"0 0 {self.left + self.width + self._right} {_TOP + self.height + _BOTTOM}"
        return _tag("svg", "".join(self._parts), viewBox=box, role="img", aria_label=description)

    def at(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        return self.left + self.width * self.x.share(x), _TOP + self.height * (1 - self.y.share(y))

    def _line(self, x: ArrayLike, y: ArrayLike, kind: str, dashes: str | None = None) -> str:
        """`kind` is a class in the page's style sheet."""
        points = " ".join(f"{a:.1f},{b:.1f}" for a, b in np.broadcast(*self.at(x, y)))
        return _tag("path", d=f"M{points}", class_=kind, stroke_dasharray=dashes)

    def _axes(self) -> Iterator[str]:
        bottom, y_ticks = self.bottom, self._y_ticks
        x_ticks = self.x.ticks(self.width // 36 + 1)
        if sum(_CHARACTER_WIDTH * len(self.x.text(tick)) for tick in x_ticks) > 0.75 * self.width:
            x_ticks = x_ticks[::2]
        xs, ys = self.at(x_ticks, y_ticks)
        for tick, x in zip(x_ticks[-1:], xs[-1:], strict=True):
            end = x + _CHARACTER_WIDTH * len(self.x.text(tick)) / 2 + 2
            self._right = max(self._right, math.ceil(end) - self.left - self.width)
        grid = [f"M{x:.1f},{_TOP}V{bottom}" for x in xs]
        grid += [f"M{self.left},{y:.1f}h{self.width}" for y in ys]
        yield _tag("path", d="".join(grid), class_="grid")
        yield _tag("path", d=f"M{self.left},{_TOP}V{bottom}h{self.width}", class_="frame")
        for tick, x in zip(x_ticks, xs, strict=True):
            yield _text(self.x.text(tick), x, bottom + 13, "middle")
        for tick, y in zip(y_ticks, ys, strict=True):
            # The lowest stays above the axis, clear of the first label under it.
            yield _text(self.y.text(tick), self.left - 4, min(y + 3.5, bottom + 1), "end")
        yield _text(self.x.title, self.left + self.width / 2, bottom + 27, "middle")
        yield _text(self.y.title, -_TOP - self.height / 2, 9, "middle", transform="rotate(-90)")


def _spread(wanted: np.ndarray, bottom: float) -> np.ndarray:
    """Places in the same order, a line apart, and none below the bottom."""
    steps = _LINE_HEIGHT * np.arange(len(wanted))
    return np.minimum(np.maximum.accumulate(wanted - steps), bottom - steps[-1]) + steps


def _text(text: str, x: float, y: float, anchor: str, **more: str) -> str:
    return _tag("text", escape(text), x=f"{x:.1f}", y=f"{y:.1f}", text_anchor=anchor, **more)


def _tag(name: str, markup: str = "", /, **attributes: str | None) -> str:
    pairs = (
        f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return f"<{name}{''.join(pairs)}>{markup}</{name}>"
