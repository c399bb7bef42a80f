"""Reads a data set for another library, and stores its predictions as a run, without torch."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from uqbench.api.arguments import with_data
from uqbench.config.build import build
from uqbench.config.composer import Composer
from uqbench.core.data import Data
from uqbench.core.dataset import Dataset
from uqbench.core.options import Config
from uqbench.metrics.custom import Metric
from uqbench.metrics.diagnosis import diagnose
from uqbench.metrics.settings import DeclaredScores, MetricSettings
from uqbench.pipeline.datasets import load_data
from uqbench.results.custom_metrics import with_custom_metrics
from uqbench.results.exchange.predictions import import_predictions
from uqbench.results.exchange.splits import require_same_data
from uqbench.results.folder import RunFolder
from uqbench.results.privacy import examples_option
from uqbench.results.record import Fingerprints, Finished, Fitting, Origin, RunKey
from uqbench.results.result import Result, score_predictions
from uqbench.results.store import Store
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import digest
from uqbench.system.user_code import code_folders, importing_from

_DATA_OPTIONS = ("dataset", "dataset.*", "data_dir", "evaluate", "experiment")
_SCORING_OPTIONS = (
    "metrics", "metrics.*", "method.error_score", "backbone", "backbone.name", "examples",
    "output_dir", "metric", "metric.*",
)  # fmt: skip


@dataclass(frozen=True)
class RequestedData:
    """The data that a command's overrides name, with the config that those gave."""

    config: Config
    overrides: Sequence[str]  # without output_dir, which is no part of a run's command
    dataset: Dataset
    data: Data
    import_dirs: Sequence[str] = ()  # where the user's own code lives

    @property
    def store(self) -> Store:
        return Store(Path(str(self.config["output_dir"])).expanduser())


def read_data(
    overrides: Sequence[str],
    config_dir: str | None,
    in_memory: object = None,
    other_options: Sequence[str] = (),
) -> RequestedData:
    """Read the data, and refuse any override that is neither theirs nor in `other_options`."""
    composer = Composer(config_dir)
    config = composer.single(overrides)
    used = (*_DATA_OPTIONS, *other_options)
    names = ", ".join(name for name in used if f"{name}.*" not in used)
    composer.require_effect(overrides, used, f"this command reads only {names}")
    if config["evaluate"] not in ("test", "val"):
        raise UserError(f"evaluate={config['evaluate']} is not valid. It should be test or val.")
    with importing_from(code_folders(config_dir)):
        dataset = build(Dataset, config["dataset"], "dataset")
        if in_memory is not None:
            dataset = with_data(dataset, in_memory)
        by = build(MetricSettings, config["metrics"], "metrics").by
        data = load_data(dataset, config["data_dir"], config["evaluate"], by=by)
    recorded = [word for word in overrides if not word.startswith("output_dir=")]
    return RequestedData(config, recorded, dataset, data, code_folders(config_dir))


def read_data_to_score(
    overrides: Sequence[str], config_dir: str | None, seed: int | None, in_memory: object = None
) -> RequestedData:
    """Read the data, with the options of scoring. A `seed` takes the place of the override."""
    if seed is None:
        return read_data(overrides, config_dir, in_memory, [*_SCORING_OPTIONS, "seed"])
    requested = read_data(overrides, config_dir, in_memory, _SCORING_OPTIONS)
    return replace(requested, config=requested.config | {"seed": seed})


def store_predictions(
    source: Path, requested: RequestedData, name: str, ood_score: str | None, command: str
) -> tuple[RunFolder, Finished]:
    """Score the predictions in the folder `source`, and store them as a run of that name."""
    result, store = _score(source, requested, name, ood_score), requested.store
    with importing_from(requested.import_dirs):
        nodes = requested.config["metric"].items()
        metrics = [build(Metric, node, f"metric.{key}") for key, node in nodes]
        result = with_custom_metrics(result, metrics)
    key = result.record.key
    store.require_writable()
    with store.lock(key):
        redone = ["it was imported again"] if store.folder(key).finished_record() else []
        record = result.record.model_copy(update={"command": command, "redone": redone})
        folder = store.save(replace(result, record=record))
    store.refresh_table()
    return folder, record


def _score(source: Path, requested: RequestedData, name: str, ood_score: str | None) -> Result:
    config, dataset, data = requested.config, requested.dataset, requested.data
    seed, evaluated = config["seed"], config["evaluate"]
    if not name.strip():
        raise UserError("The name is empty. Give the method a name.")
    if not isinstance(seed, int) or seed < 0:
        raise UserError(f"The seed {seed} is not valid. It should be a whole number from 0 on.")
    settings = build(MetricSettings, config["metrics"], "metrics")
    settings.require_compatible(data.task, can_calibrate=True)
    examples = examples_option(config)
    require_same_data(source, data)

    predictions, ood_score, warnings = import_predictions(source, data, evaluated, ood_score)
    if settings.max_error and not {"val", "cal"} <= predictions.keys():
        raise UserError(f"metrics.max_error needs predictions on val and cal too, in {source}.")
    declared = DeclaredScores(ood_score, str(config["method"]["error_score"]))
    scores = predictions[evaluated].scores
    if declared.error_score not in scores:
        raise UserError(
            f"method.error_score={declared.error_score} is not one of: {', '.join(scores)}."
        )

    options = {"method": {"class": "Imported"}, "dataset": dataset.identity()}
    key = RunKey(dataset.name, str(config["backbone"]["name"]), name, digest(options)[:8], seed)
    origin = Origin(
        **asdict(key),
        fold=dataset.identity().get("fold"),
        evaluate=evaluated,
        ood_score=ood_score,
        overrides=list(requested.overrides),
        options=options,
    )
    stored_config = {group: config[group] for group in ("dataset", "evaluate", "metrics")}
    stored_config |= {"method": {"name": name, **declared._asdict()}}
    stored_config |= {"seed": seed, "examples": examples}
    evaluation = digest(evaluated, settings.identity(), *declared)
    return score_predictions(
        predictions,
        data,
        declared,
        settings,
        origin=origin,
        config=stored_config,
        fingerprints=Fingerprints(data=data.fingerprint, evaluation=evaluation),
        fitting=Fitting(),
        warnings=[*warnings, *diagnose(predictions, evaluated, [], data.task)],
        variables=dataset.variables(data, evaluated),
    )
