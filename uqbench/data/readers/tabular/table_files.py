"""Opening a table in any of its formats: text, Excel, Parquet, ARFF, JSON, or a DataFrame."""

import bz2
import gzip
import json
import lzma
import re
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TextIO

import numpy as np
import pandas as pd

from uqbench.data.readers.tabular.footers import without_footers
from uqbench.data.readers.tabular.memory_checks import (
    require_memory_for_cells,
    require_memory_for_text,
)
from uqbench.data.readers.tabular.workbook import read_workbook
from uqbench.runtime.decoding import encoding_notes, open_text
from uqbench.runtime.delimited import MIN_CHUNK_ROWS, read_delimited_file
from uqbench.runtime.header_search import Header, sheet_from_grid
from uqbench.runtime.image_files import is_visible
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import tidy
from uqbench.system.errors import UserError, import_extra, readable
from uqbench.system.memory import require_memory
from uqbench.system.wording import listed

_COMPRESSORS = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
_BYTES_PER_READ = 2**24
_MEMORY_PER_BYTE = 4  # of a file that is read whole, at the least, for any format
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON_PEEK = 4096  # the characters in which the first bracket is looked for
_ASSUMED_KEYS = 50  # of a JSON object, to size a chunk before it is read
# The start of a line up to the type, such as `@attribute 'bill length' `.
_ARFF_NAME = r"(?im)^(\s*@attribute\s+(?:'[^']*'|\"[^\"]*\"|\S+)\s+)"
_ARFF_DATA = re.compile(r"(?im)^\s*@data\s*$")


@dataclass(frozen=True)
class TableFileReader:
    """A reader of table files, which goes by a file's suffix, and unpacks it if need be."""

    wanted: Sequence[str]  # names that help to find the header, the delimiter and the worksheet
    header: Header = "auto"
    sheet_name: str | None = None
    encoding: str | None = None  # which the user named
    training_encoding: str | None = None  # the training file's, for a file that is not Unicode
    marks_bad_rows: bool = False  # whether a bad row is noted in `Sheet.faults`, or refused

    def open(self, file: Path) -> Sheet:
        """Read the examples of a labelled table, without any totals or remarks below them."""
        (sheet,) = self.parts(file, cells_at_once=None)
        if sheet.frame_types is None:  # the formats with types have nothing but rows
            return without_footers(sheet)
        return sheet

    def parts(self, file: Path, cells_at_once: int | None) -> Iterator[Sheet]:
        """Yield all of a file's rows. Text, JSON Lines and Parquet come in chunks of this size."""
        if file.is_dir():
            raise UserError(f"{file} is a folder. A table is a file, such as a .csv or .xlsx.")
        with _unpacked(file, is_read_whole=not cells_at_once) as content:
            for sheet in self._read(content, str(file), cells_at_once):
                yield replace(sheet, folder=file.parent)

    def _read(self, file: Path, source: str, cells_at_once: int | None) -> Iterator[Sheet]:
        suffix = file.suffix.lower()
        if suffix == ".ts":
            raise UserError(
                f"{source} holds series in the format of sktime, which is not read. Save them as "
                "x [N, channels, time] and y in an .npz file, and use dataset=arrays."
            )
        if suffix in (".parquet", ".pq"):
            yield from _read_parquet(file, source, cells_at_once)
        elif suffix in (".xlsx", ".xlsm"):
            grid, notes = read_workbook(file, source, self.wanted, self.sheet_name)
            sheet = sheet_from_grid(grid, self.wanted, source, self.header, self.marks_bad_rows)
            yield replace(sheet, notes=sheet.notes + notes)
        elif suffix == ".arff" or suffix in _JSON_SUFFIXES:
            yield from self._read_typed_text(file, source, cells_at_once)
        else:
            if not cells_at_once:
                require_memory_for_text(file, source)
            yield from read_delimited_file(
                file,
                self.wanted,
                source=source,
                header=self.header,
                encoding=self.encoding,
                training_encoding=self.training_encoding,
                marks_bad_rows=self.marks_bad_rows,
                cells_at_once=cells_at_once,
            )

    def _read_typed_text(
        self, file: Path, source: str, cells_at_once: int | None
    ) -> Iterator[Sheet]:
        """Read ARFF or JSON, which are text files whose values have types."""
        suffix = file.suffix.lower()
        if suffix in (".arff", ".json"):
            cells_at_once = None
        if not cells_at_once:
            require_memory_for_text(file, source)
        with open_text(file, source, self.encoding, self.training_encoding) as lines:
            if suffix == ".arff":
                sheets = iter([_read_arff(lines.read(), source)])
            else:
                sheets = _read_json(lines, source, cells_at_once)
            for sheet in sheets:
                yield replace(sheet, encoding=lines.encoding, notes=encoding_notes(lines, source))


def sheet_from_frame(frame: pd.DataFrame, source: str, first_row: int = 0) -> Sheet:
    """Return a DataFrame's cells as a sheet. A named index counts among its columns."""
    if frame.empty:
        raise UserError(f"{source} has no rows.")
    if levels := [name for name in frame.index.names if name and name not in frame]:
        frame = frame.reset_index(levels)
    names = [tidy(str(name)) for name in frame.columns]
    columns, frame_types = [], {}
    for name, (label, column) in zip(names, frame.items(), strict=True):
        is_numeric = column.dtype.kind in "iuf"
        columns.append(column.to_numpy() if is_numeric else column.to_numpy(object))
        frame_types[name] = (label, column.dtype)
    rows = first_row + np.arange(len(frame))
    sheet = Sheet(source, names, columns, rows, is_in_memory=True, frame_types=frame_types)
    is_categorical = [isinstance(dtype, pd.CategoricalDtype) for dtype in frame.dtypes]
    return replace(sheet, declared_categorical=frozenset(np.flatnonzero(is_categorical).tolist()))


