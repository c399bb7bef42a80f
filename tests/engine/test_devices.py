"""The paths for CUDA and MPS, on a simulated device. `make gpu-check` is for a real one."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import uqbench
from tests.engine.forks import run_in_a_fork
from tests.engine.simulated_gpu import simulated
from tests.support import ON_VECTORS, experiment, fewer, only_run, options, task
from uqbench.engine import devices, loop
from uqbench.engine import fit as fitting
from uqbench.engine.batches import prediction_batch_size
from uqbench.engine.cache import FolderCache
from uqbench.engine.inference import InferenceModule, read_checkpoint
from uqbench.methods.softmax import Softmax
from uqbench.pipeline.evaluate import prepare

TINY = ("trainer.epochs=2", "trainer.checkpoint_seconds=0", "figures=false", "figure_grid=10")


@pytest.fixture
def data(cli):
    """Images for CUDA and vectors for MPS, so that each method meets both."""

    def write(shape):
        x = np.random.default_rng(0).normal(size=(48, *shape)).astype(np.float32)
        np.savez("a.npz", x=x, y=np.arange(48) % 3)
        backbone = ("backbone=cnn", "backbone.channels=4") if len(shape) > 1 else ()
        words = ("dataset=arrays", "dataset.path=a.npz", *backbone, "backbone.width=8", *TINY)
        return x[:9], words

    return write


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("method", options("method"))
def test_every_method_fits_resumes_saves_and_loads(data, monkeypatch, capsys, kind, method):
    inputs, words = data((3,) if kind == "mps" or method in ON_VECTORS else (1, 8, 8))
    words = (f"method={method}", *words)
    asked = experiment(*words, *fewer(*words))
    save = loop.Loop._save

    def save_and_stop(*arguments):
        save(*arguments)
        monkeypatch.setattr(loop.Loop, "_save", save)
        raise KeyboardInterrupt

    def loaded(device):
        model = InferenceModule.restore(
            read_checkpoint(Path("model.pt")), asked.method, asked.backbone, device
        )
        return model.predict(inputs).log_probs.exp().cpu().numpy()

    with simulated(kind) as gpu, prepare(asked, FolderCache(Path("outputs/cache"))) as prepared:
        if method not in ON_VECTORS:
            monkeypatch.setattr(loop.Loop, "_save", save_and_stop)
            with pytest.raises(KeyboardInterrupt):
                fitting.fit(asked.method, prepared, asked.trainer, 0)
        model = fitting.fit(asked.method, prepared, asked.trainer, 0).model
        model.save(Path("model.pt"))
        there = loaded(model.device)
    assert ("Resuming" in capsys.readouterr().out) == (method not in ON_VECTORS)
    assert model.device.type == kind
    assert gpu.kernels
    assert there.sum(1) == pytest.approx(1)
    assert there == pytest.approx(loaded(torch.device("cpu")), abs=1e-5)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize(
    "more",
    [
        "method=laplace method.weights=all",
        "method=laplace method.weights=subnetwork method.structure=full method.link=bridge",
        "method=laplace method.structure=full method.predictive=nn method.link=mc method.samples=2",
        "method=natpn method.encoder=joint method.flow=radial",
        "method=ddu method.temperature=true trainer.precision=bf16",
        "method=ensemble method.members=2 score=density calibrator=matrix",
        "method=logistic score=vim calibrator=temperature",
    ],
)
def test_other_options_run_there_too(data, kind, more):
    asked = experiment(*data((2,))[1], *more.split())
    with simulated(kind), prepare(asked) as prepared:
        fitted = fitting.fit(asked.composed, prepared, asked.trainer, seed=0)
        assert fitted.predict([("test", prepared.data.splits["test"])])["test"].is_finite.all()
    assert fitted.model.device.type == kind


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_whole_command_runs_there_and_its_model_loads_anywhere(cli, data, kind):
    inputs, words = data((2,) if kind == "mps" else (1, 8, 8))
    with simulated(kind):
        cli(*words, "method=ddu", "method.temperature=true", "shift=true", "examples=true")
        there = uqbench.load(only_run().path, device=kind).predict(inputs)
    assert only_run().record().device.startswith(kind)
    here = uqbench.load(only_run().path).predict(inputs)
    assert there.probs == pytest.approx(here.probs, abs=1e-5)


@dataclass(frozen=True, kw_only=True)
class Misplaced(Softmax):
    fault: str

    def fit(self, ctx):
        features, _ = ctx.train(uqbench.Stage()).features("train")
        {
            "operand": lambda: features + torch.ones(features.shape[1]),
            "numpy": lambda: features.numpy(),
            "float64": lambda: features.double(),
        }[self.fault]()
        return super().fit(ctx)


@pytest.mark.parametrize(
    ("kind", "fault", "words"),
    [("cuda", "operand", "not on cuda"), ("cuda", "numpy", "NumPy"), ("mps", "float64", "float64")],
)
def test_a_misplaced_tensor_is_caught(data, kind, fault, words):
    asked = experiment("method=softmax", *data((3,))[1])
    method = Misplaced(name="misplaced", ood_score="entropy", fault=fault)

    def fit():
        with prepare(asked) as prepared:
            return fitting.fit(method, prepared, asked.trainer, seed=0)

    assert fit().model.device.type == "cpu"
    with simulated(kind), pytest.raises((RuntimeError, TypeError), match=words):
        fit()


def test_a_gpu_that_is_listed_but_unusable_costs_a_warning(cli, data, monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("this GPU is usable")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(devices, "_unusable", set())
    words = data((3,))[1]
    assert cli("-m", *words, "seed=0,1").err.count("torch cannot use it") == 1
    assert "set device=cpu" in cli(*words, "seed=2", "device=cuda", status=1).message


def test_cuda_gets_repeatable_kernels_and_full_float32_for_the_run_alone(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

    def settings():
        return torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.allow_tf32

    with simulated("cuda") as gpu, devices.set_up(gpu.device, None):
        assert settings() == (True, False)
    assert settings() == (False, True)


def reduce_all_matmuls():
    torch.set_float32_matmul_precision("high")


def reduce_all_backends():
    torch.backends.fp32_precision = "tf32"


def reduce_cuda_matmuls_alone():
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    torch.backends.cudnn.conv.fp32_precision = "ieee"


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize(
    "reduce_precision", [reduce_all_matmuls, reduce_all_backends, reduce_cuda_matmuls_alone]
)
def test_a_callers_reduced_precision_is_suspended(reduce_precision):
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    switches = cuda.matmul, cudnn.conv, cudnn.rnn, torch.backends.mkldnn.matmul

    def check():
        reduce_precision()
        before = [switch.fp32_precision for switch in switches]
        assert "tf32" in before
        with simulated("cuda") as gpu, devices.full_precision(gpu.device):
            assert {switch.fp32_precision for switch in switches} == {"ieee"}
            assert not cuda.matmul.allow_tf32
            assert not cudnn.allow_tf32
        assert [switch.fp32_precision for switch in switches] == before

    run_in_a_fork(check)  # torch cannot be brought back to its first settings


def test_fine_tuning_does_not_wait_for_the_gpu_and_large_images_come_in_large_batches():
    pytest.importorskip("timm")
    words = ("backbone=pretrained", "backbone.name=resnet18", "backbone.frozen=false")
    encoder, _ = experiment(*words, "backbone.size=32").backbone.encoder(task((3, 32, 32)))
    with simulated("cuda") as gpu, torch.no_grad():
        encoder.to(gpu.device).train()
        for _ in range(3):
            encoder(torch.rand(2, 3, 32, 32, device=gpu.device))
    assert gpu.waits == 1
    assert prediction_batch_size((3, 224, 224), gpu.device) == 128


SPY = """
import atexit, gc, os
from pathlib import Path
from uqbench.engine import devices
from uqbench.methods.softmax import Softmax

choose_device = devices.choose_device

def spy(name, number):
    Path(f"seen-{number}").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
    return choose_device("cpu")

if "SUBMITIT_FOLDER" in os.environ:  # only in a worker
    devices.choose_device = spy
    atexit.register(gc.freeze)  # which spares it a second

class Spy(Softmax):
    pass
"""


def test_local_submitit_workers_see_all_gpus_and_get_their_own_numbers(cli, tmp_path, monkeypatch):
    pytest.importorskip("submitit")
    (tmp_path / "mine/method").mkdir(parents=True)
    (tmp_path / "mine/spy.py").write_text(SPY)
    (tmp_path / "mine/method/spy.yaml").write_text(
        "{_target_: spy.Spy, name: spy, ood_score: entropy}"
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    options = ("method=spy", "seed=0,1", "trainer=smoke", "figures=false", "device=cpu")
    cli("-m", "--config-dir", "mine", *options, "hydra/launcher=submitit_local")
    assert [(tmp_path / f"seen-{number}").read_text() for number in (0, 1)] == ["4,5", "4,5"]
