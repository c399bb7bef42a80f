"""Frozen image encoders: their features, the cache of those, and the one stored copy."""

import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits

import uqbench
from tests.support import experiment, runs
from uqbench.backbones.frozen import Frozen, MissingWeightsError, TokenExtractor
from uqbench.core.data import Task
from uqbench.engine.cache import MemoryCache, read_entry
from uqbench.engine.image_stem import build_stem
from uqbench.pipeline.evaluate import Hardware, prepare

DINO, RESNET = "vit_small_patch14_dinov2.lvd142m", "resnet18.a1_in1k"
CPU = torch.device("cpu")
SMALL = ("backbone=frozen", f"backbone.encoders=[{RESNET}]", "backbone.size=32")
PIXELS = np.random.default_rng(0).integers(256, size=(40, 16, 16, 3), dtype=np.uint8)
LABELS = np.arange(40) % 2

pytestmark = pytest.mark.usefixtures("resnet_weights")


def frozen(*encoders, size):
    return Frozen(name="f", encoders=encoders, size=size, standardised=False, precision="auto")


@pytest.fixture
def encoded(monkeypatch):
    """The number of images in each batch that an encoder gets, but for blank ones."""
    counts, forward = [], TokenExtractor.forward

    def counting(self, images):
        if images.any():
            counts.append(len(images))
        return forward(self, images)

    monkeypatch.setattr(TokenExtractor, "forward", counting)
    return counts


