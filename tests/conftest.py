import gc
import os
import signal
import subprocess
import sys
from functools import cache
from itertools import count
from pathlib import Path

import pytest
import yaml
from hypothesis import settings

# Before NumPy and wandb are imported. Test workers run side by side, so each takes one thread.
os.environ |= {"OMP_NUM_THREADS": "1", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}

from tests.support import COMMAND, ROOT, Result

gc.set_threshold(200_000)  # at Python's 700, collecting takes a third of the time of imports
settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # so that no later collection walks all of torch


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """The real entry point, called in this process to save seconds of imports. Works in tmp_path.

    W&B is off unless the command sets wandb.mode.
    """
    from uqbench.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(gc, "set_threshold", lambda *_: None)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["uqbench", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        return Result(stopped.value.code, *capsys.readouterr()).expect(status)

    return run


@pytest.fixture
def process(tmp_path):
    """The installed command in a new process. Works in tmp_path."""

    def run(*arguments, status=0, **environment):
        done = subprocess.run(
            [COMMAND, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        return Result(done.returncode, done.stdout, done.stderr).expect(status)

    return run


@pytest.fixture
def real_data():
    """The folder that holds MNIST and Fashion-MNIST."""
    folder = Path(os.environ.get("UQBENCH_DATA", "missing"))
    if not all((folder / name / "raw").is_dir() for name in ("MNIST", "FashionMNIST")):
        pytest.skip("set UQBENCH_DATA to a folder that holds MNIST and FashionMNIST")
    return folder


@pytest.fixture
def float64():
    """Seeded torch in double precision, for comparisons with an oracle."""
    import torch

    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@cache
def _dataset_defaults(kind):
    node = yaml.safe_load((ROOT / "conf" / "dataset" / f"{kind}.yaml").read_text())
    return {name: value for name, value in node.items() if name != "defaults"}


@pytest.fixture
def read(tmp_path):
    """Loads a data set with its YAML file's defaults, without the seconds that a run takes."""
    from uqbench.config.build import build
    from uqbench.core.dataset import Dataset

    def load(kind, path=None, evaluate="test", **options):
        node = _dataset_defaults(kind) | options | ({"path": str(path)} if path else {})
        return build(Dataset, node, "dataset").load(tmp_path / "data", evaluate)

    return load


@pytest.fixture
def penguins():
    file = Path(os.environ.get("UQBENCH_DATA", "missing"), "penguins.csv").resolve()
    if not file.is_file():
        pytest.skip("set UQBENCH_DATA to a folder that holds penguins.csv")
    return file


@pytest.fixture(scope="session")
def resnet_weights():
    timm = pytest.importorskip("timm")
    try:
        return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    except Exception as error:
        pytest.skip(f"resnet18.a1_in1k cannot be downloaded: {error}")


@pytest.fixture
def no_figure_files(monkeypatch):
    """Spare a report the seconds that its PDF and PNG files take. Its page keeps its figures."""
    monkeypatch.setattr("uqbench.reporting.render.folder.save_plot", lambda *_: None)


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("uqbench.system.memory.usable_bytes", lambda: 5000)


@pytest.fixture
def fitted(cli, tmp_path):
    """Runs the command on a table, whose column y has classes or whose t is the target."""
    from tests.data.samples import saved
    from tests.support import only_run

    numbers = count()

    def run(table, method="logistic", *overrides, status=0):
        file, out = saved(tmp_path / "t.csv", table), f"out{next(numbers)}"
        answer = "dataset.target=t" if "t" in getattr(table, "columns", ()) else "dataset.label=y"
        data = ("dataset=table", f"dataset.path={file.name}", answer, f"output_dir={out}")
        said = cli(f"method={method}", *data, "figures=false", *overrides, status=status)
        return said.message if status else only_run(out)

    return run


@pytest.fixture(scope="session")
def evaluated():
    """Evaluate in memory what `uqbench.run` would run. All tests share its cache of networks."""
    from tests.support import experiment
    from uqbench.engine.cache import MemoryCache
    from uqbench.pipeline.evaluate import evaluate

    cache = MemoryCache()

    def run(*overrides, **data):
        return evaluate(experiment("examples=false", *overrides, **data), cache)

    return run


@pytest.fixture(scope="session")
def fit():
    """Fits in memory what the overrides say. All tests share its cache of networks."""
    from tests.support import Fit, experiment
    from uqbench.engine.cache import MemoryCache
    from uqbench.engine.fit import fit
    from uqbench.pipeline.evaluate import prepare

    cache = MemoryCache()

    def run(*overrides):
        asked = experiment(*overrides)
        with prepare(asked, cache) as data:
            fitted = fit(asked.composed, data, asked.trainer, asked.seed)
            outputs = fitted.predict(own for own in data.data.splits.items() if own[0] != "train")
        return Fit(asked, fitted.model, fitted.log, outputs)

    return run
