"""Images as data URIs, for a page that must stand alone."""

import base64
import io

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

_MAX_LOSSLESS_SIDE = 32  # a larger photo takes a fifth of the bytes as a JPEG


def thumbnail(image: np.ndarray) -> str:
    """Return the data URI of an image of uint8 pixels [C, H, W], in colour or grey."""
    pixels = image.transpose(1, 2, 0) if len(image) == 3 else image[0]
    is_tiny = max(image.shape[1:]) <= _MAX_LOSSLESS_SIDE
    return _data_uri(Image.fromarray(pixels), "png" if is_tiny else "jpeg")


def picture(figure: Figure) -> str:
    """Return the data URI of a Matplotlib figure."""
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100, pil_kwargs={"compress_level": 0})
    # A palette makes the file a third of the size.
    return _data_uri(Image.open(file).convert("RGB").quantize(dither=Image.Dither.NONE), "png")


def _data_uri(image: Image.Image, kind: str) -> str:
    file = io.BytesIO()
    image.save(file, format=kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
