"""Photos that stay on the disk give what an array of them gives, and are not loaded needlessly."""

import pickle

import numpy as np
import pytest

from tests.data.samples import image_classes
from tests.support import QUICK
from uqbench.data.user import stored_images
from uqbench.data.user.stored_images import StoredImages
from uqbench.system.fingerprint import digest_array

PIXELS = np.random.default_rng(0).integers(256, size=(30, 3, 8, 8), dtype=np.uint8)


@pytest.fixture
def stores_few(monkeypatch):
    """Let ten images of 8x8 pixels stay on the disk."""
    monkeypatch.setattr(stored_images, "_MIN_STORED_BYTES", PIXELS[:10].nbytes)
    monkeypatch.setattr(stored_images, "_MIN_STORED_IMAGE_BYTES", 0)


@pytest.mark.usefixtures("stores_few")
def test_it_acts_as_the_array(tmp_path):
    files = [tmp_path / str(row) for row in range(len(PIXELS))]
    for file, image in zip(files, PIXELS, strict=True):
        file.write_bytes(b"thumbnail" + image.tobytes())
    stored = StoredImages.of(files, PIXELS.shape[1:])
    for rows in (-1, slice(3, 25, 2), slice(0), [4, 2], np.arange(30) % 3 > 0, np.arange(30)[::-1]):
        np.testing.assert_array_equal(np.asarray(stored[rows]), PIXELS[rows], strict=True)
    assert digest_array(stored) == digest_array(PIXELS)
    assert isinstance(stored[5:], StoredImages)
    assert "_array" not in vars(stored)
    for use in (lambda a: a[:, 1], lambda a: a / 2, lambda a: a.max(axis=0), np.concatenate):
        np.testing.assert_array_equal(use(pickle.loads(pickle.dumps(stored))), use(PIXELS))


def test_a_network_learns_the_same_from_them(evaluated, request, tmp_path):
    root = image_classes(tmp_path / "photos", count=30)
    words = ("method=softmax", "dataset=image_folder", f"dataset.path={root}", "shift=true", *QUICK)
    in_memory = evaluated(*words, f"data_dir={tmp_path / 'a'}")
    request.getfixturevalue("stores_few")
    stored = evaluated(*words, f"data_dir={tmp_path / 'b'}")
    assert stored.record.fingerprints.data == in_memory.record.fingerprints.data
    assert stored.record.metrics == in_memory.record.metrics
