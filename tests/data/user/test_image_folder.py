"""A folder of images: decoding, the sizes of its splits, and the cache of decoded images."""

import struct
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from tests.data.samples import image_classes, saved
from uqbench import UserError
from uqbench.data.user import stored_images
from uqbench.data.user.image_format import ImageFormat
from uqbench.runtime.image_decoding import Decoder, read_header


def decoded(file, shape=(3, 2, 2), **options):
    decoder = Decoder(shape, **options)
    return decoder.pixels(decoder.view(file).picture)


def blank_images(folder, sizes):
    files = [folder / f"{number}.png" for number in range(len(sizes))]
    for file, size in zip(files, sizes, strict=True):
        Image.new("1", size).save(file)
    return files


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


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_exif_rotation(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # to be turned a quarter clockwise
    Image.fromarray(np.uint8([[1, 2, 3], [4, 5, 6]])).save(tmp_path / name, exif=exif)
    assert read_header(tmp_path / name).size == (2, 3)
    assert decoded(tmp_path / name, (1, 3, 2))[0].tolist() == [[4, 1], [5, 2], [6, 3]]


@pytest.mark.parametrize("orientation", range(10))
def test_each_orientation_is_turned_as_pillow_turns_it(tmp_path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.uint8([[1, 2], [3, 4]])).save(file := tmp_path / "a.png", exif=exif)
    assert (decoded(file, (1, 2, 2)) == ImageOps.exif_transpose(Image.open(file))).all()


def test_damaged_exif_data_do_not_stop_a_photo(tmp_path):
    photo = Image.new("L", (3, 2), 99)
    # An orientation of 6, and a resolution that is a text in place of a fraction.
    tags = struct.pack("<IHHHIIHHI4sI", 8, 2, 0x112, 3, 1, 6, 0x11A, 2, 3, b"72", 0)
    photo.save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0" + tags)
    photo.save(tmp_path / "b.png", exif=b"no tags at all")
    photo.save(tmp_path / "c.png", exif=b"II*\0")
    for name, size in [("a.jpg", (2, 3)), ("b.png", (3, 2)), ("c.png", (3, 2))]:
        assert read_header(tmp_path / name).size == size
        assert Decoder((1, 2, 2)).view(tmp_path / name).picture.size == size


@pytest.mark.parametrize("size", [(400, 300), (300, 400), (640, 360), (200, 200), (150, 600)])
@pytest.mark.parametrize(("shape", "stretch"), [((1, 90, 120), 1), ((1, 120, 120), 3 / 4)])
def test_a_square_comes_out_alike_from_photos_of_any_proportions(tmp_path, size, shape, stretch):
    photo = Image.new("L", size, 200)
    photo.paste(0, (10, 10, 140, 140))
    photo.save(tmp_path / "a.jpg")
    is_square = decoded(tmp_path / "a.jpg", shape, aspect=4 / 3)[0] < 64
    width, height = is_square.any(axis=0).sum(), is_square.any(axis=1).sum()
    assert width / height == pytest.approx(stretch, abs=0.07)


@pytest.mark.parametrize("size", [(30, 90), (200, 45), (80, 60)])
def test_cropping_keeps_the_centre(tmp_path, size):
    noise = np.random.default_rng(0).integers(256, size=size[::-1], dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.png")
    actual = decoded(tmp_path / "a.png", (1, 15, 20), aspect=4 / 3, crops=True)[0]
    np.testing.assert_allclose(actual, ImageOps.fit(Image.fromarray(noise), (20, 15)), atol=1)


@pytest.mark.parametrize(("n_portraits", "crops"), [(0, True), (1, True), (4, False)])
def test_only_a_model_that_meets_enough_bars_gets_any(tmp_path, n_portraits, crops):
    files = blank_images(tmp_path, [(40, 30)] * 20 + [(30, 40)] * n_portraits)
    assert ImageFormat.fit(files, "auto").crops == crops


def test_a_model_that_noted_no_proportions_stretches_as_its_release_did(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(200, 500, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as photo:
        photo.draft(None, (60, 60))
        expected = np.asarray(photo.resize((20, 30), Image.Resampling.BILINEAR))
    assert (decoded(tmp_path / "a.jpg", (3, 30, 20)) == expected.transpose(2, 0, 1)).all()


@pytest.mark.parametrize(
    ("sizes", "sides", "aspect"),
    [
        ([(300, 20)] * 6 + [(9, 9)], (20, 300), 15),
        ([(1200, 900)] * 6 + [(900, 1200)], (196, 252), 4 / 3),
        ([(1200, 900), (900, 1200)] * 2, (224, 224), 1),
        ([(30, 60), (31, 50), (28, 55), (33, 52), (29, 49)], (53, 30), 9 / 16),
    ],
)
def test_the_format_is_typical_and_stays_when_a_folder_grows(tmp_path, sizes, sides, aspect):
    files = blank_images(tmp_path, [*sizes * 3, (35, 47)])
    fitted = ImageFormat.fit(files[:-1], "auto")
    assert (fitted.shape, fitted.aspect) == ((1, *sides), pytest.approx(aspect))
    assert ImageFormat.fit(files, "auto") == fitted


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


def test_each_file_is_decoded_once_and_large_splits_are_mapped(read, tmp_path, monkeypatch):
    root, viewed, view = image_classes(tmp_path / "photos"), [], Decoder.view
    monkeypatch.setattr(Decoder, "view", lambda self, file: viewed.append(file) or view(self, file))
    first = read("image_folder", root)
    assert sorted(viewed) == sorted(root.glob("*/*.png"))

    viewed.clear()
    monkeypatch.setattr(stored_images, "_MIN_MAPPED_BYTES", 1000)
    second = read("image_folder", root)
    assert not viewed
    assert second.fingerprint == first.fingerprint
    assert isinstance(second.splits["train"].inputs.base, np.memmap)

    changed = [root / "dark" / "0.png", root / "light" / "new.png"]
    for file in changed:
        Image.new("RGB", (8, 8)).save(file)
    assert read("image_folder", root).fingerprint != first.fingerprint
    assert sorted(viewed) == changed


def test_a_cached_image_that_was_cut_short_is_decoded_again(read, tmp_path):
    first = read("image_folder", root := image_classes(tmp_path / "photos"))
    next((tmp_path / "data" / "decoded").glob("*/*")).write_bytes(b"")
    assert read("image_folder", root).fingerprint == first.fingerprint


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
    for name in ("page.jpg", "void.png"):
        saved(root / "dark" / name, "")
    with pytest.raises(UserError, match=r"page\.jpg cannot be read.*void\.png"):
        read("image_folder", root)
