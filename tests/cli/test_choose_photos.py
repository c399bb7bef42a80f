"""`choose` picks the backbone for a user's images by a trial."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import uqbench
from uqbench.api import encoder_trial
from uqbench.api.backbone_choice import backbone_for
from uqbench.api.encoder_trial import CONVNEXT, DINOV2
from uqbench.api.given_data import data_overrides
from uqbench.backbones.frozen import Frozen, MissingWeightsError, TokenExtractor
from uqbench.config.plan import Objects, single_request
from uqbench.engine.cache import MemoryCache
from uqbench.pipeline.outcome import Listener
from uqbench.pipeline.session import session

LABELS = np.arange(48) % 2
NOISE = np.random.default_rng(0).integers(100, size=(48, 16, 16, 3), dtype=np.uint8)
PHOTOS = NOISE + np.array([[150, 0, 0], [0, 0, 150]], np.uint8)[LABELS][:, None, None]


@pytest.fixture
def small_encoders(monkeypatch, resnet_weights):
    """The real trial, with encoders and sizes that take moments."""
    monkeypatch.setattr(encoder_trial, "_SMALL_SIZE", 14)
    monkeypatch.setattr(encoder_trial, "_CANDIDATES", ({DINOV2: 14}, {DINOV2: 28}))
    monkeypatch.setattr(encoder_trial, "_MIN_SAMPLE", 30)


@pytest.fixture
def informative(monkeypatch):
    """Stand-ins for the encoders. Only the (encoder, size) in the list see an image's class."""
    import torch

    seeing = []

    def image_features(backbone, data, split, *_):
        part = (*backbone.encoders, *backbone.sizes)
        shape = len(split), 4 * 384 if DINOV2 in part else 768
        features = np.random.default_rng(part[1]).normal(size=shape)
        features += 0.5 * split.labels[:, None] * (part in seeing)
        return {"features": torch.from_numpy(features).float(), "seconds": 0.01 * len(split)}

    monkeypatch.setattr(encoder_trial, "image_features", image_features)
    return seeing


def pick(images, *overrides, deadline=None, **answer):
    answer = answer or {"label": LABELS}
    data, words = data_overrides(images, answer.get("label"), answer.get("target"), overrides)
    with session(()):
        request = single_request(["method=blend", *words, *overrides], Objects(data))
        return backbone_for(request, Listener(), deadline, MemoryCache())


@pytest.mark.parametrize("part", [(DINOV2, 112), (DINOV2, 182), (CONVNEXT, 160)])
def test_the_trial_picks_the_encoder_and_size_that_see_the_classes(informative, part):
    informative.append(part)
    config = pick(PHOTOS).config
    assert part in zip(config["encoders"], config["size"], strict=True)


@pytest.mark.parametrize(("noise", "size"), [(0.5, [112]), (0.01, [182])])
def test_a_slower_encoder_must_lead_by_more_than_luck(monkeypatch, noise, size):
    def try_encoders(self, *_):
        gains = 0.02 + noise * np.resize([1, -1], 48)
        small, large = self._frozen({DINOV2: 112}), self._frozen({DINOV2: 182})
        return [encoder_trial._Tried(small, np.ones(48)), encoder_trial._Tried(large, 1 - gains)]

    monkeypatch.setattr(encoder_trial._Trial, "try_encoders", try_encoders)
    assert pick(PHOTOS).config["size"] == size


def test_a_numeric_target_is_tried_too(informative):
    informative.append((DINOV2, 182))
    assert pick(PHOTOS, target=np.linspace(0, 1, 48)).config["size"][0] == 182


def test_a_time_limit_leaves_out_encoders_that_would_take_too_long(informative, monkeypatch):
    informative.append((DINOV2, 182))
    monkeypatch.setattr(encoder_trial.time, "monotonic", lambda: 0)
    assert pick(PHOTOS, deadline=1).config["size"][0] == 112
    assert pick(PHOTOS, deadline=10).config["size"][0] == 182


def test_a_network_from_scratch_is_kept_where_it_wins_on_small_grey_images(
    informative, monkeypatch
):
    monkeypatch.setattr(encoder_trial, "_MAX_SCRATCH_STEPS", 100)
    picked = pick(PHOTOS[..., 0])
    assert (picked.config["name"], picked.reason.code) == ("cnn", "picked_network")
    informative.append((DINOV2, 112))
    assert pick(NOISE[..., 0]).config["name"] == "frozen"


def test_the_trial_sees_no_test_row(informative, monkeypatch):
    seen, stand_in = set(), encoder_trial.image_features

    def recording(backbone, data, split, *others):
        seen.update(split.ids.tolist())
        return stand_in(backbone, data, split, *others)

    monkeypatch.setattr(encoder_trial, "image_features", recording)
    pick(
        {"x": PHOTOS[:30], "y": LABELS[:30], "x_test": PHOTOS[30:], "y_test": LABELS[30:]},
        label=None,
    )
    assert seen == set(range(30))


@pytest.mark.parametrize("override", ["backbone=mlp", "backbone.width=8", "trainer.epochs=2"])
def test_a_command_that_speaks_of_a_network_keeps_it(override):
    assert pick(PHOTOS, override) is None


