"""Trained networks as people write and save them."""

import os
import sys
from argparse import Namespace
from collections import defaultdict, deque
from datetime import date
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from sklearn.datasets import load_digits
from torch import nn

import uqbench
from tests.support import QUICK, experiment, notices, only_run, runs, task
from uqbench.backbones import Custom
from uqbench.core.stage import Batch, Progress
from uqbench.methods.duq import KernelStage

NETWORKS = """
from torch import nn

class Plain(nn.Module):
    def __init__(self, ending="logits"):
        super().__init__()
        self.conv, self.last, self.ending = nn.Conv2d(1, 4, 3), nn.Linear(144, 10), ending

    def forward(self, x):
        h = self.conv(x).relu()
        z = self.last(h := h.view(len(h), -1))
        return {
            "logits": z, "softmax": z.softmax(1), "log": z.log_softmax(1), "tuple": (h, z),
            "dict": {"features": h, "out": z}, "halved": z / 2,
        }[self.ending]

class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.last = nn.LSTM(8, 6, batch_first=True), nn.Linear(6, 10)

    def forward(self, x):
        return self.last(self.lstm(x[:, 0])[0][:, -1])
"""
DIGITS = load_digits()
IMAGES = np.round(DIGITS.images[:300] * 255 / 16).astype(np.uint8)
INPUTS, LABELS = torch.tensor(IMAGES[:, None] / 255).float(), torch.tensor(DIGITS.target[:300])
TEN_CLASSES = task((1, 8, 8), (5,) * 10)
OPTIONS = (
    *("dataset=arrays", "dataset.path=images.npz", "dataset.standardise=false", *QUICK),
    *("backbone=custom", "backbone.network=saved_nets.Plain"),
)


@pytest.fixture
def nets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("saved_nets.py").write_text(NETWORKS)
    np.savez("images.npz", x=IMAGES, y=LABELS)
    torch.manual_seed(0)
    yield __import__("saved_nets")
    sys.modules.pop("saved_nets", None)


def loaded(content, ending="logits", **how):
    torch.save(content, "w.pt", **how)
    options = {"args": {"ending": ending}, "weights": "w.pt", "finetune": False}
    backbone = Custom(name="custom", network="saved_nets.Plain", **options)
    remarks = backbone._load_weights(network := backbone.build(TEN_CLASSES))
    return network.eval(), remarks


@pytest.mark.parametrize("ending", ["logits", "softmax", "log", "tuple", "dict"])
def test_any_usual_ending_gives_the_logits(nets, ending):
    network, _ = loaded((original := nets.Plain()).state_dict(), ending)
    strided = INPUTS.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
    torch.testing.assert_close(network(strided), original(INPUTS))
    with pytest.raises(uqbench.UserError, match="Only a softmax"):
        loaded(original.state_dict(), "halved")


class Trap:
    def __init__(self, function):
        self.function = function

    def __reduce__(self):
        return self.function, ("sprung",)


def spring(name):
    Path(name).mkdir()


def prefixed(state, prefix):
    return {prefix + name: tensor for name, tensor in state.items()}


LAYOUTS = {
    "extras": lambda s: {"state_dict": s, "best": np.float64(0.9), "args": Namespace(lr=1)},
    "containers": lambda s: {"net": s, "seen": defaultdict(list, a=[{1}, Path(), np.ones(2)])},
    "prefixes": lambda s: {
        "state_dict": prefixed(s, "net._orig_mod.") | {"criterion.weight": INPUTS}
    },
    "a tuple": lambda s: (prefixed(s, "module."), {"state": {0: {"exp_avg": INPUTS}}}),
    "an average first": lambda s: {"ema": {k: 2 * v for k, v in s.items()}, "weights": s},
    "doubles": lambda s: {name: nn.Parameter(tensor.double()) for name, tensor in s.items()},
}


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_weights_are_found_and_nothing_else_is_unpickled(nets, layout, is_zip):
    content = LAYOUTS[layout]((original := nets.Plain()).state_dict())
    network, remarks = loaded(content, _use_new_zipfile_serialization=is_zip)
    torch.testing.assert_close(network(INPUTS), original(INPUTS))
    assert not Path("sprung").exists()
    assert not remarks.warnings
    if layout == "prefixes":
        (note,) = remarks.notes
        assert note.fields["unused"] == "state_dict.criterion.weight"


class Settings(dict):
    """As Lightning keeps its hyperparameters."""


