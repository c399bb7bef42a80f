"""A shipped model reads image files, folders and bytes just as training and `predict` do."""

import json
import os
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

import uqbench
from tests.api.conftest import shared_onnx_registry  # noqa: F401
from tests.data.samples import image_classes, saved
from tests.shipments import Shipment, alone, load_script, quick_export, run_script
from tests.support import QUICK
from uqbench.runtime.thresholds import OODFlag

pytestmark = pytest.mark.usefixtures("shared_onnx_registry")
PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 4), dtype=np.uint8)
PHOTO = Image.fromarray(PIXELS).resize((320, 240))


@pytest.fixture(scope="module")
def shipment(evaluated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipped_photos")
    image_classes(folder / "photos", count=20)
    paths = (f"dataset.path={folder / 'photos'}", f"data_dir={folder / 'data'}")
    network = ("backbone.channels=2", "backbone.width=8")
    model = evaluated("method=softmax", "dataset=image_folder", *paths, *network, *QUICK).model
    with quick_export():
        return Shipment(model.save(folder / "run"), model.ship(folder / "shipped"))


@pytest.fixture
def photos(tmp_path):
    """A folder of nine images as people save them, and a few other files."""
    folder = tmp_path / "new"
    (folder / "trip, 2024" / "empty").mkdir(parents=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    opaque = PHOTO.convert("RGB")
    opaque.save(folder / "trip, 2024" / "turned.JPG", exif=exif)
    opaque.save(folder / "no suffix", "JPEG")
    opaque.save(folder / "=café.webp")
    opaque.convert("CMYK").save(folder / "print.jpeg")
    opaque.convert("P").save(folder / "palette.gif", transparency=3)
    opaque.resize((300, 9)).save(folder / "panorama.png")
    opaque.save(folder / (os.fsdecode(b"caf\xe9.bmp") if sys.platform == "linux" else "cafe.bmp"))
    PHOTO.save(folder / "transparent.png")
    Image.fromarray(257 * PIXELS[..., 0].astype(np.uint16)).save(folder / "deep.tif")
    for stray in ("notes.txt", ".DS_Store", "._print.jpeg", "print.cr2"):
        saved(folder / stray, "not an image")
    return folder


def test_a_folder_gives_the_file_of_predict_with_only_pillow_added(cli, shipment, photos):
    saved(photos / "cut.jpg", (photos / "print.jpeg").read_bytes()[:900])
    saved(photos / "phone.heic", "ftypheic")
    saved(photos / "void.png", "")
    options = ("--bad-rows", "mark")
    cli("predict", shipment.run, photos, "--out", "ours.csv", *options)
    packages = "numpy onnxruntime PIL"
    done = alone(photos, "--out", "theirs.csv", *options, folder=shipment.folder, packages=packages)
    assert "2 stray files" in done.stderr
    ours, theirs = pd.read_csv("ours.csv"), pd.read_csv("theirs.csv")
    ours["reason"] = ours.reason.str.replace(r" The nearest is .*", "", regex=True)
    pd.testing.assert_frame_equal(theirs, ours, rtol=1e-4, atol=1e-5)
    assert ours.dropna(subset="error").input.tolist() == ["cut.jpg", "phone.heic", "void.png"]
    assert ours.prob_dark.nunique() > 6


@pytest.mark.filterwarnings("ignore:Skipped")
def test_files_folders_and_bytes_give_the_same_answers(shipment, photos):
    predict = load_script(shipment.folder)["predict"]
    expected = uqbench.load(shipment.run).predict(photos)
    assert [row["input"] for row in predict(photos)] == expected.inputs.tolist()
    files = [photos / name for name in expected.inputs if (photos / name).exists()]
    is_listed = [(photos / name).exists() for name in expected.inputs]
    contents = [file.read_bytes() for file in files]
    one_by_one = [row for given in (*files, *contents) for row in predict(given)]
    for rows in (
        predict(files),
        predict(contents),
        one_by_one[: len(files)],
        one_by_one[len(files) :],
    ):
        probs = [row["prob_dark"] for row in rows]
        np.testing.assert_allclose(probs, expected.probs[is_listed, 0], atol=1e-5)
    assert len(predict([photos, contents[0], PHOTO])) == 11


@pytest.mark.parametrize(("count", "crops"), [(20, False), (60, True)])
def test_the_shipped_model_sees_the_pixels_of_training(shipment, photos, read, count, crops):
    root = image_classes(photos.parent / "mixed", count=count)
    photos.rename(root / "dark" / "more")
    data = read("image_folder", root)
    reading = json.loads(json.dumps(data.preprocessing.reading))
    assert reading.get("crops", False) == crops
    model = load_script(shipment.folder)["loaded"]()
    model.reader = replace(model.reader, reading=reading)
    pixels = np.concatenate([split.inputs for split in data.splits.values()])
    (inputs,) = model.read_file(root)
    assert sorted(map(bytes, inputs.values)) == sorted(map(bytes, pixels))


def test_a_flag_names_the_nearest_training_image_in_the_run_and_not_in_what_ships(shipment):
    model = uqbench.load(shipment.run)
    names = model.labelled.names[model.labelled.splits == "train"].tolist()
    files = [shipment.run.parent / "photos" / name for name in names[:3]]
    flags_all = replace(model.thresholds, ood=OODFlag(0.05, unfamiliarity_threshold=-1.0))
    reasons = replace(model, thresholds=flags_all).predict([*files, b""], bad_rows="mark").reasons
    for name, reason in zip(names[:3], reasons, strict=False):
        assert reason.endswith(f" {name}.")
    assert not any(name in reasons[3] for name in names)

    shipped = [file.read_bytes() for file in shipment.folder.rglob("*") if file.is_file()]
    assert not any(name.encode() in content for name in names for content in shipped)


def test_a_table_of_paths_keeps_its_columns(shipment, photos):
    saved(photos / "list.csv", "id,file\n7,print.jpeg\n8,transparent.png\n")
    out = photos / "answers.csv"
    assert run_script(shipment.folder, photos / "list.csv", "--out", out, "--keep", "id") is None
    assert pd.read_csv(out).id.tolist() == [7, 8]


def test_what_is_no_image_is_refused_with_its_cause(shipment, photos):
    predict = load_script(shipment.folder)["predict"]
    for given, cause in [
        (photos / "trip, 2024" / "empty", "holds no images"),
        (photos / "absent.jpg", "does not exist"),
        (b"", "0 bytes cannot be read"),
        ([PHOTO, b"<html>"], "Input 1: An image of 6 bytes"),
    ]:
        with pytest.raises(ValueError, match=cause):
            predict(given)


def test_without_pillow_arrays_work_and_files_ask_for_it(shipment, photos, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((2, 8, 8, 3), np.uint8))
    out = ("--out", tmp_path / "answers.csv")
    assert alone(tmp_path / "a.npy", *out, folder=shipment.folder).returncode == 0
    assert "pip install pillow" in alone(photos, *out, folder=shipment.folder).stderr
