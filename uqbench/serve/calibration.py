"""Fit a model's thresholds anew, to fresh labelled inputs that take the place of val and cal."""

import math
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uqbench.core.roles import Role
from uqbench.core.texts import numeric_part
from uqbench.data.readers.labels import read_labels
from uqbench.data.readers.npz import read_arrays
from uqbench.data.readers.tabular.time_order import parse_time_column
from uqbench.data.user.dependence.from_arrays import dependence_in_arrays
from uqbench.data.user.dependence.rows import Rows
from uqbench.data.user.dependence.search import RowDependence, find_dependence
from uqbench.data.user.image_folder import groups_in_paths
from uqbench.data.user.table.columns import untyped_column
from uqbench.metrics.outputs import Outputs, outputs_from_arrays, take_rows
from uqbench.metrics.settings import MetricSettings
from uqbench.metrics.suites import metric_suite
from uqbench.runtime.cells import Cells
from uqbench.runtime.columns import UNKNOWN
from uqbench.runtime.model_inputs import Inputs
from uqbench.serve.model import Model
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.wording import counted, listed

_VAL_STRIDE = 5  # with metrics.max_error, every fifth row or group goes to val


class Calibration(NamedTuple):
    """A model with new thresholds, and how the old and the new ones do on the fresh rows."""

    model: Model
    n_rows: int
    before: dict[str, float]
    after: dict[str, float]
    notices: list[Notice]  # about rows that were left out, or that depend on one another


def calibrate(model: Model, labelled: object, settings: MetricSettings) -> Calibration:
    """Fit thresholds with these settings to the labelled inputs. `model` stays as it is."""
    calibrated = model.with_settings(settings)
    fresh, notices = _predict_unseen_rows(model, labelled)
    min_rows = math.ceil(1 / settings.alpha) - 1
    if settings.max_error:  # a part of them becomes val
        min_rows = math.ceil(min_rows * _VAL_STRIDE / (_VAL_STRIDE - 1))
    if len(fresh) < min_rows:
        problem = (
            f"Calibrating at metrics.alpha={settings.alpha} needs {min_rows} labelled rows, and "
            f"these inputs have {len(fresh)}. A few hundred are better."
        )
        raise UserError(" ".join([problem, *map(str, notices)]))

    held_out = _split_into_val_and_cal(fresh) if settings.max_error else {"cal": fresh}
    calibrated = calibrated.with_thresholds_from(held_out)
    if "test" in model.held_out:
        held_out["test"] = model.held_out["test"]
    out_of_fold = [split for split in model.record.out_of_fold if split == "test"]
    record = model.record.model_copy(
        update={"calibrated_on": len(fresh), "out_of_fold": out_of_fold}
    )
    result = replace(calibrated.result, record=record, predictions=held_out)
    calibrated = replace(calibrated, result=result)

    before = _measure(model, fresh)
    after = _measure(calibrated, fresh)
    # Thresholds flatter the rows that set them, so this coverage is cross-validated.
    cal = held_out["cal"]
    terms = metric_suite(cal).coverage_terms(cal, cal, settings.with_cost_matrix(model.task))
    for name, values in terms.items():
        after[name.replace("_", " ")] = float(values.mean())
    return Calibration(calibrated, len(fresh), before, after, notices)


def _predict_unseen_rows(model: Model, labelled: object) -> tuple[Outputs, list[Notice]]:
    """Predict those inputs that have a label and that the model was not fitted to."""
    inputs = model.reader.read_all(labelled)
    labels = _read_labels(model, labelled, inputs)
    outputs = model.outputs(inputs.values, inputs.raw)
    inputs.errors(outputs, marks_bad_rows=False)  # raises if the model overflows on an input

    notices = []
    is_training_row = model.are_training_rows(inputs)
    if is_training_row.all():
        raise UserError(
            "These are the model's training rows, on which it errs too little to set thresholds "
            "by. Calibrate on rows that it has not seen."
        )
    if is_training_row.any():
        text = "Left out {count:counted row} that the model was trained on."
        notices.append(Notice("training_rows", text, count=int(is_training_row.sum())))

    target = model.task.target
    arrays = {
        **outputs,
        **(target.bounds if target else {}),
        "labels": np.nan_to_num(labels).astype(float if target else np.int64),
        "ids": np.arange(len(labels)),
        "by": model.answerer.group_indices(inputs),
    }
    rows = np.flatnonzero(~np.isnan(labels) & ~is_training_row)
    fresh = take_rows(outputs_from_arrays(Role.CAL, arrays), rows)
    if not len(fresh):
        return fresh, notices

    if inputs.sheet is not None and model.reader.layout:
        dependence = _dependence_in_table(model, inputs, rows, fresh.labels)
    else:
        dependence = _dependence_in_arrays(model, labelled, inputs, rows, fresh.labels)
    if dependence.split_by:
        text = "The rows depend on one another, so they are taken {split_by}."
        notices.append(Notice("dependent_rows", text, split_by=dependence.split_by))
    dates = dependence.times.dates if dependence.times else None
    return replace(fresh, groups=dependence.groups, dates=dates), notices


