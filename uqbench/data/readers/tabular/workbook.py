"""Reading an Excel workbook as a grid of text."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from uqbench.data.readers.tabular.memory_checks import require_memory_for_cells
from uqbench.runtime.header_search import HEADER_WITHIN, Grid, count_wanted
from uqbench.runtime.spelling import name_key
from uqbench.system.errors import UserError, import_extra, readable
from uqbench.system.notice import Notice
from uqbench.system.wording import listed

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

_XML_BYTES_PER_CELL = 25


def read_workbook(
    file: Path, source: str, wanted: Sequence[str], sheet_name: str | None
) -> tuple[Grid, list[Notice]]:
    """Return the filled rows and columns of one worksheet, and a note if there were others.

    Without a `sheet_name`, it is the visible worksheet that has most of the `wanted` names.
    """
    openpyxl = import_extra("openpyxl", "xlsx")
    with readable(source, "an Excel workbook"), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(file) as archive:
            xml_bytes = sum(member.file_size for member in archive.infolist())
        require_memory_for_cells(source, xml_bytes / _XML_BYTES_PER_CELL)
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            titles = [worksheet.title for worksheet in book.worksheets]
            candidates = [w for w in book.worksheets if _is_candidate(w, sheet_name)]
            if not candidates:
                raise UserError(f"{source} has no sheet {sheet_name}, only: {listed(titles)}.")
            worksheet = max(candidates, key=lambda candidate: _score_worksheet(candidate, wanted))
            rows = dict(_filled_rows(worksheet))

    columns = sorted(set().union(*rows.values()))
    require_memory_for_cells(source, len(rows) * len(columns))
    cells = [[row.get(column, "") for column in columns] for row in rows.values()]
    texts = np.array(cells, object).reshape(len(rows), len(columns))
    grid = Grid(texts, np.array(list(rows), int), columns)
    if len(titles) == 1:
        return grid, []
    template = "Read the sheet {title} of {source}, which has: {titles:listed}."
    return grid, [
        Notice("worksheet", template, title=worksheet.title, source=source, titles=titles)
    ]


def _is_candidate(worksheet: "ReadOnlyWorksheet", sheet_name: str | None) -> bool:
    if sheet_name is None:
        return worksheet.sheet_state == "visible"
    return name_key(worksheet.title) == name_key(sheet_name)


def _score_worksheet(worksheet: "ReadOnlyWorksheet", wanted: Sequence[str]) -> tuple[int, bool]:
    """Return the most wanted names in one of the first rows, and whether there are two rows."""
    rows = [list(row.values()) for _, row in islice(_filled_rows(worksheet), HEADER_WITHIN)]
    return max((count_wanted(row, wanted) for row in rows), default=0), len(rows) > 1


def _filled_rows(worksheet: "ReadOnlyWorksheet") -> Iterator[tuple[int, dict[int, str]]]:
    """Yield each row's index and its texts by column.

    Empty cells are left out, since one that is only formatted may lie a million rows out.
    """
    worksheet.reset_dimensions()  # some writers state them wrongly
    for index, row in enumerate(worksheet.iter_rows(values_only=True)):
        if not row:
            continue
        cells = {column: str(value) for column, value in enumerate(row) if value is not None}
        if cells:
            yield index, cells
