"""Images as data URIs, for a page that must stand alone."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from uqbench.figures.examples import Arrays, plane_maps
from uqbench.figures.forecasts import band
from uqbench.figures.style import house_style


def thumbnail(image: np.ndarray) -> str:
    """Takes uint8 pixels [C, H, W]."""
    return _data_uri(Image.fromarray(image.transpose(1, 2, 0) if len(image) == 3 else image[0]))


def plane_map(arrays: Arrays, class_names: Sequence[str], score: str) -> str:
    """The decision regions beside the declared score."""
    shown = {k: v for k, v in arrays.items() if "score" not in k or k == f"grid_score_{score}"}
    with house_style(lays_out=False):
        return _picture(plane_maps(shown, class_names, score))


def band_picture(arrays: Arrays) -> str:
    with house_style():
        return _picture(band(arrays))


def _picture(figure: Figure) -> str:
    figure.savefig(pixels := io.BytesIO(), format="png", dpi=100, pil_kwargs={"compress_level": 0})
    # A palette makes the file a third of the size.
    return _data_uri(Image.open(pixels).convert("RGB").quantize(dither=Image.Dither.NONE))


def _data_uri(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, format="png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
