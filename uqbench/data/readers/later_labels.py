"""The labels that come with further inputs, if any do."""

from contextlib import suppress
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from uqbench.core.data import Task
from uqbench.data.readers.npz import read_arrays
from uqbench.data.readers.tabular.labelled import classes_in, places_among, targets_in
from uqbench.runtime.cells import Cells
from uqbench.runtime.given import Inputs
from uqbench.runtime.layout import UNKNOWN
from uqbench.runtime.spelling import tidy
from uqbench.system.errors import UserError


def labels_of(
    source: Any, read: Inputs, column: str | None, task: Task, reading: dict[str, Any]
) -> np.ndarray | None:
    """From a table's column, an archive's y or the names of folders. NaN where there is none.

    A class that training lacks is `UNKNOWN`.
    """
    table = reading.get("table", {})
    if read.sheet is not None:
        lacks_it = read.sheet.width and read.sheet.width < table.get("places", [0])[0]
        if column is None or lacks_it or not read.sheet.has(column):
            return None
        cells = Cells(read.sheet, read.sheet.find(column, "is the label"), table.get("missing", ()))
        if task.target:
            return targets_in(cells, table.get("decimal"))
        return classes_in(cells, task.class_names)
    path = Path(source).expanduser() if isinstance(source, str | PathLike) else None
    if path and path.is_dir():
        folders = [PurePosixPath(name).parts[:-1] or ("",) for name in read.names]
        labels = places_among([parts[0] for parts in folders], task.class_names)
        return labels if (labels > UNKNOWN).any() else None
    if path and path.suffix.lower() == ".npz":
        with suppress(UserError, IndexError, ValueError):
            given = read_arrays(path, ("y",))["y"].ravel()[np.asarray(read.names)]
            if task.target:
                return given.astype(float)
            return places_among(list(map(tidy, given.astype(str))), task.class_names)
    return None
