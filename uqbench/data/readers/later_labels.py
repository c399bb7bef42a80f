"""The labels that come with further inputs, if any do."""

from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from uqbench.core.data import Task
from uqbench.data.readers.given import Inputs
from uqbench.data.readers.npz import read_arrays
from uqbench.data.readers.tabular.cells import Cells
from uqbench.data.readers.tabular.labelled import targets_in
from uqbench.data.readers.tabular.spelling import folded, tidy
from uqbench.system.errors import UserError


def labels_of(
    source: Any, read: Inputs, column: str | None, task: Task, reading: dict[str, Any]
) -> np.ndarray | None:
    """From a table's column, an archive's y or the names of folders. NaN where there is none.

    A class that training lacks gets the number after the last.
    """
    table = reading.get("table", {})
    if read.sheet is not None:
        lacks_it = read.sheet.width and read.sheet.width < table.get("places", [0])[0]
        if column is None or lacks_it or not read.sheet.has(column):
            return None
        cells = Cells(read.sheet, read.sheet.find(column, "is the label"), table.get("missing", ()))
        if task.target:
            return targets_in(cells, table.get("decimal"))
        codes, texts = cells.categories(keep_case=True)
        return _places(texts, task.class_names)[codes]
    path = Path(source).expanduser() if isinstance(source, str | PathLike) else None
    if path and path.is_dir():
        folders = [PurePosixPath(name).parts[:-1] or ("",) for name in read.names]
        labels = _places([parts[0] for parts in folders], task.class_names)
        return labels if (labels < task.n_classes).any() else None
    if path and path.suffix.lower() == ".npz":
        with suppress(UserError, IndexError, ValueError):
            given = read_arrays(path, ("y",))["y"].ravel()[np.asarray(read.names)]
            return (
                given.astype(float)
                if task.target
                else _places(given.astype(str).tolist(), task.class_names)
            )
    return None


def _places(texts: Sequence[str], names: Sequence[str]) -> np.ndarray:
    place_of = {folded(name): k for k, name in enumerate(names)} | {"": np.nan}
    exact = {name: k for k, name in enumerate(names)}
    return np.array([exact.get(tidy(t), place_of.get(folded(t), len(names))) for t in texts], float)
