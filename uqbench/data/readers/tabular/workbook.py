"""Excel workbooks."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.data.readers.tabular.room import require_room
from uqbench.runtime.grid import Grid
from uqbench.runtime.header import HEADER_WITHIN, count_named
from uqbench.runtime.spelling import name_key
from uqbench.system.errors import UserError, import_extra, readable
from uqbench.system.wording import listed

_XML_BYTES_PER_CELL = 25


def read_workbook(
    file: Path, source: str, wanted: Sequence[str], sheet_name: str | None
) -> tuple[Grid, list[str]]:
    """The rows and columns of one sheet that hold anything, as text, and a note on which sheet."""
    openpyxl = import_extra("openpyxl", "xlsx")
    with readable(source, "an Excel workbook"), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(file) as archive:
            require_room(source, sum(m.file_size for m in archive.infolist()) / _XML_BYTES_PER_CELL)
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            titles = [page.title for page in book.worksheets]
            pages = [page for page in book.worksheets if page.sheet_state == "visible"]
            if sheet_name is not None:
                pages = [p for p in book.worksheets if name_key(p.title) == name_key(sheet_name)]
            if not pages:
                raise UserError(f"{source} has no sheet {sheet_name}, only: {listed(titles)}.")
            page = max(pages, key=lambda page: _fitness(page, wanted))
            rows = dict(_rows(page))
    places = sorted(set().union(*rows.values()))
    require_room(source, len(rows) * len(places))
    cells = [[row.get(place, "") for place in places] for row in rows.values()]
    note = f"Read the sheet {page.title} of {source}, which has: {listed(titles)}."
    texts = np.array(cells, object).reshape(len(rows), len(places))
    return Grid(texts, np.array(list(rows), int), places), [note] * (len(titles) > 1)


def _rows(page: Any) -> Iterator[tuple[int, dict[int, str]]]:
    """Without the empty cells, since one that is only formatted may lie a million rows out."""
    page.reset_dimensions()  # some writers state them wrongly
    for place, row in enumerate(page.iter_rows(values_only=True)):
        if row and (cells := {k: str(value) for k, value in enumerate(row) if value is not None}):
            yield place, cells


def _fitness(page: Any, wanted: Sequence[str]) -> tuple[int, bool]:
    rows = [list(row.values()) for _, row in islice(_rows(page), HEADER_WITHIN)]
    return max((count_named(row, wanted) for row in rows), default=0), len(rows) > 1
