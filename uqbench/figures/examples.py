"""Figures of inputs: the most uncertain images, the band over one input, and maps of 2-D data.

They are drawn from the arrays of a run's examples.npz, which `uqbench.engine.figure_data` makes.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter

from uqbench.figures.charts import DRAWN_DEVIATIONS, ScoreScale
from uqbench.figures.style import BLACK, BLUE, COLOURS, ORANGE, SKY_BLUE, VERMILION, score_label

Arrays = Mapping[str, np.ndarray]
_IMAGES_PER_ROW = 4
_CELL_WIDTH, _CELL_HEIGHT = 2.6, 1.3  # in inches, for an image with its bars
_SHOWN_CLASSES = 3
_MAX_NAME_LENGTH = 14
_MAPS_PER_ROW = 3
_MAX_ASINH = 10  # beyond it, a flow's far densities would leave the rest of a map one colour


def uncertain_images(arrays: Arrays, class_names: Sequence[str], score: str) -> Figure:
    """Draw the most uncertain images, each beside bars for its likeliest classes."""
    names = [_shortened(name) for name in class_names]
    count = len(arrays["images"])
    width = _CELL_WIDTH * _IMAGES_PER_ROW
    height = _CELL_HEIGHT * math.ceil(count / _IMAGES_PER_ROW)
    figure = Figure(figsize=(width, height + 0.4))
    # All cells share one axes, which draws several times faster than an axes for each.
    axes = figure.add_axes((0.01, 0, 0.98, height / (height + 0.4)))
    for index in range(count):
        row, column = divmod(index, _IMAGES_PER_ROW)
        left, top = _CELL_WIDTH * column, _CELL_HEIGHT * row + 0.25
        image, label = arrays["images"][index], arrays["image_labels"][index]
        pixels = image.transpose(1, 2, 0) if len(image) == 3 else image[0]
        extent = left, left + 0.9, top + 0.9, top
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, extent=extent, interpolation="nearest")
        caption = f"true: {names[label]}, score {arrays['image_scores'][index]:.3g}"
        axes.text(left, top - 0.05, caption, fontsize=8)
        probs = arrays["image_probs"][index]
        for rank, k in enumerate(np.argsort(-probs)[:_SHOWN_CLASSES]):
            y = top + 0.15 + 0.3 * rank
            colour = SKY_BLUE if k == label else ORANGE
            axes.add_patch(Rectangle((left + 0.97, y - 0.12), 1.45 * probs[k], 0.24, fc=colour))
            axes.text(left + 1.0, y, f"{names[k]}: {probs[k]:.2f}", va="center", fontsize=8)
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    figure.suptitle(
        f"Most uncertain by {score_label(score)}, with class probabilities (blue: the true class)"
    )
    return figure


def _shortened(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 1]}…"


def band(arrays: Arrays) -> Figure:
    """Draw a regression on one input: the data, the predicted mean, and its uncertainty."""
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    x, mean, targets = arrays["line_x"], arrays["line_mean"], arrays["point_labels"]

    def shade(deviation: np.ndarray, colour: str, label: str) -> None:
        half_width = DRAWN_DEVIATIONS * deviation
        low, high = mean - half_width, mean + half_width
        axes.fill_between(x, low, high, color=colour, alpha=0.3, lw=0, label=label)

    spread = arrays["line_score_spread"]
    shade(spread, SKY_BLUE, "two spreads")
    if "line_score_aleatoric" in arrays:
        shade(np.minimum(arrays["line_score_aleatoric"], spread), BLUE, "of which noise")
    axes.plot(arrays["points"][:, 0], targets, ".", markersize=2, color=BLACK, alpha=0.6)
    axes.plot(x, mean, color=VERMILION, linewidth=1.2, label="mean")
    margin = np.ptp(targets) or 1  # the band itself may grow without bound
    axes.set(xlim=x[[0, -1]], ylim=(targets.min() - margin, targets.max() + margin))
    axes.set(xlabel="input", ylabel="target")
    axes.legend(loc="upper center", ncols=3, fontsize=8)
    return figure


def plane_maps(arrays: Arrays, class_names: Sequence[str], declared_score: str) -> Figure:
    """Draw the decision regions near 2-D data, and then each score out to the OOD sets."""
    scores = [key.removeprefix("grid_score_") for key in arrays if key.startswith("grid_score_")]
    scores.sort(key=lambda score: score != declared_score)
    rows = math.ceil((len(scores) + 1) / _MAPS_PER_ROW)
    columns = min(len(scores) + 1, _MAPS_PER_ROW)
    # The layout is fixed, since solving for one with this many axes takes longer than drawing.
    width, height = 4.3 * columns, 3.3 * rows
    figure = Figure(figsize=(width, height))
    grid = figure.add_gridspec(rows, columns, wspace=0.6, hspace=0.35)
    grid.update(
        left=0.65 / width, right=1 - 1.15 / width, bottom=0.5 / height, top=1 - 0.3 / height
    )
    _draw_decision_regions(figure.add_subplot(grid[0]), arrays, class_names)
    for panel, score in enumerate(scores, 1):
        axes = figure.add_subplot(grid[panel])
        draw_score_map(axes, arrays, score)
        axes.set_title(f"{score} (the OOD score)" if score == declared_score else score)
    return figure


def _draw_decision_regions(axes: Axes, arrays: Arrays, class_names: Sequence[str]) -> None:
    palette = to_rgba_array([COLOURS[k % len(COLOURS)] for k in range(len(class_names))])
    colours = palette[arrays["grid_class"].astype(int)]
    chance = 1 / len(class_names)
    above_chance = ((arrays["grid_confidence"] - chance) / (1 - chance)).clip(0, 1)
    on_white = 1 - 0.4 * above_chance[..., None] * (1 - colours)
    axes.pcolormesh(arrays["grid_x"], arrays["grid_y"], on_white, rasterized=True)
    for label in range(len(class_names)):
        points = arrays["points"][arrays["point_labels"] == label]
        axes.plot(*points.T, ".", markersize=3, color=palette[label])
    if len(class_names) <= len(COLOURS):
        axes.legend(axes.lines, class_names, loc="upper right", markerscale=3, fontsize=8)
    x_limits, y_limits = arrays["near_limits"]
    axes.set(xlim=x_limits, ylim=y_limits, xlabel="feature 1", ylabel="feature 2")
    axes.set_title("Decision regions (paler is less confident)")


def draw_score_map(axes: Axes, arrays: Arrays, score: str) -> None:
    """Draw one score over the plane, on a scale that suits its values at the data points."""
    values, x, y = arrays[f"grid_score_{score}"], arrays["grid_x"], arrays["grid_y"]
    points_x, points_y = arrays["points"].T
    columns = np.searchsorted(x, points_x).clip(max=len(x) - 1)
    rows = np.searchsorted(y, points_y).clip(max=len(y) - 1)
    scale = ScoreScale(values[rows, columns], values)
    scaled = scale.forward(values)
    is_clipped = scale.is_compressed and scaled.max() > _MAX_ASINH
    vmax = _MAX_ASINH if is_clipped else None
    mesh = axes.pcolormesh(x, y, scaled, cmap="viridis", vmax=vmax, rasterized=True)
    axes.plot(points_x, points_y, ".", markersize=0.7, color="white", alpha=0.6)
    axes.set(xlabel="feature 1", ylabel="feature 2")
    axes.figure.colorbar(
        mesh,
        cax=axes.inset_axes((1.03, 0, 0.05, 1)),
        format=FuncFormatter(lambda position, _: scale.tick_text(position)),
        label=scale.label(score),
        extend="max" if is_clipped else "neither",
    )
