"""Small public files, fetched from fixed commits on GitHub into data_dir/published."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uqbench.core.data import Data, Preprocessing, Split
from uqbench.data.builtin.downloads import BadFileError, Remote, read_or_download
from uqbench.runtime.columns import Categories, Numbers
from uqbench.runtime.layout import Layout
from uqbench.runtime.raw import RawColumns

_HOST = "https://raw.githubusercontent.com"


class Published(NamedTuple):
    name: str
    address: str  # REPO/COMMIT/PATH
    sha256: str

    def file(self, data_dir: Path, download: bool) -> Path:
        file, url = data_dir / "published" / self.name, f"{_HOST}/{self.address}"

        def checked() -> Path:
            if not file.is_file() or hashlib.sha256(file.read_bytes()).hexdigest() != self.sha256:
                raise BadFileError(file)
            return file

        remotes = {self.name: Remote([url], f"sha256:{self.sha256}")}
        fix = f"Save {url} there, or set data_dir to a folder that has it."
        return read_or_download(self.name, checked, lambda: remotes, file.parent, download, fix)


def as_table(
    splits: dict[str, Split],
    columns: Sequence[str],
    standardise: bool,
    class_names: tuple[str, ...],
    encode_numbers: bool,
) -> Data:
    """From raw numbers, scaled on the training rows: standardised, or else from 0 to 1.

    A constant column is dropped. A model of them predicts from a table with these columns.
    """
    train, encoders = splits["train"].inputs, list[Numbers | Categories]()
    for place in (kept := np.flatnonzero(np.ptp(train, axis=0)).tolist()):
        values = train[:, place]
        offset, scale = (
            (values.mean(), values.std()) if standardise else (values.min(), np.ptp(values))
        )
        encoders.append(
            Numbers(columns[place], float(np.median(values)), float(offset), float(scale), False)
        )
    layout = Layout(encoders, [], False, ",", None, None)

    def encoded(name: str, split: Split) -> Split:
        values = list(split.inputs.T[kept])
        numbers = dict(zip(layout.names, np.array(values, np.float64), strict=True))
        inputs = layout.encode(values, len(split), name)
        return replace(split, inputs=inputs, raw=RawColumns(numbers, numbers))

    return Data(
        {name: encoded(name, split) for name, split in splits.items()},
        class_names,
        "vector",
        Preprocessing(reading={"table": layout.as_plain_data()}),
        input_names=tuple(layout.names),
        encodes_numbers=encode_numbers,
    )
