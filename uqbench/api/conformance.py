"""The checks that every method must pass, built in or plugged in."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from uqbench.config.build import build
from uqbench.config.composer import Composer
from uqbench.config.implied import has_target
from uqbench.config.user_code import code_folders
from uqbench.core.forecast import Forecast
from uqbench.core.method import Method
from uqbench.core.prediction import Prediction
from uqbench.engine.cache import snapshot
from uqbench.engine.saved_model import SavedModel
from uqbench.metrics.outputs import SplitOutputs
from uqbench.pipeline import runner
from uqbench.pipeline.job import Job
from uqbench.pipeline.session import session
from uqbench.results.folder import RunFolder
from uqbench.runtime.rules import UNFAMILIARITY
from uqbench.serve.loading import restore, stored_options

Outputs = dict[str, np.ndarray]
# Another batch size reorders float32 sums, and densities magnify the difference.
_TOLERANCE = 1e-3
_NOT_PREDICTED = ("soft_labels", "levels", "floor")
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
        expected = {}
        for index, name in enumerate(names):
            folder = RunFolder(Path(scratch, f"run{index}"))
            config = composer.single([f"method={name}", "trainer=smoke", *overrides])
            tasks = build(Method, config["method"], "method").supported_tasks
            if "classification" not in tasks and not has_target(config):
                config = composer.single(
                    [f"method={name}", "trainer=smoke", "dataset=sine", *overrides]
                )
            expected[folder] = name, _fit_and_check(name, config, folder, deterministic)
        paths = [str(folder.path) for folder in expected]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.run([sys.executable, "-m", __name__, *paths], env=environment, check=True)
        for folder, (name, outputs) in expected.items():
            with np.load(folder.path / "outputs.npz") as again:
                _require_close(
                    dict(again), outputs, f"{name} predicts differently in a new process"
                )


def _fit_and_check(name: str, config: dict, folder: RunFolder, deterministic: bool) -> Outputs:
    job = replace(
        build(Job, config), output_dir=str(folder.path.parent), device="cpu", figure_grid=10
    )
    folder.path.mkdir()
    folder.write_config(config)
    with job.prepared() as prepared:
        runner.run(job, prepared, folder, lambda _: None)
    inputs, stored = job.data().splits[job.evaluate].inputs, folder.predictions(job.evaluate)
    np.save(folder.path / "inputs.npy", inputs)
    outputs = stored.arrays() | {f"score_{name}": own for name, own in stored.scores.items()}
    outputs = {key: own for key, own in outputs.items() if key not in _NOT_PREDICTED}

    # The runner has already refused anything that is not finite.
    shape = (len(inputs), prepared.task.n_classes)
    if isinstance(stored, SplitOutputs):
        _require(stored.log_probs.shape == shape, f"{name} must give log_probs of shape {shape}")
        _require(np.allclose(stored.probs.sum(1), 1), f"{name}'s probabilities do not sum to 1")
    _require(
        all(s.shape == shape[:1] for s in stored.scores.values()),
        f"{name} must give one value per input for each score",
    )
    own = set(stored.scores) - {UNFAMILIARITY}
    _require(
        set(job.composed.score_names() or own) == own,
        f"{name}'s ood_score must list exactly {sorted(own)}",
    )

    model = _restored(folder)
    before = snapshot(model)
    _require_close(
        _outputs(model.predict(inputs)),
        outputs,
        f"{name} predicts differently after saving and loading",
    )
    unchanged = all(torch.equal(before[key], value) for key, value in snapshot(model).items())
    _require(unchanged, f"{name} changes its state when it predicts")
    for rows in _SMALL_BATCHES if deterministic else ():
        wanted = {key: values[rows] for key, values in outputs.items()}
        _require_close(
            _outputs(model.predict(inputs[rows])), wanted, f"{name} depends on the batch"
        )
    return outputs


def _restored(folder: RunFolder) -> SavedModel:
    return restore(folder, *stored_options(folder, trust_code=True), "cpu")


def _outputs(prediction: Prediction | Forecast) -> Outputs:
    return {name: values.numpy() for name, values in prediction.arrays().items()}


def _require_close(actual: Outputs, wanted: Outputs, problem: str) -> None:
    for key, values in wanted.items():
        _require(
            np.allclose(actual[key], values, _TOLERANCE, _TOLERANCE),
            f"{problem}: see {key.removeprefix('score_')}",
        )


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


def _predict_saved_inputs(path: Path) -> None:
    outputs: dict = _outputs(_restored(RunFolder(path)).predict(np.load(path / "inputs.npy")))
    np.savez(path / "outputs.npz", **outputs)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        _predict_saved_inputs(Path(argument))
