import sys

import numpy as np
import psutil
import pytest

from tests.engine.forks import run_in_a_fork
from tests.support import QUICK, runs
from uqbench.system import memory


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        ("backbone.width=1000000", "65536"),
        ("backbone.width=60000 backbone.depth=500", "GB can be used"),
        ("method.samples=1000000000 method=laplace", "1000000"),
        ("method.members=100000 method=ensemble", "1024"),
        ("metrics.bins=10000000000", "1000000"),
        ("figure_grid=100000", "2000"),
        ("dataset.train=1000000000000 dataset=two_moons", "GB can be used"),
        ("seed=range(1000000) -m", "50,000"),
    ],
)
def test_too_much_is_refused_at_once_with_the_option_and_its_limit(cli, words, limit):
    message = cli(*words.split(), status=1).message
    assert words.partition("=")[0] in message
    assert limit in message
    assert not runs()


@pytest.mark.parametrize(
    ("cgroups", "file"),
    [
        ("0::/", "memory.max"),
        ("0::/slurm/job_1/step_0", "slurm/job_1/memory.max"),
        ("3:cpu:/x\n2:memory:/docker/a", "memory/docker/a/memory.limit_in_bytes"),
        ("2:memory:/hidden/by/the/container", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_limit_on_any_enclosing_cgroup_counts(tmp_path, monkeypatch, cgroups, file):
    for name, text in {
        "cgroups": cgroups,
        "slurm/job_1/step_0/memory.max": "max",
        file: "4000\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_PROCESS_CGROUPS", tmp_path / "cgroups")
    monkeypatch.setattr(memory, "_machine_limit", memory._machine_limit.__wrapped__)  # uncached
    assert memory.usable_bytes() == 3000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_ulimit_gives_the_one_line_refusal(cli):
    import resource

    def check():
        cli(*QUICK, "backbone.width=8")  # so that all libraries are loaded
        limit = psutil.Process().memory_info().vms + 1_024_000_000
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))  # as ulimit -v does
        (line,) = cli("backbone.width=8000", status=1).err.splitlines()
        assert "backbone.width=8000" in line
        assert "needs about 1.3 GB" in line

    run_in_a_fork(check)


def test_an_allocation_that_fails_anyway_is_explained(cli, monkeypatch):
    monkeypatch.setattr("uqbench.pipeline.evaluate.fit", lambda *_: np.empty(2**60, np.uint8))
    assert "The memory ran out" in cli(*QUICK, status=1).message


def test_predicting_many_classes_advances_a_bar_in_small_steps(evaluated, monkeypatch):
    x, y = np.random.default_rng(0).normal(size=(5000, 2)), np.arange(5000) % 1000
    model = evaluated("method=softmax", "backbone=identity", *QUICK, data=x, label=y).model
    steps = []
    monkeypatch.setattr("tqdm.tqdm.update", lambda _, count: steps.append(count))
    model.predict(x[:2000])
    assert sum(steps) == 2000
    assert max(steps) < 300
