"""Small public tables: fetch each from a fixed commit on GitHub, and encode its clean numbers."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uqbench.core.data import Data, Preprocessing, Split
from uqbench.data.builtin.downloads import BadFileError, Remote, read_or_download
from uqbench.runtime.columns import Encoder, Numbers
from uqbench.runtime.layout import Layout
from uqbench.runtime.table import Table

_HOST = "https://raw.githubusercontent.com"


class PublishedFile(NamedTuple):
    """A file on GitHub, which is kept in data_dir/published."""

    name: str
    address: str  # REPO/COMMIT/PATH
    sha256: str

    def fetch(self, data_dir: Path, download: bool) -> Path:
        """Return the path of a verified copy, after downloading it if needed and allowed."""
        file = data_dir / "published" / self.name
        url = f"{_HOST}/{self.address}"

        def verified() -> Path:
            if not file.is_file() or hashlib.sha256(file.read_bytes()).hexdigest() != self.sha256:
                raise BadFileError(file)
            return file

        remotes = {self.name: Remote([url], f"sha256:{self.sha256}")}
        fix = f"Save {url} there, or set data_dir to a folder that has it."
        return read_or_download(self.name, verified, lambda: remotes, file.parent, download, fix)


def plain_layout(columns: list[Encoder], text: str | None = None) -> Layout:
    """Return the layout of a comma-separated table that has no marks for gaps."""
    return Layout(
        columns, missing=[], keep_case=False, delimiter=",", decimal=None, encoding=None, text=text
    )


def numeric_table(
    splits: dict[str, Split],
    column_names: Sequence[str],
    class_names: tuple[str, ...],
    *,
    standardise: bool,
    encode_numbers: bool,
) -> Data:
    """Scale splits of raw numbers by the training rows: standardised, or else from 0 to 1.

    A constant column is dropped. A model of these data predicts from a table with these columns.
    """
    train = splits["train"].inputs
    varying = np.flatnonzero(np.ptp(train, axis=0)).tolist()
    layout = plain_layout(
        [_fit_encoder(column_names[index], train[:, index], standardise) for index in varying]
    )

    def encode(name: str, split: Split) -> Split:
        columns = list(split.inputs.T[varying])
        numbers = dict(zip(layout.names, np.array(columns, np.float64), strict=True))
        inputs = layout.encode(columns, len(split), name)
        return replace(split, inputs=inputs, raw=Table(numbers, numbers))

    return Data(
        {name: encode(name, split) for name, split in splits.items()},
        class_names,
        "vector",
        Preprocessing.for_table(layout),
        input_names=tuple(layout.names),
        encodes_numbers=encode_numbers,
    )


def _fit_encoder(name: str, values: np.ndarray, standardise: bool) -> Numbers:
    if standardise:
        offset, scale = values.mean(), values.std()
    else:
        offset, scale = values.min(), np.ptp(values)
    return Numbers(name, float(np.median(values)), float(offset), float(scale), marks_gaps=False)
