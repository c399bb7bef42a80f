import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import uqbench
from tests.data.samples import image_classes
from tests.support import QUICK, codes, only_run, runs
from uqbench.backbones import Custom, Pretrained
from uqbench.core.data import Task
from uqbench.system.revisions import code_versions

TWO_CLASSES = Task((4,), ("a", "b"), (5, 5), "vector")
INPUTS = torch.linspace(-2, 2, 160).view(40, 4).sin()
NETWORKS = """
from torch import nn

class OneLogit(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(6, 1)  # defined first, called last
        self.body = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh())

    def forward(self, x):
        return self.out(self.body(x)).squeeze()

def bare():
    return nn.Linear(4, 2, bias=False)

def mlp(inputs=4, outputs=2, after="Identity"):
    return nn.Sequential(nn.Linear(inputs, 6), nn.Linear(6, outputs), getattr(nn, after)())
"""


@pytest.fixture
def nets(tmp_path, monkeypatch):
    (tmp_path / "own_nets.py").write_text(NETWORKS)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("own_nets")
    sys.modules.pop("own_nets", None)


def custom(name, weights=None, **args):
    network, weights = f"own_nets.{name}", weights and str(weights)
    return Custom(name="custom", network=network, args=args, weights=weights, finetune=False)


@pytest.mark.parametrize("name", ["OneLogit", "bare", "mlp"])
def test_a_trained_network_keeps_its_probabilities(nets, tmp_path, name):
    original = getattr(nets, name)().eval()
    checkpoint = {"state_dict": nn.ModuleDict({"module": original}).state_dict(), "epoch": 3}
    torch.save(checkpoint, tmp_path / "w.pt")
    backbone = custom(name, tmp_path / "w.pt")
    backbone.initialise(network := backbone.build(TWO_CLASSES))
    logits = original(INPUTS)
    expected = logits.sigmoid() if logits.ndim == 1 else logits.softmax(1)[:, 1]
    torch.testing.assert_close(network.eval()(INPUTS).softmax(1)[:, 1], expected)
    assert network(INPUTS[:1]).shape == (1, 2)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("mlp", {"after": "Sigmoid"}, "must return the output of a last nn.Linear"),
        ("mlp", {"after": "ReLU"}, "must return the output of a last nn.Linear"),
        ("mlp", {"outputs": 3}, "has 3 outputs, but the data has 2 classes"),
        ("mlp", {"inputs": 5}, "fails on a batch of inputs of shape (4,)"),
        ("mlp", {"depth": 5}, "cannot be built"),
        ("absent", {}, "cannot be imported"),
    ],
)
def test_an_unfit_network_is_refused(nets, name, args, message):
    with pytest.raises(uqbench.UserError, match=re.escape(message)):
        custom(name, **args).build(TWO_CLASSES)


def test_unfit_weights_are_refused(nets, tmp_path):
    backbone = custom("mlp", file := tmp_path / "w.pt")
    for content, message in [(nets.mlp(), "not a state dict"), ({"w": INPUTS}, "does not fit")]:
        torch.save(content, file)
        with pytest.raises(uqbench.UserError, match=message):
            backbone.initialise(backbone.build(TWO_CLASSES))


def test_the_fingerprint_covers_weights_and_code(nets, tmp_path):
    backbone, seen = custom("mlp", tmp_path / "w.pt"), set()
    for file, text in [("w.pt", "1"), ("w.pt", "2"), ("own_nets.py", f"{NETWORKS}\nx = 1")]:
        (tmp_path / file).write_text(text)
        sys.modules.pop("own_nets", None)
        seen.add((backbone.fingerprint(), str(code_versions(*backbone.outside_code()))))
    assert len(seen) == 3


def test_a_trained_network_is_not_trained_and_loads_only_with_trust(cli, nets):
    torch.save((original := nets.mlp()).state_dict(), "w.pt")
    np.savez("a.npz", x=INPUTS.numpy(), y=np.arange(40) % 2)
    data = ("dataset=arrays", "dataset.path=a.npz", "dataset.standardise=false", "dataset.cal=0")
    backbone = ("backbone=custom", "backbone.network=own_nets.mlp", "backbone.weights=w.pt")
    cli("method=ddu", *data, *backbone, *QUICK)
    assert only_run().record().networks_trained == 0

    Path("w.pt").unlink()
    del sys.modules["own_nets"]
    refusal = cli("predict", only_run().path, "a.npz", "--out", "p.csv", status=1).message
    assert "own_nets.mlp" in refusal
    assert "--trust-code" in refusal
    assert "own_nets" not in sys.modules
    result = uqbench.load(only_run().path, trust_code=True).predict(INPUTS)
    np.testing.assert_allclose(result.probs, original(INPUTS).softmax(1).detach(), atol=1e-6)
    assert result.conformal_sets is None


