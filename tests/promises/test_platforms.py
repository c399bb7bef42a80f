"""What differs on Windows, macOS and GPUs. Only the fork is real here, and the rest is mocked."""

import io
import os
import subprocess
import sys
from types import SimpleNamespace

import lightgbm
import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import uqbench
from tests.data.samples import answers, saved
from tests.engine.simulated_gpu import simulated
from tests.support import experiment
from uqbench.engine import devices
from uqbench.engine.fit import fit
from uqbench.pipeline import processes, resources
from uqbench.pipeline.evaluate import prepare

TABLE = ("dataset=table", "dataset.path=t.csv", "dataset.label=y", "figures=false")

SWEEP_AFTER_OPENMP = """
import gc
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier as Boosting

x = np.random.default_rng(0).normal(size=(200, 3))
Boosting(max_iter=3).fit(x, x[:, 0] > 0)

import uqbench

np.savez("a.npz", x=x, y=x[:, 0] > 0)
options = "dataset=arrays dataset.path=a.npz seed=0,1 workers=2 threads=2 figures=false"
results = uqbench.run(*options.split(), "wandb.mode=disabled", methods=[Boosting(max_iter=3)])
print(len(results.runs), "runs")
gc.freeze()  # or Python would take a second to exit
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_sweep_ends_after_another_library_has_used_its_own_openmp(tmp_path):
    command = [sys.executable, "-c", SWEEP_AFTER_OPENMP]
    environment = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}  # idle threads do not spin
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | environment, capture_output=True, timeout=120
    )
    assert done.stdout.endswith(b"2 runs\n"), done.stderr


@pytest.mark.parametrize(
    "library", [SimpleNamespace(), SimpleNamespace(omp_pause_resource_all=lambda _: -1)]
)
def test_workers_are_not_forked_beside_an_openmp_that_cannot_be_stopped(monkeypatch, library):
    runtimes = SimpleNamespace(lib_controllers=[SimpleNamespace(prefix="libgomp", dynlib=library)])
    monkeypatch.setattr(processes.ThreadpoolController, "select", lambda *_, **__: runtimes)
    monkeypatch.setattr(processes.threading, "active_count", lambda: 1)
    assert processes._context().get_start_method() == "loky"


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "cp932"])
def test_letters_that_the_terminal_lacks_are_escaped(cli, tmp_path, monkeypatch, encoding):
    table = answers(100).rename(columns={"a": "długość"}).replace({"yes": "żółć"})
    saved(tmp_path / "t.csv", table)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), encoding))
        uqbench.run("method=logistic", "seed=2", *TABLE)
        cli("-m", "method=logistic", "seed=0,1", "workers=1", "dataset.name='pomiarów'", *TABLE)
        run = next((tmp_path / "outputs").rglob("seed0"))
        cli("predict", run, "t.csv", "--out", "ż.csv")
        cli("drift", run, saved(tmp_path / "u.csv", table.assign(długość=9)), status=1)
        cli("dataset.name='ż'", "--cfg", "job")
        pipe.flush()
    assert r"d\u0142ugo\u015b\u0107" in pipe.buffer.getvalue().decode(encoding)
    assert "żółć" in (tmp_path / "ż.csv").read_text("utf-8")


@pytest.mark.parametrize(("platform", "threads"), [("darwin", 1), ("linux", 2)])
def test_lightgbm_takes_one_thread_on_macos(fitted, monkeypatch, platform, threads):
    asked = set()
    start, predict = lightgbm.Booster.__init__, lightgbm.Booster.predict

    def started(self, settings, *rest):
        asked.add(settings["num_threads"])
        start(self, settings, *rest)

    def predicted(self, *arguments, **options):
        asked.add(options["num_threads"])
        return predict(self, *arguments, **options)

    monkeypatch.setattr("uqbench.methods.boosting.sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(lightgbm.Booster, "__init__", started)
    monkeypatch.setattr(lightgbm.Booster, "predict", predicted)
    fitted(answers(100), "boosting", "method.rounds=2", "threads=2")
    assert asked == {threads}


@pytest.mark.parametrize(("gpus", "has_mps"), [(1, False), (2, False), (0, True)])
def test_choose_gives_each_core_a_member_beside_a_gpu(cli, tmp_path, monkeypatch, gpus, has_mps):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(resources, "cores", lambda: 8)
    monkeypatch.setattr(resources, "usable_bytes", lambda: 1e11)

    def stop(granted, _):
        raise uqbench.UserError(f"{granted.workers} workers")

    monkeypatch.setattr("uqbench.api.jobs.Executor", stop)
    saved(tmp_path / "t.csv", answers(100))
    assert "8 workers" in cli("choose", *TABLE, status=1).message
    assert "4 workers" in cli("-m", "method=forest", "seed=range(4)", *TABLE, status=1).message
    networks = cli("choose", "method=softmax,ddu,knn", *TABLE, status=1).message
    assert f"{max(gpus, 1)} workers" in networks


class BatchNormInputs(TorchFunctionMode):
    """Records whether each input of BatchNorm that lies on the device is contiguous."""

    def __init__(self):
        super().__init__()
        self.are_contiguous = set()

    def __torch_function__(self, function, _, arguments=(), options=None):
        if function is torch.nn.functional.batch_norm and not arguments[0].is_cpu:
            self.are_contiguous.add(arguments[0].is_contiguous())
        return function(*arguments, **options or {})


@pytest.mark.parametrize(
    ("kind", "network"),
    [
        ("cuda", "backbone=cnn"),
        ("mps", "backbone=cnn method=ddu"),
        ("mps", "backbone=resnet18 backbone.channels=8"),
        ("mps", "backbone=pretrained backbone.name=resnet18.a1_in1k backbone.size=40"),
    ],
)
def test_batchnorm_meets_channels_last_on_cuda_but_not_on_mps(monkeypatch, kind, network):
    if "pretrained" in network:
        timm = pytest.importorskip("timm")
        create = timm.create_model

        def untrained(name, **options):
            return create(name, **options | {"pretrained": False})

        monkeypatch.setattr(timm, "create_model", untrained)
    pixels = np.random.default_rng(0).integers(256, size=(24, 12, 12, 3), dtype=np.uint8)
    options = ("method=softmax", "trainer.epochs=1", *network.split())
    asked = experiment(*options, data=pixels, label=np.arange(24) % 2)
    with simulated(kind), BatchNormInputs() as seen, prepare(asked) as prepared:
        fitted = fit(asked.method, prepared, asked.trainer, seed=0)
        fitted.predict([("test", prepared.data.splits["test"])])
    assert fitted.model.device.type == kind
    assert seen.are_contiguous == {kind == "mps"}


def test_attention_takes_the_repeatable_kernel_on_cuda_for_the_run_alone(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    cuda = torch.backends.cuda
    fused = (cuda.flash_sdp_enabled, cuda.mem_efficient_sdp_enabled, cuda.cudnn_sdp_enabled)
    with simulated("cuda") as gpu, devices.set_up(gpu.device, None):
        assert cuda.math_sdp_enabled()
        assert not any(is_enabled() for is_enabled in fused)
    assert cuda.mem_efficient_sdp_enabled()
