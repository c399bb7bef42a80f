"""Takes one job to its outcome: skips it, or evaluates and stores it, or records why it failed."""

import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from uqbench.core.history import Epoch
from uqbench.core.network import Remarks
from uqbench.engine.fit import InapplicableError
from uqbench.pipeline.datasets import DATA_ERRORS
from uqbench.pipeline.evaluate import Observer, evaluate, prepare
from uqbench.pipeline.job import Job
from uqbench.pipeline.outcome import OnNote, Outcome
from uqbench.pipeline.rescoring import rescore
from uqbench.pipeline.staleness import changed_inputs, needs_only_scoring, reasons_to_redo
from uqbench.results.folder import RunFolder
from uqbench.results.record import Failed, Fingerprints
from uqbench.results.result import Result
from uqbench.results.wandb_logger import WandbLogger
from uqbench.system.errors import UserError, cause
from uqbench.system.memory import explain_out_of_memory
from uqbench.system.notice import Notice


def execute(job: Job, note: OnNote) -> Outcome:
    """Bring the job's stored run up to date. A job of a sweep never raises, so others go on."""
    progress = _JobProgress(job, note)
    fingerprints = None
    with job.store.lock(job.key):  # a second process with the same job waits, and then skips it
        try:
            fingerprints = job.experiment.fingerprints()
            reasons = reasons_to_redo(job, fingerprints)
            if reasons == []:
                return _skip(job)
            progress.reasons_to_redo = reasons or []
            result = job.with_command(_evaluate_or_rescore(job, fingerprints, progress))
            record = result.record.model_copy(update={"redone": reasons or []})
            folder = _save(job, replace(result, record=record))
        except KeyboardInterrupt:
            if progress.logger:
                progress.logger.finish(failed=True)
            raise
        except Exception as error:
            if job.command.is_optional and isinstance(error, InapplicableError):
                return Outcome(job.key, "left out", error=str(error))
            if progress.logger is None and not job.command.in_sweep:
                raise  # it was refused before any work, so there is nothing to record
            outcome = record_failure(job, explain_out_of_memory(error), fingerprints)
            (progress.logger or _start_logger(job)).finish(failed=True)
            return outcome
    assert progress.logger
    progress.logger.log_results(folder, record)
    progress.logger.finish()
    return Outcome(job.key, "finished", folder, record)


def save_run(job: Job, result: Result) -> RunFolder:
    """Store a result that was evaluated elsewhere in the job's place, and log it."""
    with job.store.lock(job.key):
        folder = _save(job, result)
    job.store.refresh_table()
    logger = _start_logger(job)
    logger.log_results(folder, result.record)
    logger.finish()
    return folder


def skip_or_announce(job: Job, note: OnNote) -> Outcome | None:
    """Return a skipped outcome if the stored run is current, and else show the data's notes."""
    try:
        reasons = reasons_to_redo(job, job.experiment.fingerprints())
    except DATA_ERRORS:
        return None  # its worker records the error
    if reasons == []:
        with job.store.lock(job.key):
            return _skip(job)
    for message in _about_inputs(job, Remarks()):
        note(message)
    return None


def will_train(job: Job) -> bool:
    """Tell whether a job that is not done will fit its method anew."""
    try:
        return not needs_only_scoring(job, job.experiment.fingerprints())
    except DATA_ERRORS:
        return False


def record_failure(
    job: Job, error: BaseException, fingerprints: Fingerprints | None = None
) -> Outcome:
    """Store the error and its traceback as a failed run. Call this under the run's lock."""
    message = cause(error)
    # A finished result gives way to a failure only if it is known to be out of date.
    finished = job.store.folder(job.key).finished_record()
    keeps_finished = finished is not None
    if finished and fingerprints and changed_inputs(job.experiment, fingerprints, finished):
        keeps_finished = False
    record = Failed(**dict(job.origin()), error=message, fingerprints=fingerprints)
    details = "".join(traceback.format_exception(error))
    with suppress(OSError):  # the disk may be what failed
        folder = job.store.save_failure(record, job.config(), details, aside=keeps_finished)
        if not isinstance(error, UserError):
            message += f" (see {folder.traceback_file})"
        return Outcome(job.key, "failed", folder, error=message)
    return Outcome(job.key, "failed", error=message)


@dataclass
class _JobProgress(Observer):
    """Tells the user and W&B of a job, once it is known that the job will not be refused."""

    job: Job
    note: OnNote
    reasons_to_redo: Sequence[str] = ()
    logger: WandbLogger | None = None

    def fit_started(self, remarks: Remarks) -> None:
        for message in _about_inputs(self.job, remarks):
            self.note(message)
        if self.reasons_to_redo:
            # A sweep says it once for all jobs that share the reasons.
            what = "finished runs" if self.job.command.in_sweep else self.job.key
            self.note(
                f"Redoing {what}: {'; '.join(self.reasons_to_redo)}. The earlier result moves to "
                f"{self.job.store.root / 'replaced'}."
            )
        self.logger = _start_logger(self.job)

    def epoch_ended(self, epoch: Epoch) -> None:
        assert self.logger
        self.logger.log_epoch(epoch)


def _evaluate_or_rescore(job: Job, fingerprints: Fingerprints, observer: Observer) -> Result:
    if not needs_only_scoring(job, fingerprints):
        return evaluate(job.experiment, job.cache, job.hardware, observer)
    with prepare(job.experiment, job.cache, job.hardware) as prepared:
        observer.fit_started(prepared.remarks)
        return rescore(job.experiment, job.store.folder(job.key))


def _save(job: Job, result: Result) -> RunFolder:
    return job.store.save(result, _draw_figures if job.settings.figures else None)


def _skip(job: Job) -> Outcome:
    folder = job.store.folder(job.key)
    if job.settings.figures and not folder.figures_dir.is_dir():
        _draw_figures(folder)
    return Outcome(job.key, "skipped", folder, folder.finished_record())


def _about_inputs(job: Job, remarks: Remarks) -> list[Notice | str]:
    """Return the notes on the data, and the warnings, which now can still spare the user a wait."""
    experiment = job.experiment
    if experiment.fold or experiment.dataset.inner_fold:  # the first fold speaks for all
        return []
    data = experiment.data()
    warnings = [f"Check: {warning}" for warning in (*data.warnings, *remarks.warnings)]
    return [*data.notes, *remarks.notes, *warnings]


def _start_logger(job: Job) -> WandbLogger:
    experiment, key = job.experiment, job.key
    name = f"{experiment.title}-{key.dataset}-seed{key.seed}"
    if experiment.fold is not None:
        name += f"-fold{experiment.fold}"
    config = {**job.config(), "config_id": key.config_id}
    sweep = job.command.invocation if job.command.in_sweep else None
    return WandbLogger(job.settings.wandb, job.store.root, name, config, sweep)


def _draw_figures(folder: RunFolder) -> None:
    from uqbench.figures.run import draw_run  # matplotlib takes a while to import

    if record := folder.finished_record():
        draw_run(folder, record)
