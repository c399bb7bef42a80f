"""Refuse a table that will not fit in memory, before it is read."""

from pathlib import Path

from uqbench.runtime.layout import Layout
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.text import SAMPLE_BYTES
from uqbench.system.memory import require_memory

_BYTES_PER_CELL = 150  # at the peak of reading, if every cell differs
_COPIES = 3  # of the inputs, while they are split and trained on


def require_room(file: Path | str, n_cells: float, n_bytes: float = 0) -> None:
    require_memory(
        _BYTES_PER_CELL * n_cells + n_bytes,
        f"Reading {file}, with about {n_cells:,.0f} cells,",
        "Give it fewer rows or columns.",
    )


def require_room_for_text(file: Path, source: str) -> None:
    with file.open("rb") as stream:
        head, size = stream.read(SAMPLE_BYTES), file.stat().st_size
    breaks = max(sum(map(head.count, b",;\t|\n")), len(head.split()) // 2)
    require_room(source, size / max(len(head), 1) * breaks, size)


def require_room_for_inputs(layout: Layout, sheet: Sheet) -> None:
    require_memory(
        _COPIES * 4 * len(sheet) * layout.width,
        f"{sheet.source}, as {len(sheet):,} rows of {layout.width:,} inputs,",
        "Lower dataset.max_categories, or give it fewer rows or columns.",
    )
