"""Run one job: fit, predict each split, score, write. It never learns which method it runs."""

import platform
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from itertools import chain

import torch

from uqbench.core.roles import Role, title_of
from uqbench.core.seen import SEEN_FILE, SeenRows
from uqbench.engine import examples
from uqbench.engine.context import FitLog, RunContext
from uqbench.engine.devices import random_stream
from uqbench.engine.fit import Fitted, fit
from uqbench.engine.loop import Epoch
from uqbench.engine.prepared import PreparedData
from uqbench.engine.shift import shifted_splits
from uqbench.metrics.diagnosis import Suspect, diagnose, diagnose_scores
from uqbench.metrics.outputs import Outputs
from uqbench.metrics.scoring import headline, score_run, thresholds
from uqbench.metrics.suites import suite_of
from uqbench.pipeline.job import Job
from uqbench.results.folder import RunFolder
from uqbench.results.record import Fitting, Scored
from uqbench.results.scored import write_scored
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import derive_seed, digest


def run(
    job: Job, prepared: PreparedData, folder: RunFolder, on_epoch: Callable[[Epoch], None]
) -> tuple[Scored, Fitting]:
    """Fill `folder`, and return what run.json says of the result."""
    if job.active.budget:
        fitted = _learn_actively(job, prepared, folder)
    else:
        fitted = fit(job.composed, prepared, job.trainer, job.fitting_seed, on_epoch)
    data, model, log, declared = prepared.data, fitted.model, fitted.log, job.declared
    evaluated = data.splits[job.evaluate]
    latency_ms = model.latency_ms(evaluated.inputs, evaluated.raw)  # of the method alone
    if not (model.unfamiliarity or job.dataset.inner_fold):  # whose model is only ever compared
        model.unfamiliarity = fitted.data.unfamiliarity()
    predictions = _predictions(job, fitted)
    doubts = _diagnosis(job, fitted, predictions)
    columns = job.dataset.variables(data, job.evaluate)
    scored = write_scored(
        folder, predictions, data, job.evaluate, declared, job.metrics, doubts, columns
    )
    model.thresholds = thresholds(predictions, declared, job.scoring, data.grouping)
    model.save(folder.model_file)
    folder.write_history(log.history)
    folder.write_profile(job.dataset.profile(data))
    # A wrapped model was fitted to other rows, and the inner folds' models are only compared.
    if not (data.is_predicted or job.dataset.inner_fold or job.dataset.is_public):
        (folder.path / SEEN_FILE).write_bytes(SeenRows.of(data).as_bytes())
    shown = data, model, predictions[job.evaluate], declared.ood_score, job.figure_grid
    folder.write_examples(examples.for_figures(*shown) if job.shows_examples else {})

    stem_seconds = prepared.stem_seconds.get("train", 0) + prepared.stem_seconds.get("val", 0)
    return scored, Fitting(
        fitted=log.fitted,
        seconds={
            "train": stem_seconds + sum(stage.seconds for stage in log.stages),
            "fit": fitted.seconds["fit"],
            "predict": fitted.seconds[job.evaluate] + prepared.stem_seconds.get(job.evaluate, 0),
        },
        networks_trained=sum(not stage.reused for stage in log.stages),
        networks_reused=sum(stage.reused for stage in log.stages),
        stages=log.stages,
        parameters=model.parameter_count(),
        latency_ms=latency_ms,
        device=str(prepared.device),
        threads=torch.get_num_threads(),
        versions={
            "python": platform.python_version(),
            **{package: version(package) for package in ("uqbench", "torch", "numpy")},
        },
    )


def _learn_actively(job: Job, pool: PreparedData, folder: RunFolder) -> Fitted:
    def fit_to(labelled: PreparedData) -> Fitted:
        return fit(job.composed, labelled, job.trainer, job.fitting_seed)

    def measure(fitted: Fitted) -> dict[str, float]:
        (outputs,) = fitted.predict([(job.evaluate, pool.data.splits[job.evaluate])]).values()
        return suite_of(outputs).quality(outputs, job.scoring)

    # Without the budget, so that a larger one goes on from a smaller.
    options = job.options | {"active": replace(job.picking, budget=None).identity()}
    key = digest(options, job.fitting_seed, job.fingerprints().model_dump())
    fitted, rounds = job.picking.learn(pool, job.seed, fit_to, measure, key)
    folder.write_rounds(rounds)
    return fitted


def evaluate(job: Job) -> dict[str, float]:
    """The figures that results.csv would get, with nothing written but the cache."""
    with job.prepared() as prepared:
        predictions = _predictions(job, fit(job.composed, prepared, job.trainer, job.fitting_seed))
    rows = score_run(predictions, job.evaluate, job.scoring, ood_groups={})
    return headline(rows, job.evaluate, job.declared)


def prefetch(part: int | None, job: Job, _: Callable[[str], None]) -> None:
    """Leave the training of the method, or of one of its independent fits, in the cache."""
    program = job.method.fit if part is None else job.method.independent_fits()[part]
    with (
        suppress(Exception),  # the job meets the same error, and reports it
        job.prepared() as prepared,
        random_stream(derive_seed("fit", job.fitting_seed), prepared.device),
    ):
        program(RunContext(prepared, job.trainer, job.fitting_seed, FitLog()))


def _predictions(job: Job, fitted: Fitted) -> dict[str, Outputs]:
    data = fitted.data.data
    held_out = [own for own in data.splits.items() if own[1].role not in (Role.TRAIN, Role.INNER)]
    shifted = shifted_splits(data.splits[job.evaluate], data) if job.shift else ()
    predictions = fitted.predict(chain(held_out, shifted))
    for option, score in job.declared._asdict().items():
        if score not in (scores := predictions[job.evaluate].scores):
            raise UserError(f"method.{option}={score} is not one of: {', '.join(scores)}.")
    return predictions


def _diagnosis(job: Job, fitted: Fitted, outputs: dict[str, Outputs]) -> list[str]:
    prepared, data, log = fitted.data, fitted.data.data, fitted.log
    has_one_curve = job.method.trains_network and not job.method.predicts_out_of_fold
    history = log.history if has_one_curve else []
    keeps_best = job.trainer.epochs == "best" or bool(job.trainer.patience)
    suspect: Suspect = "data" if data.warnings else None
    suspect = "inputs" if job.backbone.is_trained else suspect
    about_fit = diagnose(outputs, job.evaluate, history, data.task, keeps_best, suspect)
    doubts = [*prepared.remarks.warnings, *prepared.warnings, *log.warnings, *about_fit]
    if "val" not in outputs:
        return doubts
    ood = {name: outputs[name] for name in data.having(Role.OOD) if job.evaluate == "val"}
    if job.declared.ood_score != "entropy":
        ood |= fitted.predict((Role.VAL_OOD.named(n), own) for n, own in data.val_ood.items())
    by_title = {title_of(name): own for name, own in ood.items()}
    return [*doubts, *diagnose_scores(outputs["val"], by_title, job.declared)]
