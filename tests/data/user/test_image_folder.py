"""A folder of images: decoding, the sizes of its splits, and the cache of decoded images."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.data.samples import image_classes, saved
from uqbench import UserError
from uqbench.data.readers import images
from uqbench.data.user import image_format


def decoded(file, shape=(3, 2, 2)):
    pixels = np.empty((1, *shape), np.uint8)
    images.decode([file], pixels)
    return pixels[0]


@pytest.mark.parametrize(
    ("picture", "colour"),
    [
        (Image.new("L", (9, 4), 100), (100, 100, 100)),
        (Image.new("I;16", (4, 4), 100 * 257), (100, 100, 100)),
        (Image.new("RGBA", (4, 4), (9, 9, 9, 0)), (255, 255, 255)),
        (Image.new("RGB", (4, 4), "red").convert("P"), (255, 0, 0)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), (0, 255, 255)),
    ],
    ids=lambda value: getattr(value, "mode", ""),
)
def test_colour_modes(tmp_path, picture, colour):
    picture.save(tmp_path / "a.tif")
    assert tuple(decoded(tmp_path / "a.tif")[:, 0, 0]) == colour


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # to be turned a quarter clockwise
    Image.fromarray(np.uint8([[1, 2, 3], [4, 5, 6]])).save(tmp_path / "a.png", exif=exif)
    assert images.upright_size(tmp_path / "a.png") == (2, 3)
    assert decoded(tmp_path / "a.png", (1, 3, 2))[0].tolist() == [[4, 1], [5, 2], [6, 3]]


def test_mixed_sizes_and_stray_files(read, tmp_path):
    root = image_classes(tmp_path / "photos")
    Image.new("L", (50, 30)).save(root / "dark" / "large.JPG")
    for stray in ("dark/notes.txt", "dark/._0.png", "cover.png"):
        saved(root / stray, "not an image")
    data = read("image_folder", root)
    assert (data.class_names, data.task.input_shape) == (("dark", "light"), (3, 8, 8))
    counts = [(note.code, note.fields["count"]) for note in data.notes[:2]]
    assert counts == [("read_images", 21), ("skipped_files", 2)]
    for split in data.splits.values():
        assert ((split.inputs.mean(axis=(1, 2, 3)) > 80) == split.labels).all()


@pytest.mark.parametrize(
    ("folders", "sizes"),
    [
        (("Train", "Test"), {"train": 16, "val": 2, "cal": 2, "test": 6}),
        (("train", "val"), {"train": 16, "val": 2, "cal": 2, "test": 6}),
        (("train", "test", "valid"), {"train": 18, "val": 8, "cal": 2, "test": 6}),
    ],
)
def test_split_folders(read, tmp_path, folders, sizes):
    for name, count in zip(folders, (10, 3, 4), strict=False):
        image_classes(tmp_path / "photos" / name, count=count, seed=count)
    data = read("image_folder", tmp_path / "photos")
    assert {name: len(split) for name, split in data.splits.items()} == sizes


def test_images_are_decoded_once_and_mapped_when_large(read, tmp_path, monkeypatch):
    root, counts, decode = image_classes(tmp_path / "photos"), [], images.decode
    first = read("image_folder", root)
    monkeypatch.setattr(images, "decode", lambda f, *a: counts.append(len(f)) or decode(f, *a))
    monkeypatch.setattr(image_format, "_MIN_MAPPED_BYTES", 1000)
    second = read("image_folder", root)
    assert not counts
    assert second.fingerprint == first.fingerprint
    assert isinstance(second.splits["train"].inputs, np.memmap)

    Image.new("RGB", (8, 8)).save(root / "dark" / "0.png")
    assert read("image_folder", root).fingerprint != first.fingerprint
    assert counts == [20, 12]  # the thumbnails of all, and the one split that has the file


def test_bad_folders_name_the_cause(read, tmp_path, monkeypatch):
    root = image_classes(tmp_path / "photos")
    with pytest.raises(UserError, match="has no class folders"):
        read("image_folder", root / "dark")
    with pytest.raises(UserError, match="need one folder per class inside"):
        read("image_folder", image_classes(tmp_path / "flat", ("train", "test")))
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
        with pytest.raises(UserError, match=r"GB free\. Lower dataset\.size"):
            read("image_folder", root, size=100)
    file = root / "light" / "3.png"
    file.write_bytes(file.read_bytes()[:90])
    with pytest.raises(UserError, match=r"light.3\.png cannot be read"):
        read("image_folder", root)
