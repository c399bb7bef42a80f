"""Fits an experiment's method, predicts each split and scores it, all in memory.

Nothing here learns which method or task it runs.
"""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from itertools import chain

import torch

from uqbench.core.data import Data
from uqbench.core.history import Epoch, Round
from uqbench.core.network import Remarks
from uqbench.core.roles import Role, split_title
from uqbench.core.seen import SeenRows
from uqbench.engine import devices, figure_data
from uqbench.engine.cache import Cache, MemoryCache
from uqbench.engine.context import FitLog, RunContext
from uqbench.engine.fit import Fitted, check, fit
from uqbench.engine.points import labelled_rows
from uqbench.engine.prepared import PreparedData
from uqbench.engine.shift import shifted_splits
from uqbench.metrics.diagnosis import Suspect, diagnose, diagnose_scores
from uqbench.metrics.outputs import Outputs
from uqbench.metrics.scoring import fit_thresholds, headline, score_run
from uqbench.metrics.suites import metric_suite
from uqbench.pipeline.experiment import Experiment
from uqbench.results.custom_metrics import with_custom_metrics
from uqbench.results.record import Fitting
from uqbench.results.result import Result, score_predictions
from uqbench.runtime.thresholds import Thresholds
from uqbench.serve.model import Model
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import derive_seed, digest
from uqbench.system.notice import Notice
from uqbench.system.sharing import sharing


@dataclass(frozen=True)
class Hardware:
    """The device and the threads that an experiment may use."""

    device: str = "auto"
    threads: int | None = None  # None leaves torch's own number
    worker: int = 0  # workers that run side by side take the GPUs in turn


class Observer:
    """Callbacks for one evaluation. The defaults do nothing."""

    def fit_started(self, remarks: Remarks) -> None:
        """Take the backbone's remarks on the data, once all checks have passed."""

    def epoch_ended(self, epoch: Epoch) -> None:
        """Take the figures of an epoch, whether it was trained or came from the cache."""


def evaluate(
    experiment: Experiment,
    cache: Cache | None = None,
    hardware: Hardware | None = None,
    observer: Observer | None = None,
    with_model: bool = True,
) -> Result:
    """Fit the method, predict every held-out split, and score the predictions.

    Nothing is written but to `cache`, which by default is in memory and lasts for this call.
    A result that is only compared with others can go without its model, which is quicker.
    """
    observer = observer or Observer()
    with prepare(experiment, cache, hardware) as prepared:
        observer.fit_started(prepared.remarks)
        rounds: list[Round] = []
        if experiment.active.budget:
            fitted, rounds = _learn_actively(experiment, prepared)
        else:
            fitted = _fit(experiment, prepared, observer.epoch_ended)

        data, model = prepared.data, fitted.model
        evaluated = data.splits[experiment.evaluate]
        latency_ms = model.latency_ms(evaluated.inputs, evaluated.raw)  # of the method alone
        if with_model and model.unfamiliarity is None:
            model.unfamiliarity = fitted.data.unfamiliarity()
        predictions = _predict(experiment, fitted)
        warnings = _diagnose(experiment, fitted, predictions)
        result = score_predictions(
            predictions,
            data,
            experiment.declared,
            experiment.metrics,
            origin=experiment.origin(),
            config=experiment.as_config(),
            fingerprints=experiment.fingerprints(),
            fitting=_costs(experiment, prepared, fitted, latency_ms),
            warnings=warnings,
            variables=experiment.dataset.variables(data, experiment.evaluate),
        )
        result = with_custom_metrics(result, experiment.metric.values())
        result = replace(result, history=fitted.log.history, rounds=rounds)
        return _with_model(result, experiment, data, fitted) if with_model else result


def headline_metrics(experiment: Experiment, cache: Cache, hardware: Hardware) -> dict[str, float]:
    """Fit the method, and return only the metrics that results.csv would get, as a trial needs."""
    with prepare(experiment, cache, hardware) as prepared:
        predictions = _predict(experiment, _fit(experiment, prepared))
    settings = experiment.metrics.with_cost_matrix(prepared.data.task)
    rows = score_run(predictions, experiment.evaluate, settings, ood_groups={})
    return headline(rows, experiment.evaluate, experiment.declared)


