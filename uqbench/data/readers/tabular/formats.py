"""Open a table in any of its formats."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from uqbench.data.readers.tabular.grid import sheet_of
from uqbench.data.readers.tabular.header import Header
from uqbench.data.readers.tabular.packed import unpacked
from uqbench.data.readers.tabular.sheet import Sheet, require_room
from uqbench.data.readers.tabular.spelling import tidy
from uqbench.data.readers.tabular.text import decoded, read_text
from uqbench.data.readers.tabular.workbook import read_workbook
from uqbench.system.errors import UserError, import_extra, readable

_ARFF_DATE = re.compile(r"^(@attribute\s+(?:'[^']*'|\"[^\"]*\"|\S+)\s+)date\b.*", re.I | re.M)


@dataclass(frozen=True)
class Opener:
    wanted: Sequence[str]  # names that help to find the header, the delimiter and the sheet
    header: Header = "auto"
    sheet_name: str | None = None
    encoding: str | None = None
    usual_encoding: str | None = None  # for a file that is not Unicode

    def open(self, file: Path) -> Sheet:
        if file.is_dir():
            raise UserError(f"{file} is a folder. A table is a file, such as a .csv or .xlsx.")
        with unpacked(file) as content:
            return replace(self._sheet(content, str(file)), folder=file.parent)

    def _sheet(self, file: Path, source: str) -> Sheet:
        suffix = file.suffix.lower()
        if suffix in (".parquet", ".pq"):
            return _parquet(file, source)
        if suffix in (".xlsx", ".xlsm"):
            grid, notes = read_workbook(file, source, self.wanted, self.sheet_name)
            sheet = sheet_of(grid, self.wanted, source, self.header)
            return replace(sheet, notes=sheet.notes + notes)
        encodings = self.encoding, self.usual_encoding
        if suffix in (".arff", ".json", ".jsonl", ".ndjson"):
            with decoded(file, source, *encodings) as lines:
                text, encoding = lines.read(), lines.encoding
            sheet = (_arff if suffix == ".arff" else _records)(text, source)
        else:
            grid, delimiter, encoding = read_text(file, source, self.wanted, *encodings)
            sheet = replace(sheet_of(grid, self.wanted, source, self.header), delimiter=delimiter)
        if not encoding.lower().startswith("utf"):
            sheet.notes.append(
                f"Read {source} as {encoding}. If its text looks wrong, save it as UTF-8."
            )
        return replace(sheet, encoding=encoding)


def from_frame(frame: pd.DataFrame, source: str, first_row: int = 0) -> Sheet:
    if frame.empty:
        raise UserError(f"{source} has no rows.")
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
    cells = frame.set_axis(range(frame.shape[1]), axis=1)
    names = [tidy(str(name)) for name in frame.columns]
    return Sheet(source, names, cells.set_axis(first_row + np.arange(len(frame))))


def _parquet(file: Path, source: str) -> Sheet:
    parquet = import_extra("pyarrow.parquet", "parquet")
    with readable(source, "Parquet"):
        metadata = parquet.read_metadata(file)
        require_room(source, metadata.num_rows * metadata.num_columns)
        return from_frame(pd.read_parquet(file), source, first_row=1)


def _arff(text: str, source: str) -> Sheet:
    import arff

    with readable(source, "ARFF"):
        content = arff.loads(_ARFF_DATE.sub(r"\1string", text))  # the library knows no dates
        names, kinds = zip(*content["attributes"], strict=True)
        sheet = from_frame(pd.DataFrame(content["data"], columns=names), source, first_row=1)
    nominal = frozenset(place for place, kind in enumerate(kinds) if isinstance(kind, list))
    return replace(sheet, categories=nominal)


def _records(text: str, source: str) -> Sheet:
    """One object per line, or a list of objects. Nested objects give columns such as a.b."""
    is_list, records = text.lstrip().startswith("["), []
    for number, line in enumerate([text] if is_list else text.split("\n"), 1):
        with readable(source if is_list else f"{source}, line {number},", "JSON"):
            records += json.loads(line if is_list else f"[{line}]")
    if not all(isinstance(record, dict) for record in records):
        raise UserError(f'{source} needs an object for each row, as in {{"length": 40.5}}.')
    require_room(source, len(records) * len(set().union(*records)))
    with readable(source, "JSON"):
        return from_frame(pd.json_normalize(records), source, first_row=1)
