"""Deep pixels, lists of images and series, in training and in prediction."""

import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import uqbench
from tests.data.samples import image_classes
from tests.support import QUICK, notices, only_run
from uqbench.data.readers.inputs import read_inputs

PIXELS = np.random.default_rng(0).integers(256, size=(20, 6, 6, 3), dtype=np.uint8)
PIXELS[:, 0, :2] = [[0], [255]]


def save_colour_png(values, file):
    """Save an image with sixteen bits per channel, which Pillow cannot write."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 6, 6, 16, 2, 0, 0, 0))
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", rows) + chunk(b"IEND", b""))


def save_in_classes(root, values, suffix):
    for row, image in enumerate(values):
        file = root / "ab"[row // 10] / f"{row % 10}.{suffix}"
        file.parent.mkdir(exist_ok=True, parents=True)
        if image.ndim == 3:
            save_colour_png(image, file)
        else:
            Image.fromarray(image).save(file)
    return root


GREY = PIXELS[..., 0].astype(float)
DEPTHS = {
    "10 bits": ((GREY * 1023 / 255).round().astype(np.uint16), "png"),
    "12 bits": ((GREY * 4095 / 255).round().astype(np.uint16), "tif"),
    "16 bits": ((GREY * 257).astype(np.uint16), "png"),
    "10-bit colour": ((PIXELS * (1023 / 255)).round().astype(np.uint16), "png"),
    "bytes in int32": (GREY.astype(np.int32), "tif"),
    "24 bits in int32": ((GREY * 65793).astype(np.int32), "tif"),
    "below zero": ((GREY * 8 - 1000).astype(np.int32), "tif"),
    "a narrow band": ((GREY + 29000).astype(np.uint16), "png"),
    "floats up to 255": (GREY.astype(np.float32), "tif"),
}


@pytest.mark.parametrize("depth", DEPTHS)
def test_deep_pixels_keep_their_range(read, tmp_path, depth):
    data = read("image_folder", root := save_in_classes(tmp_path / "deep", *DEPTHS[depth]))
    expected = PIXELS.transpose(0, 3, 1, 2)[:, : data.task.input_shape[0]]
    np.testing.assert_array_equal(data.splits["train"].inputs, expected[data.splits["train"].ids])
    again = read_inputs(root, data.task, data.preprocessing)
    np.testing.assert_array_equal(again.values, expected)
    assert not again.notes


def test_another_depth_and_further_pages_are_named(read, tmp_path):
    data = read("image_folder", root := save_in_classes(tmp_path / "plain", PIXELS[..., 0], "tif"))
    deep = save_in_classes(tmp_path / "deep", *DEPTHS["10 bits"])
    (note,) = read_inputs(deep, data.task, data.preprocessing).notes
    assert (note.code, note.fields["count"]) == ("other_image_depth", 20)
    page = Image.fromarray(PIXELS[0, ..., 1])
    page.save(root / "a" / "0.tif", save_all=True, append_images=[page])
    (in_training,) = notices(read("image_folder", root), "multi_page_images")
    (in_prediction,) = read_inputs(root, data.task, data.preprocessing).notes
    assert in_prediction == in_training
    assert in_training.fields["count"] == 1
    assert in_training.fields["files"].endswith("0.tif")


@pytest.mark.filterwarnings("error:Glyph")
def test_class_folders_in_any_script_finish_quietly(cli):
    image_classes(Path("photos"), (os.fsdecode(b"caf\xe9"), "猫"))
    data = ("dataset=image_folder", "dataset.path=photos", "data_dir=data")
    cli("method=softmax", *data, "trainer=smoke", "report=true")
    cli("predict", only_run().path, "photos", "--out", "p.csv")
    assert only_run().record().class_names == ["café", "猫"]
    assert pd.read_csv("p.csv").input[0] == "café/0.png"


def test_a_list_of_images_is_read_as_their_folder_is(evaluated, read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = sorted(image_classes(tmp_path / "lists" / "train").glob("*/*"))
    names = [f"{file.parent.name}/{file.name}" for file in files]
    listing = pd.DataFrame({"file": names, "kind": [file.parent.name for file in files]})
    listing.to_csv("lists/all.csv", index=False)
    as_list = read("table", "lists/all.csv", label="kind")
    assert as_list.split_fingerprints == read("image_folder", "lists/train").split_fingerprints

    data = ("dataset=table", "dataset.path=lists/all.csv", "dataset.label=kind", "data_dir=data")
    data += ("dataset.test_path=lists/all.csv",)
    model = evaluated("method=softmax", "backbone=cnn", *data, *QUICK).model
    np.testing.assert_allclose(
        *(model.predict(f"lists/{name}").probs for name in ("all.csv", "train"))
    )

    listing.assign(width=np.arange(20) * 7 % 11).to_csv("lists/all.csv", index=False)
    (unused,) = notices(read("table", "lists/all.csv", label="kind"), "unused_images")
    assert unused.fields["column"] == "file"
    assert read("table", "lists/all.csv", label="kind", images="file").modality == "image"
    files[3].unlink()
    with pytest.raises(uqbench.UserError, match=r"row 5, column file: there is no file .*3\.png"):
        read("table", "lists/all.csv", label="kind", images="file")


def series(file, time_first=False):
    """Save series whose class shows only in the channel of the smaller unit."""
    random = np.random.default_rng(0)
    y, x = random.integers(2, size=300), random.normal(size=(300, 2, 30)) * [[1e4], [1e-2]]
    x[:, 1] += 0.02 * y[:, None]
    np.savez(file, x=x.swapaxes(1, 2) if time_first else x, y=y)
    return y


@pytest.mark.parametrize("backbone", ["mlp", "cnn"])
def test_a_series_is_scaled_per_channel(evaluated, tmp_path, backbone):
    labels = series(file := tmp_path / "s.npz", time_first=backbone == "mlp")
    data = ("dataset=arrays", f"dataset.path={file}", "trainer.epochs=20", "shift=true")
    result = evaluated("method=ddu", f"backbone={backbone}", *data)
    assert result.metrics["accuracy"] > 0.95
    model = result.model
    assert (model.predict(file).log_probs.argmax(1) == labels).mean() > 0.95
    assert len(model.predict(np.load(file)["x"][0]).inputs) == 1


def test_a_series_reaches_the_network_alike_with_its_time_first_or_last(read, tmp_path):
    loaded = []
    for time_first in (False, True):
        series(file := tmp_path / "s.npz", time_first)
        data = read("arrays", file)
        assert (data.modality, data.task.input_shape) == ("series", (2, 30))
        later = read_inputs(file, data.task, data.preprocessing).values
        train = data.splits["train"]
        np.testing.assert_array_equal(later[train.ids], train.inputs)
        loaded.append(data)
    assert loaded[0].training_fingerprint == loaded[1].training_fingerprint


def test_the_shape_can_be_declared_and_image_backbones_still_run(evaluated, read, tmp_path):
    series(file := tmp_path / "s.npz")
    assert read("arrays", file, modality="image").task.input_shape == (1, 2, 30)
    square = tmp_path / "square.npz"
    np.savez(square, x=np.random.default_rng(0).normal(size=(40, 8, 8)), y=np.arange(40) % 2)
    assert read("arrays", square).task.input_shape == (1, 8, 8)
    assert read("arrays", square, modality="series").task.input_shape == (8, 8)
    data = ("dataset=arrays", f"dataset.path={file}", "backbone=resnet18", "backbone.channels=8")
    result = evaluated("method=softmax", *data, *QUICK, "trainer.max_steps=2")
    assert result.record.networks_trained == 1
