"""A colour and shape for each method, which follow from its name and so never change."""

import hashlib
from typing import NamedTuple

# Okabe and Ito's colours and some of Paul Tol's, of those that show on both white and black. No 14
# are distinct for every reader, so each comes with a shape, and figures name what they draw.
_COLOURS = (
    "#CC79A7", "#0072B2", "#B0447A", "#7F7F7F", "#E69F00", "#999933", "#44AA99", "#CC6677",
    "#6699CC", "#009E73", "#997700", "#D55E00", "#8866CC", "#56B4E9",
)  # fmt: skip
_SHAPES = {
    "o": "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "s": "m-3.5-3.5h7v7h-7z",
    "^": "m0-4.5l4.5 8h-9z",
    "D": "m0-5l5 5-5 5-5-5z",
    "v": "m0 4.5l4.5-8h-9z",
}
_DASHES = (None, "5 2", "1.5 2", "6 2 1.5 2")
_SALT = 9473  # with it, the commonest methods differ in colour, and all built-in ones in something
# Later methods that would look like an earlier one skip so many shapes.
_SKIPS = {"natpn_paper": 1, "gp": 1, "table_network": 3, "blend_networks": 2}


class LineStyle(NamedTuple):
    colour: str
    marker: str = "o"  # Matplotlib's name of the shape
    dashes: str | None = None

    @property
    def shape(self) -> str:
        """An SVG path, relative to its centre."""
        return _SHAPES[self.marker]


def line_style_of(method: str, variant: int = 0) -> LineStyle:
    """The rows of one method keep its colour, and differ in shape and dashes."""
    colour, shape, *_ = hashlib.sha256(f"{_SALT}{method}".encode(errors="replace")).digest()
    marker = list(_SHAPES)[(shape + variant + _SKIPS.get(method, 0)) % len(_SHAPES)]
    return LineStyle(_COLOURS[colour % len(_COLOURS)], marker, _DASHES[variant % len(_DASHES)])
