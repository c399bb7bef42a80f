"""Draw a `Plot` as a Matplotlib figure, and save it as PDF and PNG files for a paper."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uqbench.figures.plots import Panels, Plot, Series
from uqbench.figures.style import house_style

FORMATS = ("pdf", "png")
# These sizes are in inches.
_AXES_WIDTH = 3.0
_MIN_AXES_HEIGHT = 2.2
_LINE_HEIGHT = 0.17
_CHARACTER_WIDTH = 0.068
_TICK_MARGIN = 0.65  # beside an axis with ticks and a title
_LABEL_MARGIN = 0.15  # beside a column of labels
_BOTTOM_MARGIN = 0.5
_PANEL_SIDE = 1.25
_PANELS_PER_ROW = 4  # they fill the width of a page


def save_plot(plot: Plot | Panels, folder: Path) -> None:
    """Write the plot in each of `FORMATS`. The files have no date, so equal plots are equal."""
    # Publishers refuse Type 3 fonts. STIX goes with a paper's text, and is quick to embed.
    fonts = ["STIXGeneral", "DejaVu Sans"]
    with house_style(), rc_context({"pdf.fonttype": 42, "font.family": fonts, "font.size": 10}):
        figure = as_figure(plot) if isinstance(plot, Plot) else _as_grid(plot.plots)
        figure.savefig(folder / f"{plot.name}.pdf", metadata={"CreationDate": None})
        figure.savefig(folder / f"{plot.name}.png", dpi=200, pil_kwargs={"compress_level": 1})


def as_figure(plot: Plot, title: str = "") -> Figure:
    """Draw a plot as a Matplotlib figure."""
    figure, axes = _empty_figure(plot, has_title=bool(title))
    axes.set_title(title, pad=9)
    handles = _draw(axes, plot, tick_count=6)
    labels = [series.label_with_note for series in plot.series]
    if plot.layout != "rows" and any(labels):
        axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1.03), fontsize=8)
    return figure


def _as_grid(plots: Sequence[Plot]) -> Figure:
    labels = [series.label for series in plots[0].series if series.label]
    columns = min(len(plots), _PANELS_PER_ROW)
    rows = math.ceil(len(plots) / columns)
    cell_width, cell_height = _PANEL_SIDE + 0.45, _PANEL_SIDE + _BOTTOM_MARGIN + 0.25
    width = columns * cell_width + 0.35
    height = rows * cell_height + _LINE_HEIGHT * math.ceil(len(labels) / columns) * 1.5
    figure = Figure(figsize=(width, height))
    for index, plot in enumerate(plots):
        row, column = divmod(index, columns)
        left = _TICK_MARGIN + column * cell_width
        bottom = _BOTTOM_MARGIN + (rows - 1 - row) * cell_height
        box = left / width, bottom / height, _PANEL_SIDE / width, _PANEL_SIDE / height
        axes = figure.add_axes(box)
        axes.set_title(plot.caption, fontsize=9, y=1, pad=8)
        axes.tick_params(labelsize=8)
        handles = _draw(axes, plot, tick_count=3)
        axes.xaxis.label.set_fontsize(8)
        if column:
            axes.set_ylabel("")
        if labels and not index:
            figure.legend(handles, labels, loc="upper center", ncols=columns, fontsize=9)
    return figure


def _draw(axes: Axes, plot: Plot, tick_count: int) -> list[Artist]:
    """Draw a plot into some axes, and return each series' handle for a legend.

    The axes run from 0 to 1 and `Axis` places the values, so scales and ticks are as in the SVG.
    """
    for drawn_axis, axis in ((axes.xaxis, plot.x), (axes.yaxis, plot.y)):
        ticks = axis.ticks(tick_count) if axis.title else []
        drawn_axis.set_ticks(axis.position(ticks), map(axis.text, ticks))
        drawn_axis.set_label_text(axis.title)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    if plot.band:
        axes.axvspan(*plot.x.position(plot.band), color="0.9", linewidth=0)
    if plot.has_diagonal:
        axes.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=0.8)
    return [_draw_series(axes, plot, series) for series in plot.series]


def _empty_figure(plot: Plot, has_title: bool) -> tuple[Figure, Axes]:
    """Return a figure with room for the labels. Solving for a layout takes as long as drawing."""
    axes_height = _LINE_HEIGHT * len(plot.series)
    if plot.layout == "rows":
        left = _LABEL_MARGIN + _CHARACTER_WIDTH * max(len(series.label) for series in plot.series)
        longest_note = max(len(series.note) for series in plot.series)
        width = left + _AXES_WIDTH + _CHARACTER_WIDTH * longest_note + _LABEL_MARGIN
    else:
        left = _TICK_MARGIN
        longest_label = max(len(series.label_with_note) for series in plot.series)
        width = left + _AXES_WIDTH + _CHARACTER_WIDTH * longest_label + _TICK_MARGIN
        axes_height = max(axes_height, _MIN_AXES_HEIGHT)
    height = axes_height + _TICK_MARGIN
    if has_title:
        height += _LINE_HEIGHT
    figure = Figure(figsize=(width, height))
    box = left / width, _BOTTOM_MARGIN / height, _AXES_WIDTH / width, axes_height / height
    return figure, figure.add_axes(box)


def _draw_series(axes: Axes, plot: Plot, series: Series) -> Artist:
    """Draw one series, and return its handle for the legend."""
    xs, ys = plot.x.position(np.ravel(series.x)), plot.y.position(np.ravel(series.y))
    style = series.style
    if series.kind in ("known", "unknown"):
        return axes.fill(xs, ys, color=style.colour, alpha=0.55, linewidth=0)[0]
    if series.interval is not None:
        alpha = 0.2 if series.kind == "dots" else 1
        if plot.layout == "rows":
            lows, highs = plot.x.position(series.interval)
            axes.hlines(ys, lows, highs, color=style.colour, lw=1, alpha=alpha)
        else:
            lows, highs = plot.y.position(series.interval)
            axes.vlines(xs, lows, highs, color=style.colour, lw=1, alpha=alpha)
    if plot.layout == "rows":
        axes.text(-0.02, ys[0], series.label, ha="right", va="center")
        axes.text(1.02, ys[0], series.note, va="center", fontsize=8)
    if series.radii is not None:
        axes.scatter(xs, ys, (2 * series.radii) ** 2, color=style.colour, clip_on=False)
    has_line = len(xs) > 1 and series.kind == "curve"
    (line,) = axes.plot(
        xs,
        ys,
        color=style.colour,
        linestyle=_linestyle(style.dashes) if has_line else "none",
        linewidth=1.1,
        marker=style.marker if series.radii is None else "",
        markersize=4.5,
        markevery=max(len(xs) // 4, 1),
        markerfacecolor="white" if series.is_hollow else style.colour,
        clip_on=False,
    )
    return line


def _linestyle(svg_dashes: str | None) -> str | tuple[int, tuple[float, ...]]:
    if not svg_dashes:
        return "-"
    return 0, tuple(map(float, svg_dashes.split()))
