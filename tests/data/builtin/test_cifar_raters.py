"""CIFAR-10H's votes and CIFAR-10N's labels."""

import hashlib
import pickle
import zipfile

import numpy as np
import pytest

from tests.data.builtin.files import write_all
from tests.support import experiment
from uqbench import UserError
from uqbench.data.builtin import cifar_raters

CLEAN = np.arange(200) % 10
WORST = np.where(np.arange(200) % 5 < 2, (CLEAN + 1) % 10, CLEAN)
VOTES = np.eye(10, dtype=np.int64)[CLEAN[:30]] * 40 + np.arange(30)[:, None] % 3


def cifar10(*overrides):
    alone = "dataset.download=false", "dataset.skip_ood=[cifar100,svhn,mnist]"
    return experiment("dataset=cifar10", *alone, *overrides).dataset


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Write a small CIFAR-10, and give a function that puts made-up human labels beside it."""
    (write_all(tmp_path) / "published").mkdir()
    monkeypatch.setattr(cifar_raters, "_TEST_SIZE", 30)

    def write(votes=VOTES, clean=CLEAN):
        np.save(tmp_path / "published" / cifar_raters.VOTES.name, votes)
        with zipfile.ZipFile(tmp_path / "published" / cifar_raters.LABELS.name, "w") as archive:
            arrays = {"clean_label": clean, "aggre_label": CLEAN, "worse_label": WORST}
            archive.writestr("archive/data.pkl", pickle.dumps(arrays, protocol=2))
        for name in ("VOTES", "LABELS"):
            file = getattr(cifar_raters, name)
            checksum = hashlib.sha256((tmp_path / "published" / file.name).read_bytes()).hexdigest()
            monkeypatch.setattr(cifar_raters, name, file._replace(sha256=checksum))

    return write


def test_all_but_the_test_set_are_noisy_and_keep_their_images(publish, tmp_path):
    publish()
    clean = cifar10().load(tmp_path, "test")
    noisy = cifar10("dataset.labels=worst").load(tmp_path, "test")
    for name in ("train", "val", "cal"):
        assert np.array_equal(noisy.splits[name].inputs, clean.splits[name].inputs)
        assert np.array_equal(noisy.splits[name].labels, WORST[clean.splits[name].ids])
    assert noisy.splits["test"].fingerprint == clean.splits["test"].fingerprint
    assert np.array_equal(noisy.splits["test"].votes, VOTES)


def test_clean_labels_keep_the_identity_of_stored_runs():
    assert "labels" not in cifar10().identity()
    assert cifar10("dataset.labels=worst").identity()["labels"] == "worst"


def test_a_run_goes_on_without_votes_and_stays_comparable(publish, tmp_path):
    without = cifar10().load(tmp_path, "test")
    assert [note.code for note in without.notes] == ["no_votes"]
    assert not cifar10().load(tmp_path, "val").notes
    with pytest.raises(UserError, match=r"CIFAR-10_human\.pt is missing"):
        cifar10("dataset.labels=worst").load(tmp_path, "test")
    publish()
    rated = cifar10().load(tmp_path, "test")
    assert rated.split_fingerprints == without.split_fingerprints
    assert rated.fingerprint != without.fingerprint


def test_images_in_another_order_get_neither(publish, tmp_path):
    publish(VOTES[::-1], CLEAN[::-1].copy())
    assert cifar10().load(tmp_path, "test").splits["test"].votes is None
    with pytest.raises(UserError, match="not in the official order"):
        cifar10("dataset.labels=worst").load(tmp_path, "test")


def test_the_labels_file_may_build_only_arrays(publish, tmp_path):
    publish(clean=range(3))
    with pytest.raises(pickle.UnpicklingError):
        cifar10("dataset.labels=worst").load(tmp_path, "val")


def test_the_real_files_have_their_published_error_rates(real_data):
    needed = "cifar-10-batches-py", "published/CIFAR-10_human.pt", "published/cifar10h-counts.npy"
    if not all((real_data / name).exists() for name in needed):
        pytest.skip("set UQBENCH_DATA to a folder that holds CIFAR-10, -10H and -10N")
    clean = cifar10().load(real_data, "test")
    assert clean.splits["test"].votes.sum() > 500_000
    for kind, rate in {"aggregate": 0.0903, "worst": 0.4021}.items():
        noisy = cifar_raters.with_noisy_labels(clean, kind, real_data, download=False)
        is_wrong = noisy.splits["train"].labels != clean.splits["train"].labels
        assert is_wrong.mean() == pytest.approx(rate, abs=0.003)
