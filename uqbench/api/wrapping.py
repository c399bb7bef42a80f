"""`uqbench.wrap`: calibration, sets and flags for a model that was fitted elsewhere.

The model's predictions become further columns of the user's table, and `methods.Wrapped` is
evaluated on that table like any other method.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from importlib import import_module
from os import PathLike, fspath
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix, issparse
from threadpoolctl import ThreadpoolController

from uqbench.api.arguments import as_user_errors, validate_overrides
from uqbench.api.given_data import labelled_frame
from uqbench.api.jobs import job_of
from uqbench.config.overrides import key_of
from uqbench.config.plan import Objects, Request, single_request
from uqbench.core.options import Config
from uqbench.pipeline.evaluate import evaluate
from uqbench.pipeline.execute import save_run
from uqbench.pipeline.job import Job
from uqbench.pipeline.session import session
from uqbench.reporting.groups import describe_weakest_slice, group_table
from uqbench.runtime.input_reader import as_array
from uqbench.serve.model import Model
from uqbench.serve.source import Source, select_model_columns
from uqbench.system.errors import UserError
from uqbench.system.terminal import say, say_wrapped, show_table, warn
from uqbench.system.wording import counted, format_number, listed

# The files under conf/ that hold the defaults.
_DEFAULTS = ("method=given/wrapped", "dataset=given/predictions")
# A target and a column of texts bring further defaults, such as a text encoder. The target's name
# is a placeholder, so that all tables share one composed config.
_FOR_A_TARGET = "dataset.target=target"
_FOR_TEXTS = "dataset.text=text"
# The guarantee of metrics.max_error needs rows of its own. Otherwise every row serves.
_SPLITS_FOR_DEFERRAL = {"dataset.val": 0.1, "dataset.cal": 0.5}

# Nothing is trained, so most of a run's options would do nothing. These have an effect, and each
# stands for the options below it too.
_USEFUL_ALWAYS = (
    "metrics", "seed", "output_dir", "data_dir", "device", "threads", "force", "figures",
    "figure_grid", "examples", "wandb", "method.name", "method.ood_score", "method.error_score",
    "dataset.name", "dataset.label", "dataset.target", "dataset.drop", "dataset.categorical",
    "dataset.numeric", "dataset.text", "dataset.max_categories", "dataset.standardise",
    "dataset.missing", "dataset.keep_case", "dataset.decimal", "dataset.group", "dataset.time",
    "dataset.time_as_input", "dataset.test", "dataset.val", "dataset.cal", "dataset.split_seed",
    "dataset.test_groups", "dataset.holdout_column", "dataset.votes",
)  # fmt: skip
_USEFUL_FOR_A_FILE = ("dataset.header", "dataset.encoding", "dataset.sheet")
# OOD sets need the predictions too.
_USEFUL_WITHOUT_AN_OBJECT = ("dataset.ood", "dataset.val_ood", "dataset.near")
_USEFUL_FOR_TEXTS = ("backbone",)  # it encodes them for the OOD flag

_METRIC_TITLES = {
    "nll": "NLL",
    "ece": "ECE",
    "accuracy": "accuracy",
    "rmse": "RMSE",
    "mae": "MAE",
    "lac_coverage": "coverage of the sets",
    "lac_set_size": "their size",
    "coverage": "coverage of the intervals",
    "width": "their width",
    "cost": "cost per case",
    "kept_share": "share kept",
    "kept_error": "error among those",
}


@dataclass(frozen=True)
class _LabelledRows:
    """The rows that a wrapped model is measured on: a file, or a DataFrame with the labels."""

    path: str
    frame: pd.DataFrame | None
    label_column: object  # which holds the classes or the targets; None if an override names it
    has_target: bool
    input_shape: tuple[int, ...] | None = None  # of one input, if they came as an array
    matrix: csr_matrix | None = field(default=None, repr=False)  # if they came as a sparse one

    @property
    def are_texts(self) -> bool:
        return self.input_shape == ()


def wrap(
    fitted: object = None,
    *overrides: str,
    data: object,
    label: object = None,
    target: object = None,
    predictions: str | Sequence[str] = (),
    name: str | None = None,
) -> Model:
    """Return a `Model` around your own fitted one, with calibration, sets or intervals, and flags.

    It prints how the model does before and after, and writes nothing unless `output_dir` is set.

    Args:
        fitted: An object with `predict_proba` or `predict`, or a function from inputs to
            predictions. Leave it out if `predictions` names columns that already hold those.
        overrides: Options such as "metrics.alpha=0.05". "output_dir=DIR" also stores it as a run.
        data: Rows that the model was not fitted to: a DataFrame, an array, a sparse matrix or a
            list of texts. With `predictions`, it is a DataFrame or the path of a table.
        label: The column of `data` that holds the true classes, or an array of them.
        target: In place of `label`, the column or array of true numbers.
        predictions: A column of probabilities for each class, or the column of predicted numbers.
        name: Its name on a leaderboard. By default, that of the object's class or of the file.

    Example:
        model = uqbench.wrap(pipeline, "metrics.alpha=0.05", data=held_out, label="churned")
        model.predict(new_rows).conformal_sets
    """
    columns = [predictions] if isinstance(predictions, str) else list(predictions)
    has_object = fitted is not None
    if has_object == bool(columns):  # both, or neither
        raise UserError(
            "Give either a fitted model, or predictions= with the columns that it gave."
        )
    keys = [key_of(override) for override in validate_overrides(overrides)]
    rows = _take_rows(data, label, target, has_object)
    _require_effect(keys, rows, has_object)

    name = name or _default_name(fitted, rows)
    options: Config = {"method.name": name, "dataset.path": rows.path}
    source = None
    if has_object:
        source, rows, unused_columns = _add_predictions(fitted, rows)
        columns = source.output_names
        options |= {"dataset.classes": list(source.classes), "dataset.drop": unused_columns}
    options["dataset.predictions"] = columns
    if "metrics.max_error" in keys:
        options |= _SPLITS_FOR_DEFERRAL

    with as_user_errors(), session(import_dirs=()):
        job = _make_job(rows, options, overrides)
        is_stored = "output_dir" in keys
        if is_stored:
            job.store.require_writable()
        with _blas_threads().limit(limits=1):
            result = evaluate(job.experiment, hardware=replace(job.hardware, device="cpu"))
        result = job.with_command(result)
        assert result.model
        model = replace(result.model, wrapped=source)
        _show_summary(model)
        if is_stored:
            folder = save_run(job, replace(result, model=model))
            say(f"Run: {folder.path}")
    return model


def _take_rows(data: object, label: object, target: object, has_object: bool) -> _LabelledRows:
    """Return the caller's data as a table, in whichever form they came."""
    if label is not None and target is not None:
        raise UserError("Give either label=, for classes, or target=, for a number.")
    has_target = target is not None
    labels = target if has_target else label
    if isinstance(data, str | PathLike):
        if has_object:
            raise UserError(
                "With a fitted model, data= takes a DataFrame or arrays. Read the file first."
            )
        return _LabelledRows(fspath(data), None, labels, has_target)

    input_shape = matrix = None
    if not hasattr(data, "columns"):
        if not has_object:
            raise UserError("predictions= names columns, so data= must be a DataFrame or a file.")
        matrix = csr_matrix(data) if issparse(data) else None
        data, input_shape = _array_as_frame(data)
    frame, label_column = labelled_frame(data, labels)
    return _LabelledRows("the DataFrame", frame, label_column, has_target, input_shape, matrix)


