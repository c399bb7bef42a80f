"""The thumbnails of a review, as one HTML file. It shows the user's images, so it is no report."""

import base64
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path

Images = Callable[[object], np.ndarray | None]  # from an input's name to its pixels [C, H, W]

_START = '<!doctype html>\n<meta name="generator" content="uqbench review">'
_MAX_CARDS = 200  # in each section
_THUMBNAIL_SIDE = 160


class Shown(NamedTuple):
    """An example on the page."""

    name: str
    label: str
    image: str | None  # a data URI, unless the file is gone


class Card(NamedTuple):
    """An example with a problem, and beside it any copy of it."""

    examples: list[Shown]
    suggested: str | None  # if that differs from its label
    suspicion: float


class Section(NamedTuple):
    title: str
    guide: str
    size: int
    cards: list[Card]


def refuse_to_overwrite(page: Path) -> None:
    """Refuse to replace anything but an earlier page of a review."""
    if page.exists() and not (page.is_file() and page.read_bytes().startswith(_START.encode())):
        raise UserError(f"{page} exists, and is no page of a review. Give --out another name.")


def write(
    page: Path,
    columns: Mapping[str, np.ndarray],
    has_conflict: np.ndarray,
    images: Images,
    summary: str,
) -> None:
    """Write the page for all rows of a review, which come sorted by their suspicion."""
    problems = columns["problem"]
    row_by_name = {name: row for row, name in enumerate(columns["input"].tolist())}

    def shown(row: int) -> Shown:
        pixels = images(columns["input"][row])
        image = None if pixels is None else _thumbnail(pixels)
        return Shown(str(columns["input"][row]), _text(columns["label"][row]), image)

    def card(row: int) -> Card:
        rows = [row, row_by_name[columns["like"][row]]] if problems[row] == "copy" else [row]
        suggested = columns["suggested"][row]
        differs = suggested not in (None, columns["label"][row])
        text = _text(suggested) if differs else None
        return Card(list(map(shown, rows)), text, columns["suspicion"][row])

    def section(title: str, guide: str, is_member: np.ndarray) -> Section:
        rows_by_pair: dict[frozenset[object], int] = {}  # two copies of each other share a card
        for row in np.flatnonzero(is_member).tolist():
            rows_by_pair.setdefault(frozenset([columns["input"][row], columns["like"][row]]), row)
        rows = list(rows_by_pair.values())
        return Section(title, guide, len(rows), list(map(card, rows[:_MAX_CARDS])))

    sections = [
        section("Copies with different labels", "One of each pair may be wrong.", has_conflict),
        section("Labels in doubt", "The most suspicious come first.", problems == "label"),
        section("Outliers", "These are unlike the other images.", problems == "outlier"),
        section("Near-copies", "Each pair has one label.", (problems == "copy") & ~has_conflict),
    ]
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    html = environment.get_template("review.html").render(summary=summary, sections=sections)
    with atomic_path(page) as file:
        file.write_bytes(f"{_START}\n{html}".encode(errors="backslashreplace"))


def _thumbnail(pixels: np.ndarray) -> str:
    """Return a data URI. It is a JPEG, since hundreds of photos would be too large as PNG."""
    if pixels.dtype != np.uint8:
        pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
    image = Image.fromarray(pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels[0])
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    file = io.BytesIO()
    image.save(file, format="jpeg", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _text(label: object) -> str:
    return f"{label:.4g}" if isinstance(label, float) else str(label)
