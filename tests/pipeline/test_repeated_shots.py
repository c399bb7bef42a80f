"""Shots of one object that only an encoder's features show stay in one fold."""

import numpy as np
import pytest
import torch

from tests.support import only_run

N_OBJECTS, N_SHOTS = 40, 4
OBJECTS = np.arange(N_OBJECTS).repeat(N_SHOTS)
LABELS = OBJECTS % 2  # which the features tell only to a model that has seen the object
PIXELS = np.random.default_rng(0).integers(256, size=(len(OBJECTS), 16, 16, 3), dtype=np.uint8)
OUT_OF_FOLD = (
    *("method=bag", "method@method.base=logistic", "dataset=arrays", "dataset.path=shots.npz"),
    *("backbone=frozen", "backbone.encoders=[resnet18.a1_in1k]", "backbone.size=32"),
    *("dataset.test=0", "dataset.val=0", "dataset.cal=0", "dataset.time=null"),
    *("figures=false", "threads=1"),
)


@pytest.fixture
def run_on(cli, tmp_path, monkeypatch, resnet_weights):
    """Runs on images whose features are those of their objects, with a little noise."""

    def run(objects, *overrides, pixels=PIXELS, **arrays):
        random = np.random.default_rng(0)
        features = random.normal(size=(len(objects), 512))[objects]
        features += 0.3 * random.normal(size=features.shape)

        def image_features(backbone, data, split, *_):
            return {"features": torch.from_numpy(features[split.ids]).float(), "seconds": 0.0}

        monkeypatch.setattr("uqbench.engine.prepared.image_features", image_features)
        monkeypatch.chdir(tmp_path)
        np.savez("shots.npz", x=pixels, y=LABELS, **arrays)
        ended = cli(*OUT_OF_FOLD, "output_dir=out", *overrides)
        assert ended.status == 0
        return only_run(tmp_path / "out").load(), ended.out + ended.err

    return run


def test_the_stated_accuracy_is_that_on_new_objects(run_on):
    result, said = run_on(OBJECTS)
    assert result.metrics["accuracy"] < 0.7
    assert "120 training images look like further shots" in " ".join(said.split())

    rescored, _ = run_on(OBJECTS, "metrics.alpha=0.2")
    assert rescored.record.split_by == "with copies kept together"


@pytest.mark.parametrize(
    ("overrides", "arrays"),
    [(["dataset.group=null"], {}), ([], {"groups": np.arange(len(OBJECTS)) % 16})],
    ids=["no search", "named groups"],
)
def test_what_the_user_says_about_groups_stands(run_on, overrides, arrays):
    result, _ = run_on(OBJECTS, *overrides, **arrays)
    assert result.metrics["accuracy"] > 0.9


def test_images_of_different_objects_get_random_folds(run_on):
    result, _ = run_on(np.arange(len(OBJECTS)))
    assert result.record.split_by == ""


def test_copies_that_the_pixels_show_stay_together_too(run_on):
    pixels = PIXELS.copy()
    pixels[8:128:16] = pixels[0:128:16]  # each joins two objects
    result, _ = run_on(OBJECTS, pixels=pixels)
    assert len(np.unique(result.predictions["test"].groups)) == N_OBJECTS - 8
