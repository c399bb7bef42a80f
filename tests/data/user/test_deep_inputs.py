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
from tests.support import QUICK, only_run, runs
from uqbench.data.readers.inputs import read_inputs

PIXELS = np.random.default_rng(0).integers(256, size=(20, 6, 6, 3), dtype=np.uint8)
PIXELS[:, 0, :2] = [[0], [255]]


def colour_png(values, file):
    """Sixteen bits per channel, which Pillow cannot write."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 6, 6, 16, 2, 0, 0, 0))
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", rows) + chunk(b"IEND", b""))


def folder_of(root, values, suffix):
    for row, image in enumerate(values):
        (file := root / "ab"[row // 10] / f"{row % 10}.{suffix}").parent.mkdir(
            exist_ok=True, parents=True
        )
        colour_png(image, file) if image.ndim == 3 else Image.fromarray(image).save(file)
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
    data = read("image_folder", root := folder_of(tmp_path / "deep", *DEPTHS[depth]))
    expected = PIXELS.transpose(0, 3, 1, 2)[:, : data.task.input_shape[0]]
    np.testing.assert_array_equal(data.splits["train"].inputs, expected[data.splits["train"].ids])
    again = read_inputs(root, data.task, data.preprocessing)
    np.testing.assert_array_equal(again.values, expected)
    assert not again.notes


def test_another_depth_and_further_pages_are_named(read, tmp_path):
    data = read("image_folder", root := folder_of(tmp_path / "plain", PIXELS[..., 0], "tif"))
    deep = folder_of(tmp_path / "deep", *DEPTHS["10 bits"])
    assert "nearly black" in read_inputs(deep, data.task, data.preprocessing).notes[0]
    page = Image.fromarray(PIXELS[0, ..., 1])
    page.save(root / "a" / "0.tif", save_all=True, append_images=[page])
    assert "first page of 1 multi-page TIFF file" in read("image_folder", root).warnings[0]
    assert "0.tif" in read_inputs(root, data.task, data.preprocessing).notes[0]


@pytest.mark.filterwarnings("error:Glyph")
def test_class_folders_in_any_script_finish_quietly(cli):
    image_classes(Path("photos"), (os.fsdecode(b"caf\xe9"), "猫"))
    data = ("dataset=image_folder", "dataset.path=photos", "data_dir=data")
    cli("method=softmax", *data, "trainer=smoke", "report=true")
    cli("predict", only_run().path, "photos", "--out", "p.csv")
    assert only_run().record().class_names == ["café", "猫"]
    assert pd.read_csv("p.csv").input[0] == "café/0.png"


def test_a_list_of_images_is_read_as_their_folder_is(cli, read, tmp_path):
    files = sorted(image_classes(tmp_path / "lists" / "train").glob("*/*"))
    names = [f"{file.parent.name}/{file.name}" for file in files]
    listing = pd.DataFrame({"file": names, "kind": [file.parent.name for file in files]})
    listing.to_csv("lists/all.csv", index=False)
    as_list = read("table", "lists/all.csv", label="kind")
    assert as_list.split_fingerprints == read("image_folder", "lists/train").split_fingerprints

    data = ("dataset=table", "dataset.path=lists/all.csv", "dataset.label=kind", "data_dir=data")
    cli("method=softmax", *data, "backbone=cnn", "dataset.test_path=lists/all.csv", *QUICK)
    for source in ("lists/all.csv", "lists/train"):
        cli("predict", only_run().path, source, "--out", f"{Path(source).stem}.csv")
    np.testing.assert_allclose(pd.read_csv("all.csv").prob_dark, pd.read_csv("train.csv").prob_dark)

    listing.assign(width=np.arange(20) * 7 % 11).to_csv("lists/all.csv", index=False)
    assert "dataset.images=file" in read("table", "lists/all.csv", label="kind").warnings[0]
    assert read("table", "lists/all.csv", label="kind", images="file").modality == "image"
    files[3].unlink()
    with pytest.raises(uqbench.UserError, match=r"row 5, column file: there is no file .*3\.png"):
        read("table", "lists/all.csv", label="kind", images="file")


def series(file, time_first=False):
    """The class shows only in the channel of the smaller unit."""
    random = np.random.default_rng(0)
    y, x = random.integers(2, size=300), random.normal(size=(300, 2, 30)) * [[1e4], [1e-2]]
    x[:, 1] += 0.02 * y[:, None]
    np.savez(file, x=x.swapaxes(1, 2) if time_first else x, y=y)
    return y


@pytest.mark.parametrize("time_first", [False, True])
def test_a_series_is_scaled_per_channel(cli, time_first):
    labels = series("s.npz", time_first)
    data = ("dataset=arrays", "dataset.path=s.npz", "trainer.epochs=20", "figures=false")
    out = cli("-m", "method=ddu", "backbone=mlp,cnn", "shift=true", *data).out
    assert "as series of 2 channels and 30 steps" in out
    for run in runs():
        assert run.record().metrics["accuracy"] > 0.95
        model = uqbench.load(run.path)
        assert (model.predict("s.npz").log_probs.argmax(1) == labels).mean() > 0.95
        assert len(model.predict(np.load("s.npz")["x"][0]).inputs) == 1


def test_the_shape_can_be_declared_and_image_backbones_still_run(cli, read):
    series("s.npz")
    assert read("arrays", "s.npz", modality="image").task.input_shape == (1, 2, 30)
    np.savez("square.npz", x=np.random.default_rng(0).normal(size=(40, 8, 8)), y=np.arange(40) % 2)
    assert "as images of 8x8 pixels" in read("arrays", "square.npz").notes[0]
    assert read("arrays", "square.npz", modality="series").task.input_shape == (8, 8)
    data = ("dataset=arrays", "dataset.path=s.npz", "backbone=resnet18", "backbone.channels=8")
    cli("method=softmax", *data, *QUICK)
    assert only_run().record().networks_trained == 1
