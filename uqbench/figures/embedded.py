"""Images as data URIs, for a page that must stand alone."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from uqbench.figures.examples import Arrays, draw_regions, draw_score_map
from uqbench.figures.forecasts import draw_band
from uqbench.figures.style import house_style


def thumbnail(image: np.ndarray) -> str:
    """Takes uint8 pixels [C, H, W]."""
    return _data_uri(Image.fromarray(image.transpose(1, 2, 0) if len(image) == 3 else image[0]))


def plane_map(arrays: Arrays, class_names: Sequence[str], score: str) -> str:
    """The decision regions beside the declared score."""
    with house_style(lays_out=False):
        figure = Figure(figsize=(7, 2.9))
        left, right = (figure.add_axes((x, 0.16, 0.32, 0.75)) for x in (0.085, 0.5))
        draw_regions(left, arrays, class_names)
        draw_score_map(right, arrays, score)
        left.set_title("Decision regions")
        right.set_title("Declared score")
        return _picture(figure)


def band_picture(arrays: Arrays) -> str:
    with house_style(lays_out=False):
        figure = Figure(figsize=(5, 2.9))
        draw_band(figure.add_axes((0.13, 0.16, 0.84, 0.8)), arrays)
        return _picture(figure)


def _picture(figure: Figure) -> str:
    figure.savefig(pixels := io.BytesIO(), format="png", dpi=120, pil_kwargs={"compress_level": 0})
    # A palette makes the file a third of the size.
    return _data_uri(Image.open(pixels).convert("RGB").quantize(dither=Image.Dither.NONE))


def _data_uri(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, format="png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
