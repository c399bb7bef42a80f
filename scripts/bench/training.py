"""An epoch on MNIST against a hand-written loop, and against the matrix-multiply peak."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from scripts.bench.measure import REPEATS
from scripts.bench.our_side import context
from uqbench.api.jobs import job_from
from uqbench.core.spectral_stage import SpectralStage
from uqbench.core.stage import Progress, Stage
from uqbench.engine.loop import Loop

_BATCH = 256


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def peak_flops() -> float:
    matrix = torch.randn(2048, 2048)
    return 2 * 2048**3 / min(timed(lambda: matrix @ matrix) for _ in range(10))


def our_epoch(backbone: str, stage: Stage) -> tuple[Callable[[], float], float]:
    """A function that times an epoch, and the epoch's operations in matrix products."""
    overrides = ["dataset=mnist", "dataset.val=0", "dataset.cal=0", "trainer.epochs=1"]
    experiment, ctx = context(*overrides, f"backbone={backbone}")
    prepared, blueprint = ctx.prepared, ctx.blueprint
    train, val = prepared.seen.values()
    batch = next(train.shuffled(_BATCH, steps=2))
    with FlopCounterMode(display=False) as counter:
        Stage().loss(blueprint.network(), batch, Progress(0, 1, False))[0].backward()

    def epoch() -> float:
        loop = Loop(blueprint.network(stage), stage, experiment.trainer, train, val, encoded=False)
        with tempfile.TemporaryDirectory() as folder:
            return timed(lambda: loop.run(Path(folder, "checkpoint"), lambda _: None))

    return epoch, counter.get_total_flops() * len(train) / _BATCH


def plain_epoch() -> Callable[[], float]:
    """Float tensors in memory, fused Adam, a one-cycle rate, and no bookkeeping at all."""
    job = job_from(["dataset=mnist", "dataset.val=0", "dataset.cal=0"])
    split = job.experiment.data().splits["train"]
    images, labels = torch.tensor(split.inputs).flatten(1) / 255, torch.tensor(split.labels)

    def epoch() -> float:
        layers = [
            nn.Linear(784, 256),
            nn.ReLU(),
            nn.Linear(256, 256),
            nn.ReLU(),
            nn.Linear(256, 10),
        ]
        network = nn.Sequential(*layers)
        optimiser = torch.optim.Adam(network.parameters(), fused=True)
        batches = torch.randperm(len(labels)).split(_BATCH)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=len(batches))
        started = time.perf_counter()
        for rows in batches:
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(images[rows]), labels[rows]).backward()
            optimiser.step()
            schedule.step()
        return time.perf_counter() - started

    return epoch


def main() -> None:
    (ours, _), plain = our_epoch("mlp", Stage()), plain_epoch()
    turns = [(ours(), plain()) for _ in range(3 * REPEATS)]
    our_seconds, plain_seconds = map(median, zip(*turns, strict=True))
    ratio = our_seconds / plain_seconds
    print(
        f"an epoch: uqbench {our_seconds:.2f} s, a plain loop {plain_seconds:.2f} s ({ratio:.2f})"
    )

    peak = peak_flops()
    print(f"matrix-multiply peak: {peak / 1e9:.0f} GFLOP/s")
    for backbone in ("mlp", "resffn", "cnn"):
        for name, stage in (("plain", Stage()), ("bounded", SpectralStage(coefficient=1))):
            epoch, flops = our_epoch(backbone, stage)
            seconds = median(epoch() for _ in range(REPEATS))
            print(f"{backbone}, {name}: {seconds:.2f} s, {flops / seconds / peak:.0%} of the peak")


if __name__ == "__main__":
    main()
