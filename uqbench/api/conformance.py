"""The checks that every method must pass, built in or plugged in."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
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
from uqbench.core.prediction import Prediction
from uqbench.engine.cache import Cache, MemoryCache, snapshot
from uqbench.engine.saved_model import SavedModel
from uqbench.metrics.outputs import SplitOutputs
from uqbench.pipeline.evaluate import Hardware, evaluate
from uqbench.pipeline.session import session
from uqbench.results.folder import RunFolder
from uqbench.runtime.rules import UNFAMILIARITY
from uqbench.serve.loading import load
from uqbench.system.user_code import code_folders

Outputs = dict[str, np.ndarray]
# Another batch size reorders float32 sums, and densities magnify the difference.
_TOLERANCE = 1e-3
_NOT_PREDICTED = ("soft_labels", "levels", "floor", "ceiling")
_SMALL_BATCHES = (slice(0, 1), slice(1, 8))


def check_method(
    *names: str,
    config_dir: str | Path | None = None,
    overrides: Sequence[str] = (),
    deterministic: bool = True,
) -> None:
    """Fit each named method for a few steps, and raise `AssertionError` if it breaks the contract.

    Probabilities must be normalised and scores finite, predicting must not change the model, and
    the saved model must predict the same in a new process. Unless `deterministic` is false, the
    batch size must not matter either.
    """
    composer = Composer(str(config_dir) if config_dir else None)
    with session(code_folders(config_dir)), tempfile.TemporaryDirectory() as scratch:
        runs, cache = [], MemoryCache()
        for index, name in enumerate(names):
            words = [f"method={name}", "trainer=smoke"]
            config = composer.single([*words, *overrides])
            tasks = build(Method, config["method"], "method").supported_tasks
            if "classification" not in tasks and not has_target(config):
                config = composer.single([*words, "dataset=sine", *overrides])
            folder = RunFolder(Path(scratch, f"run{index}"))
            runs.append((name, folder, *_fit_and_check(name, config, folder, cache, deterministic)))
        with ProcessPoolExecutor(max_workers=1) as new_process:
            new_process.submit(_check_reloaded, runs).result()


def _fit_and_check(
    name: str, config: dict, folder: RunFolder, cache: Cache, deterministic: bool
) -> tuple[np.ndarray, Outputs]:
    """Returns the inputs that it evaluated, and what the run stored for them."""
    experiment = replace(job_of(Request(config)).experiment, figure_grid=10)
    folder.path.mkdir()
    folder.write(replace(evaluate(experiment, cache, Hardware("cpu")), config=config))
    inputs, stored = (
        experiment.data().splits[experiment.evaluate].inputs,
        folder.predictions(experiment.evaluate),
    )
    outputs = stored.arrays() | {f"score_{name}": values for name, values in stored.scores.items()}
    outputs = {key: values for key, values in outputs.items() if key not in _NOT_PREDICTED}

    # The runner has already refused anything that is not finite.
    shape = (len(inputs), experiment.data().task.n_classes)
    if isinstance(stored, SplitOutputs):
        _require(stored.log_probs.shape == shape, f"{name} must give log_probs of shape {shape}")
        _require(np.allclose(stored.probs.sum(1), 1), f"{name}'s probabilities do not sum to 1")
    _require(
        all(s.shape == shape[:1] for s in stored.scores.values()),
        f"{name} must give one value per input for each score",
    )
    scores = set(stored.scores) - {UNFAMILIARITY}
    _require(
        set(experiment.composed.score_names(experiment.data().task.kind) or scores)
        - {UNFAMILIARITY}
        == scores,
        f"{name}'s ood_score must list exactly {sorted(scores)}",
    )

    model = _restored(folder)
    before = snapshot(model)
    problem = f"{name} predicts differently after saving and loading"
    _require_close(model.predict(inputs), outputs, problem)
    unchanged = all(torch.equal(before[key], value) for key, value in snapshot(model).items())
    _require(unchanged, f"{name} changes its state when it predicts")
    for rows in _SMALL_BATCHES if deterministic else ():
        wanted = {key: values[rows] for key, values in outputs.items()}
        _require_close(model.predict(inputs[rows]), wanted, f"{name} depends on the batch")
    return inputs, outputs


def _check_reloaded(runs: list[tuple[str, RunFolder, np.ndarray, Outputs]]) -> None:
    for name, folder, inputs, outputs in runs:
        again = _restored(folder).predict(inputs)
        _require_close(again, outputs, f"{name} predicts differently in a new process")


def _restored(folder: RunFolder) -> SavedModel:
    return load(folder.path, trust_code=True).module


def _require_close(prediction: Prediction | Forecast, wanted: Outputs, problem: str) -> None:
    actual = prediction.arrays()
    for key, values in wanted.items():
        is_close = np.allclose(actual[key].numpy(), values, _TOLERANCE, _TOLERANCE)
        _require(is_close, f"{problem}: see {key.removeprefix('score_')}")


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)
