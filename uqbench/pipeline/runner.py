"""Run one job: fit, predict each split, score, write. It never learns which method it runs."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from itertools import chain

import numpy as np
import torch

from uqbench.core.data import Split, Task
from uqbench.core.forecast import Forecast
from uqbench.core.method import Blueprint
from uqbench.core.prediction import Prediction
from uqbench.core.roles import Role, title_of
from uqbench.engine import devices, examples
from uqbench.engine.cache import Cache
from uqbench.engine.context import FitLog, RunContext
from uqbench.engine.loop import Epoch
from uqbench.engine.prepared import PreparedData
from uqbench.engine.saved_model import SavedModel
from uqbench.engine.shift import shifted_splits
from uqbench.metrics.diagnosis import Suspect, diagnose, diagnose_scores
from uqbench.metrics.outputs import Outputs, outputs_of
from uqbench.metrics.scoring import headline, score_run, thresholds
from uqbench.metrics.settings import Declared
from uqbench.pipeline.job import Job
from uqbench.pipeline.plan import Request
from uqbench.results.folder import RunFolder
from uqbench.results.record import Fitting, Scored
from uqbench.results.scored import write_scored
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import derive_seed


class InapplicableError(UserError):
    """The method itself says that it cannot work on this data or backbone."""


@contextmanager
def prepared_for(job: Job, request: Request) -> Iterator[tuple[PreparedData, Blueprint]]:
    """Sets torch up for the block, and first refuses all that can be refused before training."""
    device = devices.choose_device(job.device, request.number)
    with devices.set_up(device, job.threads or request.threads):
        data = job.data()
        cache = Cache(job.store.cache_dir, refresh=request.invocation if job.force else None)
        with devices.random_stream(0, device):
            prepared = PreparedData(data, job.backbone, cache, device)
            n_val, memory = len(data.seen["val"]), devices.memory(device)
            blueprint = Blueprint(
                prepared.task, job.backbone, n_val, memory, job.trainer.epochs == "best"
            )
            blueprint.require_network()
            if job.trainer.patience:
                blueprint.require_validation("trainer.patience")
            if job.evaluate == "val":
                blueprint.require_validation("evaluate=val")
            has_both = n_val and len(data.splits.get("cal", ()))
            job.metrics.require_fit(
                data.task, can_calibrate=bool(has_both or job.dataset.inner_fold)
            )
            try:
                blueprint.require_task_of(job.method)
                job.method.check(blueprint)
            except UserError as error:
                raise InapplicableError(str(error)) from error
        yield prepared, blueprint


def run(
    job: Job,
    prepared: PreparedData,
    blueprint: Blueprint,
    folder: RunFolder,
    on_epoch: Callable[[Epoch], None],
) -> tuple[Scored, Fitting]:
    """Fill `folder`, and return what run.json says of the result."""
    data, device, log = prepared.data, prepared.device, FitLog(on_epoch)
    model, fit_seconds = _fit(job, prepared, blueprint, log)
    latency_ms = model.latency_ms(data.splits[job.evaluate].inputs)  # of the method alone
    if not job.dataset.inner_fold:  # whose model is only ever compared
        model.unfamiliarity = prepared.unfamiliarity()
    predictions, predict_seconds = _predict_splits(job, prepared, model)
    declared, doubts = job.declared, _diagnosis(job, prepared, model, predictions, log)
    scored = write_scored(folder, predictions, data, job.evaluate, declared, job.metrics, doubts)
    model.thresholds = thresholds(predictions, declared, job.metrics)
    model.save(folder.model_file)
    folder.write_history(log.history)
    folder.write_profile(job.dataset.profile(data))
    shown = examples.Shown(job.evaluate, job.method.ood_score, job.figure_grid, job.shows_examples)
    folder.write_examples(examples.for_figures(data, model, predictions[job.evaluate], shown))

    stem_seconds = prepared.stem_seconds.get("train", 0) + prepared.stem_seconds.get("val", 0)
    return scored, Fitting(
        fitted=log.fitted,
        seconds={
            "train": stem_seconds + sum(stage.seconds for stage in log.stages),
            "fit": fit_seconds,
            "predict": predict_seconds + prepared.stem_seconds.get(job.evaluate, 0),
        },
        networks_trained=sum(not stage.reused for stage in log.stages),
        networks_reused=sum(stage.reused for stage in log.stages),
        stages=log.stages,
        parameters=model.parameter_count(),
        latency_ms=latency_ms,
        device=str(device),
        threads=torch.get_num_threads(),
        versions={
            "python": platform.python_version(),
            **{package: version(package) for package in ("uqbench", "torch", "numpy")},
        },
    )


def rehearse(job: Job, prepared: PreparedData, blueprint: Blueprint) -> dict[str, float]:
    """The figures that results.csv would get, with nothing written but the cache."""
    model, _ = _fit(job, prepared, blueprint, FitLog(lambda _: None))
    predictions, _ = _predict_splits(job, prepared, model)
    rows = score_run(predictions, job.evaluate, job.metrics, ood_groups={})
    return headline(rows, job.evaluate, job.declared)


def fit_ahead(job: Job, prepared: PreparedData, blueprint: Blueprint, part: int | None) -> None:
    """Leave the training of the method, or of one of its independent fits, in the cache."""
    fit = job.method.fit if part is None else job.method.independent_fits()[part]
    with devices.random_stream(derive_seed("fit", job.fitting_seed), prepared.device):
        fit(RunContext(prepared, blueprint, job.trainer, job.fitting_seed, FitLog(lambda _: None)))


def _fit(
    job: Job, prepared: PreparedData, blueprint: Blueprint, log: FitLog
) -> tuple[SavedModel, float]:
    """The model, and the seconds that it took beyond training."""
    data, device, seed = prepared.data, prepared.device, job.fitting_seed
    with log.in_engine(device):
        started, _ = devices.clock(device), prepared.seen
    with devices.random_stream(derive_seed("fit", seed), device):
        predictor = job.method.fit(RunContext(prepared, blueprint, job.trainer, seed, log))
    seconds = devices.clock(device) - started - log.engine_seconds + log.feature_seconds
    return SavedModel(prepared.stem, predictor, data.task, data.preprocessing, device), seconds


def _predict_splits(
    job: Job, prepared: PreparedData, model: SavedModel
) -> tuple[dict[str, Outputs], float]:
    """The predictions on all but the training split, and the seconds for the evaluated one."""
    splits = prepared.data.splits
    shifted = shifted_splits(splits[job.evaluate], prepared.data) if job.shift else ()
    predictions, seconds = {}, {}
    for name, split in chain(splits.items(), shifted):
        if split.role not in (Role.TRAIN, Role.INNER) and len(split):
            batches = prepared.batches(name, split)
            started = devices.clock(prepared.device)
            prediction = model.predict_batches(batches)
            seconds[name] = devices.clock(prepared.device) - started
            predictions[name] = _checked(prediction, name, split, job.declared, model.task)
    return predictions, seconds[job.evaluate]


def _diagnosis(
    job: Job,
    prepared: PreparedData,
    model: SavedModel,
    outputs: dict[str, Outputs],
    log: FitLog,
) -> list[str]:
    data = prepared.data
    history = log.history if job.method.trains_network else []
    keeps_best = job.trainer.epochs == "best" or bool(job.trainer.patience)
    suspect: Suspect = "data" if data.warnings else None
    suspect = "inputs" if job.backbone.is_trained else suspect
    about_fit = diagnose(outputs, job.evaluate, history, data.task, keeps_best, suspect)
    doubts = [*prepared.remarks.warnings, *prepared.warnings, *log.warnings, *about_fit]
    if "val" not in outputs:
        return doubts
    val_ood = {
        title_of(name): outputs[name] for name in data.having(Role.OOD) if job.evaluate == "val"
    }
    for name, split in data.val_ood.items() if job.method.ood_score != "entropy" else ():
        name_in_full = Role.VAL_OOD.named(name)
        prediction = model.predict_batches(prepared.batches(name_in_full, split))
        val_ood[name] = _checked(prediction, name_in_full, split, job.declared, data.task)
    return [*doubts, *diagnose_scores(outputs["val"], val_ood, job.declared)]


def _checked(
    prediction: Prediction | Forecast, name: str, split: Split, declared: Declared, task: Task
) -> Outputs:
    arrays = {
        key: own.cpu().numpy() for key, own in prediction.arrays().items() if key != "probs_std"
    }
    outputs = outputs_of(split.role, arrays | split.known(task))
    for option, score in declared._asdict().items():
        if score not in outputs.scores:
            raise UserError(f"method.{option}={score} is not one of: {', '.join(outputs.scores)}.")
    are_finite = {score: np.isfinite(values) for score, values in outputs.scores.items()}
    for output, is_finite in {"predictions": outputs.is_finite, **are_finite}.items():
        if not is_finite.all():
            raise UserError(
                f"The {output} on {name} are not all finite. Check the scale of these inputs, "
                "and try a lower trainer.lr."
            )
    return outputs
