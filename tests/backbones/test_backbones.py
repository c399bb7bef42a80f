import pytest
import torch

from tests.support import experiment, task
from uqbench.core.spectral_stage import SpectralStage
from uqbench.maths.spectral import SpectralBound
from uqbench.methods.dropout import DropoutStage, Mask

TINY = {
    "mlp": [],
    "resffn": [],
    "cnn": [],
    "fast_cnn": ["backbone.widths=[4,4,4]"],
    "identity": [],
    "resnet18": ["backbone.channels=4"],
    "wide_resnet": ["backbone.depth=10", "backbone.widen=1"],
}


def built(name, *overrides, shape=(3, 32, 32), classes=10):
    return experiment(f"backbone={name}", *overrides).backbone.build(task(shape, (1,) * classes))


@pytest.mark.parametrize(
    ("name", "published"), [("resnet18", 11_173_962), ("wide_resnet", 36_479_194)]
)
def test_the_residual_networks_have_their_usual_size(name, published):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in built(name).parameters()) == published


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 37, 21)])
@pytest.mark.parametrize("name", TINY)
def test_dropout_and_spectral_bounds_fit_every_backbone(name, shape):
    variant = ["backbone.shortcut=pool"] if "resnet" in name else []
    network = built(name, *TINY[name], *variant, shape=shape)
    layers = sum(
        isinstance(m, torch.nn.Linear | torch.nn.Conv2d) for m in network.encoder.modules()
    )
    for stage in (SpectralStage(coefficient=3), DropoutStage(rate=0.5)):
        network = stage.build(network, task(shape))
    assert sum(isinstance(module, SpectralBound) for module in network.modules()) == layers
    assert any(isinstance(module, Mask) for module in network.modules())
    assert network(torch.rand(2, *shape)).shape == (2, 10)


@pytest.mark.parametrize(("name", "shortcut"), [("resnet18", "conv"), ("wide_resnet", "pool")])
def test_the_residual_networks_learn_digits(evaluated, name, shortcut):
    backbone = (f"backbone={name}", *TINY[name], f"backbone.shortcut={shortcut}")
    trainer = ("trainer.epochs=4", "trainer.batch_size=32", "trainer.lr=0.01")
    result = evaluated("method=softmax", "evaluate=val", *backbone, *trainer)
    assert result.metrics["accuracy"] > 0.8


def test_a_head_sees_frozen_features_at_a_mean_square_of_one():
    encoder, _ = experiment("backbone=frozen_fast").backbone.encoder(task((4,)))
    features = torch.tensor([[3.0, 0, 4, 0], [30, 0, 40, 0]])
    torch.testing.assert_close(encoder(features), torch.tensor([[1.2, 0, 1.6, 0]] * 2))


def test_the_head_on_frozen_features_starts_with_no_preference():
    network = experiment("backbone=frozen_fast").backbone.build(task((4,)))
    assert not network(torch.randn(3, 4)).any()
