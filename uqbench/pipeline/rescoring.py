"""A stored run under other `metrics` settings, from its predictions and with no fitting."""

from dataclasses import replace

from uqbench.engine.saved_model import copy_with_thresholds
from uqbench.metrics.scoring import score_run, thresholds
from uqbench.metrics.warnings import find_warnings
from uqbench.pipeline.job import Job
from uqbench.results.folder import RunFolder
from uqbench.results.notices import stored_notices
from uqbench.results.record import Finished, Fitting, Scored
from uqbench.results.scored import write_scored
from uqbench.system.files import link_or_copy


def rescore(job: Job, staged: RunFolder) -> tuple[Scored, Fitting]:
    stored, data, declared = job.store.folder(job.key), job.data(), job.declared
    record, rows = stored.record(), stored.metrics()
    assert isinstance(record, Finished)
    predictions = {r.split: stored.predictions(r.split) for r in rows if r.metric == "examples"}
    settings, names = stored.settings(), data.class_names
    rows = score_run(predictions, job.evaluate, settings, {}, names, declared)
    outdated = find_warnings(predictions, rows, job.evaluate, declared, settings, names)
    repeated = set(map(str, [*outdated, *data.warnings]))
    doubts = [notice for notice in stored_notices(record) if str(notice) not in repeated]
    groups = {name: split.by for name, split in data.splits.items()}
    predictions = {name: replace(own, by=groups.get(name)) for name, own in predictions.items()}
    columns = job.dataset.variables(data, job.evaluate)
    scored = write_scored(
        staged, predictions, data, job.evaluate, declared, job.metrics, doubts, columns
    )
    limits = thresholds(predictions, declared, job.scoring, data.grouping)
    copy_with_thresholds(stored.model_file, staged.model_file, limits)
    staged.write_profile(job.dataset.profile(data))
    for name in record.files:
        if not (staged.path / name).exists():
            link_or_copy(stored.path / name, staged.path / name)
    stages = [stage.model_copy(update={"reused": True}) for stage in record.stages]
    reuse = {"networks_trained": 0, "networks_reused": len(stages), "stages": stages}
    fitting = Fitting.model_validate({name: getattr(record, name) for name in Fitting.model_fields})
    return scored, fitting.model_copy(update=reuse)