def _array_as_frame(data: object) -> tuple[pd.DataFrame, tuple[int, ...]]:
    """Return a table with a row for each input, and the shape of one input."""
    if isinstance(data, tuple):
        raise UserError("Give the inputs as data=x, and their answers as label=y or target=y.")
    array = as_array(data, "data")
    index = data.index if isinstance(data, pd.Series) else None
    if array.ndim == 1 and array.dtype.kind in "OU":
        return pd.DataFrame({"text": array}, index), ()
    frame = pd.DataFrame(array.reshape(len(array), -1), index).rename(columns=str)
    return frame, array.shape[1:]


def _require_effect(keys: Sequence[str], rows: _LabelledRows, has_object: bool) -> None:
    """Refuse an override that `wrap` would ignore, or could not honour."""
    useful = list[str](_USEFUL_ALWAYS)
    if rows.frame is None:
        useful += _USEFUL_FOR_A_FILE
    if not has_object:
        useful += _USEFUL_WITHOUT_AN_OBJECT
    if rows.are_texts or "dataset.text" in keys:
        useful += _USEFUL_FOR_TEXTS
    for key in keys:
        if not any(key == name or key.startswith(f"{name}.") for name in useful):
            raise UserError(
                f"wrap does not take {key}, since it trains nothing and measures one model on one "
                "table. Leave it out. It takes metrics.*, output_dir, and the dataset.* options "
                "that read or split the table."
            )
    # An object is asked for its predictions before any override is read.
    is_named_by_override = not has_object and ("dataset.label" in keys or "dataset.target" in keys)
    if rows.frame is not None and rows.label_column is None and not is_named_by_override:
        raise UserError("Name the DataFrame's column that holds the class, as in label='y'.")


def _default_name(fitted: object, rows: _LabelledRows) -> str:
    if fitted is None:
        return Path(rows.path).stem if rows.frame is None else "predictions"
    name = getattr(fitted, "__name__", type(fitted).__name__)
    return name.strip("<>").lower()  # a lambda is called <lambda>