@contextmanager
def _unpacked(file: Path, is_read_whole: bool) -> Iterator[Path]:
    """Yield the file itself, or a temporary one with the content and suffix of what it holds."""
    if file.suffix.lower() not in (*_COMPRESSORS, ".zip", ".tar", ".tgz"):
        yield file
        return
    with TemporaryDirectory() as folder:
        with readable(file, "a compressed table"), _open_only_member(file) as (name, stream):
            target = Path(folder, "table" + Path(name).suffix)
            with target.open("wb") as out:
                while block := stream.read(_BYTES_PER_READ):
                    out.write(block)
                    if is_read_whole:
                        need = _MEMORY_PER_BYTE * out.tell()
                        require_memory(need, f"Unpacking {file}", "Give it fewer rows or columns.")
        yield target


@contextmanager
def _open_only_member(file: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the name and the content of the one file in an archive.

    pandas' own decompression refuses an archive with a folder, or with what macOS adds.
    """
    suffix, inner_suffix = file.suffix.lower(), Path(file.stem).suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(file) as archive:
            members = [member.filename for member in archive.infolist() if not member.is_dir()]
            name = _only_visible_name(file, members)
            yield name, archive.open(name)
    elif {suffix, inner_suffix} & {".tar", ".tgz"}:
        with tarfile.open(file) as tar:
            name = _only_visible_name(file, [member.name for member in tar if member.isfile()])
            content = tar.extractfile(name)
            assert content  # as for every regular file
            yield name, content
    else:
        with _COMPRESSORS[suffix].open(file) as stream:
            yield file.stem, stream


def _only_visible_name(file: Path, members: list[str]) -> str:
    names = [name for name in members if all(map(is_visible, Path(name).parts))]
    if len(names) != 1:
        raise UserError(
            f"{file} holds {listed(names) or 'no file'}. Unpack it, and name one table."
        )
    return names[0]


def _read_parquet(file: Path, source: str, cells_at_once: int | None) -> Iterator[Sheet]:
    parquet = import_extra("pyarrow.parquet", "parquet")
    with readable(source, "Parquet"), parquet.ParquetFile(file) as content:
        width = content.metadata.num_columns
        n_cells = content.metadata.num_rows * width
        if cells_at_once and n_cells > cells_at_once:
            require_memory_for_cells(source, cells_at_once)
            chunks = content.iter_batches(max(cells_at_once // width, MIN_CHUNK_ROWS))
        else:
            require_memory_for_cells(source, n_cells)
            chunks = [content.read()]
        first_row = 1
        for chunk in chunks:
            chunk.validate(full=True)
            yield sheet_from_frame(chunk.to_pandas(), source, first_row)
            first_row += len(chunk)


def _read_arff(text: str, source: str) -> Sheet:
    import arff

    with readable(source, "ARFF"):
        content = arff.loads(_as_strict_arff(text))
        names, types = zip(*content["attributes"], strict=True)
        sheet = sheet_from_frame(pd.DataFrame(content["data"], columns=names), source, first_row=1)
    # The type of a nominal attribute is the list of its values.
    nominal = frozenset(index for index, kind in enumerate(types) if isinstance(kind, list))
    return replace(sheet, declared_categorical=nominal)


def _as_strict_arff(text: str) -> str:
    """Rewrite what Weka takes and the library does not: dates, ranges and spaces as commas."""
    header, *sections = _ARFF_DATA.split(text, maxsplit=1)
    header = re.sub(_ARFF_NAME + r"date\b.*", r"\1string", header)
    # To Weka an integer is any number, whereas the library would cut 1.9 down to 1.
    header = re.sub(_ARFF_NAME + r"(integer|real|numeric)\b.*", r"\1numeric", header)
    if not sections:
        return header
    rows = (
        row if re.search(r"""[,%{'"]""", row) else ",".join(row.split())
        for row in sections[0].split("\n")
    )
    return header + "@data" + "\n".join(rows)


def _read_json(lines: TextIO, source: str, cells_at_once: int | None) -> Iterator[Sheet]:
    """Read one object per line, or a list of objects. Nested objects give columns such as a.b."""
    is_list = lines.read(_JSON_PEEK).lstrip().startswith("[")
    lines.seek(0)
    numbered = enumerate([lines.read()] if is_list else lines, 1)
    lines_at_once = max(cells_at_once // _ASSUMED_KEYS, MIN_CHUNK_ROWS) if cells_at_once else None
    first_row = 1
    names: list[str] = []
    while chunk := list(islice(numbered, lines_at_once)):
        records = []
        for number, line in chunk:
            with readable(source if is_list else f"{source}, line {number},", "JSON"):
                records += json.loads(line if is_list else f"[{line}]")
        if not all(isinstance(record, dict) for record in records):
            raise UserError(f'{source} needs an object for each row, as in {{"length": 40.5}}.')
        n_keys = len(set().union(*records))
        require_memory_for_cells(source, len(records) * n_keys)
        if records or first_row == 1:
            with readable(source, "JSON"):
                frame = pd.json_normalize(records)
            names = list(dict.fromkeys([*names, *frame]))  # a key that a chunk lacks is a gap
            yield sheet_from_frame(frame.reindex(columns=names), source, first_row)
            first_row += len(records)
