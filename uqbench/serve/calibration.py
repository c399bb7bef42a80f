"""A model with new thresholds from fresh labels, and a run folder for a model in memory."""

import copy
import math
import pickle
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uqbench.core.roles import Role
from uqbench.data.readers.labels import labels_of
from uqbench.metrics.outputs import Outputs, outputs_of, taken
from uqbench.posthoc.unfamiliarity import Bounds
from uqbench.results.folder import RunFolder
from uqbench.runtime.columns import UNKNOWN
from uqbench.runtime.rules import Answers
from uqbench.serve.opened import SOURCE_FILE, OpenedRun
from uqbench.serve.overrides import overridden
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed

_EVERY_VAL = 5  # th row proposes the thresholds for deferral, which the others then test


class Calibrated(NamedTuple):
    run: OpenedRun
    size: int
    before: dict[str, float]  # how the earlier thresholds did on the fresh rows
    after: dict[str, float]


def calibrated(run: OpenedRun, source: Any, overrides: Sequence[str] = ()) -> Calibrated:
    """The fresh rows take the place of val and cal. `run` stays as it is."""
    config = overridden(run.config, overrides, run.model.task)
    new = replace(run, model=copy.copy(run.model), config=config)
    fresh = _predicted(run, source)
    if len(fresh) < (least := math.ceil(1 / new.settings.alpha) - 1):
        raise UserError(
            f"Calibrating at metrics.alpha={new.settings.alpha} needs {least} labelled rows, and "
            f"these inputs have {len(fresh)}. A few hundred are better."
        )
    held_out = {"cal": fresh}
    if new.settings.max_error:
        is_val = np.arange(len(fresh)) % _EVERY_VAL == 0
        held_out = {"val": taken(fresh, is_val), "cal": taken(fresh, ~is_val)}
    new.model.thresholds = new.thresholds_from(held_out)
    kept = [name for name in run.record.out_of_fold if name == "test"]
    record = run.record.model_copy(update={"calibrated_on": len(fresh), "out_of_fold": kept})
    held_out |= {name: split for name, split in run.held_out.items() if name == "test"}
    new = replace(new, record=record, held_out=held_out)
    before, after = (_outcomes(each.stored_answers(fresh), fresh.labels) for each in (run, new))
    return Calibrated(new, len(fresh), before, after)


def _predicted(run: OpenedRun, source: Any) -> Outputs:
    read, task = run.reader.whole(source), run.model.task
    labels = labels_of(source, read, run.label_column, task, run.reader.layout)
    if labels is None:
        where = f"the column {run.label_column}" if run.label_column else "an array y, or folders"
        raise UserError(f"To calibrate, the inputs need their labels, in {where}.")
    if not task.target and (new := np.flatnonzero(labels == UNKNOWN)).size:
        raise UserError(
            f"{counted(len(new), 'input')}, from {read.names[new[0]]} on, have a class that the "
            f"model lacks. It knows {listed(task.class_names)}. Train it again, or leave those out."
        )
    arrays: dict[str, Any] = run.outputs(read.values)
    read.errors(arrays, marks=False)
    known = {"labels": np.nan_to_num(labels).astype(float if task.target else np.int64)}
    known |= {"ids": np.arange(len(labels))}
    further = {"by": run.answerer.groups_of(read), "floor": task.target and task.target.floor}
    return taken(outputs_of(Role.CAL, arrays | known | further), ~np.isnan(labels))


def _outcomes(answers: Answers, labels: np.ndarray) -> dict[str, float]:
    found: dict[str, Any] = {}
    if answers.interval:
        low, high = answers.interval
        found = {"coverage": (low <= labels) & (labels <= high), "width": high - low}
    elif (sets := answers.sets) is not None:
        found = {"coverage": sets[np.arange(len(sets)), labels], "set size": sets.sum(axis=1)}
    found |= {"flagged as OOD": answers.is_ood, "deferred": answers.defer}
    return {name: float(values.mean()) for name, values in found.items() if values is not None}


def require_room(path: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} exists, and is kept as it is. Name a new folder.")


def save(run: OpenedRun, path: Path) -> None:
    """As a run folder. Its metrics stay those of the run, under the thresholds that it had."""
    require_room(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        (folder := RunFolder(Path(scratch, "run"))).path.mkdir()
        model = copy.copy(run.model)
        model._modules = dict(model._modules)
        if isinstance(model.unfamiliarity, Bounds):  # of format 1, which gains them as it is opened
            model.unfamiliarity = None
        model.save(folder.model_file)
        folder.write_config(run.config)
        for name, content in run.texts.items():
            (folder.path / name).write_bytes(content)
        for name, split in run.held_out.items():
            folder.write_predictions(name, split)
        write_with_source(run, folder)
        if path.exists():
            path.rmdir()
        shutil.move(folder.path, path)


def write_with_source(run: OpenedRun, folder: RunFolder) -> None:
    """The record, after the object of a wrapped model."""
    if run.source:
        import cloudpickle

        try:
            (folder.path / SOURCE_FILE).write_bytes(cloudpickle.dumps(run.source))
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise UserError(f"The wrapped model cannot be pickled: {error}.") from error
    folder.write_record(run.record)
