"""Thresholds, drift and prediction as a service needs them, through the command and Python."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import uqbench
from tests.data.samples import image_classes, loans, saved
from tests.support import QUICK, codes, notices, only_run
from uqbench.serve.model import InputWarning

LOANS, LATER = loans(4000), loans(2500, seed=1)
IN_MEMORY = ("method=logistic", "dataset.cal=0.3")
OPTIONS = (
    "method=logistic",
    "dataset=table",
    "dataset.path=t.csv",
    "dataset.label=lost",
    "figures=false",
)


@pytest.fixture
def run(cli, tmp_path):
    """Run the command on the loans, and return the run's folder."""
    saved(tmp_path / "t.csv", LOANS)

    def train(*overrides):
        cli(*OPTIONS, "dataset.cal=0.3", *overrides)
        return only_run()

    return train


@pytest.fixture(scope="module")
def stored(evaluated, tmp_path_factory):
    """Return the folder of a model that is trained once, for the tests that only read it."""

    @cache
    def folder(*overrides):
        result = evaluated(*IN_MEMORY, *overrides, data=LOANS, label="lost")
        return result.model.save(tmp_path_factory.mktemp("model"))

    return folder


def test_deferral_keeps_its_promise_from_the_run_to_the_report(cli, run):
    folder = run("metrics.max_error=0.04", "report=true")
    metrics = folder.record().metrics
    assert 0.5 < metrics["kept_share"] < 1
    assert metrics["kept_error"] <= 0.04 < 1 - metrics["accuracy"]
    board = pd.read_csv("outputs/report/leaderboard.csv")
    assert board.kept_share[0] == pytest.approx(metrics["kept_share"])
    cli("predict", folder.path, "t.csv", "--out", "p.csv")
    tested = pd.read_csv("p.csv").defer[folder.predictions("test").ids]
    assert (~tested).mean() == pytest.approx(metrics["kept_share"], abs=0.003)


def test_too_small_a_cal_split_defers_every_case_and_says_how_many_rows_are_needed(evaluated):
    loans_in_memory = {"data": LOANS, "label": "lost"}
    result = evaluated(*IN_MEMORY, "metrics.max_error=0.001", **loans_in_memory)
    (notice,) = notices(result, "all_deferred")
    assert notice.fields["cause"] == "small_calibration"
    assert "1,200 rows" in str(notice)
    assert "2,995 rows" in str(notice)  # log(0.05) / log(1 - 0.001)
    with pytest.warns(InputWarning) as caught:
        assert result.model.predict(LATER).defer.all()
    assert [warning.message.notice for warning in caught] == [notice]
    with pytest.raises(uqbench.UserError, match=r"dataset\.cal above 0"):
        evaluated("method=logistic", "dataset.cal=0", "metrics.max_error=0.1", **loans_in_memory)


def test_sets_that_fail_a_class_warn_and_are_mended_without_training(cli, run, monkeypatch):
    folder = run("metrics.conformal=marginal")
    (notice,) = notices(folder, "low_class_coverage")
    assert "examples of 1" in str(notice)
    before = folder.predictions("test").log_probs
    cli("clean")
    monkeypatch.setattr("uqbench.methods.Logistic.fit", None)
    folder = run("metrics.conformal=per_class", "report=true")
    assert "low_class_coverage" not in codes(folder)
    np.testing.assert_array_equal(folder.predictions("test").log_probs, before)
    sets = uqbench.load(folder.path).predict(LATER).conformal_sets
    board = pd.read_csv("outputs/report/leaderboard.csv")
    for k in (0, 1):
        assert sets[LATER.lost == k, k].mean() == pytest.approx(0.9, abs=0.05)
        assert board[f"lac_coverage_{k}"][0] == pytest.approx(0.9, abs=0.07)


def test_a_stored_model_takes_other_thresholds(cli, stored):
    folder = stored()
    saved(Path("new.csv"), LATER)
    marginal = ("metrics.alpha=0.3", "metrics.conformal=marginal")
    assert not uqbench.load(folder, *marginal).predict(LATER).conformal_sets.any(1).all()
    options = (*marginal, "metrics.empty_sets=false", "metrics.max_error=0.04")
    cli("predict", folder, "new.csv", *options, "--out", "p.csv")
    table = pd.read_csv("p.csv")
    assert table.conformal_set.notna().all()
    assert 0 < table.defer.mean() < 0.5
    for word, problem in (("seed=1", "Only its thresholds"), ("metrics.alpha=2", "less than 1")):
        assert (
            problem in cli("predict", folder, "new.csv", word, "--out", "p.csv", status=1).message
        )


def test_drift_names_what_moved(cli, stored):
    folder = stored()
    saved(Path("new.csv"), LATER)
    said = cli("drift", folder, "new.csv").out
    assert "No drift found, in 2,500 inputs" in said
    assert "accuracy" in said
    model = uqbench.load(folder)
    assert model.drift(LATER.drop(columns="lost")).metrics == {}
    right = (model.predict(LATER).labels == LATER.lost).mean()
    assert model.drift(LATER).metrics["accuracy"] == pytest.approx(right)
    assert "the answer" in model.drift(LATER.assign(lost=1 - LATER.lost)).moved
    assert "region" in model.drift(LATER.assign(region="west")).moved[:2]
    saved(Path("new.csv"), LATER.assign(age=0))
    assert "age, " in cli("drift", folder, "new.csv", status=1).out.partition("Drift, in")[2]
    with pytest.warns(InputWarning) as caught:
        model.predict(LATER.assign(age=60 * LATER.age))
    assert [warning.message.notice.fields["columns"] for warning in caught] == [["age"]]


