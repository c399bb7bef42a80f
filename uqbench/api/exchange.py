"""A data set for another library, and its predictions as a run. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from uqbench.config.build import build
from uqbench.config.composer import Composer
from uqbench.core.data import Data, Dataset
from uqbench.metrics.diagnosis import diagnose
from uqbench.metrics.settings import Declared, MetricSettings
from uqbench.pipeline.datasets import load_data
from uqbench.results.exchange.predictions import import_predictions
from uqbench.results.exchange.splits import require_same_data
from uqbench.results.folder import RunFolder
from uqbench.results.privacy import examples_option
from uqbench.results.record import Fingerprints, Finished, Fitting, Origin, RunKey
from uqbench.results.result import score_predictions
from uqbench.results.store import Store
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import digest
from uqbench.system.notice import Notice
from uqbench.system.user_code import code_folders, importing_from

_OF_THE_DATA = ("dataset", "dataset.*", "data_dir", "evaluate", "experiment")
_OF_A_SCORE = (
    "metrics", "metrics.*", "method.error_score", "backbone", "backbone.name", "examples",
    "output_dir",
)  # fmt: skip


class ChosenData(NamedTuple):
    config: dict[str, Any]
    overrides: Sequence[str]
    dataset: Dataset
    data: Data

    @property
    def store(self) -> Store:
        return Store(Path(str(self.config["output_dir"])).expanduser())


def choose_data(
    overrides: Sequence[str],
    config_dir: str | None,
    further: Sequence[str] = (),
    in_memory: Any = None,
) -> ChosenData:
    """`further` are the options that the caller reads, besides those of the data."""
    composer, used = Composer(config_dir), (*_OF_THE_DATA, *further)
    config = composer.single(overrides)
    names = ", ".join(name for name in used if f"{name}.*" not in used)
    composer.require_effect(overrides, used, f"this command reads only {names}")
    if config["evaluate"] not in ("test", "val"):
        raise UserError(f"evaluate={config['evaluate']} is not valid. It should be test or val.")
    with importing_from(code_folders(config_dir)):
        dataset = build(Dataset, config["dataset"], "dataset")
        given: dict[str, Any] = {} if in_memory is None else {"in_memory": in_memory}
        dataset = replace(dataset, **given)
        by = build(MetricSettings, config["metrics"], "metrics").by
        data = load_data(dataset, config["data_dir"], config["evaluate"], by=by)
    return ChosenData(config, overrides, dataset, data)


def choose_scored(
    overrides: Sequence[str], config_dir: str | None, seed: int | None, in_memory: Any = None
) -> ChosenData:
    further = [*_OF_A_SCORE, *["seed"] * (seed is None)]
    chosen = choose_data(overrides, config_dir, further, in_memory)
    return chosen if seed is None else chosen._replace(config=chosen.config | {"seed": seed})


def store_predictions(
    source: Path, chosen: ChosenData, name: str, ood_score: str | None, command: str
) -> tuple[RunFolder, Finished]:
    config, overrides, dataset, data = chosen
    if not name.strip():
        raise UserError("The name is empty. Give the method a name.")
    if not isinstance(seed := config["seed"], int) or seed < 0:
        raise UserError(f"The seed {seed} is not valid. It should be a whole number from 0 on.")
    evaluate, settings = config["evaluate"], build(MetricSettings, config["metrics"], "metrics")
    settings.require_fit(data.task, can_calibrate=True)
    examples = examples_option(config)
    require_same_data(source, data)
    predictions, ood_score, doubts = import_predictions(source, data, evaluate, ood_score)

    warnings: list[Notice | str] = [*doubts, *diagnose(predictions, evaluate, [], data.task)]
    if settings.max_error and not {"val", "cal"} <= predictions.keys():
        raise UserError(f"metrics.max_error needs predictions on val and cal too, in {source}.")
    declared = Declared(ood_score, str(config["method"]["error_score"]))
    if declared.error_score not in (scores := predictions[evaluate].scores):
        raise UserError(
            f"method.error_score={declared.error_score} is not one of: {', '.join(scores)}."
        )

    options = {"method": {"class": "Imported"}, "dataset": dataset.identity()}
    key = RunKey(dataset.name, str(config["backbone"]["name"]), name, digest(options)[:8], seed)
    evaluation = digest(evaluate, settings.identity(), *declared)
    store = chosen.store
    store.require_writable()
    with store.lock(key):
        origin = Origin(
            **asdict(key),
            fold=dataset.identity().get("fold"),
            evaluate=evaluate,
            ood_score=ood_score,
            command=command,
            overrides=[word for word in overrides if not word.startswith("output_dir=")],
            options=options,
            redone=["it was imported again"] if store.folder(key).finished_record() else [],
        )
        result = score_predictions(
            predictions,
            data,
            declared,
            settings,
            origin=origin,
            config={part: config[part] for part in ("dataset", "evaluate", "metrics")}
            | {"method": {"name": name, **declared._asdict()}, "seed": seed, "examples": examples},
            fingerprints=Fingerprints(data=data.fingerprint, evaluation=evaluation),
            fitting=Fitting(),
            warnings=warnings,
            variables=dataset.variables(data, evaluate),
        )
        return store.save(result), result.record
