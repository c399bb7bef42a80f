import numpy as np
import pytest
import torch

from tests.support import experiment
from uqbench.backbones.feedforward import NumberEncoding
from uqbench.core.data import Data, Preprocessing, Split


def task_of(*columns, preprocessing=None):
    inputs = np.column_stack(columns).astype(np.float32)
    train = Split(inputs, np.arange(len(inputs)) % 2, np.arange(len(inputs)))
    return Data(
        {"train": train},
        ("a", "b"),
        "vector",
        preprocessing or Preprocessing(),
        encodes_numbers=True,
    ).task


def test_bins_are_piecewise_linear_between_the_scaled_quantiles():
    raw = np.random.default_rng(0).lognormal(size=401).astype(np.float32)
    task = task_of(raw > 1, raw, preprocessing=Preprocessing((0.0, 2.0), (1.0, 4.0)))
    values = (raw - 2) / 4
    edges = np.quantile(values, np.linspace(0, 1, 9))
    filled = np.column_stack([np.interp(values, edges[k : k + 2], [0, 1]) for k in range(8)])
    encoded = NumberEncoding(task, 0.5).eval()(torch.tensor(np.column_stack([raw > 1, values])))
    np.testing.assert_allclose(encoded[:, 2:], filled - filled.mean(0), atol=1e-5)
    np.testing.assert_allclose(encoded[:, 1], 5 * np.arcsinh(values / 5), atol=1e-6)


def test_far_values_stay_far_and_dropout_keeps_the_mean():
    torch.manual_seed(0)
    encoding = NumberEncoding(task_of(np.linspace(-1, 1, 200)), 0.3)
    lengths = encoding.eval()(torch.tensor([[1.0], [10.0], [1e3], [1e30]])).norm(dim=1)
    assert (lengths.diff() > 1).all()
    inputs = torch.full((20_000, 1), 0.3)
    np.testing.assert_allclose(
        encoding.train()(inputs).mean(0), encoding.eval()(inputs)[0], atol=0.02
    )


def test_a_mostly_constant_column_gets_bins_among_its_other_values():
    sparse = np.where(np.arange(2000) % 50, 0, np.arange(2000))
    assert len(task_of(sparse).bins) >= 16


@pytest.mark.parametrize(
    ("rows", "numbers", "bins"), [(99, 3, 0), (2000, 3, 96), (2000, 128, 2048), (2000, 300, 0)]
)
def test_the_bins_suit_the_size_of_the_data(rows, numbers, bins):
    assert len(task_of(*np.random.default_rng(0).normal(size=(numbers, rows))).bins) == bins


@pytest.mark.parametrize("name", ["mlp", "resffn"])
def test_a_network_starts_blind_to_the_bins(name):
    encoding, first, *_ = (
        experiment(f"backbone={name}").backbone.build(task_of(np.arange(200))).encoder
    )
    assert len(encoding.columns) == 4
    assert first.weight[:, 0].all()
    assert not first.weight[:, 1:].any()
