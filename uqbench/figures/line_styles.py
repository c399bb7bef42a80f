"""A colour and a marker for each method. They follow from its name, so reports agree on them."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

# These are Okabe and Ito's colours and some of Paul Tol's, which show on both white and black. No
# 14 are distinct for every reader, so each comes with a marker, and figures name what they draw.
_COLOURS = (
    "#CC79A7", "#0072B2", "#B0447A", "#7F7F7F", "#E69F00", "#999933", "#44AA99", "#CC6677",
    "#6699CC", "#009E73", "#997700", "#D55E00", "#8866CC", "#56B4E9",
)  # fmt: skip
_SVG_PATHS = {  # by Matplotlib's name of the marker
    "o": "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "s": "m-3.5-3.5h7v7h-7z",
    "^": "m0-4.5l4.5 8h-9z",
    "D": "m0-5l5 5-5 5-5-5z",
    "v": "m0 4.5l4.5-8h-9z",
}
_MARKERS = tuple(_SVG_PATHS)
_DASHES = (None, "5 2", "1.5 2", "6 2 1.5 2")
_SALT = 9473  # with it, the commonest methods differ in colour


class LineStyle(NamedTuple):
    """How a series is drawn."""

    colour: str
    marker: str = "o"  # as Matplotlib names it
    dashes: str | None = None  # as SVG's stroke-dasharray gives them

    @property
    def shape(self) -> str:
        """The marker as an SVG path, relative to its centre."""
        return _SVG_PATHS[self.marker]


def line_styles(methods: Sequence[str]) -> list[LineStyle]:
    """Return a style for each row of a leaderboard, given each row's method.

    A method whose colour is taken gets the next free one, for as long as there are any. So do the
    further rows of a method, if there is a colour for each. They also differ in markers and dashes.
    """
    colours: dict[str, int] = {}  # an index into _COLOURS, by method
    first_markers: dict[int, int] = {}  # an index into _MARKERS, by colour
    for method in dict.fromkeys(methods):
        digest = hashlib.sha256(f"{_SALT}{method}".encode(errors="replace")).digest()
        candidates = [(digest[0] + step) % len(_COLOURS) for step in range(len(_COLOURS))]
        times_taken = Counter(colours.values())
        colours[method] = min(candidates, key=times_taken.__getitem__)
        first_markers.setdefault(colours[method], digest[1])

    styles = []
    earlier_rows = Counter[int]()
    taken = set(colours.values())
    for method in methods:
        colour = shown = colours[method]
        if earlier_rows[colour] and len(methods) <= len(_COLOURS):
            shown = _most_distinct(taken)
            taken.add(shown)
        marker = _MARKERS[(first_markers[colour] + earlier_rows[colour]) % len(_MARKERS)]
        dashes = _DASHES[earlier_rows[colour] % len(_DASHES)]
        styles.append(LineStyle(_COLOURS[shown], marker, dashes))
        earlier_rows[colour] += 1
    return styles


def _most_distinct(taken: set[int]) -> int:
    """Return the colour that lies furthest from those that are taken."""
    rgb = [bytes.fromhex(colour[1:]) for colour in _COLOURS]
    return max(range(len(rgb)), key=lambda k: min(math.dist(rgb[k], rgb[other]) for other in taken))
