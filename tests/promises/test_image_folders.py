"""A folder gives its true classes and splits, with no mask among the photos and no class lost."""

import unicodedata

import numpy as np
import pytest
from PIL import Image

import uqbench
from tests.data.samples import saved
from tests.support import QUICK, only_run
from uqbench import UserError

CLASSES = ("left", "top")


def photo(label, seed):
    pixels = np.random.default_rng([label, seed]).integers(60, 120, (16, 16, 3), dtype=np.uint8)
    pixels[np.s_[:, :8] if label == 0 else np.s_[:8]] += 110
    return pixels


def mask_of(pixels, white=255):
    return (white * (pixels[..., 0] > 150)).astype(np.uint8)


def draw(root, pattern, count=10, classes=CLASSES, first=0, change=np.asarray, **options):
    """Draw images of each class under a pattern of paths, such as `train/{c}/{n}.png`."""
    for label, name in enumerate(classes):
        for number in range(first, first + count):
            file = root / pattern.format(c=name, n=number)
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(change(photo(label, number))).save(file, **options)
    return root


@pytest.fixture
def root(tmp_path):
    return tmp_path / "photos"


def count_of(data):
    return sum(len(split) for split in data.splits.values())


def test_the_command_reads_prefixed_splits_with_accents_and_masks(cli, root):
    for split, form, count, first in (("train", "NFD", 15, 0), ("test", "NFC", 4, 15)):
        names = [unicodedata.normalize(form, name) for name in ("défaut", "ok")]
        draw(root, f"seg_{split}/{{c}}/{{n}}.jpg", count, names, first)
        draw(root, f"seg_{split}/{{c}}/{{n}}.png", count, names, first, mask_of)
    said = cli(
        "method=softmax", "dataset=image_folder", "dataset.path=photos", "data_dir=d", *QUICK
    )
    assert "Left out 38 masks" in said.out
    assert len(only_run().predictions("test")) == 8
    model = uqbench.load(only_run().path)
    assert model.class_names == ("défaut", "ok")
    with pytest.warns(UserWarning, match="Left out 8 masks"):
        assert len(model.predict(root / "seg_test").labels) == 8


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training Set/{c}", "Testing Set/{c}"),
        ("trainset/{c}", "testset/{c}"),
        ("TrainImages/{c}", "TestImages/{c}"),
        ("train2017/{c}", "val2017/{c}"),
        ("TRAIN_DIR/{c}", "TEST_DIR/{c}"),
        ("1-trainval/{c}", "2-test/{c}"),
        ("seg_train/seg_train/{c}", "seg_test/seg_test/{c}"),
        ("train/images/{c}", "test/images/{c}"),
        ("{c}/train", "{c}/test"),
    ],
)
def test_split_folders_under_other_names_are_the_splits(read, root, train, test):
    draw(root, train + "/{n}.png")
    data = read("image_folder", draw(root, test + "/{n}.png", 3, first=10))
    assert data.class_names == CLASSES
    assert (len(data.splits["test"]), count_of(data)) == (6, 26)


def test_an_unlabelled_folder_beside_the_splits_is_skipped(read, root):
    draw(root, "seg_train/{c}/{n}.png")
    draw(root, "seg_test/{c}/{n}.png", 3, first=10)
    data = read("image_folder", draw(root, "seg_pred/seg_pred/{c}{n}.png", first=20))
    assert (data.class_names, count_of(data)) == (CLASSES, 26)


def test_many_other_folders_do_not_hide_the_splits(read, root):
    for name in ("docs", "pred", "samples"):
        draw(root, name + "/{c}{n}.png", 2)
    draw(root, "seg_train/{c}/{n}.png")
    data = read("image_folder", draw(root, "seg_test/{c}/{n}.png", 3, first=10))
    assert (data.class_names, count_of(data)) == (CLASSES, 26)


def test_a_training_folder_beside_an_unlabelled_one_is_no_pair_of_classes(read, root):
    draw(root, "seg_train/{c}/{n}.png")
    with pytest.raises(UserError, match=r"dataset\.class_level"):
        read("image_folder", draw(root, "seg_pred/{c}{n}.png", first=10))
    assert read("image_folder", root, class_level=2).class_names == CLASSES


@pytest.mark.parametrize("splits", [[""], ["train/", "test/"]])
def test_a_tree_of_masks_beside_the_tree_of_photos_is_no_class(read, root, splits):
    for number, split in enumerate(splits):
        draw(root, split + "images/{c}/{n}.png", first=10 * number)
        draw(root, split + "masks/{c}/{n}.png", first=10 * number, change=mask_of)
    with pytest.raises(UserError, match=r"dataset\.class_level"):
        read("image_folder", root)
    data = read("image_folder", root, class_level=2)
    assert (data.class_names, count_of(data)) == (CLASSES, 20 * len(splits))