def write_photos(folder, rows):
    for row in rows:
        (folder / f"class{LABELS[row]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[row]).save(folder / f"class{LABELS[row]}" / f"{row}.png")


@torch.no_grad()
def test_features_are_timms_side_by_side_and_keep_the_proportions(resnet_weights):
    import timm

    task = Task((3, 28, 112), ("a", "b"), (5, 5), "image")
    images = torch.rand(3, *task.input_shape, generator=torch.Generator().manual_seed(0))
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    dino = timm.create_model(DINO, pretrained=True, img_size=(28, 112)).eval()
    normalised = (images - mean) / std
    patches = dino.forward_features(normalised)[:, 1:].mean(1)
    expected = torch.cat([dino(normalised), patches, resnet_weights(normalised)], dim=1)

    backbone = frozen(DINO, RESNET, size=56)
    weights = backbone.stem_weights(task)
    stem = build_stem(backbone, task, weights, CPU)
    assert stem.block_widths == (384, 384, 512)
    exact = stem(images)
    torch.testing.assert_close(exact, expected, atol=1e-3, rtol=1e-3)
    rounded = build_stem(backbone, task, weights, CPU, torch.bfloat16)(images)
    assert not torch.equal(rounded, exact)
    assert torch.cosine_similarity(rounded, exact).min() > 0.99


@torch.no_grad()
def test_middle_layers_add_the_mean_patch_tokens_of_blocks_six_and_nine():
    task = Task((3, 28, 28), ("a", "b"), (5, 5), "image")
    backbone = replace(frozen(DINO, size=28), middle_layers=True)
    stem = build_stem(backbone, task, backbone.stem_weights(task), CPU)
    model, outputs = stem.extractors[0].model, []
    for block in (model.blocks[5], model.blocks[8]):
        block.register_forward_hook(lambda _, __, tokens: outputs.append(tokens))
    features = stem(torch.linspace(0, 1, 3 * 28 * 28).view(1, 3, 28, 28)).split(
        stem.block_widths, 1
    )
    torch.testing.assert_close(features[2:], [model.norm(t)[:, 1:].mean(1) for t in outputs])


def test_features_do_not_depend_on_the_threads_and_each_precision_has_its_own():
    def features(precision, cache, threads=1):
        words = ("method=logistic", *SMALL, f"trainer.precision={precision}")
        asked = experiment(*words, data=PIXELS, label=LABELS)
        with prepare(asked, cache, Hardware("cpu", threads)) as prepared:
            inputs = prepared.seen["train"].inputs
            assert torch.get_num_threads() == threads
        return inputs

    cache = MemoryCache()
    exact = features("float32", cache)
    assert torch.equal(features("float32", MemoryCache(), threads=3), exact)
    assert not torch.equal(features("bf16", cache), exact)


def test_thresholds_from_bfloat16_features_hold_when_the_model_is_served_in_float32(evaluated):
    digits = load_digits()
    images = (digits.images[:400, :, :, None] * 15).astype(np.uint8)
    words = ("backbone=frozen", "backbone.size=42", "backbone.middle_layers=true")
    words += ("method=blend_features", "method.folds=4", "trainer.precision=bf16")
    result = evaluated(*words, "dataset.test=0.4", data=images, label=digits.target[:400])
    rounded = result.predictions["test"]
    stored, served = (
        result.model.answers_for_split(rounded),
        result.model.predict(images[rounded.ids]),
    )

    assert 1e-5 < abs(served.probs - rounded.probs).max() < 0.2
    assert (served.conformal_sets == stored.sets).all(1).mean() > 0.95
    assert (served.is_ood == stored.is_ood).mean() > 0.97
    shift = served.scores["novelty"] - rounded.scores["novelty"]
    assert abs(shift.mean()) < 0.1 * rounded.scores["novelty"].std()


def test_a_grown_folder_encodes_only_what_is_new_and_workers_encode_nothing(cli, encoded):
    words = ("dataset=image_folder", "dataset.path=photos", "data_dir=data", "figures=false")
    write_photos(Path("photos"), range(34))
    cli("-m", "method=logistic,discriminant", "workers=2", *SMALL, *words)
    assert sum(encoded) == 34  # a worker's count would not reach this process
    write_photos(Path("photos"), range(34, 40))
    cli("method=logistic", *SMALL, *words)
    assert sum(encoded) == 40


@pytest.mark.parametrize("backbone", [SMALL, ("backbone=pretrained", "backbone.size=32")])
def test_runs_share_one_copy_and_each_is_whole_by_itself(cli, monkeypatch, backbone):
    np.savez("a.npz", x=PIXELS, y=LABELS)
    words = ("dataset=arrays", "dataset.path=a.npz", "figures=false", "trainer.precision=float32")
    cli("method=logistic", *backbone, *words)
    cli("clean")
    cli("method=discriminant", *backbone, *words)
    first, second = runs()
    model = uqbench.load(first.path)
    folders = [first.path, second.path, model.save("saved")]
    assert len({(folder / "encoder.bin").stat().st_ino for folder in folders}) == 1
    assert first.model_file.stat().st_size < 0.2 * (first.path / "encoder.bin").stat().st_size

    stored = first.predictions("test")
    shutil.copytree(first.path, "copied")
    shutil.rmtree("outputs")
    shutil.rmtree("saved")
    monkeypatch.setattr(type(model.module.stem.backbone), "stem_weights", None)
    for survivor in (uqbench.load("copied"), pickle.loads(pickle.dumps(model))):
        log_probs = survivor.predict(PIXELS[stored.ids]).log_probs
        np.testing.assert_allclose(log_probs, stored.log_probs, atol=1e-3)


def test_a_run_that_holds_its_encoder_in_its_checkpoint_predicts_the_same(evaluated, tmp_path):
    words = ("method=logistic", "backbone=pretrained", "backbone.size=32")
    model = evaluated(*words, data=PIXELS, label=LABELS).model
    run = uqbench.results.folder.RunFolder(model.save(tmp_path / "earlier"))
    checkpoint = torch.load(run.model_file)
    weights = read_entry(run.path / "encoder.bin")["weights"]
    checkpoint["state"] |= {f"stem.{key}": tensor for key, tensor in weights.items()}
    torch.save(checkpoint, run.model_file)
    (run.path / "encoder.bin").unlink()
    run.write_record(run.record())

    again = uqbench.load(uqbench.load(run.path).save(tmp_path / "again"))
    np.testing.assert_array_equal(again.predict(PIXELS).probs, model.predict(PIXELS).probs)


def test_a_model_with_a_transformer_ships(evaluated, tmp_path):
    pytest.importorskip("onnxscript")
    words = ("method=softmax", "trainer.epochs=1", "backbone=frozen", "backbone.size=28")
    words += ("backbone.middle_layers=true",)
    model = evaluated(*words, data=PIXELS, label=LABELS).model
    assert (model.ship(tmp_path / "shipped") / "model.onnx").is_file()  # it is checked first


def test_missing_weights_are_named_with_the_command_that_fetches_them(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    task = Task((3, 16, 16), ("a", "b"), (5, 5), "image")
    with pytest.raises(MissingWeightsError, match=f"hf download timm/{DINO} model.safetensors"):
        frozen(DINO, size=28).stem_weights(task)


def test_mistaken_options_are_refused():
    with pytest.raises(uqbench.UserError, match=r"backbone\.size"):
        frozen(DINO, RESNET, size=(112,))
    task = Task((3, 16, 16), ("a", "b"), (5, 5), "image")
    with pytest.raises(uqbench.UserError, match=r"backbone\.encoders=resnet81"):
        frozen("resnet81", size=32).stem_weights(task)
    with pytest.raises(uqbench.UserError, match="5 channels"):
        frozen(RESNET, size=32).stem_weights(replace(task, input_shape=(5, 16, 16)))
