"""Open a table in any of its formats."""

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
from typing import Any, TextIO

import numpy as np
import pandas as pd

from uqbench.data.readers.images import is_visible
from uqbench.data.readers.tabular.footers import without_footers
from uqbench.data.readers.tabular.room import require_room, require_room_for_text
from uqbench.data.readers.tabular.workbook import read_workbook
from uqbench.runtime.grid import sheet_of
from uqbench.runtime.header import Header
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import tidy
from uqbench.runtime.text import LEAST_ROWS, about_encoding, decoded, read_delimited
from uqbench.system.errors import UserError, import_extra, readable
from uqbench.system.memory import require_memory
from uqbench.system.wording import listed

_CODECS = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
_BLOCK = 2**24
_MEMORY_PER_BYTE = 4  # at the least, for any format
_PEEK, _USUAL_WIDTH = 4096, 50
_ARFF_NAME = r"(?im)^(\s*@attribute\s+(?:'[^']*'|\"[^\"]*\"|\S+)\s+)"
_ARFF_DATA = re.compile(r"(?im)^\s*@data\s*$")


@dataclass(frozen=True)
class Opener:
    wanted: Sequence[str]  # names that help to find the header, the delimiter and the sheet
    header: Header = "auto"
    sheet_name: str | None = None
    encoding: str | None = None
    usual_encoding: str | None = None  # for a file that is not Unicode
    marks: bool = False  # whether bad rows are noted in `Sheet.faults`, and not refused

    def open(self, file: Path) -> Sheet:
        """Read the examples of a labelled table."""
        (sheet,) = self.parts(file, cells_at_once=None)
        if sheet.frame_types is None:  # the formats with types have nothing but rows
            return without_footers(sheet)
        return sheet

    def parts(self, file: Path, cells_at_once: int | None) -> Iterator[Sheet]:
        """Text, JSON Lines and Parquet come in parts of about this size, and the rest whole."""
        if file.is_dir():
            raise UserError(f"{file} is a folder. A table is a file, such as a .csv or .xlsx.")
        with _unpacked(file, is_whole=not cells_at_once) as content:
            for sheet in self._sheets(content, str(file), cells_at_once):
                yield replace(sheet, folder=file.parent)

    def _sheets(self, file: Path, source: str, size: int | None) -> Iterator[Sheet]:
        suffix = file.suffix.lower()
        if suffix == ".ts":
            raise UserError(
                f"{source} holds series in the format of sktime, which is not read. Save them as "
                "x [N, channels, time] and y in an .npz file, and use dataset=arrays."
            )
        if suffix in (".parquet", ".pq"):
            yield from _parquet(file, source, size)
            return
        if suffix in (".xlsx", ".xlsm"):
            grid, notes = read_workbook(file, source, self.wanted, self.sheet_name)
            sheet = sheet_of(grid, self.wanted, source, self.header, self.marks)
            yield replace(sheet, notes=sheet.notes + notes)
            return
        size = None if suffix in (".arff", ".json") else size
        if not size:
            require_room_for_text(file, source)
        with decoded(file, source, self.encoding, self.usual_encoding) as lines:
            if suffix == ".arff":
                sheets = iter([_arff(lines.read(), source)])
            elif suffix in (".json", ".jsonl", ".ndjson"):
                sheets = _records(lines, source, size)
            else:
                sheets = read_delimited(lines, source, self.wanted, self.header, self.marks, size)
            notes = about_encoding(lines, source)
            for sheet in sheets:
                yield replace(sheet, encoding=lines.encoding, notes=sheet.notes + notes)


@contextmanager
def _unpacked(file: Path, is_whole: bool) -> Iterator[Path]:
    """The file itself, or a temporary one that has the content and the suffix of what it holds."""
    if file.suffix.lower() not in (*_CODECS, ".zip", ".tar", ".tgz"):
        yield file
        return
    with TemporaryDirectory() as folder:
        with readable(file, "a compressed table"), _only_member(file) as (name, stream):
            target = Path(folder, "table" + Path(name).suffix)
            with target.open("wb") as out:
                while block := stream.read(_BLOCK):
                    out.write(block)
                    need = _MEMORY_PER_BYTE * out.tell() * is_whole
                    require_memory(need, f"Unpacking {file}", "Give it fewer rows or columns.")
        yield target


