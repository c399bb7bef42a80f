"""Checks that refuse a table that will not fit in memory, before it is read."""

from pathlib import Path

from uqbench.runtime.decoding import SAMPLE_BYTES
from uqbench.runtime.layout import Layout
from uqbench.runtime.sheet import Sheet
from uqbench.system.memory import require_memory

_BYTES_PER_CELL = 150  # at the peak of reading, if every cell differs
_BYTES_PER_INPUT = 3 * 4  # three copies in float32, while they are split and trained on


def require_memory_for_cells(source: str, n_cells: float, n_bytes: float = 0) -> None:
    """Refuse to read so many cells, and so many bytes of text, if memory is too small."""
    require_memory(
        _BYTES_PER_CELL * n_cells + n_bytes,
        f"Reading {source}, with about {n_cells:,.0f} cells,",
        "Give it fewer rows or columns.",
    )


def require_memory_for_text(file: Path, source: str) -> None:
    """Refuse too large a text file, whose number of cells is estimated from its start."""
    size = file.stat().st_size
    with file.open("rb") as stream:
        sample = stream.read(SAMPLE_BYTES)
    n_separators = sum(map(sample.count, b",;\t|\n"))
    n_sampled_cells = max(n_separators, len(sample.split()) // 2)  # spaces may part cells or words
    require_memory_for_cells(source, size / max(len(sample), 1) * n_sampled_cells, size)


def require_memory_for_inputs(layout: Layout, sheet: Sheet) -> None:
    """Refuse to encode a sheet whose one-hot columns would make the matrix too large."""
    require_memory(
        _BYTES_PER_INPUT * len(sheet) * layout.width,
        f"{sheet.source}, as {len(sheet):,} rows of {layout.width:,} inputs,",
        "Lower dataset.max_categories, or give it fewer rows or columns.",
    )
