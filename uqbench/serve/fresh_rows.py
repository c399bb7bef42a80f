"""The groups and times of the labelled rows that a model is calibrated on."""

from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.core.texts import numbers_of
from uqbench.data.readers.npz import read_arrays
from uqbench.data.readers.tabular.times import only_reading
from uqbench.data.user.dependence.arrays import dependence_in_arrays
from uqbench.data.user.dependence.rows import Rows
from uqbench.data.user.dependence.search import Dependence, find_dependence
from uqbench.data.user.image_folder import groups_in_paths
from uqbench.data.user.table_structure import untyped_column
from uqbench.runtime.cells import Cells
from uqbench.runtime.given import Inputs
from uqbench.runtime.layout import Layout
from uqbench.serve.opened import OpenedRun
from uqbench.system.errors import UserError


def dependence_of(
    run: OpenedRun, source: Any, read: Inputs, rows: np.ndarray, labels: np.ndarray
) -> Dependence:
    """Tie these of the inputs together as training did, and search them for any other ties.

    `labels` are those of `rows`. A search that was turned off in training stays off.
    """
    options = run.config["dataset"]
    seeks = options.get("group", "auto") is not None, options.get("time", "auto") is not None
    if read.sheet is not None and (layout := run.reader.layout):
        return _in_table(run, layout, read, rows, labels, seeks)
    path = Path(source).expanduser() if isinstance(source, str | PathLike) else None
    arrays = {}
    if path and path.suffix.lower() == ".npz":
        given = read_arrays(path, (), ("groups", "times"))
        arrays = {name: values[rows] for name, values in given.items()}
    elif path and path.is_dir():
        seeks = seeks[0], False  # the files come in the order of their names
        if (pattern := options.get("group")) not in (None, "auto"):
            arrays = {"groups": groups_in_paths([read.names[row] for row in rows], pattern)}
    return dependence_in_arrays(numbers_of(read.values)[rows], labels, arrays, *seeks)


def _in_table(
    run: OpenedRun,
    layout: Layout,
    read: Inputs,
    rows: np.ndarray,
    labels: np.ndarray,
    seeks: tuple[bool, bool],
) -> Dependence:
    assert read.sheet is not None
    sheet = layout.arranged(read.sheet).take(rows)

    def column(option: str, found: str) -> Cells | None:
        name = run.record.options["dataset"].get(option) or found
        if not (name and sheet.has(name)):
            return None
        return Cells(sheet, sheet.find(name, f"was the {option}"), layout.missing)

    groups, times = None, None
    if group := column("group", run.record.group_column):
        codes, _ = group.categories(layout.keep_case)
        groups = np.where(codes == 0, len(codes) + 1 + np.arange(len(codes)), codes)  # 0 is a gap
    if time := column("time", run.record.time_column):
        with suppress(UserError):  # a row without a time can be predicted, and so can calibrate
            times = only_reading(time, layout.decimal)
    known = Dependence(groups, times, group.name if group else "", time.name if time else "")

    inputs = {sheet.find(column.name, "the model needs") for column in layout.columns}
    outputs = [run.label_column, layout.text, *(layout.predicted.names if layout.predicted else ())]
    unsearched = {sheet.find(name, "is read") for name in outputs if name and sheet.has(name)}
    columns = [
        untyped_column(Cells(sheet, place, layout.missing), is_input=place in inputs)
        for place in range(len(sheet.names))
        if place not in unsearched
    ]
    texts = read.values["text"][rows].tolist() if layout.text else None
    return find_dependence(Rows(labels, columns, texts=texts), known, *seeks)
