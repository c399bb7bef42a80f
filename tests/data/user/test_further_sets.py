"""A user's further test sets, the groups of OOD sets, and the names of image files."""

import csv
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.data.samples import birds, image_classes, saved
from tests.support import QUICK, only_run
from uqbench import UserError
from uqbench.reporting.metrics import SHIFT
from uqbench.reporting.runs import measure_result

CLASSES = ("dark", "light", "white")
PHOTOS = ("method=softmax", "dataset=image_folder", "dataset.path=photos", "data_dir=data", *QUICK)


def assert_files_hold_the_inputs(split, root):
    assert len(split) > 0
    for name, pixels in zip(split.files, split.inputs, strict=True):
        assert np.array_equal(np.array(Image.open(root / name)).transpose(2, 0, 1), pixels)


def test_each_image_keeps_the_name_of_its_file(read, tmp_path):
    root = image_classes(tmp_path / "photos", CLASSES)
    others = image_classes(tmp_path / "others", seed=1)
    options = {"ood": {"others": str(others)}, "shifted": {"night": str(others)}}
    data = read("image_folder", root, holdout=["white"], **options)
    for name in ("train", "val", "cal", "test", "ood_holdout"):
        assert_files_hold_the_inputs(data.splits[name], root)
    for name in ("ood_others", "shifted_night"):
        assert_files_hold_the_inputs(data.splits[name], others)
    for split in read("image_folder", root, "val", inner_fold=[1, 3]).splits.values():
        assert_files_hold_the_inputs(split, root)


def test_a_table_names_its_images_as_it_lists_them(read, tmp_path):
    tables = {}
    for seed, name in enumerate(("photos", "later")):
        files = image_classes(tmp_path / name, seed=seed).rglob("*.png")
        rows = [(file.relative_to(tmp_path).as_posix(), file.parent.name) for file in files]
        frame = pd.DataFrame([("unlabelled.png", ""), *sorted(rows)], columns=["file", "kind"])
        tables[name] = str(saved(tmp_path / f"{name}.csv", frame))
    ood = {"others": str(saved(tmp_path / "others.csv", frame[1:]))}
    options = {"label": "kind", "images": "file", "test_path": tables["later"], "ood": ood}
    for split in read("table", tables["photos"], **options).splits.values():
        assert_files_hold_the_inputs(split, tmp_path)


def test_renaming_a_file_retrains_nothing(read, tmp_path):
    root = image_classes(tmp_path / "photos")
    before = read("image_folder", root).fingerprint
    (root / "dark" / "9.png").rename(root / "dark" / "9b.png")
    assert read("image_folder", root).fingerprint == before


def test_names_are_stored_with_predictions_and_go_nowhere_else(cli):
    for file in list(image_classes(Path("photos")).rglob("*.png")):
        file.rename(file.with_stem(f"patient{file.stem}"))
    cli(*PHOTOS, "shift=true", "figures=true", "report=true", "wandb.mode=offline")
    run = only_run()
    for split in ("test", "cal", "shift_noise_1"):
        outputs = run.predictions(split)
        expected = [f"{CLASSES[row // 10]}/patient{row % 10}.png" for row in outputs.ids]
        assert outputs.files.tolist() == expected

    cli("ship", run.path, "--out", "shipped")
    folders = map(Path, ("shipped", "outputs/wandb", "outputs/report"))
    shared = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    for file in (*shared, run.model_file):
        for name in expected:
            assert name.encode() not in file.read_bytes(), file
            assert name.encode("utf-32-le") not in file.read_bytes(), file


def test_a_folder_takes_a_test_folder_and_shifted_ones(read, tmp_path):
    root = image_classes(tmp_path / "photos", CLASSES)
    later = image_classes(tmp_path / "later", ("Dark", "Light", "white"), count=3, seed=1)
    night = image_classes(tmp_path / "night", ("light",), count=4, seed=2)
    options = {"test_path": str(later), "shifted": {"night": str(night)}, "holdout": ["white"]}
    data = read("image_folder", root, **options)
    assert data.splits["test"].labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert data.splits["shifted_night"].labels.tolist() == [1] * 4
    assert sum(len(data.splits[name]) for name in ("train", "val", "cal")) == 20

    (later / "Dark" / "0.png").write_text("damaged")
    unopened = read("image_folder", root, "val", **options)
    assert set(unopened.splits) == {"train", "val", "cal", "ood_holdout"}
    assert unopened.training_fingerprint == data.training_fingerprint


def test_a_test_folder_within_the_data_is_not_trained_on(read, tmp_path):
    for seed, name in enumerate(("train", "val", "clinic")):
        image_classes(tmp_path / "photos" / name, seed=seed)
    data = read("image_folder", tmp_path / "photos", test_path=str(tmp_path / "photos/clinic"))
    sizes = {name: len(split) for name, split in data.splits.items()}
    assert sizes == {"train": 18, "val": 20, "cal": 2, "test": 20}
    assert "skipped_files" not in [note.code for note in data.notes]


