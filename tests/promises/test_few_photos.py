"""A network with BatchNorm is judged and kept with true statistics, however few its steps are."""

import numpy as np
import pytest
import torch

from uqbench.engine.averaging import BatchNormMomenta


def faint_pictures(file, count):
    """The class is a faint tint, so that the features vary far less than BatchNorm assumes."""
    random = np.random.default_rng(0)
    labels = np.arange(count) % 3
    pixels = random.normal(120, 12, (count, 12, 12, 3)) + 10 * np.eye(3)[labels][:, None, None]
    np.savez(file, x=pixels.round().astype(np.uint8), y=labels)
    return "dataset=arrays", f"dataset.path={file}", "backbone=cnn", "backbone.channels=8"


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (200, "method=ddu"),
        (200, "method=softmax trainer.epochs=20"),
        (60, "method=softmax trainer.epochs=20 trainer.average=0"),
        (433, "method=softmax trainer.epochs=10"),  # the second batch has four images
    ],
)
def test_a_few_steps_give_a_network_that_works_outside_training(
    evaluated, tmp_path, count, options
):
    result = evaluated(*faint_pictures(tmp_path / "a.npz", count), *options.split())
    assert result.metrics["accuracy"] > 0.9


def test_after_one_epoch_the_statistics_are_those_of_its_examples():
    torch.manual_seed(0)
    values, layer = 5 + torch.randn(50, 3), torch.nn.BatchNorm1d(3)
    momenta, seen = BatchNormMomenta(layer), 0
    for batch in values.split(20):
        seen += len(batch)
        momenta.raise_to(len(batch) / seen)
        layer(batch)
    torch.testing.assert_close(layer.running_mean, values.mean(0))
    momenta.reset()
    assert layer.momentum == 0.1
