import os
from pathlib import Path

import pytest
import torch

from tests.support import QUICK, runs, same_predictions
from uqbench.api.jobs import job_from, job_of
from uqbench.config.plan import make_plan
from uqbench.engine.loop import Loop
from uqbench.pipeline import resources


def job(*overrides):
    return job_from(overrides)


@pytest.fixture
def shares(monkeypatch):
    """Workers and threads on a machine of eight cores, or None for one process."""
    monkeypatch.setattr(resources, "cores", lambda: 8)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)

    def of(*overrides, gigabytes=100, gpus=0):
        monkeypatch.setattr(resources, "usable_bytes", lambda: gigabytes * 1e9)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        plan = make_plan(overrides, sweeps=True)
        found = resources.resources_for(list(map(job_of, plan.requests)), plan.launcher)
        return found[:2] if found.workers > 1 else None

    return of


def test_workers_follow_the_cores_the_gpus_and_the_memory(shares, monkeypatch):
    many = "seed=range(10)"
    assert shares(many) == (8, 1)
    assert shares("seed=0,1") == (2, 4)
    assert shares("seed=0") is None
    assert shares(many, "threads=4") == (2, 4)
    assert shares(many, gpus=4) == (4, 2)
    assert shares(many, gpus=1) is None
    assert shares(many, "device=cpu", gpus=1) == (8, 1)
    assert shares(many, "device=cuda:1", gpus=4) is None
    assert shares(many, gigabytes=4.2) == (4, 2)
    assert shares(many, gigabytes=1) is None
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)  # as OMP_NUM_THREADS sets it
    assert shares(many) == (3, 1)


def test_a_named_count_or_launcher_stands(shares):
    many = "seed=range(10)"
    assert shares(many, "workers=1") is None
    assert shares(many, "workers=3", gpus=1) == (3, 2)
    assert shares(many, "hydra/launcher=basic") is None
    assert shares(many, "hydra/launcher=joblib", "hydra.launcher.n_jobs=5") == (5, 1)


def test_long_jobs_start_first_and_each_data_set_keeps_its_turn():
    jobs = [
        job(f"dataset={data}", f"method={method}")
        for method in ("knn", "softmax", "ensemble")
        for data in ("two_moons", "digits", "noisy_moons")
    ]
    assert resources.starting_order(jobs) == [6, 3, 0, 7, 4, 1, 8, 5, 2]


def test_a_job_that_is_much_of_the_sweep_does_not_wait_for_its_data_set():
    short = [job("dataset=digits", "trainer.epochs=2", f"seed={seed}") for seed in range(3)]
    later = [job("dataset=two_moons", f"trainer.epochs={epochs}") for epochs in (3, 20)]
    assert resources.starting_order(short + later) == [4, 0, 1, 2, 3]


def test_deep_networks_and_long_training_start_first():
    lengths = ("trainer.epochs=2", "trainer.epochs=4", "backbone.depth=12", "trainer.epochs=6")
    jobs = [job("method=softmax", "trainer.epochs=3", own) for own in lengths]
    assert resources.starting_order(jobs) == [2, 3, 1, 0]


@pytest.mark.skipif(resources.cores() < 2, reason="it needs two cores")
def test_a_plain_sweep_runs_in_parallel_with_the_numbers_of_one_thread(cli, process):
    sweep = ("-m", "method=knn,softmax,ddu", *QUICK, "wandb.mode=disabled")
    result = process(*sweep, "output_dir=parallel", OMP_NUM_THREADS="2")
    assert "Running 2 jobs at a time" in result.out
    cli(*sweep, "workers=1", "threads=1")
    assert [run.record().threads for run in runs("parallel")] == [1, 1, 1]
    assert all(same_predictions(*pair) for pair in zip(runs(), runs("parallel"), strict=True))
    assert "workers=0" in cli(*sweep, "workers=0", status=1).message


def networks(output_dir):
    return {file.name for file in Path(output_dir, "cache/networks").glob("*.bin")}


@pytest.mark.skipif(resources.cores() < 2, reason="it needs two cores")
@pytest.mark.parametrize("work", [("method=ensemble",), ("method=softmax", "tune.trials=3")])
def test_workers_train_members_and_first_trials_ahead_and_nothing_else(cli, monkeypatch, work):
    cli(*work, *QUICK, "threads=1", "workers=1")
    trained_here, run = [], Loop.run
    here = os.getpid()

    def counted(self, *arguments):
        trained_here.append(os.getpid() == here)
        return run(self, *arguments)

    monkeypatch.setattr(Loop, "run", counted)
    cli(*work, *QUICK, "threads=1", "workers=2", "output_dir=parallel")
    assert networks("parallel") == networks("outputs")
    assert sum(trained_here) == ("method=softmax" in work)  # the run with the chosen values
    assert same_predictions(runs()[0], runs("parallel")[0])


def test_only_a_job_that_outlasts_the_others_is_split():
    ensemble, plain = job("method=ensemble"), job("method=ddu")
    two = resources.Resources(slots=2)
    assert list(two.stragglers([ensemble, plain, plain])) == [ensemble]
    assert not list(two.stragglers([ensemble, *[plain] * 6]))
    assert [len(list(two.stragglers([ensemble] * count))) for count in (1, 2, 3, 4)] == [1, 0, 1, 0]
