"""A model with new thresholds from fresh labels, and a run folder for a model in memory."""

import copy
import math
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
from uqbench.metrics.suites import suite_of
from uqbench.results.folder import RunFolder
from uqbench.runtime.columns import UNKNOWN
from uqbench.runtime.rules import Answers
from uqbench.serve.fresh_rows import dependence_of
from uqbench.serve.opened import OpenedRun
from uqbench.serve.overrides import overridden
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed

_EVERY_VAL = 5


class Calibrated(NamedTuple):
    run: OpenedRun
    size: int
    before: dict[str, float]  # how the earlier thresholds did on the fresh rows
    after: dict[str, float]
    notes: list[str]  # on the rows that were left out or tied together


def calibrated(run: OpenedRun, source: Any, overrides: Sequence[str] = ()) -> Calibrated:
    """The fresh rows take the place of val and cal. `run` stays as it is."""
    config = overridden(run.config, overrides, run.model.task)
    new = replace(run, model=copy.copy(run.model), result=replace(run.result, config=config))
    fresh, notes = _predicted(run, source)
    if len(fresh) < (least := math.ceil(1 / new.settings.alpha) - 1):
        raise UserError(
            f"Calibrating at metrics.alpha={new.settings.alpha} needs {least} labelled rows, and "
            f"these inputs have {len(fresh)}. A few hundred are better. {' '.join(notes)}".strip()
        )
    held_out = _val_and_cal(fresh) if new.settings.max_error else {"cal": fresh}
    new.model.thresholds = new.thresholds_from(held_out)
    kept = [name for name in run.record.out_of_fold if name == "test"]
    record = run.record.model_copy(update={"calibrated_on": len(fresh), "out_of_fold": kept})
    held_out |= {name: split for name, split in run.held_out.items() if name == "test"}
    new = replace(new, result=replace(new.result, record=record, predictions=held_out))
    before, after = (_outcomes(each.stored_answers(fresh), fresh.labels) for each in (run, new))
    # These judge each row by the thresholds of other rows.
    terms = suite_of(fresh).group_terms(held_out["cal"], held_out["cal"], new.settings)
    for name in terms.keys() & {"coverage", "set_size", "width"}:
        after[name.replace("_", " ")] = float(terms[name].mean())
    return Calibrated(new, len(fresh), before, after, notes)


def _predicted(run: OpenedRun, source: Any) -> tuple[Outputs, list[str]]:
    """Return the outputs on the labelled rows that the model has not seen, and notes on those."""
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
    arrays: dict[str, Any] = run.outputs(read.values, raw=read.raw)
    read.errors(arrays, marks=False)
    is_seen, notes = run.are_training_rows(read), []
    if is_seen.all():
        raise UserError(
            "These are the model's training rows, on which it errs too little to set thresholds "
            "by. Calibrate on rows that it has not seen."
        )
    if is_seen.any():
        notes.append(f"Left out {counted(is_seen.sum(), 'row')} that the model was trained on.")
    rows = np.flatnonzero(~(np.isnan(labels) | is_seen))
    arrays["labels"] = np.nan_to_num(labels).astype(float if task.target else np.int64)
    arrays |= {"ids": np.arange(len(labels)), "by": run.answerer.groups_of(read)}
    fresh = taken(outputs_of(Role.CAL, arrays | (task.target.bounds if task.target else {})), rows)
    if not len(fresh):
        return fresh, notes
    dependence = dependence_of(run, source, read, rows, fresh.labels)
    if dependence.split_by:
        notes.append(f"The rows depend on one another, so they are taken {dependence.split_by}.")
    dates = dependence.times.dates if dependence.times else None
    return replace(fresh, groups=dependence.groups, dates=dates), notes


def _val_and_cal(fresh: Outputs) -> dict[str, Outputs]:
    """Set a few rows or groups aside to propose the thresholds for deferral, which cal tests."""
    units = np.arange(len(fresh))
    if fresh.groups is not None and len(np.unique(fresh.groups)) > 1:
        units = np.unique(fresh.groups, return_inverse=True)[1]
    is_val = units % _EVERY_VAL == 0
    return {"val": taken(fresh, is_val), "cal": taken(fresh, ~is_val)}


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
        folder.write(replace(run.result, model=run))
        if path.exists():
            path.rmdir()
        shutil.move(folder.path, path)
