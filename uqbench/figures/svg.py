"""Draw a `Plot` as inline SVG.

A report has hundreds of charts. Matplotlib takes about a tenth of a second for each, and its images
neither reflow on a phone nor keep their text as text. Sizes here are in pixels, and y runs down.
"""

import math
from collections.abc import Iterator
from html import escape

import numpy as np
from numpy.typing import ArrayLike

from uqbench.figures.plots import Plot, Series

_LEFT_MARGIN = 46
_RIGHT_MARGIN = 14
_TOP_MARGIN = 12
_BOTTOM_MARGIN = 32
_READINGS_HEIGHT = 16  # with the top margin, room for the values of two selected rows
_CHARACTER_WIDTH = 6
_LINE_HEIGHT = 14
_BASELINE = 3.5  # how far a text's baseline lies under its middle
_AXES_WIDTH = 200
_MIN_AXES_HEIGHT = 160
_SMALL_AXES = 140, 120
_CARD_AXES = 240, 110
_CARD_AXES_WIDTH = 160


def as_svg(plot: Plot, width: int = _AXES_WIDTH) -> str:
    """Draw a plot with its labels. Each series is a group that the page finds by its row's id."""
    all_series = plot.series
    height = _LINE_HEIGHT * len(all_series)
    if plot.layout == "rows":
        left = 8 + _CHARACTER_WIDTH * max(len(series.label) for series in all_series)
        chart = _Chart(plot, width, height, left)
    else:
        chart = _Chart(plot, width, max(height, _MIN_AXES_HEIGHT))
    if plot.layout == "ends":
        all_series = sorted(all_series, key=lambda series: -np.ravel(series.y)[-1])
        _, last_ys = chart.pixels(0, [np.ravel(series.y)[-1] for series in all_series])
        label_ys = _without_overlap(last_ys, chart.bottom)
    else:
        label_ys = _LINE_HEIGHT * (np.arange(len(all_series)) + 0.5) + _TOP_MARGIN
    for series, label_y in zip(all_series, label_ys, strict=True):
        chart.add_labelled(series, label_y)
    return chart.svg(plot.caption or plot.x.title)


def as_card_svg(plot: Plot) -> str:
    """Draw a plot for a decision's card, which is narrow. Only rows get labels."""
    if plot.layout == "rows":
        return as_svg(plot, _CARD_AXES_WIDTH)
    return as_small_svg(plot, plot.caption, _CARD_AXES)


def as_small_svg(plot: Plot, description: str, size: tuple[int, int] = _SMALL_AXES) -> str:
    """Draw a plot for a gallery, without labels and intervals."""
    chart = _Chart(plot, *size)
    for series in plot.series:
        chart.add(series)
    return chart.svg(description)


