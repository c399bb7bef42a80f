"""uqbench's side of the comparisons that time one step. Prints a JSON report, as the peers do."""

import atexit
import json
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch

from uqbench.api.jobs import job_from
from uqbench.core.method import Blueprint
from uqbench.core.stage import Stage
from uqbench.engine.context import FitLog, RunContext
from uqbench.engine.inference import InferenceModule
from uqbench.metrics.calibration import ece, nll_terms
from uqbench.pipeline.evaluate import prepare
from uqbench.pipeline.experiment import Experiment
from uqbench.system.memory import keep_freed_memory
from uqbench.system.sharing import sharing

_ALL_OF_MNIST = ("dataset=mnist", "dataset.val=0", "dataset.cal=0")
_PROCESS = ExitStack()  # the settings of a run hold until the process ends
atexit.register(_PROCESS.close)


def context(*overrides: str) -> tuple[Experiment, RunContext]:
    keep_freed_memory()
    job = job_from(["device=cpu", *overrides])
    experiment = job.experiment
    _PROCESS.enter_context(sharing())
    prepared = _PROCESS.enter_context(prepare(experiment, job.cache, job.hardware))
    return experiment, RunContext(prepared, experiment.trainer, experiment.seed, FitLog())


def train() -> dict[str, float]:
    """Caches the plain network, but not its features, and saves it for the peer."""
    _, ctx = context("method=softmax", *_ALL_OF_MNIST)
    network = ctx.train(Stage()).network()
    torch.save(torch.nn.Sequential(*network.encoder, network.head).state_dict(), "weights.pt")
    return {}


def laplace(structure: str) -> dict[str, float]:
    like_the_peer = ("method.prior_precision=marglik", "method.centred=false")
    experiment, ctx = context(
        "method=laplace", f"method.structure={structure}", *like_the_peer, *_ALL_OF_MNIST
    )
    data = experiment.data()
    for features in Path("outputs/cache/features").glob("*"):
        features.unlink()
    ctx.train(Stage())  # fingerprints the data, which the peer's timing has no part like
    started = time.perf_counter()
    model = InferenceModule(
        None, experiment.method.fit(ctx), data.task, data.preprocessing, ctx.prepared.device
    )
    log_probs = model.predict(data.splits["test"].inputs).log_probs.numpy()
    seconds = time.perf_counter() - started
    np.save("ours.npy", np.exp(log_probs))
    labels = data.splits["test"].labels
    correct = log_probs.argmax(1) == labels
    return {
        "total_seconds": seconds,
        "tuned_prior_precision": ctx.log.fitted["prior_precision"],
        "accuracy": correct.mean(),
        "nll": nll_terms(log_probs, labels).mean(),
        "ece": ece(np.exp(log_probs.max(1)), correct, 15),
    }


def hetnet() -> dict[str, float]:
    experiment, ctx = context("experiment=tutorial_hetnet")
    predictor = experiment.method.rebuild(Blueprint(ctx.task, experiment.backbone, 0))
    model = InferenceModule(
        None, predictor, ctx.task, experiment.data().preprocessing, ctx.prepared.device
    )
    axis = torch.linspace(-3, 3, 200)
    started = time.perf_counter()
    model.predict(torch.cartesian_prod(axis, axis).numpy())
    return {"predict_seconds": time.perf_counter() - started}


if __name__ == "__main__":
    step = {"train": train, "laplace": laplace, "hetnet": hetnet}[sys.argv[1]]
    print(json.dumps(step(*sys.argv[2:])))
