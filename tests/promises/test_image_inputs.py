"""`predict` gives one answer for each image, and the same one in whatever form the image comes."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import ExifTags, Image

import uqbench
from tests.data.samples import image_classes, saved
from tests.support import QUICK

PIXELS = np.random.default_rng(0).integers(80, size=(48, 64, 3), dtype=np.uint8)
PIXELS[:20, :30] += 170


@pytest.fixture(scope="module", params=["RGB", "L"])
def model(request, evaluated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for file in image_classes(folder / "photos", count=20).glob("*/*.png"):
        Image.open(file).convert(request.param).save(file)
    paths = (f"dataset.path={folder / 'photos'}", f"data_dir={folder / 'data'}")
    return evaluated("method=softmax", "dataset=image_folder", *paths, *QUICK).model


@pytest.fixture
def file(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def assert_same(model, given, files):
    """Compare the pixels too, since a small model may answer alike for unlike images."""
    expected = np.concatenate([model.predict(file).probs for file in files])
    np.testing.assert_allclose(model.predict(given()).probs, expected, atol=1e-5)
    reader = model.reader
    pixels = np.concatenate([reader.read_all(file).values for file in files])
    np.testing.assert_allclose(reader.read_all(given()).values, pixels, atol=1)


def turned():
    exif, stream = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(PIXELS)).save(stream, "PNG", exif=exif)
    return Image.open(stream)


FORMS = {
    "PIL": lambda file: Image.fromarray(PIXELS),
    "opened": Image.open,
    "bytes": lambda file: file.read_bytes(),
    "upload": lambda file: io.BytesIO(file.read_bytes()),
    "list of bytes": lambda file: [bytearray(file.read_bytes())],
    "list of a folder": lambda file: [file.parent],
    "RGBA": lambda file: Image.fromarray(PIXELS).convert("RGBA"),
    "EXIF": lambda file: turned(),
    "array": lambda file: PIXELS,
    "RGBA array": lambda file: np.array(Image.fromarray(PIXELS).convert("RGBA")),
    "floats": lambda file: PIXELS / 255,
    "list of a tensor": lambda file: [torch.tensor(PIXELS).permute(2, 0, 1)],
    "list of a path": lambda file: [str(file)],
    "glob": lambda file: file.parent.glob("*.png"),
    "Series": lambda file: pd.Series([str(file)]),
    "array of paths": lambda file: np.array([str(file)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_image_gets_the_answer_of_its_file(model, file, form):
    assert_same(model, lambda: FORMS[form](file), [file])


def test_a_grey_array_and_hidden_pixels_are_read_as_their_files(model, tmp_path):
    transparent = np.dstack([PIXELS, 255 * (PIXELS[..., 0] > 99)]).astype(np.uint8)
    for pixels in (PIXELS[:, :60, 0], transparent, transparent[:8, :8]):
        Image.fromarray(pixels).save(tmp_path / "a.png")
        assert_same(model, pixels.copy, [tmp_path / "a.png"])


def test_images_of_several_sizes_get_an_answer_each(model, tmp_path):
    arrays = [PIXELS, PIXELS[:30, :17], PIXELS[:8, :8, 0]]
    files = [tmp_path / f"{number}.png" for number in range(3)]
    for pixels, file in zip(arrays, files, strict=True):
        Image.fromarray(pixels).save(file)
    for given in (files, arrays, [Image.fromarray(arrays[0]), *files[1:]]):
        assert_same(model, given.copy, files)
    assert model.predict(files).to_frame()["input"].tolist() == list(map(str, files))


def test_a_large_jpeg_is_decoded_alike_from_its_path_and_from_pillow(model, tmp_path):
    Image.fromarray(PIXELS).resize((640, 480)).save(file := tmp_path / "large.jpg")
    assert_same(model, lambda: Image.open(file), [file])
    assert_same(model, lambda: Image.open(io.BytesIO(file.read_bytes())), [file])


def test_a_batch_stays_a_batch(model):
    assert len(model.predict(np.stack([PIXELS] * 3)).labels) == 3
    assert len(model.predict(np.stack([PIXELS[..., 0]] * 5)).labels) == 5


def test_a_file_of_one_array_is_one_image(model, file, tmp_path):
    np.save(tmp_path / "photo.npy", PIXELS)
    assert_same(model, lambda: tmp_path / "photo.npy", [file])


def test_unreadable_images_are_refused_or_marked(model, file, tmp_path):
    files = [file, saved(tmp_path / "phone.heic", "ftypheic"), tmp_path / "absent.png"]
    with pytest.raises(uqbench.UserError, match="HEIC format"):
        model.predict(tmp_path)
    fine, foreign, absent = model.predict(files, bad_rows="mark").errors
    assert not fine
    assert "HEIC format" in foreign
    assert "absent.png" in absent