def _read_labels(model: Model, labelled: object, inputs: Inputs) -> np.ndarray:
    """Return each input's class index or target, or NaN for a gap. Refuse a new class."""
    column = model.label_column
    labels = read_labels(labelled, inputs, column, model.task, model.reader.layout)
    if labels is None:
        where = f"the column {column}" if column else "an array y, or folders"
        raise UserError(f"To calibrate, the inputs need their labels, in {where}.")
    if model.task.target is None and UNKNOWN in labels:
        rows = np.flatnonzero(labels == UNKNOWN)
        raise UserError(
            f"{counted(len(rows), 'input')}, from {inputs.names[rows[0]]} on, have a class that "
            f"the model lacks. It knows {listed(model.class_names)}. Train it again, or leave "
            "those out."
        )
    return labels


def _may_search_for(model: Model, option: str) -> bool:
    """Return false if the run turned a search off, by dataset.group=null or dataset.time=null."""
    return model.result.config["dataset"].get(option, "auto") is not None


def _dependence_in_arrays(
    model: Model, labelled: object, inputs: Inputs, rows: np.ndarray, labels: np.ndarray
) -> RowDependence:
    """Return the groups and times of these rows: an archive's own, a folder's, or any found."""
    path = Path(labelled).expanduser() if isinstance(labelled, str | PathLike) else None
    seeks_groups = _may_search_for(model, "group")
    seeks_times = _may_search_for(model, "time")
    known = {}
    if path and path.suffix.lower() == ".npz":
        arrays = read_arrays(path, (), ("groups", "times"))
        known = {name: values[rows] for name, values in arrays.items()}
    elif path and path.is_dir():
        seeks_times = False  # the files come in the order of their names
        pattern = model.result.config["dataset"].get("group")
        if pattern not in (None, "auto"):
            known = {"groups": groups_in_paths([str(inputs.names[row]) for row in rows], pattern)}
    values = numeric_part(inputs.values)[rows]
    return dependence_in_arrays(values, labels, known, seeks_groups, seeks_times)


def _dependence_in_table(
    model: Model, inputs: Inputs, rows: np.ndarray, labels: np.ndarray
) -> RowDependence:
    """Tie these rows together by the columns that training used, and search for other ties."""
    layout, record = model.reader.layout, model.record
    assert layout is not None
    assert inputs.sheet is not None
    sheet = layout.with_training_names(inputs.sheet).take(rows)

    def cells_for(option: str, column_found_in_training: str) -> Cells | None:
        name = record.options["dataset"].get(option) or column_found_in_training
        if not name or not sheet.has(name):
            return None
        return Cells(sheet, sheet.find(name, f"was the {option}"), layout.missing)

    known = RowDependence()
    if group_cells := cells_for("group", record.group_column):
        codes, _ = group_cells.categories(layout.keep_case)
        unused_codes = len(codes) + 1 + np.arange(len(codes))
        groups = np.where(codes == 0, unused_codes, codes)  # a row with a gap is its own group
        known = replace(known, groups=groups, group_name=group_cells.name)
    if time_cells := cells_for("time", record.time_column):
        known = replace(known, time_name=time_cells.name)
        with suppress(UserError):  # a row without a time can be predicted, and so can calibrate
            known = replace(known, times=parse_time_column(time_cells, layout.decimal))

    input_indices = {sheet.find(column.name, "the model needs") for column in layout.columns}
    unsearched = [model.label_column, layout.text]
    if layout.predicted:
        unsearched += layout.predicted.names
    skipped = {sheet.find(name, "is read") for name in unsearched if name and sheet.has(name)}
    columns = [
        untyped_column(Cells(sheet, index, layout.missing), is_input=index in input_indices)
        for index in range(len(sheet.names))
        if index not in skipped
    ]
    texts = inputs.values["text"][rows].tolist() if layout.text else None
    return find_dependence(
        Rows(labels, columns, texts=texts),
        known,
        _may_search_for(model, "group"),
        _may_search_for(model, "time"),
    )


def _split_into_val_and_cal(fresh: Outputs) -> dict[str, Outputs]:
    """Set a few rows or groups aside to propose the thresholds for deferral, which cal tests."""
    units = np.arange(len(fresh))
    if fresh.groups is not None and len(np.unique(fresh.groups)) > 1:
        _, units = np.unique(fresh.groups, return_inverse=True)
    is_val = units % _VAL_STRIDE == 0
    return {"val": take_rows(fresh, is_val), "cal": take_rows(fresh, ~is_val)}


def _measure(model: Model, split: Outputs) -> dict[str, float]:
    """Return the coverage, size and rates of flags that a model's thresholds give on a split."""
    answers, labels = model.answers_for_split(split), split.labels
    by_row = {}
    if answers.interval:
        low, high = answers.interval
        by_row["coverage"] = (low <= labels) & (labels <= high)
        by_row["width"] = high - low
    elif answers.sets is not None:
        by_row["coverage"] = answers.sets[np.arange(len(labels)), labels.astype(int)]
        by_row["set size"] = answers.sets.sum(axis=1)
    if answers.is_ood is not None:
        by_row["flagged as OOD"] = answers.is_ood
    if answers.defer is not None:
        by_row["deferred"] = answers.defer
    return {name: float(values.mean()) for name, values in by_row.items()}
