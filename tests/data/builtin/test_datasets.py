"""The built-in data sets, read from small files in their formats."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from tests.data.builtin.files import pixels, write_all
from tests.support import experiment

BUILT_IN = [
    "digits",
    "two_moons",
    "noisy_moons",
    "mnist",
    "fashion_mnist",
    "ambiguous_mnist",
    "cifar10",
    "cifar100",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_all(tmp_path_factory.mktemp("data"))


def configured(name, *overrides):
    offline = ["dataset.download=false"] if "mnist" in name or "cifar" in name else []
    return experiment(f"dataset={name}", *offline, *overrides).dataset


def load(folder, name, *overrides):
    return configured(name, *overrides).load(folder, "test")


def rows(split):
    return {row.tobytes() for row in split.inputs}


@pytest.mark.parametrize("name", BUILT_IN)
def test_splits_share_nothing_and_ignore_the_run_seed(folder, name):
    dataset = configured(name)
    assert configured(name, "seed=5") == dataset
    tested, tuned = dataset.load(folder, "test"), dataset.load(folder, "val")
    labelled = [tested.splits[split] for split in ("train", "val", "cal", "test")]
    for first, second in combinations(labelled, 2):
        assert not rows(first) & rows(second)
        assert not set(first.ids) & set(second.ids)
    assert tuned.training_fingerprint == tested.training_fingerprint
    assert set(tested.splits) - set(tuned.splits) == {"test"}
    for split in (split for split in tested.splits if split.startswith("ood_")):
        assert len(tuned.splits[split])
        assert not rows(tuned.splits[split]) & rows(tested.splits[split])
        assert tested.splits[split].inputs.shape[1:] == tested.task.input_shape
    reseeded = replace(dataset, split_seed=1).load(folder, "val")
    assert reseeded.training_fingerprint != tested.training_fingerprint


def test_held_out_digits_are_gone_from_training(folder):
    data = load(folder, "digits", "dataset.holdout=[0,5]")
    assert data.class_names == tuple("12346789")
    assert set(data.splits["train"].labels) == set(range(8))


def test_a_limit_takes_as_many_of_each_class(folder):
    splits = load(folder, "mnist", "dataset.limit=100").splits
    labels = np.concatenate([splits[name].labels for name in ("train", "val", "cal")])
    assert np.bincount(labels).tolist() == [10] * 10


def test_digits_are_scikit_learns(folder):
    from sklearn.datasets import load_digits

    ours, theirs = load(folder, "digits").splits["test"], load_digits()
    np.testing.assert_allclose(ours.inputs[:, 0] / 255, theirs.images[ours.ids] / 16, atol=0.002)
    assert np.array_equal(ours.labels, theirs.target[ours.ids])


def test_mnist_is_read_as_torchvision_reads_it(real_data):
    from torchvision.datasets import MNIST

    ours, theirs = load(real_data, "mnist").splits, MNIST(real_data, train=True)
    assert np.array_equal(ours["val"].inputs[:, 0], theirs.data[ours["val"].ids])
    assert np.array_equal(ours["val"].labels, theirs.targets[ours["val"].ids])
    assert len(ours["test"]) == len(ours["ood_fashion_mnist"]) == 10_000


def test_cifar_and_svhn_keep_their_layout_and_use_the_training_statistics(folder):
    data = load(folder, "cifar10")
    assert np.array_equal(
        data.splits["test"].inputs.reshape(30, -1),
        pixels("cifar-10-batches-py/test_batch", 30, 3072),
    )
    assert np.array_equal(
        data.splits["ood_svhn"].inputs[5, 2], pixels("test", 32, 32, 3, 12)[:, :, 2, 5]
    )
    assert data.preprocessing.offset == pytest.approx(data.splits["train"].inputs.mean((0, 2, 3)))
    assert data.preprocessing.scale == pytest.approx(data.splits["train"].inputs.std((0, 2, 3)))


@pytest.mark.parametrize(
    ("name", "other", "colour"),
    [("cifar10", "cifar100", (200, 0, 0)), ("cifar100", "cifar10", (0, 200, 0))],
)
def test_tiny_imagenet_is_near_and_lacks_the_classes_that_cifar_has(folder, name, other, colour):
    dataset = configured(name, "dataset.tiny_imagenet=true")
    tested, tuned = dataset.load(folder, "test"), dataset.load(folder, "val")
    assert tested.ood_groups["near"] == (other, "tiny_imagenet")
    images = tested.splits["ood_tiny_imagenet"].inputs
    assert images.shape == (2, 3, 32, 32)
    np.testing.assert_allclose(images.mean((2, 3)), [colour, (100, 100, 100)], atol=2)
    assert tuned.splits["ood_tiny_imagenet"].inputs.min() == 255  # the training images


def test_the_paper_preset_runs_and_reports_near_and_far(evaluated, folder):
    record = evaluated(
        "experiment=paper_ddu_cifar10",
        f"data_dir={folder}",
        "dataset.download=false",
        "backbone.depth=10",
        "backbone.widen=1",
        "trainer.max_steps=1",
    ).record
    assert record.metrics["auroc_near"] == record.metrics["auroc_cifar100"]
    assert record.metrics["auroc_far"] == pytest.approx(
        (record.metrics["auroc_svhn"] + record.metrics["auroc_mnist"]) / 2
    )
    assert (record.backbone, record.options["trainer"]["epochs"]) == ("wide_resnet", 350)


def test_cifar_names_its_backbone_and_the_user_overrules_it():
    assert experiment("dataset=cifar100").backbone.name == "resnet18"
    assert experiment("dataset=cifar100", "backbone=cnn").backbone.name == "cnn"


@pytest.mark.parametrize("name", ["two_moons", "noisy_moons"])
def test_the_bayes_posterior_agrees_with_a_simulation(name):
    """Among the simulated points near a probe, the share of class 1 is the posterior there."""
    moons = experiment(f"dataset={name}", "dataset.noise=0.2").dataset
    points, labels = moons.sample(1_000_000, np.random.default_rng(0))
    probes = np.array([[0, 0.72], [0.45, 0.35], [0.55, 0.2], [-0.4, 0.2], [1.4, 0.3], [1, -0.25]])
    posterior = moons.posterior(probes)[:, 1]
    assert ((posterior > 0.1) & (posterior < 0.9)).sum() >= 4
    x, y = points.T
    for probe, wanted in zip(probes, posterior, strict=True):
        near = labels[(abs(x - probe[0]) < 0.04) & (abs(y - probe[1]) < 0.04)]
        assert near.mean() == pytest.approx(wanted, abs=4 * 0.5 / np.sqrt(len(near)))


def test_blends_mix_two_classes_of_their_own_split_in_the_stated_shares(folder):
    split = load(folder, "ambiguous_mnist", "dataset.blends=20", "dataset.val=0.1").splits["val"]
    clean, blends = split.take(slice(20)), split.take(slice(20, None))
    weights = np.linalg.lstsq(
        clean.inputs.reshape(20, -1).T.astype(float), blends.inputs.reshape(400, -1).T
    )[0]
    np.testing.assert_allclose(weights.T @ clean.soft_labels, blends.soft_labels, atol=0.01)
    assert ((blends.soft_labels > 0).sum(1) == 2).all()
    drew_major = blends.labels == blends.soft_labels.argmax(1)
    assert drew_major.mean() == pytest.approx(blends.soft_labels.max(1).mean(), abs=0.07)