def pretrained(**options):
    usual = {"frozen": True, "size": 32, "standardised": False, "weights": None}
    return Pretrained(**{"name": "resnet18.a1_in1k", **usual, **options})


@torch.no_grad()
def test_pretrained_features_are_those_of_timm(resnet_weights):
    task = Task((3, 32, 32), ("a", "b"), (5, 5), "image")
    grey = torch.linspace(0, 1, 10 * 32 * 32).view(10, 1, 32, 32)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = resnet_weights(normalised := (grey - mean) / std)

    stem = pretrained().stem(task, pretrained().stem_weights(task)).eval()
    torch.testing.assert_close(stem(grey), expected, atol=1e-4, rtol=1e-4)
    with pytest.raises(uqbench.UserError, match=r"backbone\.standardised=true"):
        stem(normalised)
    tuned = pretrained(frozen=False, standardised=True)
    tuned.initialise(network := tuned.build(task))
    torch.testing.assert_close(network.eval().encoder(normalised), expected, atol=1e-4, rtol=1e-4)


def test_a_fine_tuned_model_gets_each_batch_whole():
    pytest.importorskip("timm")
    encoder, _ = pretrained(frozen=False).encoder(Task((3, 8, 8), (), (), "image"))
    sizes = []
    encoder.model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    encoder.eval()(torch.zeros(9, 3, 8, 8))
    assert sizes == [9]  # else dropout's masks would depend on an input's place


def test_the_name_of_a_pretrained_model_counts():
    pytest.importorskip("timm")
    assert pretrained(name="resnet50").identity() != pretrained().identity()
    with pytest.raises(uqbench.UserError, match=r"Try resnet18\.a1_in1k"):
        pretrained(name="hf-hub:timm/resnet18.a1_in1k").stem_weights(
            Task((3, 8, 8), (), (), "image")
        )


def test_frozen_features_are_computed_once_and_a_run_needs_no_weights(cli, resnet_weights):
    image_classes(Path("photos"))
    torch.save(resnet_weights.state_dict(), "w.pth")
    data = ("dataset=image_folder", "dataset.path=photos", "data_dir=data")
    backbone = ("backbone=pretrained", "backbone.size=16", "backbone.weights=w.pth")
    out = cli("-m", "method=ddu,softmax", "workers=1", *data, *backbone, *QUICK).out
    assert out.count("Computing the frozen features of train") == 1
    (ddu,) = (run for run in runs() if run.record().method == "ddu")
    assert "encoder_not_trained" in codes(ddu)

    Path("w.pth").unlink()
    shutil.rmtree("outputs/cache")
    result = uqbench.load(ddu.path).predict("photos")
    stored = ddu.predictions("test")
    np.testing.assert_allclose(result.log_probs[stored.ids], stored.log_probs, atol=1e-4)


def test_a_network_that_was_trained_on_raw_inputs_never_gets_standardised_ones(cli, nets):
    torch.manual_seed(0)
    inputs, network = 3 + torch.randn(600, *INPUTS.shape[1:]), nets.mlp()
    with torch.no_grad():  # it decides by the first input, at that input's raw mean
        for layer in network.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.weight.zero_()[0, 0], last = 1, layer
                layer.bias.zero_()
        last.bias[1] = network.eval()(torch.full_like(inputs[:1], 3))[0, 0]
        np.savez("a.npz", x=inputs.numpy(), y=network(inputs).argmax(1).numpy())
    torch.save(network.state_dict(), "w.pt")
    words = ("method=softmax", "dataset=arrays", "dataset.path=a.npz", "backbone=custom", *QUICK)
    words += ("backbone.network=own_nets.mlp", "backbone.weights=w.pt")
    assert "1.00 with dataset.standardise=false" in cli(*words, status=1).message
    cli(*words, "dataset.standardise=false")
    assert only_run().record().metrics["accuracy"] == 1