def test_any_foreign_object_is_left_out(nets):
    state = (original := nets.Plain()).state_dict()
    extras = [Trap(spring), Settings(lr=1), deque([1, 2]), OmegaConf.create({"a": [1]}), original]
    extras += [np.random.default_rng(0), torch.optim.SGD(original.parameters()), date(2024, 1, 1)]
    network, _ = loaded(Settings(net=state, extras=extras))
    assert not Path("sprung").exists()
    torch.testing.assert_close(network(INPUTS), original(INPUTS))


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_checkpoint_that_would_call_the_system_is_refused(nets, is_zip):
    content = {"net": nets.Plain().state_dict(), "trap": Trap(os.mkdir)}
    with pytest.raises(uqbench.UserError, match=r"posix\.mkdir") as refused:
        loaded(content, _use_new_zipfile_serialization=is_zip)
    assert "weights_only" not in str(refused.value)
    assert not Path("sprung").exists()


def test_another_networks_weights_are_never_taken_in_silence(nets):
    state = nets.Plain().state_dict()
    _, remarks = loaded(state | {"norm.weight": INPUTS})
    assert notices(remarks, "unexpected_weights")[0].fields["keys"] == "norm.weight"
    for content, message in [
        (state | {"conv.1.weight": INPUTS}, "which lacks conv.1.weight"),
        (state | {"last.bias": torch.ones(3)}, r"last.bias is \(3,\) there and \(10,\) here"),
        ({k: v for k, v in state.items() if k != "conv.bias"}, "conv.bias is missing"),
        (
            state | {"conv.bias": torch.full((4,), torch.nan)},
            "NaN, or no plain values, in conv.bias",
        ),
    ]:
        with pytest.raises(uqbench.UserError, match=message):
            loaded(content)


def test_a_normalisation_is_noticed_and_applied_in_predict_too(cli, nets):
    original, seen = nets.Plain(), (INPUTS - 0.5) / 0.1
    optimiser = torch.optim.Adam(original.parameters(), 0.02)
    for _ in range(60):
        optimiser.zero_grad()
        nn.functional.cross_entropy(original(seen), LABELS).backward()
        optimiser.step()
    torch.save(original.state_dict(), "w.pt")
    options = ("method=softmax", *OPTIONS, "backbone.weights=w.pt")
    assert "'backbone.mean=[" in cli(*options, status=1).message
    assert "normalis" not in cli(*options, "backbone.mean=0.5", "backbone.std=0.1").err
    result = uqbench.load(only_run().path, trust_code=True).predict("images.npz")
    np.testing.assert_allclose(result.probs, original(seen).softmax(1).detach(), atol=1e-4)
    assert "Give one value, or 1" in cli(*options, "backbone.mean=[1,2]", status=1).message


def test_a_library_model_without_normalisation_gets_a_warning(read, nets):
    from torchvision.models import resnet18

    torch.save(resnet18(num_classes=10).state_dict(), "w.pt")
    np.savez("colour.npz", x=IMAGES[:50, None].repeat(3, 1), y=LABELS[:50])
    words = ("backbone.network=torchvision.models.resnet18", "+backbone.args.num_classes=10")
    for mean, count in (("null", 1), ("0", 0)):
        asked = experiment(
            "backbone=custom", *words, "backbone.weights=w.pt", f"backbone.mean={mean}"
        )
        remarks = asked.backbone.inspect(read("arrays", "colour.npz"))
        assert len(notices(remarks, "unnormalised_inputs")) == count


def test_checkpoints_share_a_leaderboard_and_know_their_classes(cli, nets):
    for name in "ab":
        torch.save(nets.Plain().state_dict(), f"{name}.pt")
    out = cli("-m", "method=softmax", *OPTIONS, "backbone.weights=a.pt,b.pt").out
    assert len(runs()) == 2
    assert "a.pt" in out
    assert "b.pt" in out
    refused = cli(*OPTIONS, "backbone.weights=a.pt", "dataset.holdout=[9]", status=1)
    assert "the network knows the class" in refused.message


@pytest.mark.parametrize(
    "method", ["laplace method.weights=all", "ddu", "sngp", "batch_ensemble"], ids=lambda m: m[:7]
)
def test_a_method_says_which_layers_it_leaves_out(evaluated, nets, method):
    options = (*f"method={method}".split(), *OPTIONS[:-1], "backbone.network=saved_nets.Recurrent")
    result = evaluated(*options, "trainer.max_steps=1")
    assert any("lstm (LSTM)" in str(notice.fields) for notice in notices(result))


def test_duq_differentiates_attention_twice_and_a_vit_takes_another_size():
    pytest.importorskip("timm")
    words = ("backbone.name=test_vit.r160_in1k", "backbone.frozen=false", "backbone.size=32")
    backbone = experiment("backbone=pretrained", *words, "backbone.crop=true").backbone
    stage = KernelStage(embedding=4, length_scale=0.5, momentum=0.9, gradient_penalty=1)
    network = stage.build(backbone.build(TEN_CLASSES), TEN_CLASSES)
    assert network.encoder.margin == 1
    stage.loss(network, Batch(INPUTS[:4], LABELS[:4]), Progress(0, 1, False))[0].backward()
    assert network.encoder.model.blocks[0].attn.qkv.weight.grad.abs().sum() > 0
