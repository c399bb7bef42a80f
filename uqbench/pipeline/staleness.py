"""Whether a stored run still answers a job, and if not, why."""

from collections.abc import Iterator

from yaml import YAMLError

from uqbench.pipeline.job import Job
from uqbench.results.folder import RunFolder
from uqbench.results.privacy import examples_option
from uqbench.results.record import FORMAT, Fingerprints, Finished
from uqbench.system.wording import listed


def reasons_to_redo(job: Job, now: Fingerprints) -> list[str] | None:
    """Empty if the stored run is current, and None if the job has never finished."""
    folder = job.store.folder(job.key)
    if (record := folder.finished_record()) is None:
        return None
    reasons = changed_inputs(job, now, record)
    if record.fingerprints.evaluation != now.evaluation:
        names = listed(_changed_settings(job, folder)) or "the evaluation settings"
        reasons.append(f"{names} changed")
    if damaged := folder.damaged_files(record):
        reasons.append(f"{listed(damaged)} is missing or damaged")
    if job.force:
        reasons.append("force=true")
    return reasons


def needs_only_scoring(job: Job, now: Fingerprints) -> bool:
    """Whether the stored run's predictions still hold, and only `metrics` has changed."""
    folder = job.store.folder(job.key)
    if job.force or (record := folder.finished_record()) is None or folder.damaged_files(record):
        return False
    if record.format < FORMAT or job.active.budget:  # its model or its rounds have more to gain
        return False
    groups = {name.partition(".")[0] for name in _changed_settings(job, folder)}
    return groups == {"metrics"} and not changed_inputs(job, now, record)


def changed_inputs(job: Job, now: Fingerprints, record: Finished) -> list[str]:
    """The changes that make a stored result out of date, and not just other than was asked for."""
    reasons = []
    if record.fingerprints.data != now.data and record.evaluate == job.evaluate:
        reasons.append(
            "the data changed, or how they are read (to keep both in view, give each its own "
            "dataset.name)"
        )
    if record.fingerprints.code != now.code:
        then = record.code or {}
        edited = [name for name in then | job.code if then.get(name) != job.code.get(name)]
        if record.code is None:
            reasons.append("an earlier version made it")
        else:
            what = f"the code of {listed(edited, 5)}" if edited else "the backbone's weights"
            reasons.append(f"{what} changed")
    return reasons


def _changed_settings(job: Job, folder: RunFolder) -> Iterator[str]:
    try:
        then = folder.config()
        for name in ("evaluate", "shift", "figure_grid"):
            if then[name] != getattr(job, name):
                yield name
        if examples_option(then) != job.examples:
            yield "examples"
        for name in ("ood_score", "error_score"):
            if then["method"].get(name) != getattr(job.method, name):
                yield f"method.{name}"
        for name, value in vars(folder.settings()).items():
            if getattr(job.metrics, name) != value:
                yield f"metrics.{name}"
    except (OSError, YAMLError, KeyError, TypeError, ValueError):
        return