class _Chart:
    """The elements of one chart. `width` and `height` are those of the area within its axes."""

    def __init__(self, plot: Plot, width: int, height: int, left: int = _LEFT_MARGIN) -> None:
        self.x, self.y, self.layout = plot.x, plot.y, plot.layout
        self.width, self.height = width, height
        self._y_ticks = self.y.ticks(height // 30 + 1) if self.y.title else []
        longest_tick = max((len(self.y.text(tick)) for tick in self._y_ticks), default=0)
        self.left = max(left, _LINE_HEIGHT + 4 + _CHARACTER_WIDTH * longest_tick)
        self.right = self.left + width
        self.bottom = _TOP_MARGIN + height
        self._right_margin = _RIGHT_MARGIN  # it grows with the labels
        self._has_readings = any(series.readings for series in plot.series)
        self._elements = list(self._axes())
        if plot.band:
            corners_y = [self.y.low, self.y.high, self.y.high, self.y.low]
            self._elements.append(self._line(np.repeat(plot.band, 2), corners_y, "band"))
        if plot.has_diagonal:
            diagonal = self._line([self.x.low, self.x.high], [self.y.low, self.y.high], "ideal")
            self._elements.append(diagonal)

    def add(self, series: Series) -> None:
        """Draw a series without its label."""
        parts = []
        if series.kind != "dots":
            parts.append(self._line(series.x, series.y, series.kind))
        if series.radii is not None:
            for x, y, radius in zip(*self.pixels(series.x, series.y), series.radii, strict=True):
                parts.append(_tag("circle", cx=f"{x:.1f}", cy=f"{y:.1f}", r=f"{radius:.1f}"))
        self._elements.append(_tag("g", "".join(parts), color=series.style.colour, class_="symbol"))

    def add_labelled(self, series: Series, label_y: float) -> None:
        """Draw a series with its intervals and readings, and its label at the height `label_y`."""
        parts = [_tag("title", escape(series.label))]
        if np.size(series.x) > 1:
            parts.append(self._line(series.x, series.y, "curve", series.style.dashes))
        parts += self._intervals(series)
        parts += self._label(series, label_y)
        parts += self._readings(series)
        group = _tag(
            "g",
            "".join(parts),
            color=series.style.colour,
            class_="named",
            data_row=series.row or None,
        )
        self._elements.append(group)

    def svg(self, description: str) -> str:
        top = -_READINGS_HEIGHT if self._has_readings else 0
        box = f"0 {top} {self.right + self._right_margin} {self.bottom + _BOTTOM_MARGIN - top}"
        return _tag("svg", "".join(self._elements), viewBox=box, role="img", aria_label=description)

    def pixels(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixel coordinates of points that are given in the units of the axes."""
        return (
            self.left + self.width * self.x.position(x),
            _TOP_MARGIN + self.height * (1 - self.y.position(y)),
        )

    def _intervals(self, series: Series) -> Iterator[str]:
        if series.interval is None:
            return
        xs, ys = np.ravel(series.x), np.ravel(series.y)
        for point, ends in enumerate(np.reshape(series.interval, (2, -1)).T):
            if self.layout == "rows":
                yield self._line(ends, ys[point], "interval")
            else:
                yield self._line(xs[point], ends, "interval")

    def _label(self, series: Series, label_y: float) -> Iterator[str]:
        """Yield the label, the note and the markers, as the plot's layout places them."""
        x, y = self.pixels(np.ravel(series.x)[-1], np.ravel(series.y)[-1])
        last_point = f"{x:.1f},{y:.1f}"
        shape = series.style.shape
        if self.layout == "rows":
            right_text, indent = series.note, 6
            markers = f"M{last_point}{shape}"
            yield _text(series.label, self.left - 5, label_y + _BASELINE, "end")
        else:
            right_text, indent = series.label_with_note, 38
            markers = f"M{self.right + 24},{label_y:.1f}{shape}"
            if np.size(series.x) > 1:  # a piece of its line, as the key to its dashes
                piece = f"M{self.right + 12},{label_y:.1f}h24"
                yield _tag("path", d=piece, class_="key", stroke_dasharray=series.style.dashes)
            leader_end = f"{self.right + 12},{label_y:.1f}"
            leader = f"M{leader_end}"
            if self.layout == "ends":
                markers = f"M{last_point}{shape}{markers}"
                leader = f"M{last_point}H{self.right}L{leader_end}"
            yield _tag("path", d=leader, class_="leader")
        yield _tag("path", d=markers, class_="hollow" if series.is_hollow else "symbol")
        yield _text(right_text, self.right + indent, label_y + _BASELINE, "start")
        self._reserve_right_margin(indent + 4 + _CHARACTER_WIDTH * len(right_text))

    def _readings(self, series: Series) -> Iterator[str]:
        """Yield a dot for each reading, and its text above the axes, where no line crosses it."""
        for at_x, at_y, text in series.readings:
            x, y = self.pixels(at_x, at_y)
            if len(series.readings) == 1:  # then it is long, and must keep off both edges
                anchor = "start" if x < self.left + self.width / 2 else "end"
            else:
                anchor = "start" if x < self.left + 2 * _CHARACTER_WIDTH else "middle"
            yield _tag("circle", cx=f"{x:.1f}", cy=f"{y:.1f}", r="2.4", class_="reading")
            yield _text(text, float(x) - 2, 9 - _READINGS_HEIGHT, anchor, class_="reading")

    def _line(self, x: ArrayLike, y: ArrayLike, css_class: str, dashes: str | None = None) -> str:
        points = " ".join(f"{px:.1f},{py:.1f}" for px, py in np.broadcast(*self.pixels(x, y)))
        return _tag("path", d=f"M{points}", class_=css_class, stroke_dasharray=dashes)

    def _axes(self) -> Iterator[str]:
        """Yield the grid, the frame, the ticks' labels and the titles."""
        x_ticks = self.x.ticks(self.width // 36 + 1)
        if sum(_CHARACTER_WIDTH * len(self.x.text(tick)) for tick in x_ticks) > 0.75 * self.width:
            x_ticks = x_ticks[::2]
        xs, ys = self.pixels(x_ticks, self._y_ticks)
        if x_ticks:
            last_label_end = xs[-1] + _CHARACTER_WIDTH * len(self.x.text(x_ticks[-1])) / 2 + 2
            self._reserve_right_margin(math.ceil(last_label_end) - self.right)

        grid = [f"M{x:.1f},{_TOP_MARGIN}V{self.bottom}" for x in xs]
        grid += [f"M{self.left},{y:.1f}h{self.width}" for y in ys]
        yield _tag("path", d="".join(grid), class_="grid")
        frame = f"M{self.left},{_TOP_MARGIN}V{self.bottom}h{self.width}"
        yield _tag("path", d=frame, class_="frame")
        for tick, x in zip(x_ticks, xs, strict=True):
            yield _text(self.x.text(tick), x, self.bottom + 13, "middle")
        for tick, y in zip(self._y_ticks, ys, strict=True):
            # The lowest stays above the axis, clear of the first label under it.
            baseline = min(y + _BASELINE, self.bottom + 1)
            yield _text(self.y.text(tick), self.left - 4, baseline, "end")
        yield _text(self.x.title, self.left + self.width / 2, self.bottom + 27, "middle")
        middle = _TOP_MARGIN + self.height / 2
        yield _text(self.y.title, -middle, 9, "middle", transform="rotate(-90)")

    def _reserve_right_margin(self, width: int) -> None:
        self._right_margin = max(self._right_margin, width)


def _without_overlap(ys: np.ndarray, bottom: float) -> np.ndarray:
    """Move increasing heights until they are a line apart, with none below `bottom`."""
    offsets = _LINE_HEIGHT * np.arange(len(ys))
    return np.minimum(np.maximum.accumulate(ys - offsets), bottom - offsets[-1]) + offsets


def _text(text: str, x: float, y: float, anchor: str, **attributes: str) -> str:
    return _tag("text", escape(text), x=f"{x:.1f}", y=f"{y:.1f}", text_anchor=anchor, **attributes)


def _tag(name: str, markup: str = "", /, **attributes: str | None) -> str:
    """Write an element. `class_` and `text_anchor` stand for `class` and `text-anchor`."""
    written = ""
    for key, value in attributes.items():
        if value is not None:
            written += f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"'
    return f"<{name}{written}>{markup}</{name}>"
