"""Small public files, fetched from fixed commits on GitHub into data_dir/published."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from uqbench.core.data import Data, Preprocessing, Split
from uqbench.data.builtin.downloads import DownloadError, Remote, fetch, is_whole
from uqbench.runtime.layout import Categories, Layout, Numbers
from uqbench.system.errors import UserError
from uqbench.system.terminal import say

_HOST = "https://raw.githubusercontent.com"


class Published(NamedTuple):
    name: str
    address: str  # REPO/COMMIT/PATH
    sha256: str

    def file(self, data_dir: Path, download: bool) -> Path:
        file = data_dir / "published" / self.name
        remote = Remote([f"{_HOST}/{self.address}"], self.sha256, "sha256")
        if file.is_file() and is_whole(file, remote):
            return file
        problem = f"{file} is {'damaged' if file.exists() else 'missing'}"
        fix = f"Save {remote.urls[0]} there, or set data_dir to a folder that has it."
        if not download:
            raise UserError(f"{problem}, and dataset.download is false. {fix}")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(file.with_name(f".{self.name}.lock")):
                say(f"Downloading {self.name} to {file.parent}")
                fetch(remote, file)
        except (OSError, DownloadError) as error:
            raise UserError(f"{problem}, and downloading it failed ({error}). {fix}") from error
        return file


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
        own = train[:, place]
        offset, scale = (own.mean(), own.std()) if standardise else (own.min(), np.ptp(own))
        encoders.append(
            Numbers(columns[place], float(np.median(own)), float(offset), float(scale), False)
        )
    layout = Layout(encoders, [], False, ",", None, None)
    return Data(
        {
            name: replace(split, inputs=layout.encode(list(split.inputs.T[kept]), len(split), name))
            for name, split in splits.items()
        },
        class_names,
        "vector",
        Preprocessing(reading={"table": layout.as_plain_data()}),
        input_names=tuple(layout.names),
        encodes_numbers=encode_numbers,
    )
