"""Figures of inputs: the most uncertain images, the band over one input, and maps of 2-D data."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter

from uqbench.figures.charts import SPREADS, ScoreScale
from uqbench.figures.style import COLOURS, score_label

_IMAGES_PER_ROW = 4
_SHOWN_CLASSES = 3
_MAPS_PER_ROW = 3
_BRIGHTEST = 10  # on the asinh scale: a flow's far densities would leave the rest one colour
Arrays = Mapping[str, np.ndarray]


def uncertain_images(arrays: Arrays, class_names: Sequence[str], score: str) -> Figure:
    """All cells share one axes, which draws several times faster than an axes for each."""
    names = [name if len(name) <= 14 else f"{name[:13]}…" for name in class_names]
    rows = math.ceil(len(arrays["images"]) / _IMAGES_PER_ROW)
    figure = Figure(figsize=(2.6 * _IMAGES_PER_ROW, 1.3 * rows + 0.4))
    axes = figure.add_axes((0.01, 0, 0.98, 1.3 * rows / (1.3 * rows + 0.4)))
    cells = zip(
        *(arrays[k] for k in ("images", "image_labels", "image_probs", "image_scores")), strict=True
    )
    for index, (image, label, probs, value) in enumerate(cells):
        left, top = 2.6 * (index % _IMAGES_PER_ROW), 1.3 * (index // _IMAGES_PER_ROW) + 0.25
        pixels = image.transpose(1, 2, 0) if len(image) == 3 else image[0]
        extent = left, left + 0.9, top + 0.9, top
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, extent=extent, interpolation="nearest")
        axes.text(left, top - 0.05, f"true: {names[label]}, score {value:.3g}", fontsize=8)
        for place, k in enumerate(np.argsort(-probs)[:_SHOWN_CLASSES]):
            y, colour = top + 0.15 + 0.3 * place, COLOURS[5 if k == label else 1]
            axes.add_patch(Rectangle((left + 0.97, y - 0.12), 1.45 * probs[k], 0.24, fc=colour))
            axes.text(left + 1.0, y, f"{names[k]}: {probs[k]:.2f}", va="center", fontsize=8)
    axes.set(xlim=(0, 2.6 * _IMAGES_PER_ROW), ylim=(1.3 * rows, 0))
    axes.set_axis_off()
    figure.suptitle(
        f"Most uncertain by {score_label(score)}, with class probabilities (blue: the true class)"
    )
    return figure


def band(arrays: Arrays) -> Figure:
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    x, mean, targets = arrays["line_x"], arrays["line_mean"], arrays["point_labels"]
    for score, label in (("spread", "two spreads"), ("aleatoric", "of which noise")):
        if (size := arrays.get(f"line_score_{score}")) is not None:
            reach = SPREADS * np.minimum(size, arrays["line_score_spread"])
            colour = COLOURS[5 if score == "spread" else 0]
            axes.fill_between(
                x, mean - reach, mean + reach, color=colour, alpha=0.3, lw=0, label=label
            )
    axes.plot(arrays["points"][:, 0], targets, ".", markersize=2, color=COLOURS[6], alpha=0.6)
    axes.plot(x, mean, color=COLOURS[4], linewidth=1.2, label="mean")
    margin = np.ptp(targets) or 1  # a band may grow without bound
    axes.set(xlim=x[[0, -1]], ylim=(targets.min() - margin, targets.max() + margin))
    axes.set(xlabel="input", ylabel="target")
    axes.legend(loc="upper center", ncols=3, fontsize=8)
    return figure


def plane_maps(arrays: Arrays, class_names: Sequence[str], declared: str) -> Figure:
    """The decision regions near the data, then each score out to the OOD sets."""
    scores = [key.removeprefix("grid_score_") for key in arrays if key.startswith("grid_score_")]
    scores.sort(key=lambda score: score != declared)
    rows = math.ceil((len(scores) + 1) / _MAPS_PER_ROW)
    columns = min(len(scores) + 1, _MAPS_PER_ROW)
    # A fixed layout, since solving one for this many axes takes longer than drawing them.
    width, height = 4.3 * columns, 3.3 * rows
    figure = Figure(figsize=(width, height))
    grid = figure.add_gridspec(rows, columns, wspace=0.6, hspace=0.35)
    grid.update(
        left=0.65 / width, right=1 - 1.15 / width, bottom=0.5 / height, top=1 - 0.3 / height
    )
    _draw_regions(figure.add_subplot(grid[0]), arrays, class_names)
    for place, score in enumerate(scores, 1):
        axes = figure.add_subplot(grid[place])
        draw_score_map(axes, arrays, score)
        axes.set_title(f"{score} (declared)" if score == declared else score)
    return figure


def _draw_regions(axes: Axes, arrays: Arrays, class_names: Sequence[str]) -> None:
    palette = to_rgba_array([COLOURS[k % len(COLOURS)] for k in range(len(class_names))])
    tint = palette[arrays["grid_class"].astype(int)]
    chance = 1 / len(class_names)
    strength = 0.4 * ((arrays["grid_confidence"] - chance) / (1 - chance)).clip(0, 1)[..., None]
    axes.pcolormesh(arrays["grid_x"], arrays["grid_y"], 1 - strength * (1 - tint), rasterized=True)
    for label in range(len(class_names)):
        points = arrays["points"][arrays["point_labels"] == label]
        axes.plot(*points.T, ".", markersize=3, color=palette[label])
    if len(class_names) <= len(COLOURS):
        axes.legend(axes.lines, class_names, loc="upper right", markerscale=3, fontsize=8)
    x_limits, y_limits = arrays["near_limits"]
    axes.set(xlim=x_limits, ylim=y_limits, xlabel="feature 1", ylabel="feature 2")
    axes.set_title("Decision regions (paler is less confident)")


def draw_score_map(axes: Axes, arrays: Arrays, score: str) -> None:
    values, x, y = arrays[f"grid_score_{score}"], arrays["grid_x"], arrays["grid_y"]
    columns, rows = (
        np.searchsorted(edges, points).clip(max=len(edges) - 1)
        for edges, points in zip((x, y), arrays["points"].T, strict=True)
    )
    scale = ScoreScale(values[rows, columns], values)
    placed = scale.forward(values)
    is_clipped = scale.is_compressed and placed.max() > _BRIGHTEST
    top = _BRIGHTEST if is_clipped else None
    mesh = axes.pcolormesh(x, y, placed, cmap="viridis", vmax=top, rasterized=True)
    axes.plot(*arrays["points"].T, ".", markersize=0.7, color="white", alpha=0.6)
    axes.set(xlabel="feature 1", ylabel="feature 2")
    bar_axes = axes.inset_axes((1.03, 0, 0.05, 1))
    axes.figure.colorbar(
        mesh,
        cax=bar_axes,
        format=FuncFormatter(lambda place, _: scale.tick_text(place)),
        label=scale.label(score),
        extend="max" if is_clipped else "neither",
    )
