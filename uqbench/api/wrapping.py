"""`uqbench.wrap`: calibration, sets and flags for a model that was fitted elsewhere."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from uqbench.api.arguments import as_user_errors, checked
from uqbench.api.given_data import data_overrides, labelled_frame
from uqbench.api.jobs import job_of
from uqbench.api.wrap_options import require_effect
from uqbench.config.composer import quoted
from uqbench.config.overrides import key_of
from uqbench.config.plan import Objects, make_plan
from uqbench.pipeline.evaluate import evaluate
from uqbench.pipeline.execute import save_run
from uqbench.pipeline.session import session
from uqbench.reporting.groups import about_weakest, group_table
from uqbench.runtime.reader import as_array
from uqbench.serve.fitted_model import FittedModel
from uqbench.serve.opened import OpenedRun
from uqbench.serve.source import Source, select_model_columns
from uqbench.system.errors import UserError
from uqbench.system.terminal import say, say_wrapped, show_table, warn
from uqbench.system.wording import counted, figure, listed

# Nothing is trained, so every row serves, and none can leak into another's prediction.
_USUAL = (
    "method=given/wrapped", "dataset._target_=uqbench.data.Predictions", "dataset.name=wrapped",
    "dataset.test=0", "dataset.val=0", "dataset.cal=0", "dataset.scale=linear",
    "dataset.encode_numbers=false", "figures=false", "wandb.mode=disabled",
)  # fmt: skip
_SHOWN = {
    "nll": "NLL", "ece": "ECE", "accuracy": "accuracy", "rmse": "RMSE", "mae": "MAE",
    "lac_coverage": "coverage of the sets", "lac_set_size": "their size",
    "coverage": "coverage of the intervals", "width": "their width", "cost": "cost per case",
    "kept_share": "share kept", "kept_error": "error among those",
}  # fmt: skip


def wrap(
    fitted: Any = None,
    *overrides: str,
    data: Any,
    label: Any = None,
    target: Any = None,
    predictions: str | Sequence[str] = (),
    name: str | None = None,
) -> FittedModel:
    """The model that `load` returns, around a fitted estimator or a function of your own.

    `data` has rows that it was not fitted to, as for `run`. With None in place of the estimator,
    `predictions` names the columns of `data` that hold them, and `data` may be a file. Overrides
    such as "metrics.alpha=0.05" apply, and "output_dir=DIR" also stores it there as a run.
    """
    columns = [predictions] if isinstance(predictions, str) else list(predictions)
    if (fitted is None) != bool(columns):
        raise UserError(
            "Give either a fitted model, or predictions= with the columns that it gave."
        )
    matrix = data if issparse(data) else None
    is_file, shape = isinstance(data, str | PathLike), None
    source, words = None, [f"method.name={quoted(name or _name_of(fitted, data))}"]
    if fitted is None and is_file:
        key, answer = ("label", label) if target is None else ("target", target)
        words += ["dataset=table", f"dataset.path={quoted(fspath(data))}"]
        data, words = None, words + [f"dataset.{key}={quoted(str(answer))}"] * (answer is not None)
    else:
        data, shape = (data, None) if fitted is None else _as_frame(data)
        if hasattr(data, "columns"):
            data, answer = labelled_frame(data, label if target is None else target)
            label, target = (answer, None) if target is None else (label, answer)
        data, about = data_overrides(data, label, target, checked(overrides))
        words += [word for word in about if key_of(word) != "dataset.name"]
    require_effect(
        checked(overrides), is_file=is_file, is_text=shape == (), has_object=fitted is not None
    )
    if fitted is not None:
        if answer not in data:
            raise UserError(f"data= has no column {answer}. Its columns are: {listed(data, 40)}.")
        taken = data.drop(columns=answer)
        taken = select_model_columns(fitted, taken) if shape is None else taken
        labels = data[answer] if target is None else None
        source = Source.infer(fitted, taken, shape, labels, is_sparse=matrix is not None)
        unused = [str(column) for column in data if column != answer and column not in taken]
        words += [
            f"+dataset.classes={_as_list(source.classes)}",
            f"dataset.drop={_as_list(unused)}",
        ]
        words += ["dataset.text=text"] * (shape == ())
        columns = source.output_names
        outputs = source.outputs(
            taken, np.arange(len(taken)), _refuse, None if matrix is None else matrix.tocsr()
        )
        data = data.assign(**dict(zip(columns, outputs.T, strict=True)))
    words = [*_USUAL, *words, f"+dataset.predictions={_as_list(columns)}"]
    with as_user_errors():
        return FittedModel(_opened(words, checked(overrides), data, source))


def _opened(
    words: list[str], overrides: Sequence[str], data: Any, source: Source | None
) -> OpenedRun:
    given = set(map(key_of, overrides))
    usual = [w for w in words if key_of(w) not in given]
    if any(word.startswith("metrics.max_error=") for word in overrides):  # it needs both
        usual = [w for w in usual if key_of(w) not in ("dataset.val", "dataset.cal")]
        usual += [w for w in ("dataset.val=0.1", "dataset.cal=0.5") if key_of(w) not in given]
    request = make_plan([*usual, *overrides], sweeps=False, objects=Objects(data)).requests[0]
    with session(request.import_dirs):
        job = job_of(request)
        if "output_dir" in given:
            job.store.require_writable()
        result = job.signed(evaluate(job.experiment, hardware=replace(job.hardware, device="cpu")))
        assert result.model
        run = replace(result.model, source=source)
        _show(run)
        if "output_dir" in given:
            say(f"Run: {save_run(job, replace(result, model=run)).path}")
    return run


def _show(run: OpenedRun) -> None:
    record, before = run.record, run.record.fitted["before"]
    shown = [
        name for name in _SHOWN if name in record.metrics and (name != "nll" or name in before)
    ]
    rows = [
        [_SHOWN[n], figure(before[n]) if n in before else "", figure(record.metrics[n])]
        for n in shown
    ]
    show_table([f"on {counted(len(run.held_out['test']), 'row')}", "before", "after"], rows)
    verdict = "A correction showed no gain, so its predictions are as they were."
    if record.fitted["is_corrected"]:
        verdict = (
            "Its predictions are corrected. Each row above had a correction fitted without it."
        )
    if record.split_by:
        verdict += f" The rows depend on one another, so they were split {record.split_by}."
    if run.thresholds.ood.unfamiliarity_threshold is None:
        verdict += " There is no OOD flag, since the table has none of the model's inputs."
    if table := group_table(groups := run.result.groups):
        show_table(table.header, table.rows)
    say_wrapped(" ".join([verdict, *about_weakest(groups, if_unconfirmed=False, may_quote=True)]))
    for message in record.warnings:
        warn(message)


def _as_frame(data: Any) -> tuple[Any, tuple[int, ...] | None]:
    """With the shape of one input, unless it was a table already."""
    if hasattr(data, "columns") or isinstance(data, str | PathLike):
        return data, None
    if isinstance(data, tuple):
        raise UserError("Give the inputs as data=x, and their answers as label=y or target=y.")
    array, index = as_array(data, "data"), getattr(data, "index", None)
    index = index if isinstance(index, pd.Index) else None
    if array.ndim == 1 and array.dtype.kind in "OU":
        return pd.DataFrame({"text": array}, index), ()
    return pd.DataFrame(array.reshape(len(array), -1), index).rename(columns=str), array.shape[1:]


def _refuse(row: int, problem: str) -> None:
    raise UserError(f"data=, row {row}: {problem}")


def _name_of(fitted: Any, data: Any) -> str:
    if fitted is None:
        return Path(data).stem if isinstance(data, str | PathLike) else "predictions"
    return getattr(fitted, "__name__", type(fitted).__name__).strip("<>").lower()


def _as_list(names: Sequence[str]) -> str:
    return f"[{','.join(map(quoted, names))}]"
