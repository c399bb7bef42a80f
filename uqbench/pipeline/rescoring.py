"""Scores a stored run under other `metrics` settings, from its predictions and with no fitting."""

from dataclasses import replace

from uqbench.metrics.sanity_checks import find_warnings
from uqbench.metrics.scoring import score_run
from uqbench.pipeline.evaluate import thresholds_for
from uqbench.pipeline.experiment import Experiment
from uqbench.results.custom_metrics import with_custom_metrics
from uqbench.results.folder import RunFolder
from uqbench.results.record import Fitting
from uqbench.results.result import Result, score_predictions
from uqbench.serve.loading import load_own_run
from uqbench.system.notice import Notice


def rescore(experiment: Experiment, folder: RunFolder) -> Result:
    """Return the run in `folder` with the experiment's metrics, and its model's new thresholds."""
    stored, data, declared = folder.load(), experiment.data(), experiment.declared
    groups = {name: split.by for name, split in data.splits.items()}
    predictions = {
        name: replace(outputs, by=groups.get(name)) for name, outputs in stored.predictions.items()
    }
    result = score_predictions(
        predictions,
        data,
        declared,
        experiment.metrics,
        origin=experiment.origin(),
        config=experiment.as_config(),
        fingerprints=experiment.fingerprints(),
        fitting=_as_reused(stored),
        warnings=_warnings_about_fit(stored, experiment),
        variables=experiment.dataset.variables(data, experiment.evaluate),
    )
    result = with_custom_metrics(result, experiment.metric.values())
    result = replace(result, history=stored.history, examples=stored.examples)

    model = replace(
        load_own_run(folder, experiment.composed, experiment.backbone),
        result=result,
        thresholds=thresholds_for(experiment, result),
        profile=experiment.dataset.fit_profile(data),
    )
    return replace(result, model=model)


def _warnings_about_fit(stored: Result, experiment: Experiment) -> list[Notice]:
    """Return the stored warnings, less those about the data and the metrics, which come anew."""
    data, declared, evaluated = experiment.data(), experiment.declared, experiment.evaluate
    predictions, settings, names = stored.predictions, stored.settings, data.class_names
    rows = score_run(predictions, evaluated, settings, {}, names, declared)
    about_metrics = find_warnings(predictions, rows, evaluated, declared, settings, names)
    repeated = {str(warning) for warning in (*about_metrics, *data.warnings)}
    return [warning for warning in stored.warnings if str(warning) not in repeated]


def _as_reused(stored: Result) -> Fitting:
    """Return the stored costs, with every network counted as reused."""
    fitting = {name: getattr(stored.record, name) for name in Fitting.model_fields}
    stages = [stage.model_copy(update={"reused": True}) for stage in stored.record.stages]
    reuse = {"networks_trained": 0, "networks_reused": len(stages), "stages": stages}
    return Fitting.model_validate(fitting | reuse)
