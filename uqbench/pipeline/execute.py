"""One job from request to outcome: skip it, run it, or record why it failed."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

from uqbench.core.network import Remarks
from uqbench.engine.fit import InapplicableError
from uqbench.pipeline import runner
from uqbench.pipeline.job import Job
from uqbench.pipeline.outcome import Outcome
from uqbench.pipeline.rescoring import rescore
from uqbench.pipeline.staleness import changed_inputs, needs_only_scoring, reasons_to_redo
from uqbench.results.folder import RunFolder
from uqbench.results.record import Failed, Fingerprints, Finished, Origin
from uqbench.results.wandb_logger import WandbLogger
from uqbench.system.errors import UserError, cause
from uqbench.system.memory import as_refusal


def execute(job: Job, note: Callable[[str], None]) -> Outcome:
    """Never raises for a job of a sweep, so that the others go on."""
    store, logger, fingerprints = job.store, None, None
    with store.lock(job.key):  # a second process with the same job waits, and then skips it
        try:
            fingerprints = job.fingerprints()
            if (reasons := reasons_to_redo(job, fingerprints)) == []:
                return _skip(job)
            with job.prepared() as prepared:
                for message in _about_inputs(job, prepared.remarks):
                    note(message)
                if reasons:  # a sweep says it once for all that share the reasons
                    what = "finished runs" if job.request.in_sweep else job.key
                    note(
                        f"Redoing {what}: {'; '.join(reasons)}. The earlier result moves to "
                        f"{store.root / 'replaced'}."
                    )
                logger = _start_logger(job)
                history = {"code": job.code, "redone": reasons or []}
                origin = _origin(job).model_copy(update=history)
                with store.staging(job.key) as staged:
                    staged.write_config(job.request.config)
                    if needs_only_scoring(job, fingerprints):
                        result = rescore(job, staged)
                    else:
                        result = runner.run(job, prepared, staged, logger.log_epoch)
                    record = Finished.of(origin, fingerprints, *result)
                    if job.figures:
                        _draw_figures(staged, record)
                    staged.write_record(record)
                    folder = store.publish(job.key, staged)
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
        origin = dict(_origin(job))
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


def _origin(job: Job) -> Origin:
    return Origin(
        **asdict(job.key),
        fold=job.fold,
        evaluate=job.evaluate,
        ood_score=job.declared.ood_score,
        parts=[part.name for part in job.parts],
        command=job.request.command,
        overrides=job.request.overrides,
        options=job.options,
        about=_about(type(job.method)),
        departures=job.request.departures,
        published={} if job.parts else job.published.of(job.key),
        published_by=job.published.source,
    )


def _about(kind: type) -> str:
    """The first paragraph of a method's docstring, for the report."""
    text = kind.__doc__ or ""
    is_generated = text.startswith(f"{kind.__name__}(")  # a dataclass's signature
    return "" if is_generated else " ".join(text.strip().split("\n\n")[0].split())


def _skip(job: Job) -> Outcome:
    folder = job.store.folder(job.key)
    record = folder.finished_record()
    if record and job.figures and not folder.figures_dir.is_dir():
        _draw_figures(folder, record)
    return Outcome(job.key, "skipped", folder, record)


def _start_logger(job: Job) -> WandbLogger:
    key, sweep = job.key, job.request.invocation if job.request.in_sweep else None
    name = f"{job.title}-{key.dataset}-seed{key.seed}"
    config = {**job.request.config, "config_id": key.config_id}
    name += "" if job.fold is None else f"-fold{job.fold}"
    return WandbLogger(job.wandb, job.store.root, name, config, sweep)


def _draw_figures(folder: RunFolder, record: Finished) -> None:
    from uqbench.figures.run import draw_run  # matplotlib takes a while to import

    draw_run(folder, record)
