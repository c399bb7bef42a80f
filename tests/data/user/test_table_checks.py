"""The check of a table before training."""

import csv
import os
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqbench
from tests.data.samples import parts, saved
from tests.support import only_run

PARTS = parts()
ROWS = np.arange(len(PARTS))
IS_GOOD = (PARTS.grade == "good").to_numpy()
RANDOM = np.random.default_rng(1)
OPTIONS = ("method=logistic", "dataset=table", "dataset.path=t.csv", "dataset.label=grade")


@pytest.fixture
def table(read, tmp_path):
    return lambda frame, **options: read(
        "table", saved(tmp_path / "t.csv", frame), label="grade", **options
    )


OUTLIERS = PARTS.assign(length=np.where(ROWS % 100 == 7, 123456, PARTS.length))
STOPS = {
    "a copy": (PARTS.assign(passed=IS_GOOD.astype(int)), "passed is the label under other names"),
    "in words": (PARTS.assign(x=np.where(IS_GOOD, "A", "F")), "x is the label under other names"),
    "row numbers": (
        PARTS.sort_values("grade").assign(n=np.cumsum(RANDOM.integers(1, 4, 400))),
        "n seems to number the rows",
    ),
}
WARNINGS = {
    "a score": (PARTS.assign(x=IS_GOOD + RANDOM.random(400)), "x alone decides", "drop=[x]"),
    "a gap": (
        PARTS.assign(**{"paid back": np.where(IS_GOOD, np.nan, RANDOM.random(400))}),
        "paid back alone decides",
        'drop=["paid back"]',
    ),
    "outliers": (OUTLIERS, "123456 (4 rows, from row 9)", ",123456]"),
}


@pytest.mark.parametrize("fault", STOPS)
def test_a_column_that_gives_the_label_away_stops_the_run(table, fault):
    with pytest.raises(uqbench.UserError, match=STOPS[fault][1]):
        table(STOPS[fault][0])


@pytest.mark.parametrize("fault", WARNINGS)
def test_a_warning_names_the_column_and_an_option_that_mends_it(cli, table, fault):
    frame, finding, fix = WARNINGS[fault]
    (warning,) = table(frame).warnings
    assert finding in warning
    assert fix in warning
    (option,) = shlex.split(re.search(r"(?:add|set) ('?dataset\..*)\.$", warning)[1])
    assert "Check:" not in cli(*OPTIONS, option, "figures=false").out


@pytest.mark.parametrize("ids", [np.arange(40), RANDOM.permutation(40)])
def test_ids_whose_rows_share_their_label_are_kept_together(table, ids):
    frame = PARTS.assign(id=np.repeat(ids, 10), grade=np.where(ROWS < 200, "good", "poor"))
    assert table(frame).split_by == "by id"


def test_a_common_code_is_a_gap(table):
    data = table(PARTS.assign(wear=np.where(ROWS % 3, -99, PARTS.wear)))
    assert "  wear: number from 0 to 8; 266 missing or -99, filled with the median" in data.notes


def test_the_check_comes_before_training_and_in_the_report(cli, tmp_path):
    saved(tmp_path / "t.csv", WARNINGS["a score"][0])
    out = cli(*OPTIONS, "report=true", "figures=false").out
    assert out.index("Check: Column x") < out.index("accuracy")
    assert "Column x alone" in next(tmp_path.glob("outputs/**/index.html")).read_text()


def test_clean_data_gets_no_warning(table):
    tails = RANDOM.lognormal(sigma=2, size=400)
    sparse = np.where(ROWS % 30, 0, RANDOM.lognormal(sigma=2, size=400))
    assert not table(PARTS.assign(tails=tails, sparse=sparse, store_id=ROWS % 5)).warnings


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("german-credit", "class"),
        ("heart-cleveland", "disease"),
        ("segment", "class"),
        ("spambase", "class"),
    ],
)
def test_real_tables_get_no_warning_on_their_columns(read, name, label):
    if not (
        file := Path(os.environ.get("UQBENCH_DATA", "missing"), "tables", f"{name}.csv")
    ).exists():
        pytest.skip(f"set UQBENCH_DATA to a folder that holds tables/{name}.csv")
    assert not [w for w in read("table", file, label=label).warnings if w.startswith("Column")]


def test_outliers_do_not_flatten_their_column(cli, tmp_path):
    saved(tmp_path / "t.csv", frame := OUTLIERS)
    cli(*OPTIONS, "figures=false")
    assert only_run().record().metrics["accuracy"] > 0.95
    with pytest.warns(UserWarning, match="length is 123,456"):
        result = uqbench.load(only_run().path).predict(frame)
    assert (result.classes == frame.grade).mean() > 0.95


def test_a_fault_of_the_data_is_not_blamed_on_the_epochs(cli, tmp_path):
    saved(tmp_path / "t.csv", OUTLIERS.drop(columns="depth").assign(grade=ROWS % 2))
    err = cli("method=softmax", *OPTIONS[1:], "trainer.epochs=2", "figures=false").err
    assert "Start with the warnings on the data" in err
    assert "epochs" not in err


def test_five_groups_fill_every_split(table):
    data = table(PARTS.assign(year=ROWS % 5), group="year")
    assert all(len(split) for split in data.splits.values())


@pytest.mark.parametrize("count", [3, 4])
def test_few_groups_are_counted_with_what_to_do(table, count):
    try:
        (message,) = table(PARTS.assign(year=ROWS % count), group="year").warnings
    except uqbench.UserError as error:
        message = str(error)
    assert f"has {count} groups" in message
    assert f"dataset.folds={count}" in message
    assert len(
        table(PARTS.assign(year=ROWS % count), group="year", folds=count, fold=0).splits["val"]
    )


def test_a_conformal_set_can_be_parsed_back(cli, tmp_path):
    names = np.array(["good|fair", '"poor"', "good"])
    saved(tmp_path / "t.csv", PARTS.assign(grade=names[ROWS % 3]))
    cli(*OPTIONS, "figures=false")
    cli("predict", only_run().path, "t.csv", "--out", "p.csv")
    result = uqbench.load(only_run().path).predict("t.csv")
    expected = [list(np.array(result.class_names)[row]) for row in result.conformal_sets]
    assert list(csv.reader(pd.read_csv("p.csv").conformal_set, delimiter="|")) == expected
