"""Plots as Matplotlib figures, and as PDF and PNG files for a paper."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uqbench.figures.plots import Plot, Series
from uqbench.figures.style import house_style

FORMATS: dict[str, dict[str, Any]] = {
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"dpi": 200, "pil_kwargs": {"compress_level": 1}},
}
# Publishers refuse Type 3 fonts. STIX goes with a paper's text, and is quick to embed.
_FONTS: Any = {"pdf.fonttype": 42, "font.family": ["STIXGeneral", "DejaVu Sans"], "font.size": 10}
# In inches.
_WIDTH, _LEAST_HEIGHT, _LINE, _CHARACTER, _EDGE = 3.0, 2.2, 0.17, 0.068, 0.65


def save_plot(plot: Plot, folder: Path) -> None:
    with house_style(), rc_context(_FONTS):
        figure = as_figure(plot)
        for kind, options in FORMATS.items():
            figure.savefig(folder / f"{plot.name}.{kind}", **options)


def as_figure(plot: Plot, title: str = "") -> Figure:
    """The axes run from 0 to 1, so that scales and ticks are those of the page."""
    is_rows = plot.layout == "rows"
    names = [row.note if is_rows else f"{row.label} {row.note}".strip() for row in plot.series]
    left = 0.15 + _CHARACTER * max(len(row.label) for row in plot.series) if is_rows else _EDGE
    width = left + _WIDTH + _CHARACTER * max(map(len, names)) + (0.15 if is_rows else _EDGE)
    inner = max(_LINE * len(names), 0 if is_rows else _LEAST_HEIGHT)
    figure = Figure(figsize=(width, height := inner + _EDGE + _LINE * bool(title)))
    axes = figure.add_axes((left / width, 0.5 / height, _WIDTH / width, inner / height))
    for side, axis in ((axes.xaxis, plot.x), (axes.yaxis, plot.y)):
        ticks = axis.ticks(6) if axis.title else []
        side.set_ticks(axis.share(ticks), map(axis.text, ticks))
        side.set_label_text(axis.title)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.set_title(title, pad=9)
    if plot.band:
        axes.axvspan(*plot.x.share(plot.band), color="0.9", linewidth=0)
    if plot.has_diagonal:
        axes.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=0.8)
    handles = [_draw(axes, plot, row) for row in plot.series]
    if any(names) and not is_rows:
        axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1.03), fontsize=8)
    return figure


def _draw(axes: Axes, plot: Plot, series: Series) -> Artist:
    xs, ys, style = plot.x.share(np.ravel(series.x)), plot.y.share(np.ravel(series.y)), series.style
    if series.kind in ("known", "unknown"):
        return axes.fill(xs, ys, color=style.colour, alpha=0.55, linewidth=0)[0]
    if series.interval is not None:
        bars: dict[str, Any] = {"color": style.colour, "lw": 1, "alpha": 0.2 if len(xs) > 1 else 1}
        if plot.layout == "rows":
            axes.hlines(ys, *plot.x.share(series.interval), **bars)
        else:
            axes.vlines(xs, *plot.y.share(series.interval), **bars)
    if plot.layout == "rows":
        axes.text(-0.02, ys[0], series.label, ha="right", va="center")
        axes.text(1.02, ys[0], series.note, va="center", fontsize=8)
    if series.radii is not None:
        axes.scatter(xs, ys, (2 * series.radii) ** 2, color=style.colour, clip_on=False)
    dashes = (0, tuple(map(float, style.dashes.split()))) if style.dashes else "-"
    (line,) = axes.plot(
        xs,
        ys,
        color=style.colour,
        linestyle=dashes if len(xs) > 1 and series.kind == "curve" else "none",
        linewidth=1.1,
        marker=style.marker if series.radii is None else "",
        markersize=4.5,
        markevery=max(len(xs) // 4, 1),
        markerfacecolor="white" if series.is_hollow else style.colour,
        clip_on=False,
    )
    return line
