"""Fits a method, or `choose`'s portfolio, to all of a caller's rows, with nothing written."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from uqbench.api.backbone_choice import backbone_for
from uqbench.api.choosing import default_portfolio, portfolio_of
from uqbench.api.given_classes import method_config
from uqbench.config.composer import quoted
from uqbench.config.implied import default_missing_markers
from uqbench.config.mistakes import no_effect
from uqbench.config.overrides import key_of
from uqbench.config.plan import Objects, Plan, Request, single_request
from uqbench.config.portfolios import FOR_VECTORS
from uqbench.config.suites import spelled
from uqbench.data.user.table.parsing import ColumnRole
from uqbench.engine.cache import Cache, MemoryCache
from uqbench.pipeline.evaluate import evaluate
from uqbench.pipeline.executor import Executor
from uqbench.pipeline.outcome import Listener
from uqbench.pipeline.resources import resources_for
from uqbench.pipeline.session import session
from uqbench.results.result import Result
from uqbench.selection.choosing import select
from uqbench.selection.options import ChooseOptions
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.terminal import silenced

_ROLES_WITHOUT_INPUT = (ColumnRole.GROUP, ColumnRole.TIME_NOT_INPUT)
_NAMING_COLUMNS = ("dataset.drop", "dataset.categorical", "dataset.group", "dataset.time")
_WRITING = ("output_dir", "force", "figures", "report", "wandb")
_HOLDING_OUT = ("dataset.folds", "dataset.fold", "dataset.holdout", "evaluate")
# The reason for each option, and for those below it.
_WITHOUT_EFFECT = {
    **dict.fromkeys(_WRITING, "an estimator writes nothing"),
    **dict.fromkeys(_HOLDING_OUT, "an estimator learns from all rows"),
    **dict.fromkeys(("dataset.path", "dataset.label", "dataset.target"), "X and y are the data"),
    "seed": "random_state is the seed",
    "hydra": "an estimator is no sweep",
}


def fit_in_memory(
    method: object,
    inputs: pd.DataFrame | np.ndarray,
    answers: pd.Series,
    answer_kind: Literal["label", "target"],
    options: Mapping[str, object],
    seed: int,
) -> Result:
    """Return the result of a bag of the method, or for "choose" of the best bag or blend.

    Its warnings also name each column that is no input, since nobody sees the notes.
    """
    data, about_data = _as_dataset(inputs, answers, answer_kind, options)
    # Like other estimators it keeps to one process, since a search may run many side by side.
    defaults = [*about_data, f"seed={seed}", "workers=1", "examples=false"]
    with silenced(), session(()):
        cache = MemoryCache()
        request, notices = _request(method, data, defaults, dict(_flattened(options)), cache)
        portfolio = portfolio_of(Plan([request], launcher=None))
        members = [replace(member, cache=cache) for member in portfolio.members]
        portfolio = replace(portfolio, members=members)
        if len(members) == 1 and not members[0].experiment.tune.is_due:
            job = portfolio.bag(members[0])  # there is nothing to compare it with
        else:
            listener = Listener()
            with Executor(resources_for(members, None), listener.note) as executor:
                job = select(portfolio, ChooseOptions(), executor, listener).job
        result = evaluate(job.experiment, cache, job.hardware)
        unused = _unused_columns(job.experiment.data().notes)
    return replace(result, warnings=[*unused, *notices, *result.warnings])


def _unused_columns(notes: Iterable[Notice]) -> Iterator[Notice]:
    for note in notes:
        if note.code == "dropped_column":
            yield Notice(
                note.code, "The column {column} is no input, since {reason}.", **note.fields
            )
        elif note.code == "column_role" and note.fields["role"] in _ROLES_WITHOUT_INPUT:
            yield Notice(note.code, "The column {column} only divides the folds.", **note.fields)


def _request(
    method: object, data: object, defaults: list[str], options: Mapping[str, object], cache: Cache
) -> tuple[Request, list[Notice]]:
    """Compose the config of a method or portfolio, and return it with any warnings about that."""
    classes: dict[str, type] = {}
    objects = Objects(data, classes)
    of_method = {name: options[name] for name in options if key_of(name).startswith("method.")}
    others = {name: value for name, value in options.items() if name not in of_method}
    overrides = [*defaults, *_as_overrides(others)]
    if method == "choose":
        request = single_request([f"method={FOR_VECTORS}", *overrides], objects)
        picked = backbone_for(request, Listener(), cache=cache)
        name = default_portfolio(picked.applied_to(request) if picked else request)
        request = single_request([f"method={name}", *overrides, *_as_overrides(of_method)], objects)
        return (picked.applied_to(request), [*picked.warnings]) if picked else (request, [])
    if isinstance(method, str):
        words = [f"method={method}", *overrides, *_as_overrides(of_method)]
        return single_request(words, objects), []

    # A method of the caller's own has no YAML file, so its options are set on its config.
    request = single_request(overrides, objects)
    error_score = {"error_score": request.config["method"]["error_score"]}
    request = request.with_values({"method": error_score | method_config(method, classes)})
    values = {key_of(name): value for name, value in of_method.items()}
    return request.with_values(values).with_overrides(_as_overrides(of_method)), []


def _as_dataset(
    inputs: pd.DataFrame | np.ndarray,
    answers: pd.Series,
    answer_kind: str,
    options: Mapping[str, object],
) -> tuple[object, list[str]]:
    """Return the data as `dataset=table` or `dataset=arrays` reads them, with the overrides."""
    names = ["dataset.path=X", "dataset.name=data"]
    if isinstance(inputs, np.ndarray) and inputs.ndim > 2:
        target = ["dataset.target=y"] if answer_kind == "target" else []
        return {"x": inputs, "y": answers.to_numpy()}, ["dataset=arrays", *names, *target]

    frame = as_table(inputs)
    column = str(answers.name)
    while column.strip().casefold() in {name.strip().casefold() for name in frame.columns}:
        column += "_"
    overrides = ["dataset=table", *names, f"dataset.{answer_kind}={quoted(column)}"]
    if features := _certain_features(inputs, options):
        overrides.append(f"dataset.numeric={spelled(features)}")
    if answer_kind == "label":
        overrides += _keeping_every_class(answers.to_numpy())
    return frame.assign(**{column: answers}), overrides


def _certain_features(
    inputs: pd.DataFrame | np.ndarray, options: Mapping[str, object]
) -> list[str]:
    """Return the columns of numbers that a file's reader might take for ids or row numbers.

    A caller has picked the columns of X, and has prepared a matrix whole. So these are features,
    unless an option gives them another role.
    """
    frame = as_table(inputs)
    numeric = frame.select_dtypes("number")
    if isinstance(inputs, pd.DataFrame):
        numeric = numeric.loc[:, (numeric.diff().iloc[1:] == 1).all()]
    named: set[str] = set()
    for name, value in options.items():
        if key_of(name) in _NAMING_COLUMNS:
            named.update(map(str, value if isinstance(value, list | tuple) else [value]))
    return [column for column in numeric.columns if column not in named]


def as_table(inputs: pd.DataFrame | np.ndarray) -> pd.DataFrame:
    """Return a DataFrame as it is, and a matrix with its columns named by their numbers."""
    if isinstance(inputs, np.ndarray):
        return pd.DataFrame(inputs).infer_objects().rename(columns=str)
    return inputs


def _keeping_every_class(labels: np.ndarray) -> list[str]:
    """Return an override that stops a label such as NA from being read as missing, or none."""
    names = {str(label).strip().casefold() for label in np.unique(labels)}
    markers = default_missing_markers()
    kept = [marker for marker in markers if marker.casefold() not in names]
    return [] if kept == markers else [f"dataset.missing={spelled(kept)}"]


def _flattened(options: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """Yield each option with a plain value, and the entries of a dict as options of their own."""
    for name, value in options.items():
        _require_effect(key_of(name))
        if isinstance(value, Mapping):  # its keys may be new, as an estimator's parameters are
            yield from _flattened({f"++{key_of(name)}.{key}": value[key] for key in value})
        elif isinstance(value, np.generic | np.ndarray):  # as a grid search gives them
            yield name, value.tolist()
        else:
            yield name, value


def _require_effect(key: str) -> None:
    if key in ("method", "dataset"):
        raise UserError(f"options cannot set {key}, which the estimator's own arguments give.")
    for option, reason in _WITHOUT_EFFECT.items():
        if key == option or key.startswith((f"{option}.", f"{option}/")):
            raise no_effect(key, reason)


def _as_overrides(options: Mapping[str, object]) -> list[str]:
    return [f"{name}={spelled(value)}" for name, value in options.items()]
