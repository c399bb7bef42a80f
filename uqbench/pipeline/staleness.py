"""Decides whether a stored run still answers a job, and if not, says why."""

from yaml import YAMLError

from uqbench.pipeline.experiment import Experiment
from uqbench.pipeline.job import Job
from uqbench.results.folder import RunFolder
from uqbench.results.privacy import examples_option
from uqbench.results.record import FORMAT, Fingerprints, Finished
from uqbench.system.wording import listed


def reasons_to_redo(job: Job, now: Fingerprints) -> list[str] | None:
    """Return why the stored run is out of date: nothing if it is current, None if there is none."""
    folder = job.store.folder(job.key)
    record = folder.finished_record()
    if record is None:
        return None
    reasons = changed_inputs(job.experiment, now, record)
    if record.fingerprints.evaluation != now.evaluation:
        names = (
            listed(_changed_settings(job.experiment, folder, record)) or "the evaluation settings"
        )
        reasons.append(f"{names} changed")
    if damaged := folder.damaged_files(record):
        reasons.append(f"{listed(damaged)} is missing or damaged")
    if job.settings.force:
        reasons.append("force=true")
    return reasons


def needs_only_scoring(job: Job, now: Fingerprints) -> bool:
    """Tell whether the stored run's predictions still hold, and only their scoring has changed."""
    experiment, folder = job.experiment, job.store.folder(job.key)
    record = folder.finished_record()
    if job.settings.force or record is None or folder.damaged_files(record):
        return False
    # An earlier format's model would lack today's parts, and rounds hold metrics of their own.
    if record.format < FORMAT or experiment.active.budget:
        return False
    changed = _changed_settings(experiment, folder, record)
    if not changed or changed_inputs(experiment, now, record):
        return False
    return all(name.startswith(("metrics.", "metric.", "dataset.near")) for name in changed)


def changed_inputs(experiment: Experiment, now: Fingerprints, record: Finished) -> list[str]:
    """Return the changes to the data and the code, which make a stored result wrong."""
    reasons = []
    if record.fingerprints.data != now.data and record.evaluate == experiment.evaluate:
        reasons.append(
            "the data changed, or how they are read (to keep both in view, give each its own "
            "dataset.name)"
        )
    if record.fingerprints.code == now.code:
        return reasons
    if record.code is None:
        return [*reasons, "an earlier version made it"]
    old, new = record.code, experiment.code
    edited = [name for name in old | new if old.get(name) != new.get(name)]
    what = f"the code of {listed(edited, 5)}" if edited else "the backbone's weights"
    return [*reasons, f"{what} changed"]


def _changed_settings(experiment: Experiment, folder: RunFolder, record: Finished) -> list[str]:
    """Return the names of the evaluation's options that differ from the stored run's."""
    try:
        config = folder.config()
        stored = {name: config[name] for name in ("evaluate", "shift", "figure_grid")}
        stored["examples"] = examples_option(config)
        stored_scores = {name: config["method"].get(name) for name in ("ood_score", "error_score")}
        stored_near = {"near": tuple(map(str, config["dataset"].get("near", ())))}
        stored_metrics = vars(folder.settings())
    except (OSError, YAMLError, KeyError, TypeError, ValueError):
        return []  # its config.yaml is damaged, which is a reason of its own
    groups = [
        ("", stored, experiment),
        ("method.", stored_scores, experiment.method),
        ("dataset.", stored_near, experiment.dataset),
        ("metrics.", stored_metrics, experiment.metrics),
    ]
    changed = [
        prefix + name
        for prefix, values, options in groups
        for name, value in values.items()
        if getattr(options, name) != value
    ]
    before = {(metric.name, metric.fingerprint) for metric in record.custom_metrics}
    now = {(metric.name, metric.fingerprint()) for metric in experiment.metric.values()}
    return changed + sorted({f"metric.{name}" for name, _ in before ^ now})
