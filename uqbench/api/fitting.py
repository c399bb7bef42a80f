"""Fits a method, or `choose`'s portfolio, to all of a caller's rows, with nothing written."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from uqbench.api.choosing import default_portfolio, portfolio_of
from uqbench.api.given_classes import method_config
from uqbench.config.composer import quoted
from uqbench.config.implied import default_missing_markers
from uqbench.config.mistakes import no_effect
from uqbench.config.overrides import key_of
from uqbench.config.plan import Objects, Plan, single_request
from uqbench.config.portfolios import FOR_VECTORS
from uqbench.config.suites import spelled
from uqbench.engine.cache import MemoryCache
from uqbench.pipeline.evaluate import evaluate
from uqbench.pipeline.executor import Executor
from uqbench.pipeline.outcome import Listener
from uqbench.pipeline.resources import resources_for
from uqbench.pipeline.session import session
from uqbench.results.result import Result
from uqbench.selection.choosing import select
from uqbench.selection.options import ChooseOptions
from uqbench.selection.portfolio import Portfolio
from uqbench.system.errors import UserError
from uqbench.system.terminal import silenced

_WRITES_NOTHING = "an estimator writes nothing"
# Each stands for the options below it, too.
_WITHOUT_EFFECT = {
    **dict.fromkeys(("output_dir", "force", "figures", "report", "wandb"), _WRITES_NOTHING),
    **dict.fromkeys(("dataset.folds", "dataset.fold", "evaluate"), "it learns from all rows"),
    **dict.fromkeys(("dataset.path", "dataset.label", "dataset.target"), "X and y are the data"),
    "seed": "random_state is the seed",
    "hydra": "an estimator is no sweep",
}


def fit_in_memory(
    method: object,
    inputs: pd.DataFrame | np.ndarray,
    answers: np.ndarray,
    answer_kind: Literal["label", "target"],
    options: Mapping[str, object],
    seed: int,
) -> Result:
    """Return the result of a bag of the method, or for "choose" of the best bag or blend."""
    data, about_data = _as_dataset(inputs, answers, answer_kind)
    # Like other estimators it keeps to one process, since a search may run many side by side.
    overrides = [*about_data, f"seed={seed}", "workers=1", "examples=false"]
    if answer_kind == "label" and isinstance(inputs, pd.DataFrame):
        overrides += _keeping_every_class(answers)
    overrides += [_as_override(name, value) for name, value in options.items()]
    with silenced(), session(()):
        portfolio = _portfolio(method, overrides, data)
        cache = MemoryCache()
        members = [replace(member, cache=cache) for member in portfolio.members]
        if len(members) == 1 and not members[0].experiment.tune.is_due:
            job = portfolio.bag(members[0])  # there is nothing to compare it with
        else:
            listener, portfolio = Listener(), replace(portfolio, members=members)
            with Executor(resources_for(members, None), listener.note) as executor:
                job = select(portfolio, ChooseOptions(), executor, listener).job
        return evaluate(job.experiment, cache, job.hardware)


def _portfolio(method: object, overrides: list[str], data: object) -> Portfolio:
    classes: dict[str, type] = {}
    objects = Objects(data, classes)
    of_method = [word for word in overrides if key_of(word).startswith("method.")]
    others = [word for word in overrides if word not in of_method]
    if isinstance(method, str):
        if method == "choose":
            method = default_portfolio(single_request([f"method={FOR_VECTORS}", *others], objects))
        request = single_request([f"method={method}", *overrides], objects)
        return portfolio_of(Plan([request], launcher=None))

    # A method of the caller's own has no YAML file, so its options are set on its config.
    request = single_request(others, objects)
    error_score = {"error_score": request.config["method"]["error_score"]}
    request = request.with_values({"method": error_score | method_config(method, classes)})
    for override in of_method:
        request = request.overridden(override)
    return portfolio_of(Plan([request], launcher=None))


def _as_dataset(
    inputs: pd.DataFrame | np.ndarray, answers: np.ndarray, answer_kind: str
) -> tuple[object, list[str]]:
    """Return the data as `dataset=table` or `dataset=arrays` reads them, with the overrides."""
    names = ["dataset.path=X", "dataset.name=data"]
    if isinstance(inputs, np.ndarray):
        target = ["dataset.target=y"] if answer_kind == "target" else []
        return {"x": inputs, "y": answers}, ["dataset=arrays", *names, *target]
    column = "y"
    while column in {name.strip().casefold() for name in inputs.columns}:
        column += "_"
    overrides = ["dataset=table", *names, f"dataset.{answer_kind}={quoted(column)}"]
    return inputs.assign(**{column: answers}), overrides


def _keeping_every_class(labels: np.ndarray) -> list[str]:
    """Return the override, if one is needed, by which a class such as NA is no empty cell."""
    names = {str(label).strip().casefold() for label in np.unique(labels)}
    markers = default_missing_markers()
    kept = [marker for marker in markers if marker.casefold() not in names]
    return [] if kept == markers else [f"dataset.missing={spelled(kept)}"]


def _as_override(name: str, value: object) -> str:
    key = key_of(name)
    if key in ("method", "dataset"):
        raise UserError(f"options cannot set {key}, which the estimator's own arguments give.")
    for option, reason in _WITHOUT_EFFECT.items():
        if key == option or key.startswith((f"{option}.", f"{option}/")):
            raise no_effect(key, reason)
    if isinstance(value, np.generic | np.ndarray):  # as a grid search gives them
        value = value.tolist()
    return f"{name}={spelled(value)}"
