"""Open a table in any of its formats."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqbench.data.readers.tabular.sheet import (
    HEADER_WITHIN,
    Sheet,
    count_named,
    require_room,
    sheet_of,
)
from uqbench.data.readers.tabular.spelling import name_key, tidy
from uqbench.data.readers.tabular.text import read_text
from uqbench.system.errors import UserError, cause, import_extra
from uqbench.system.wording import listed

_XML_BYTES_PER_CELL = 25


def open_table(
    file: Path,
    wanted: Sequence[str],
    *,
    sheet_name: str | None = None,
    encoding: str | None = None,
    usual_encoding: str | None = None,
) -> Sheet:
    """`encoding` is obeyed, while `usual_encoding` is for a file that is not Unicode."""
    if file.is_dir():
        raise UserError(f"{file} is a folder. A table is a .csv, .tsv, .xlsx or .parquet file.")
    match file.suffix.lower():
        case ".xlsx" | ".xlsm":
            return _workbook(file, wanted, sheet_name)
        case ".parquet" | ".pq":
            return _parquet(file)
    grid, delimiter, encoding = read_text(file, wanted, encoding, usual_encoding)
    sheet = sheet_of(grid, wanted, str(file))
    sheet.delimiter, sheet.encoding = delimiter, encoding
    if not encoding.lower().startswith("utf"):
        sheet.notes.append(f"Read {file} as {encoding}. If its text looks wrong, save it as UTF-8.")
    return sheet


def from_frame(frame: pd.DataFrame, source: str, first_row: int = 0) -> Sheet:
    if frame.empty:
        raise UserError(f"{source} has no rows.")
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
    cells = frame.set_axis(range(frame.shape[1]), axis=1)
    names = [tidy(str(name)) for name in frame.columns]
    return Sheet(source, names, cells.set_axis(first_row + np.arange(len(frame))))


def _parquet(file: Path) -> Sheet:
    parquet = import_extra("pyarrow.parquet", "parquet")
    with _readable(file, "Parquet"):
        metadata = parquet.read_metadata(file)
        require_room(file, metadata.num_rows * metadata.num_columns)
        return from_frame(pd.read_parquet(file), str(file), first_row=1)


def _workbook(file: Path, wanted: Sequence[str], sheet_name: str | None) -> Sheet:
    openpyxl = import_extra("openpyxl", "xlsx")
    with _readable(file, "an Excel workbook"), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(file) as archive:
            require_room(file, sum(m.file_size for m in archive.infolist()) / _XML_BYTES_PER_CELL)
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            titles = [page.title for page in book.worksheets]
            pages = [page for page in book.worksheets if page.sheet_state == "visible"]
            if sheet_name is not None:
                pages = [p for p in book.worksheets if name_key(p.title) == name_key(sheet_name)]
            if not pages:
                raise UserError(f"{file} has no sheet {sheet_name}, only: {listed(titles)}.")
            page = max(pages, key=lambda page: _fitness(page, wanted))
            grid = pd.DataFrame(list(_rows(page)), dtype=object)
    if grid.empty:
        raise UserError(f"{file} is empty.")
    sheet = sheet_of(grid, wanted, str(file))
    if len(titles) > 1:
        sheet.notes.append(f"Read the sheet {page.title} of {file}, which has: {listed(titles)}.")
    return sheet


def _rows(page: Any) -> Iterator[list[str]]:
    page.reset_dimensions()  # some writers state them wrongly
    for row in page.iter_rows(values_only=True):
        yield ["" if value is None else str(value) for value in row]


def _fitness(page: Any, wanted: Sequence[str]) -> tuple[int, bool]:
    rows = list(islice(_rows(page), HEADER_WITHIN))
    return max((count_named(row, wanted) for row in rows), default=0), len(rows) > 1


@contextmanager
def _readable(file: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # each format's parser has errors of its own
        raise UserError(
            f"{file} cannot be read as {kind} ({cause(error)}). Save it again."
        ) from error