def train_ahead(experiment: Experiment, part: int | None, cache: Cache, hardware: Hardware) -> None:
    """Leave the training of the method, or of one of its independent fits, in the cache."""
    method, seed = experiment.method, experiment.fitting_seed
    program = method.fit if part is None else method.independent_fits()[part]
    with (
        prepare(experiment, cache, hardware) as prepared,
        devices.random_stream(derive_seed("fit", seed), prepared.device),
    ):
        program(RunContext(prepared, experiment.trainer, seed, FitLog()))


@contextmanager
def prepare(
    experiment: Experiment, cache: Cache | None = None, hardware: Hardware | None = None
) -> Iterator[PreparedData]:
    """Set torch up for the block, read the data, and refuse all that can be refused untrained."""
    hardware = hardware or Hardware()
    device = devices.choose_device(hardware.device, hardware.worker)
    with sharing(), devices.set_up(device, hardware.threads):
        with devices.random_stream(0, device):
            data = experiment.data()
            prepared = PreparedData(data, experiment.backbone, cache or MemoryCache(), device)
        _require_splits(experiment, prepared)
        first_data = prepared
        if experiment.active.budget:
            first_data = experiment.active.first_data(prepared, experiment.seed)
        check(experiment.composed, first_data, experiment.trainer)
        yield prepared


def _require_splits(experiment: Experiment, prepared: PreparedData) -> None:
    """Refuse an evaluation that needs held-out rows which the data lack."""
    data, evaluated = prepared.data, experiment.evaluate
    if evaluated == "val" and "val" not in data.out_of_fold:
        prepared.blueprint(experiment.trainer).require_validation("evaluate=val")
    if experiment.shift and evaluated in data.out_of_fold:
        raise UserError(f"shift=true needs unseen rows: set dataset.{evaluated} above 0.")
    has_cal = len(data.splits.get("cal", ())) > 0 and "cal" not in data.out_of_fold
    can_calibrate = has_cal and len(data.splits["val"]) > 0
    # The thresholds of an inner fold are never used.
    is_inner_fold = experiment.dataset.inner_fold is not None
    experiment.metrics.require_compatible(data.task, can_calibrate or is_inner_fold)


def _fit(
    experiment: Experiment, data: PreparedData, on_epoch: Callable[[Epoch], None] = lambda _: None
) -> Fitted:
    return fit(experiment.composed, data, experiment.trainer, experiment.fitting_seed, on_epoch)


def _learn_actively(experiment: Experiment, pool: PreparedData) -> tuple[Fitted, list[Round]]:
    evaluated, active = experiment.evaluate, experiment.active_learning
    settings = experiment.metrics.with_cost_matrix(pool.data.task)

    def measure(fitted: Fitted) -> dict[str, float]:
        outputs = fitted.predict([(evaluated, pool.data.splits[evaluated])])[evaluated]
        return metric_suite(outputs).quality(outputs, settings)

    # The key leaves out the budget, so that a larger one goes on from a smaller.
    options = experiment.identity() | {"active": replace(active, budget=None).identity()}
    key = digest(options, experiment.fitting_seed, experiment.fingerprints().model_dump())
    return active.learn(pool, experiment.seed, lambda data: _fit(experiment, data), measure, key)


def _predict(experiment: Experiment, fitted: Fitted) -> dict[str, Outputs]:
    """Predict every split that the method has not seen, and any corrupted copies."""
    data, evaluated = fitted.data.data, experiment.evaluate
    held_out = [
        (name, split)
        for name, split in data.splits.items()
        if split.role not in (Role.TRAIN, Role.INNER)
    ]
    shifted = shifted_splits(data.splits[evaluated], data) if experiment.shift else ()
    predictions = fitted.predict(chain(held_out, shifted))
    scores = predictions[evaluated].scores
    for option, score in experiment.declared._asdict().items():
        if score not in scores:
            raise UserError(f"method.{option}={score} is not one of: {', '.join(scores)}.")
    return predictions