def test_bad_test_folders_name_the_cause(read, tmp_path):
    root = image_classes(tmp_path / "photos" / "train")
    other = image_classes(tmp_path / "photos" / "test", ("dark", "pale"))
    with pytest.raises(UserError, match="has the classes pale, but training had dark, light"):
        read("image_folder", root, shifted={"other": str(other)})
    with pytest.raises(UserError, match="has no class folders"):
        read("image_folder", root, test_path=str(other / "dark"))
    with pytest.raises(UserError, match="has a test set of its own"):
        read("image_folder", root.parent, test_path=str(image_classes(tmp_path / "third")))
    warnings = read("image_folder", root, test_path=str(root)).warnings
    assert "inputs_also_in_training" in [warning.code for warning in warnings]


@pytest.mark.parametrize("target", [None, "y"])
def test_arrays_take_a_test_file_and_shifted_ones(read, tmp_path, target):
    x, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 3 + 5
    np.savez(tmp_path / "main.npz", x=x[:50], y=y[:50])
    np.savez(tmp_path / "later.npz", x=x[50:], y=y[50:])
    later = str(tmp_path / "later.npz")
    options = {"target": target, "test_path": later, "shifted": {"again": later}}
    data = read("arrays", tmp_path / "main.npz", **options)
    for name in ("test", "shifted_again"):
        assert np.allclose(data.splits[name].inputs, x[50:])
        assert np.array_equal(data.splits[name].labels, y[50:] if target else y[50:] - 5)
    np.savez(later, x=x[50:], y=y[51:])
    with pytest.raises(UserError, match="needs one row per example"):
        read("arrays", tmp_path / "main.npz", **options)


def test_near_divides_all_ood_sets(read, tmp_path):
    table = saved(tmp_path / "birds.csv", birds(120))
    other = str(saved(tmp_path / "other.csv", birds(9).assign(mass=1)))

    def groups(evaluate="test", **options):
        options = {"holdout": ["skua"], "ood": {"a": other, "b": other}} | options
        return read("table", table, evaluate, label="kind", **options).ood_groups

    assert groups() == {}
    assert groups(near=["b"]) == {"near": ("holdout", "b"), "far": ("a",)}
    assert groups(near=["holdout"]) == {"near": ("holdout",), "far": ("a", "b")}
    assert groups(near=["shuffled"], faults=True)["far"] == ("wrong_unit", "a", "b")
    assert groups("val", near=["b"]) == {"near": ("holdout",)}
    assert groups(near=["a"], ood={"a": other, "far": other}) == {"near": ("holdout", "a")}
    with pytest.raises(UserError, match="names c, but the OOD sets are: holdout, a, b"):
        groups(near=["c"])
    with pytest.raises(UserError, match="is called near"):
        groups(near=["near"], ood={"near": other})


def test_naming_the_near_sets_later_scores_the_same_run_anew(cli, monkeypatch):
    image_classes(Path("photos"))
    for seed, name in enumerate("abc", 1):
        image_classes(Path(name), CLASSES[:seed], seed=seed)
    command = (*PHOTOS, *(f"+dataset.ood.{name}={name}" for name in "abc"))
    cli(*command)
    monkeypatch.delattr("uqbench.pipeline.execute.evaluate")
    cli(*command, "dataset.near=[a,c]")
    with Path("outputs/results.csv").open() as file:
        (row,) = csv.DictReader(file)
    near = (float(row["auroc_a"]) + float(row["auroc_c"])) / 2
    assert float(row["auroc_near"]) == pytest.approx(near)
    assert row["auroc_far"] == row["auroc_b"]


@pytest.mark.parametrize("answer", ["label", "target"])
def test_the_headline_has_the_leaderboards_shifted_figures(evaluated, tmp_path, answer):
    frame, column = birds(300), {"label": "kind", "target": "mass"}[answer]
    later = saved(tmp_path / "later.csv", birds(90).assign(length=lambda rows: rows.length + 5))
    options = "method=forest", "method.trees=5", "shift=true", f"+dataset.shifted.later={later}"
    result = evaluated(*options, data=frame, **{answer: column})
    measures = measure_result(result).measures
    shifted = {metric.name: measures[metric].value for metric in measures if metric.topic == SHIFT}
    assert len(shifted) == 7
    assert {name: result.metrics[name] for name in shifted} == pytest.approx(shifted)


def test_a_suites_further_sets_start_at_its_file_and_its_command_repeats_the_run(cli):
    for seed, name in enumerate(("photos", "night", "other")):
        image_classes(Path("mine", name), seed=seed)
    sets = "shifted: {night: night}, ood: {other: other}, near: [other]"
    saved(Path("mine/suite.yaml"), f"- {{dataset: image_folder, path: photos, {sets}}}")
    cli("-m", "suite=mine/suite.yaml", "method=softmax", "data_dir=data", "report=false", *QUICK)
    record = only_run().record()
    assert {"accuracy_shifted_night", "auroc_near"} <= record.metrics.keys()
    cli(*shlex.split(record.command)[1:], "output_dir=again")
    assert only_run("again").record().metrics == record.metrics
