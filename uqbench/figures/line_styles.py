"""A colour and shape for each method, which follow from its name where no other has them."""

import hashlib
from collections import Counter
from collections.abc import Sequence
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
_SALT = 9473  # with it, the commonest methods differ in colour


class LineStyle(NamedTuple):
    colour: str
    marker: str = "o"  # Matplotlib's name of the shape
    dashes: str | None = None

    @property
    def shape(self) -> str:
        """An SVG path, relative to its centre."""
        return _SHAPES[self.marker]


def line_styles(methods: Sequence[str]) -> list[LineStyle]:
    """Of a leaderboard's rows. Those of one method share a colour, and differ in shape and dashes.

    A method whose colour is taken gets the next free one, for as long as there are any.
    """
    hashes = {m: hashlib.sha256(f"{_SALT}{m}".encode(errors="replace")).digest() for m in methods}
    places: dict[str, int] = {}
    for method, (usual, *_) in hashes.items():
        turns = [(usual + step) % len(_COLOURS) for step in range(len(_COLOURS))]
        places[method] = min(turns, key=list(places.values()).count)
    first_shapes = {places[method]: hashes[method][1] for method in reversed(methods)}
    styles, used = [], Counter[int]()
    for place in map(places.__getitem__, methods):
        marker = list(_SHAPES)[(first_shapes[place] + used[place]) % len(_SHAPES)]
        styles.append(LineStyle(_COLOURS[place], marker, _DASHES[used[place] % len(_DASHES)]))
        used[place] += 1
    return styles
