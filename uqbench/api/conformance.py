"""The checks that every method must pass, whether it is built in or plugged in."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from joblib.externals.loky import ProcessPoolExecutor

from uqbench.api.jobs import job_of
from uqbench.config.build import build
from uqbench.config.composer import Composer
from uqbench.config.implied import has_target
from uqbench.config.plan import Request
from uqbench.core.forecast import Forecast
from uqbench.core.method import Method
from uqbench.core.options import Config
from uqbench.core.prediction import Prediction
from uqbench.engine.cache import Cache, MemoryCache, snapshot
from uqbench.metrics.outputs import ClassificationOutputs, Outputs
from uqbench.pipeline.evaluate import Hardware, evaluate
from uqbench.pipeline.experiment import Experiment
from uqbench.pipeline.session import session
from uqbench.results.folder import RunFolder
from uqbench.runtime.thresholds import UNFAMILIARITY
from uqbench.serve.loading import load
from uqbench.system.user_code import code_folders

Arrays = dict[str, np.ndarray]  # by their stored names
# Another batch size reorders float32 sums, and densities magnify the difference.
_TOLERANCE = 1e-3
_NOT_PREDICTED = ("soft_labels", "votes", "levels", "floor", "ceiling")
_SMALL_BATCHES = (slice(0, 1), slice(1, 8))


@dataclass(frozen=True)
class _StoredFit:
    """A method's stored run, with inputs and what it predicted for them before it was stored."""

    name: str
    path: Path
    inputs: np.ndarray
    predicted: Arrays


def check_method(
    *names: str,
    config_dir: str | Path | None = None,
    overrides: Sequence[str] = (),
    deterministic: bool = True,
) -> None:
    """Fit each method for a few steps, and raise `AssertionError` if it breaks the contract.

    Probabilities must sum to one and scores be finite, predicting must not change the model, and
    the saved model must predict the same in a new process.

    Args:
        names: The methods, as `method=` names them.
        config_dir: The folder of your own YAML files and code.
        overrides: Further overrides, such as "dataset=sine" for a numeric target.
        deterministic: Whether a prediction must also be the same in a batch of any size.

    Example:
        def test_smoothed():
            uqbench.check_method("smoothed", config_dir="mine")
    """
    composer = Composer(str(config_dir) if config_dir else None)
    cache, fits = MemoryCache(), []
    with session(code_folders(config_dir)), tempfile.TemporaryDirectory() as scratch:
        for index, name in enumerate(names):
            config = _smoke_config(composer, name, overrides)
            fit = _fit_and_store(name, config, cache, Path(scratch, f"run{index}"))
            _check_loaded(fit, deterministic)
            fits.append(fit)
        with ProcessPoolExecutor(max_workers=1) as new_process:
            new_process.submit(_check_in_new_process, fits).result()


def _smoke_config(composer: Composer, name: str, overrides: Sequence[str]) -> Config:
    """Compose a short run of the method, on data of a task that it supports."""
    words = [f"method={name}", "trainer=smoke"]
    config = composer.single([*words, *overrides])
    tasks = build(Method, config["method"], "method").supported_tasks
    needs_target = "classification" not in tasks or name.startswith("regression/")
    if needs_target and not has_target(config):
        return composer.single([*words, "dataset=sine", *overrides])
    return config


def _fit_and_store(name: str, config: Config, cache: Cache, path: Path) -> _StoredFit:
    experiment = replace(job_of(Request(config)).experiment, figure_grid=10)
    result = evaluate(experiment, cache, Hardware("cpu"))  # it refuses what is not finite
    outputs = result.predictions[experiment.evaluate]
    _check_outputs(name, outputs, experiment)
    path.mkdir()
    RunFolder(path).write(replace(result, config=config))
    arrays = {key: array for key, array in outputs.arrays().items() if key not in _NOT_PREDICTED}
    arrays |= {f"score_{score}": values for score, values in outputs.scores.items()}
    return _StoredFit(name, path, experiment.data().splits[experiment.evaluate].inputs, arrays)


def _check_outputs(name: str, outputs: Outputs, experiment: Experiment) -> None:
    task = experiment.data().task
    shape = (len(outputs), task.n_classes)
    if isinstance(outputs, ClassificationOutputs):
        _require(outputs.log_probs.shape == shape, f"{name} must give log_probs of shape {shape}")
        _require(np.allclose(outputs.probs.sum(1), 1), f"{name}'s probabilities do not sum to 1")
    _require(
        all(values.shape == (len(outputs),) for values in outputs.scores.values()),
        f"{name} must give one value per input for each score",
    )
    scores = set(outputs.scores) - {UNFAMILIARITY}
    if listed := set(experiment.composed.score_names(task.kind)) - {UNFAMILIARITY}:
        _require(listed == scores, f"{name}'s ood_score must list exactly {sorted(scores)}")


def _check_loaded(fit: _StoredFit, deterministic: bool) -> None:
    module = load(fit.path, trust_code=True).module
    before = snapshot(module)
    problem = f"{fit.name} predicts differently after saving and loading"
    _require_close(module.predict(fit.inputs), fit.predicted, problem)
    is_unchanged = all(torch.equal(before[key], value) for key, value in snapshot(module).items())
    _require(is_unchanged, f"{fit.name} changes its state when it predicts")
    if deterministic:
        for rows in _SMALL_BATCHES:
            wanted = {key: values[rows] for key, values in fit.predicted.items()}
            problem = f"{fit.name} depends on the batch"
            _require_close(module.predict(fit.inputs[rows]), wanted, problem)


def _check_in_new_process(fits: list[_StoredFit]) -> None:
    for fit in fits:
        again = load(fit.path, trust_code=True).module.predict(fit.inputs)
        _require_close(again, fit.predicted, f"{fit.name} predicts differently in a new process")


def _require_close(prediction: Prediction | Forecast, wanted: Arrays, problem: str) -> None:
    actual = prediction.arrays()
    for key, values in wanted.items():
        is_close = np.allclose(actual[key].numpy(), values, _TOLERANCE, _TOLERANCE)
        _require(is_close, f"{problem}: see {key.removeprefix('score_')}")


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)