@pytest.mark.parametrize(
    "classes",
    [("bus", "car", "freight_train", "test_tube"), ("car", "train"), ("contest", "strain")],
)
def test_classes_that_sound_like_splits_stay_classes(read, root, classes):
    assert read("image_folder", draw(root, "{c}/{n}.png", classes=classes)).class_names == classes


@pytest.mark.parametrize("outer", [("apprentissage", "essai"), ("a", "b"), ("car", "train")])
def test_two_levels_that_may_be_the_classes_need_the_option(read, root, outer):
    for number, name in enumerate(outer):
        draw(root, name + "/{c}/{n}.png", first=10 * number)
    with pytest.raises(UserError, match=r"dataset\.class_level=1 for the outer"):
        read("image_folder", root)
    for level, classes in ((1, outer), (2, CLASSES)):
        data = read("image_folder", root, class_level=level)
        assert (data.class_names, count_of(data)) == (classes, 40)


@pytest.mark.parametrize("pattern", ["{c}/Imgs/{n}.png", "{c}/{c} patient {n}/scan.png"])
def test_subfolders_of_a_class_are_no_reason_to_stop(read, root, pattern):
    assert read("image_folder", draw(root, pattern)).class_names == CLASSES


@pytest.mark.parametrize(
    ("photos", "masks", "white"),
    [
        ("{n}.jpg", "{n}.png", 255),
        ("scan ({n}).png", "scan ({n})_mask.png", 255),
        ("images/{n}.png", "masks/{n}.png", 255),
        ("img_{n}.png", "gt_{n}.png", 1),
        ("{n}.jpg", "{n}_segmentation.jpg", 255),
        ("Part{n}.jpg", "Part{n}_label.bmp", 0),
        ("case{n}/image.png", "case{n}/m.png", 255),
    ],
)
def test_masks_are_left_out(read, root, photos, masks, white):
    draw(root, "{c}/" + photos)
    draw(root, "{c}/" + masks, change=lambda pixels: mask_of(pixels, white))
    data = read("image_folder", root)
    assert count_of(data) == 20
    assert all(len(np.unique(image)) > 30 for image in data.splits["train"].inputs)


def test_masks_of_one_class_go_and_a_photo_in_their_format_stays(read, root):
    draw(root, "{c}/{n}.jpg")
    draw(root, "{c}/{n}.png", classes=CLASSES[:1], change=mask_of)
    assert count_of(read("image_folder", draw(root, "{c}/{n}.png", 2, first=10))) == 24


def test_drawings_and_namesakes_are_no_masks(read, root):
    draw(root, "{c}/{n}.jpg")
    draw(root, "{c}/{n}.png", change=np.flipud)
    draw(root, "{c}/{n}.png", 20, classes=["drawing"], change=lambda pixels: mask_of(pixels + 60))
    assert count_of(read("image_folder", root)) == 60


@pytest.mark.parametrize(
    ("pattern", "count", "named"),
    [
        ("phone/{n}.HEIC", 10, "HEIC format"),
        ("top/more/{n}.heic", 1, "HEIC format"),
        ("scans/{n}.dcm", 10, "DCM format"),
        ("volumes/{n}.nii", 10, r"10 \.nii files"),
    ],
)
def test_images_in_an_unreadable_format_stop_the_run(read, root, pattern, count, named):
    draw(root, "{c}/{n}.png")
    for number in range(count):
        (file := root / pattern.format(n=number)).parent.mkdir(exist_ok=True)
        saved(file, b"\0\0\0\x18ftypheic" + bytes([number]))
    with pytest.raises(UserError, match=named):
        read("image_folder", root)


def test_originals_and_annotations_beside_the_photos_are_no_reason_to_stop(read, root):
    (draw(root, "{c}/{n}.jpg") / "annotations").mkdir()
    for number in range(10):
        saved(root / "top" / f"{number}.NEF", "raw")
        saved(root / "annotations" / f"{number}.xml", "<box/>")
    assert count_of(read("image_folder", root)) == 20


@pytest.mark.parametrize(("name", "form"), [("{n}", "JPEG"), ("{n}.tga", "TGA")])
def test_a_class_with_an_unusual_suffix_or_none_is_read(read, root, name, form):
    draw(root, "{c}/{n}.png")
    draw(root, "{c}/" + name, classes=["other"], first=10, format=form)
    assert read("image_folder", root).class_names == ("left", "other", "top")
