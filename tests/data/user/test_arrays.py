"""A user's arrays, and the OOD files that any data set takes."""

import re

import numpy as np
import pytest
import torch
from scipy import sparse

from tests.data.samples import image_classes, saved
from uqbench import UserError
from uqbench.core.data import Preprocessing
from uqbench.data.readers.inputs import read_inputs

PIXELS = np.random.default_rng(0).integers(256, size=(40, 3, 6, 5), dtype=np.uint8)
VECTORS = np.random.default_rng(0).normal(5, 3, size=(40, 4))
LABELS = np.arange(40) % 2


@pytest.fixture
def arrays(read, tmp_path):
    def load(options=None, **content):
        np.savez(tmp_path / "a.npz", **content)
        return read("arrays", tmp_path / "a.npz", **(options or {}))

    return load


def as_seen(data, inputs):
    return (inputs - np.array(data.preprocessing.offset)) / data.preprocessing.scale


@pytest.mark.parametrize(
    "x",
    [PIXELS, PIXELS.transpose(0, 2, 3, 1), PIXELS.astype(int), PIXELS / 255, PIXELS * 1.0],
    ids=["bytes", "channels last", "integers", "floats to 1", "floats to 255"],
)
def test_images_in_any_form_reach_the_network_alike(arrays, x):
    data = arrays(x=x, y=LABELS)
    test = data.splits["test"]
    np.testing.assert_allclose(as_seen(data, test.inputs), PIXELS[test.ids] / 255, atol=1e-6)
    for later in (PIXELS, PIXELS / 255, x):
        inputs = read_inputs(later, data.task, data.preprocessing).values
        np.testing.assert_allclose(as_seen(data, inputs), PIXELS / 255, atol=1e-6)


def test_vectors_are_standardised_by_the_training_split(arrays):
    data = arrays(X=VECTORS, y=LABELS)
    train = as_seen(data, data.splits["train"].inputs)
    np.testing.assert_allclose([train.mean(0), train.std(0)], [[0] * 4, [1] * 4], atol=1e-5)
    assert arrays({"standardise": False}, x=VECTORS, y=LABELS).preprocessing == Preprocessing()


def test_later_vectors_may_be_a_tensor_or_a_sparse_matrix(arrays):
    data = arrays(x=VECTORS, y=LABELS)
    for given in (torch.tensor(VECTORS, requires_grad=True), sparse.csr_array(VECTORS)):
        values = read_inputs(given, data.task, data.preprocessing).values
        np.testing.assert_array_equal(values, VECTORS.astype(np.float32))


def test_a_given_test_set_with_soft_labels_and_a_held_out_class(arrays):
    y = np.array([10, 2, 7, 33])[np.arange(40) % 4]
    soft = np.tile([0.1, 0.2, 0.5, 0.2], (40, 1))
    data = arrays(
        {"holdout": [10]},
        **{"x": VECTORS[:32], "y": y[:32], "soft_labels": soft[:32]},
        **{"x_test": VECTORS[32:], "y_test": y[32:], "soft_labels_test": soft[32:]},
    )
    test = data.splits["test"]
    assert data.class_names == ("2", "7", "33")
    assert test.ids.tolist() == [33, 34, 35, 37, 38, 39]
    for split in (test, data.splits["train"]):
        assert [int(data.class_names[label]) for label in split.labels] == y[split.ids].tolist()
    np.testing.assert_allclose(test.soft_labels, [[0.2, 0.4, 0.4]] * 6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"x": VECTORS, "labels": LABELS}, "no array y, only: x, labels"),
        ({"x": VECTORS, "y": LABELS[1:]}, "x is (40, 4), y is (39,)"),
        ({"x": VECTORS, "y": LABELS, "x_test": VECTORS}, "needs y_test too"),
        ({"x": VECTORS, "y": LABELS, "x_test": VECTORS[:, 1:], "y_test": LABELS}, "must be alike"),
        ({"x": VECTORS, "y": LABELS, "x_test": VECTORS, "y_test": LABELS + 1}, "example of 2"),
        ({"x": np.where(VECTORS[7, 2] == VECTORS, np.inf, VECTORS), "y": LABELS}, "in row 7"),
        ({"x": VECTORS, "y": LABELS / 2}, "0.5 in row 1"),
        ({"x": VECTORS, "y": np.eye(2)[LABELS]}, "one-hot"),
        ({"x": VECTORS, "y": LABELS.astype(object)}, "never unpickles"),
        (
            {"x": VECTORS, "y": LABELS, "soft_labels": np.ones((40, 2)) * 0.7},
            "Row 0 of soft_labels",
        ),
    ],
)
def test_bad_arrays_name_the_cause(arrays, content, message):
    with pytest.raises(UserError, match=re.escape(message)):
        arrays(**content)


def test_too_large_arrays_are_refused(arrays, little_memory):
    with pytest.raises(UserError, match="needs about"):
        arrays(x=PIXELS, y=LABELS)


def test_ood_sets_for_a_built_in_data_set_take_its_form(read, tmp_path):
    np.savez(tmp_path / "red.npz", x=np.tile([1.0, 0, 0], (5, 20, 20, 1)))
    ood = {"red": str(tmp_path / "red.npz"), "photos": str(image_classes(tmp_path / "photos"))}
    splits = read("digits", ood=ood).splits
    np.testing.assert_array_equal(splits["ood_red"].inputs, np.full((5, 1, 8, 8), 76))
    assert splits["ood_photos"].inputs.shape == (20, 1, 8, 8)


@pytest.mark.parametrize("header", ["", "x;y\n"])
def test_a_table_of_numbers_serves_a_data_set_of_vectors(read, tmp_path, header):
    file = saved(tmp_path / "points.csv", f"{header}1,5;2\n-3;4\n")
    splits = read("two_moons", ood={"mine": str(file)}).splits
    assert splits["ood_mine"].inputs.tolist() == [[1.5, 2], [-3, 4]]


@pytest.mark.parametrize(
    ("name", "x", "message"),
    [
        ("none", np.zeros((0, 8, 8)), r"dataset\.ood\.none: .* is empty"),
        ("holdout", np.zeros((2, 8, 8)), "has an OOD set of that name already"),
        ("flat", np.zeros((2, 7)), r"dataset\.ood\.flat: .* must have the shape \(1, 8, 8\)"),
        ("normalised", -np.ones((2, 8, 8)), "before any normalisation"),
    ],
)
def test_a_bad_ood_set_is_named(read, tmp_path, name, x, message):
    np.savez(tmp_path / "ood.npz", x=x)
    with pytest.raises(UserError, match=message):
        read("digits", ood={name: str(tmp_path / "ood.npz")})


@pytest.mark.parametrize("kind", [np.uint8, float])
def test_dim_images_reach_one_in_training_and_are_doubted_later(arrays, kind):
    dim = (PIXELS // 16).astype(kind)
    data = arrays(x=dim, y=LABELS)
    later = read_inputs(dim, data.task, data.preprocessing)
    np.testing.assert_allclose(as_seen(data, later.values), dim / 15, atol=1e-6)
    assert not later.notes
    (note,) = read_inputs(dim, data.task, arrays(x=PIXELS, y=LABELS).preprocessing).notes
    assert (note.code, note.fields["brightest"]) == ("dim_images", 15)
