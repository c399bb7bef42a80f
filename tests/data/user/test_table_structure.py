"""Rows that depend on one another are split so that no figure is flattered, and others are not."""

import numpy as np
import pandas as pd
import pytest

from tests.data.samples import answers, image_classes, letters, points, saved, walks
from tests.support import notices

COINS = points(300).assign(y=np.random.default_rng(1).choice(["yes", "no"], 300))
REPEATED = COINS.loc[COINS.index.repeat(4)]
VISITS = REPEATED.assign(patient_id=REPEATED.index, a=REPEATED.a + 0.01 * points(1200, 2).a.values)


@pytest.mark.parametrize(
    ("table", "how"),
    [(pd.concat([COINS] * 4), "with copies kept together"), (VISITS, "by patient_id")],
)
def test_coin_flips_cannot_be_learned_from_their_repeats(evaluated, table, how):
    forest = "method=forest", "method.trees=10", "method.leaf_size=1"
    result = evaluated(*forest, data=table, label="y")
    assert result.record.split_by == how
    assert result.metrics["accuracy"] < 0.65
    at_random = evaluated(*forest, "dataset.group=null", data=table, label="y")
    assert at_random.metrics["accuracy"] > 0.8


def test_dropping_the_id_does_not_undo_the_groups(read, tmp_path):
    data = read("table", saved(tmp_path / "t.csv", VISITS), label="y", drop=["patient_id"])
    assert data.split_by == "by patient_id"


def test_copies_among_arrays_and_images_stay_together(read, tmp_path):
    np.savez(tmp_path / "a.npz", x=REPEATED[list("abc")].to_numpy(), y=REPEATED.y.to_numpy(str))
    for file in list(image_classes(tmp_path / "photos", count=40).rglob("*.png")):
        file.with_stem(f"{file.stem} copy").write_bytes(file.read_bytes())
    for data in (read("arrays", tmp_path / "a.npz"), read("image_folder", tmp_path / "photos")):
        train, test = ({row.tobytes() for row in data.splits[n].inputs} for n in ("train", "test"))
        assert not train & test


BIRTHS = pd.Timestamp("1950-01-01") + pd.to_timedelta((9000 + 2500 * answers().a).round(), "D")


@pytest.mark.parametrize(
    "table",
    [
        letters(),
        answers().assign(birth_date=BIRTHS),
        answers().assign(date=pd.date_range("2020-01-01", periods=1000)),
        answers().assign(customer_id=np.arange(1000) // 4),
    ],
    ids=["repeats by chance", "a birth date", "a date that moves nothing", "an idle id"],
)
def test_independent_rows_are_split_at_random(read, tmp_path, table):
    data = read("table", saved(tmp_path / "t.csv", table), label="y")
    assert not data.split_by
    assert not data.warnings


def test_data_that_move_with_a_date_are_tested_on_their_future(evaluated):
    table = walks().assign(t=walks().t + (np.arange(1500) / 300) ** 3)
    forest = "method=forest", "method.trees=10"
    result = evaluated(*forest, data=table, target="t")
    at_random = evaluated(*forest, "dataset.time=null", data=table, target="t")
    assert result.record.split_by == "in the order of date"
    assert result.predictions["test"].ids.min() == 1200
    assert result.metrics["rmse"] > 1.5 * at_random.metrics["rmse"]

    coverage = result.metrics["coverage"]
    (warning,) = notices(result, "low_coverage")
    assert (warning.fields["split"], warning.fields["coverage"]) == (
        "test",
        pytest.approx(coverage),
    )
    # The saved thresholds are raised until they cover the test period too.
    low, high = result.model.answers_for_split(result.predictions["test"]).interval
    targets = result.predictions["test"].labels
    assert np.mean((low <= targets) & (targets <= high)) >= 0.9 > coverage


def test_classes_of_few_rows_reach_cal_as_often_as_test(read, tmp_path):
    labels = np.repeat(np.arange(105), [200] * 5 + [5, 6] * 50)
    file = saved(tmp_path / "t.csv", points(len(labels)).assign(y=[f"c{k:03}" for k in labels]))
    splits = [read("table", file, label="y", split_seed=seed).splits for seed in range(5)]
    for name in ("cal", "test"):
        share = np.mean([(by_name[name].labels >= 5).mean() for by_name in splits])
        assert share == pytest.approx(550 / 1550, abs=0.02)