def _add_predictions(
    fitted: object, rows: _LabelledRows
) -> tuple[Source, _LabelledRows, list[str]]:
    """Ask the object about every row.

    Return it as a `Source`, the rows with its predictions, and the columns that it does not take.
    """
    frame, label_column = rows.frame, rows.label_column
    assert frame is not None
    if label_column not in frame:
        raise UserError(
            f"data= has no column {label_column}. Its columns are: {listed(frame, 40)}."
        )
    all_inputs = frame.drop(columns=label_column)
    inputs = select_model_columns(fitted, all_inputs) if rows.input_shape is None else all_inputs
    labels = None if rows.has_target else frame[label_column]
    source = Source.infer(fitted, inputs, rows.input_shape, labels, rows.matrix is not None)

    def refuse(row: int, problem: str) -> None:
        raise UserError(f"data=, row {row}: {problem}")

    outputs = source.outputs(inputs, np.arange(len(inputs)), refuse, rows.matrix)
    if source.classes:
        source = replace(source, gives_probabilities=bool((outputs % 1).any()))
    frame = frame.assign(**dict(zip(source.output_names, outputs.T, strict=True)))
    unused_columns = [str(column) for column in all_inputs if column not in inputs]
    return source, replace(rows, frame=frame), unused_columns


def _make_job(rows: _LabelledRows, options: Config, overrides: Sequence[str]) -> Job:
    """Build the job from the defaults, these options by dotted name, and the user's overrides."""
    keys = set(map(key_of, overrides))
    defaults = list[str](_DEFAULTS)
    if rows.has_target and "dataset.target" not in keys:
        defaults.append(_FOR_A_TARGET)
    if rows.are_texts and "dataset.text" not in keys:
        defaults.append(_FOR_TEXTS)
    # An interpolation may give another value each time, as the time of day does.
    has_interpolation = any("${" in override for override in overrides)
    compose = _compose.__wrapped__ if has_interpolation else _compose
    request = compose(*defaults, *overrides)

    program = ["uqbench", "wrap", rows.path]
    if rows.label_column is not None:
        kind = "target" if rows.has_target else "label"
        options = options | {f"dataset.{kind}": str(rows.label_column)}
        program += [f"--{kind}", str(rows.label_column)]
    program += ["--predictions", ",".join(options["dataset.predictions"])]
    program += ["--name", options["method.name"]]

    users_overrides = tuple(word for word in request.overrides if word not in defaults)
    request = replace(
        request, program=tuple(program), overrides=users_overrides, objects=Objects(rows.frame)
    )
    values = {key: value for key, value in options.items() if key not in keys}
    dropped = request.config["dataset"]["drop"]
    if "dataset.drop" in options and isinstance(dropped, list):  # the user's add to the unused
        values["dataset.drop"] = list(dict.fromkeys([*options["dataset.drop"], *dropped]))
    return job_of(request.with_values(values))


@lru_cache(maxsize=16)
def _compose(*overrides: str) -> Request:
    """Compose a config once for each process, since Hydra would add half to `wrap`'s time."""
    return single_request(overrides, Objects())


@cache
def _blas_threads() -> ThreadpoolController:
    """Return the thread pools of NumPy and SciPy.

    `wrap` takes many small steps in those and in torch by turns. A pool's threads spin for a while
    after each step, which made it three times as slow as with one thread.
    """
    import_module("scipy.linalg")  # which loads SciPy's own BLAS
    return ThreadpoolController().select(internal_api="openblas")


def _show_summary(model: Model) -> None:
    """Print the metrics before and after the correction, what was done, and any warnings."""
    record, groups = model.record, model.result.groups
    before = record.fitted["before"]
    rows = []
    for metric, title in _METRIC_TITLES.items():
        # A predicted number has no NLL of its own to compare with.
        if metric in record.metrics and (metric != "nll" or metric in before):
            earlier = format_number(before[metric]) if metric in before else ""
            rows.append([title, earlier, format_number(record.metrics[metric])])
    show_table([f"on {counted(len(model.held_out['test']), 'row')}", "before", "after"], rows)
    if by_group := group_table(groups):
        show_table(by_group.header, by_group.rows)

    if record.fitted["is_corrected"]:
        sentences = ["Its predictions are corrected. The column 'after' is cross-validated."]
    else:
        sentences = ["A correction showed no gain, so its predictions are as they were."]
    if record.split_by:
        sentences.append(f"The rows depend on one another, so they were split {record.split_by}.")
    if model.thresholds.ood.unfamiliarity_threshold is None:
        sentences.append("There is no OOD flag, since the table has none of the model's inputs.")
    sentences += describe_weakest_slice(groups, if_unconfirmed=False, may_quote=True)
    say_wrapped(" ".join(sentences))
    for notice in model.result.warnings:
        warn(notice)
