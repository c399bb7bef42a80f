import numpy as np
import pytest
import torch
from scipy import ndimage

from uqbench.core.data import Data, Split
from uqbench.engine.shift import blur, rotate, shifted_splits


def test_rotation_and_blur_match_their_oracles():
    image = torch.rand(1, 1, 10, 10, generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(rotate(image, 90, None)[0, 0], np.rot90(image[0, 0]), atol=1e-5)
    expected = ndimage.gaussian_filter(image[0, 0], 1.0, mode="nearest", truncate=3)
    np.testing.assert_allclose(blur(image, 0.1, None)[0, 0], expected, atol=1e-5)


def test_feature_noise_is_seeded_and_follows_each_features_spread():
    split = Split.unlabelled(
        np.random.default_rng(0).normal(size=(4000, 2)).astype(np.float32) * np.float32([1, 100])
    )
    data = Data({"train": split}, (), "vector")
    first, second = (dict(shifted_splits(split, data))["shift_noise_3"].inputs for _ in range(2))
    assert np.array_equal(first, second)
    assert (first - split.inputs).std(0) == pytest.approx([0.5, 50], rel=0.05)


def test_shift_is_off_by_default_and_scored_at_every_level_when_on(evaluated):
    options = ("method=softmax", "trainer.epochs=20", "backbone.width=64")
    assert not [row for row in evaluated(*options).metric_rows if row.split.startswith("shift")]
    values = {row[:3]: row.value for row in evaluated(*options, "shift=true").metric_rows}
    for kind in ("rotation", "noise", "blur", "contrast"):
        nll = [values[f"shift_{kind}_{level}", "", "nll"] for level in range(1, 6)]
        assert nll[0] < nll[2] < nll[4], kind
        assert (f"shift_{kind}_5", "", "aps_coverage") in values
        assert (f"shift_{kind}_5", "entropy", "mean") in values
