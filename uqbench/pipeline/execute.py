"""One job from request to outcome: skip it, run it, or record why it failed."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from uqbench.core.network import Remarks
from uqbench.engine.fit import InapplicableError
from uqbench.engine.loop import Epoch
from uqbench.pipeline.evaluate import Observer, evaluate
from uqbench.pipeline.job import Job
from uqbench.pipeline.outcome import Outcome
from uqbench.pipeline.rescoring import rescore
from uqbench.pipeline.staleness import changed_inputs, needs_only_scoring, reasons_to_redo
from uqbench.results.folder import RunFolder
from uqbench.results.record import Failed, Fingerprints
from uqbench.results.result import Result
from uqbench.results.wandb_logger import WandbLogger
from uqbench.system.errors import UserError, cause
from uqbench.system.memory import as_refusal


def execute(job: Job, note: Callable[[str], None]) -> Outcome:
    """Never raises for a job of a sweep, so that the others go on."""
    store, fingerprints = job.store, None
    logger: WandbLogger | None = None

    class _Observer(Observer):
        def fit_started(self, remarks: Remarks) -> None:
            nonlocal logger
            for message in _about_inputs(job, remarks):
                note(message)
            if reasons:  # a sweep says it once for all that share the reasons
                what = "finished runs" if job.request.in_sweep else job.key
                note(
                    f"Redoing {what}: {'; '.join(reasons)}. The earlier result moves to "
                    f"{store.root / 'replaced'}."
                )
            logger = _start_logger(job)

        def epoch_ended(self, epoch: Epoch) -> None:
            assert logger
            logger.log_epoch(epoch)

    observer = _Observer()
    with store.lock(job.key):  # a second process with the same job waits, and then skips it
        try:
            fingerprints = job.fingerprints()
            if (reasons := reasons_to_redo(job, fingerprints)) == []:
                return _skip(job)
            if needs_only_scoring(job, fingerprints):
                with job.prepared() as prepared:
                    observer.fit_started(prepared.remarks)
                    result = rescore(job, store.folder(job.key))
            else:
                result = evaluate(job, job.cache, job.hardware, observer)
            result = job.signed(result)
            record = result.record.model_copy(update={"redone": reasons or []})
            folder = store.save(
                replace(result, record=record), _draw_figures if job.figures else None
            )
        except KeyboardInterrupt:
            if logger:
                logger.finish(failed=True)
            raise
        except Exception as error:
            if job.request.is_optional and isinstance(error, InapplicableError):
                return Outcome(job.key, "left out", None, error=str(error))
            if logger is None and not job.request.in_sweep:
                raise  # refused before any work, so there is nothing to record
            outcome = record_failure(job, as_refusal(error), fingerprints)
            (logger or _start_logger(job)).finish(failed=True)
            return outcome
    assert logger
    logger.log_results(folder, record)
    logger.finish()
    return Outcome(job.key, "finished", folder, record)


def skip_or_announce(job: Job, note: Callable[[str], None]) -> Outcome | None:
    """Spares a finished job its launch. A worker's notes come late, so those on data come here."""
    with suppress(Exception):  # its worker meets the same error, and records it
        if reasons_to_redo(job, job.fingerprints()) == []:
            with job.store.lock(job.key):
                return _skip(job)
        for message in _about_inputs(job, Remarks()):
            note(message)
    return None


def will_train(job: Job) -> bool:
    """Of a job that is not done. One that cannot even be read will not."""
    with suppress(Exception):
        return not needs_only_scoring(job, job.fingerprints())
    return False


def record_failure(
    job: Job, error: BaseException, fingerprints: Fingerprints | None = None
) -> Outcome:
    """Call under the run's lock."""
    store, message = job.store, cause(error)
    # A finished result gives way to a failure only if it is known to be out of date.
    finished = store.folder(job.key).finished_record()
    keeps_place = finished and not (fingerprints and changed_inputs(job, fingerprints, finished))
    with suppress(OSError), store.staging(job.key) as staged:  # the disk may be what failed
        staged.write_config(job.request.config)
        details = "".join(traceback.format_exception(error))
        staged.traceback_file.write_text(details, encoding="utf-8")
        origin = dict(job.origin()) | job.signature
        staged.write_record(Failed(**origin, error=message, fingerprints=fingerprints))
        folder = (store.set_aside if keeps_place else store.publish)(job.key, staged)
        if not isinstance(error, UserError):
            message += f" (see {folder.traceback_file})"
        return Outcome(job.key, "failed", folder, error=message)
    return Outcome(job.key, "failed", None, error=message)


def _about_inputs(job: Job, remarks: Remarks) -> list[str]:
    """The warnings come again at the end, but here they can still spare the user the wait."""
    if job.fold or job.dataset.inner_fold:  # the first fold speaks for all
        return []
    data = job.data()
    doubts = (f"Check: {warning}" for warning in (*data.warnings, *remarks.warnings))
    return [*data.notes, *remarks.notes, *doubts]


def save_run(job: Job, result: Result) -> RunFolder:
    """Store a result in the job's place, and log it."""
    with job.store.lock(job.key):
        folder = job.store.save(result, _draw_figures if job.figures else None)
    logger = _start_logger(job)
    logger.log_results(folder, result.record)
    logger.finish()
    return folder


def _skip(job: Job) -> Outcome:
    folder = job.store.folder(job.key)
    record = folder.finished_record()
    if record and job.figures and not folder.figures_dir.is_dir():
        _draw_figures(folder)
    return Outcome(job.key, "skipped", folder, record)


def _start_logger(job: Job) -> WandbLogger:
    key, sweep = job.key, job.request.invocation if job.request.in_sweep else None
    name = f"{job.title}-{key.dataset}-seed{key.seed}"
    config = {**job.request.config, "config_id": key.config_id}
    name += "" if job.fold is None else f"-fold{job.fold}"
    return WandbLogger(job.wandb, job.store.root, name, config, sweep)


def _draw_figures(folder: RunFolder) -> None:
    from uqbench.figures.run import draw_run  # matplotlib takes a while to import

    record = folder.finished_record()
    assert record
    draw_run(folder, record)