@contextmanager
def _only_member(file: Path) -> Iterator[tuple[str, Any]]:
    """pandas' own decompression refuses an archive with a folder, or with what macOS adds."""
    last, inner = file.suffix.lower(), Path(file.stem).suffix.lower()
    if last == ".zip":
        with zipfile.ZipFile(file) as archive:
            name = _only_name(file, [m.filename for m in archive.infolist() if not m.is_dir()])
            yield name, archive.open(name)
    elif {last, inner} & {".tar", ".tgz"}:
        with tarfile.open(file) as tar:
            name = _only_name(file, [member.name for member in tar if member.isfile()])
            yield name, tar.extractfile(name)
    else:
        with _CODECS[last].open(file) as stream:
            yield file.stem, stream


def _only_name(file: Path, members: list[str]) -> str:
    names = [name for name in members if all(map(is_visible, Path(name).parts))]
    if len(names) != 1:
        raise UserError(
            f"{file} holds {listed(names) or 'no file'}. Unpack it, and name one table."
        )
    return names[0]


def from_frame(frame: pd.DataFrame, source: str, first_row: int = 0) -> Sheet:
    if frame.empty:
        raise UserError(f"{source} has no rows.")
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
    names = [tidy(str(name)) for name in frame.columns]
    columns = [_cells_of(column) for _, column in frame.items()]
    types = dict(zip(names, frame.dtypes.items(), strict=True))
    rows = first_row + np.arange(len(frame))
    return Sheet(source, names, columns, rows, is_in_memory=True, frame_types=types)


def _cells_of(column: pd.Series) -> np.ndarray:
    return column.to_numpy() if column.dtype.kind in "iuf" else column.to_numpy(object)


def _parquet(file: Path, source: str, size: int | None) -> Iterator[Sheet]:
    parquet, first_row = import_extra("pyarrow.parquet", "parquet"), 1
    with readable(source, "Parquet"), parquet.ParquetFile(file) as content:
        rows, width = content.metadata.num_rows, content.metadata.num_columns
        require_room(source, min(rows * width, size or rows * width))
        at_once = max(size // width, LEAST_ROWS) if size and rows * width > size else None
        for part in content.iter_batches(at_once) if at_once else [content.read()]:
            part.validate(full=True)
            yield from_frame(part.to_pandas(), source, first_row)
            first_row += len(part)


def _arff(text: str, source: str) -> Sheet:
    import arff

    with readable(source, "ARFF"):
        content = arff.loads(_as_strict_arff(text))
        names, kinds = zip(*content["attributes"], strict=True)
        sheet = from_frame(pd.DataFrame(content["data"], columns=names), source, first_row=1)
    nominal = frozenset(place for place, kind in enumerate(kinds) if isinstance(kind, list))
    return replace(sheet, categories=nominal)


def _as_strict_arff(text: str) -> str:
    """Weka takes dates, ranges after a type and spaces between values, and the library does not."""
    head, *data = _ARFF_DATA.split(text, maxsplit=1)
    head = re.sub(_ARFF_NAME + r"date\b.*", r"\1string", head)
    # To Weka an integer is any number, whereas the library would cut 1.9 down to 1.
    head = re.sub(_ARFF_NAME + r"(integer|real|numeric)\b.*", r"\1numeric", head)
    rows = (
        row if re.search(r"""[,%{'"]""", row) else ",".join(row.split())
        for row in "".join(data).split("\n")
    )
    return head + "@data" * bool(data) + "\n".join(rows)


def _records(lines: TextIO, source: str, size: int | None) -> Iterator[Sheet]:
    """One object per line, or a list of objects. Nested objects give columns such as a.b."""
    is_list, first_row, names = lines.read(_PEEK).lstrip().startswith("["), 1, dict[str, None]()
    lines.seek(0)
    numbered = enumerate([lines.read()] if is_list else lines, 1)
    while part := list(islice(numbered, size and max(size // _USUAL_WIDTH, LEAST_ROWS))):
        records = []
        for number, line in part:
            with readable(source if is_list else f"{source}, line {number},", "JSON"):
                records += json.loads(line if is_list else f"[{line}]")
        if not all(isinstance(record, dict) for record in records):
            raise UserError(f'{source} needs an object for each row, as in {{"length": 40.5}}.')
        require_room(source, len(records) * len(set().union(*records)))
        if records or first_row == 1:
            with readable(source, "JSON"):
                frame = pd.json_normalize(records)
            names |= dict.fromkeys(frame)  # a key that a whole part leaves out is a gap
            yield from_frame(frame.reindex(columns=list(names)), source, first_row)
            first_row += len(records)