def test_drift_sees_darker_images_and_reads_labels_from_folders(cli, evaluated, tmp_path):
    image_classes(tmp_path / "old", count=60)
    image_classes(tmp_path / "new", count=30, seed=1)
    images = ("dataset=image_folder", "dataset.path=old", "data_dir=d")
    model = evaluated("method=softmax", *images, *QUICK).model
    assert not (same := model.drift("new")).moved
    assert "accuracy" in same.metrics
    for file in Path("new").rglob("*.png"):
        Image.open(file).point(lambda value: value // 2).save(file)
    assert "mean of channel 0" in model.drift("new").moved
    Path("new/dark/3.png").write_text("broken")
    (error,) = filter(None, model.predict("new", bad_rows="mark").errors)
    assert "3.png cannot be read" in error


def test_dicts_labels_and_the_index(stored):
    model, frame = uqbench.load(stored()), LATER[:50].sample(frac=1, random_state=0)
    result = model.predict(frame, keep="age")
    assert result.labels.dtype == np.int64
    assert (result.labels == frame.lost).mean() > 0.8
    joined = frame.assign(**result.to_frame()[["prob_1", "age"]].add_prefix("got_"))
    np.testing.assert_array_equal(joined.got_prob_1, result.probs[:, 1])
    np.testing.assert_array_equal(joined.got_age, frame.age)
    for given in (frame.to_dict("records"), frame.to_dict("list")):
        np.testing.assert_allclose(model.predict(given).probs, result.probs)
    np.testing.assert_allclose(model.predict(frame.iloc[0].to_dict()).probs, result.probs[:1], 1e-5)


def test_labels_that_were_text_stay_text(evaluated, tmp_path):
    frame = LOANS.assign(lost=LOANS.lost.astype(str))
    model = evaluated("method=logistic", data=frame, label="lost").model
    assert (uqbench.load(model.save(tmp_path)).predict(frame).labels == frame.lost).mean() > 0.8


def test_bad_rows_can_be_marked(cli, stored):
    folder = stored()
    lines = LATER[:300].assign(id=[f"00{k}" for k in range(300)]).to_csv(index=False).splitlines()
    lines[3], lines[250] = "old," + lines[3].partition(",")[2], lines[250] + ",1,2,3"
    Path("bad.csv").write_text("\n".join(lines))
    cli("predict", folder, "bad.csv", "--out", "p.csv", status=1)
    assert not Path("p.csv").exists()
    said = cli("predict", folder, "bad.csv", "--out", "p.csv", "--bad-rows", "mark", "--keep", "id")
    assert "Bad rows: 2." in said.out
    table = pd.read_csv("p.csv", dtype={"id": str}).set_index("id")
    assert "age: 'old' is not a number" in table.error["002"]
    assert "more cells" in table.error["00249"]
    assert table.prob_1.isna().equals(table.error.notna())
    assert table["class"].isna().sum() == 2
    good = uqbench.load(folder).predict(LATER[:300]).probs[table.error.isna(), 1]
    np.testing.assert_allclose(table.prob_1.dropna(), good, atol=1e-6)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.parquet", "a.npy", "a.npz"])
def test_a_file_larger_than_memory_is_predicted_in_parts(cli, stored, monkeypatch, name):
    folder = stored("dataset.drop=[region]")
    rows = pd.concat([LATER] * 3, ignore_index=True)[["age", "debt"]]
    writers = {
        "csv": lambda: rows.to_csv(name, index=False),
        "csv.gz": lambda: rows.to_csv(name, index=False),
        "jsonl": lambda: rows.to_json(name, orient="records", lines=True),
        "parquet": lambda: rows.to_parquet(name),
        "npy": lambda: np.save(name, rows.to_numpy()),
        "npz": lambda: np.savez_compressed(name, x=rows.to_numpy().copy("C"), y=np.zeros(3)),
    }
    writers[name.removeprefix("a.")]()
    model = uqbench.load(folder)
    whole = model.predict(name).to_frame()
    monkeypatch.setattr("uqbench.data.readers.inputs.CELLS_AT_ONCE", 100)
    monkeypatch.setattr("uqbench.system.memory.usable_bytes", lambda: 340_000)
    with pytest.raises(uqbench.UserError, match="GB can be used"):
        model.predict(name)
    cli("predict", folder, name, "--out", "p.csv")
    columns = ["input", "prob_1"]
    pd.testing.assert_frame_equal(pd.read_csv("p.csv")[columns], whole[columns], atol=1e-6)


def test_calibrating_for_deferral_needs_rows_for_val_too(stored):
    model, fresh = uqbench.load(stored()), loans(10, seed=5)
    assert model.calibrate(fresh).record.calibrated_on == 10
    with pytest.raises(uqbench.UserError, match="needs 12 labelled rows"):
        model.calibrate(fresh, "metrics.max_error=0.3")