def test_inputs_that_are_no_photos_keep_their_network():
    assert pick(PHOTOS[:, :8, :8]) is None
    assert pick(PHOTOS.astype(np.float32), "dataset.standardise=false") is None


def test_without_the_weights_it_warns_and_trains_from_scratch(monkeypatch):
    def missing(*_):
        raise MissingWeightsError("Fetch them.")

    monkeypatch.setattr(Frozen, "stem_weights", missing)
    picked = pick(PHOTOS)
    assert picked.config["name"] == "cnn"
    assert [(w.code, w.fields["error"]) for w in picked.warnings] == [
        ("missing_encoder", "Fetch them.")
    ]


def test_without_the_second_encoder_it_warns_and_goes_on_with_the_first(informative, monkeypatch):
    stand_in = encoder_trial.image_features

    def without_convnext(backbone, *others):
        if CONVNEXT in backbone.encoders:
            raise MissingWeightsError("Fetch them.")
        return stand_in(backbone, *others)

    informative.append((DINOV2, 182))
    monkeypatch.setattr(encoder_trial, "image_features", without_convnext)
    picked = pick(PHOTOS)
    assert (picked.config["encoders"], picked.config["size"]) == ([DINOV2], [182])
    assert [warning.code for warning in picked.warnings] == ["missing_encoder"]


def test_of_many_classes_the_sample_takes_several_rows_of_a_few(informative, monkeypatch):
    counts, stand_in = [], encoder_trial.image_features

    def recording(backbone, data, split, *others):
        counts.append(np.bincount(split.labels).tolist())
        return stand_in(backbone, data, split, *others)

    monkeypatch.setattr(encoder_trial, "image_features", recording)
    monkeypatch.setattr(encoder_trial, "_MIN_SAMPLE", 16)
    pick(PHOTOS, label=np.arange(48) % 6)
    assert counts[0] == [8, 8]


def test_a_table_of_image_paths_is_tried_too(informative, tmp_path):
    lines = ["file,kind"]
    for row, pixels in enumerate(PHOTOS):
        Image.fromarray(pixels).save(tmp_path / f"{row}.png")
        lines.append(f"{row}.png,kind{LABELS[row]}")
    (tmp_path / "t.csv").write_text("\n".join(lines))
    words = ["dataset=table", f"dataset.path={tmp_path}/t.csv", "dataset.label=kind"]
    request = single_request(["method=blend", *words, f"data_dir={tmp_path}/data"], Objects())
    assert backbone_for(request, Listener(), cache=MemoryCache()).config["name"] == "frozen"


@pytest.mark.usefixtures("small_encoders", "no_figure_files")
def test_choose_encodes_each_photo_once_and_stores_what_it_picked(cli, monkeypatch):
    for row, pixels in enumerate(PHOTOS):
        Path(f"photos/{LABELS[row]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"photos/{LABELS[row]}/{row}.png")
    counts, forward = {14: 0, 28: 0}, TokenExtractor.forward

    def counting(self, images):
        counts[self.sides[0]] += len(images) * bool(images.any())  # a blank image is timed
        return forward(self, images)

    monkeypatch.setattr(TokenExtractor, "forward", counting)
    data = ("dataset=image_folder", "dataset.path=photos", "data_dir=data", "dataset.group=null")
    cli("choose", *data, "workers=1", "figures=false")
    backbone = yaml.safe_load(Path("outputs/chosen/config.yaml").read_text())["backbone"]
    assert backbone["encoders"] == [DINOV2]
    assert (counts.pop(backbone["size"][0]), *counts.values()) == (48, 30)
    assert len({file.stat().st_ino for file in Path("outputs").rglob("encoder.bin")}) == 1

    monkeypatch.setattr(TokenExtractor, "forward", forward)
    monkeypatch.setattr(encoder_trial, "_Trial", None)
    model = uqbench.load("outputs/chosen")
    cli(*shlex.split(model.record.command)[1:], "workers=1", "output_dir=again")
    np.testing.assert_array_equal(
        uqbench.load("again/chosen").predict(PHOTOS).probs, model.predict(PHOTOS).probs
    )


@pytest.mark.parametrize(("goal", "score"), [("probabilities", "novelty"), ("ood", "entropy")])
@pytest.mark.usefixtures("no_figure_files")
def test_a_held_out_class_takes_the_novelty_away_only_where_ood_is_the_goal(
    cli, monkeypatch, goal, score
):
    aurocs = {"entropy": 0.9, "novelty": 0.8}
    monkeypatch.setattr("uqbench.selection.scores._available_aurocs", lambda _: aurocs)
    labels = np.arange(90) % 3
    np.savez("x.npz", x=np.random.default_rng(0).normal(labels[:, None], size=(90, 5)), y=labels)
    data = ("dataset=arrays", "dataset.path=x.npz", "dataset.holdout=[2]")
    cli("choose", "--for", goal, "method=blend_features", *data, "figures=false")
    assert uqbench.load("outputs/chosen").record.ood_score == score


@pytest.mark.usefixtures("small_encoders")
def test_a_classifier_of_images_takes_frozen_encoders():
    classifier = uqbench.Classifier().fit(PHOTOS[:40], LABELS[:40])
    assert classifier.model_.record.backbone == "frozen"
    assert classifier.score(PHOTOS[40:], LABELS[40:]) == 1