def _diagnose(
    experiment: Experiment, fitted: Fitted, predictions: dict[str, Outputs]
) -> list[Notice]:
    """Return the warnings about the fit, and about the declared scores."""
    method, trainer = experiment.method, experiment.trainer
    prepared, data = fitted.data, fitted.data.data
    has_one_curve = method.trains_network and not method.predicts_out_of_fold
    history = fitted.log.history if has_one_curve else []
    keeps_best = trainer.epochs == "best" or bool(trainer.patience)
    suspect: Suspect = None
    if experiment.backbone.is_trained:
        suspect = "inputs"
    elif data.warnings:
        suspect = "data"
    warnings: list[Notice] = [
        *prepared.remarks.warnings,
        *prepared.warnings,
        *fitted.log.warnings,
        *diagnose(predictions, experiment.evaluate, history, data.task, keeps_best, suspect),
    ]
    if "val" not in predictions:
        return warnings

    # Scores are checked only on OOD examples that are in no test set.
    ood: dict[str, Outputs] = {}
    if experiment.evaluate == "val":
        ood = {name: predictions[name] for name in data.splits_with_role(Role.OOD)}
    if experiment.declared.ood_score != "entropy":
        ood |= fitted.predict(
            (Role.VAL_OOD.named(name), split) for name, split in data.val_ood.items()
        )
    ood_by_title = {split_title(name): outputs for name, outputs in ood.items()}
    return [*warnings, *diagnose_scores(predictions["val"], ood_by_title, experiment.declared)]


def _costs(
    experiment: Experiment, prepared: PreparedData, fitted: Fitted, latency_ms: float
) -> Fitting:
    stages, stem_seconds = fitted.log.stages, prepared.stem_seconds
    encoding_seconds = stem_seconds.get("train", 0) + stem_seconds.get("val", 0)
    evaluated = experiment.evaluate
    return Fitting(
        fitted=fitted.log.fitted,
        seconds={
            "train": encoding_seconds + sum(stage.seconds for stage in stages),
            "fit": fitted.seconds["fit"],
            "predict": fitted.seconds[evaluated] + stem_seconds.get(evaluated, 0),
        },
        networks_trained=sum(not stage.reused for stage in stages),
        networks_reused=sum(stage.reused for stage in stages),
        stages=stages,
        parameters=fitted.model.parameter_count(),
        latency_ms=latency_ms,
        device=str(prepared.device),
        threads=torch.get_num_threads(),
        versions=_versions(),
    )


@cache
def _versions() -> dict[str, str]:
    packages = {package: version(package) for package in ("uqbench", "torch", "numpy")}
    return {"python": platform.python_version(), **packages}


def _with_model(result: Result, experiment: Experiment, data: Data, fitted: Fitted) -> Result:
    """Add the model, with its thresholds and what it remembers of its training data."""
    dataset, arrays = experiment.dataset, {}
    if experiment.shows_examples:
        outputs, score = result.predictions[experiment.evaluate], experiment.declared.ood_score
        arrays = figure_data.figure_arrays(
            data, fitted.model, outputs, score, experiment.figure_grid
        )
    result = replace(result, examples=arrays)
    # A benchmark's many runs are spared them, and a wrapped model promises to store no row.
    can_be_reviewed = bool(data.out_of_fold) or not dataset.is_public
    keeps_examples = can_be_reviewed and not data.ends_with_predictions
    model = Model(
        module=fitted.model,
        thresholds=thresholds_for(experiment, result),
        profile=dataset.fit_profile(data),
        result=result,
        # A wrapped model was fitted to other rows, and nobody calibrates on a built-in data set.
        seen=None if data.ends_with_predictions or dataset.is_public else SeenRows.from_data(data),
        labelled=labelled_rows(fitted.data) if keeps_examples else None,
    )
    return replace(result, model=model)


def thresholds_for(experiment: Experiment, result: Result) -> Thresholds:
    """Fit the thresholds of the model's sets or intervals and flags to its held-out predictions."""
    data = experiment.data()
    settings = experiment.metrics.with_cost_matrix(data.task)
    return fit_thresholds(result.predictions, experiment.declared, settings, data.grouping)
