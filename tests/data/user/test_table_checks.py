"""A table's columns are checked before training, and each warning names its remedy."""

import csv
import os
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqbench
from tests.data.samples import parts, saved
from tests.support import codes, experiment, notices, only_run
from uqbench.serve.model import InputWarning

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
    "a score": (PARTS.assign(x=IS_GOOD + RANDOM.random(400)), "leak", {"columns": ["x"]}),
    "a gap": (
        PARTS.assign(**{"paid back": np.where(IS_GOOD, np.nan, RANDOM.random(400))}),
        "leak",
        {"columns": ["paid back"]},
    ),
    "outliers": (
        OUTLIERS,
        "far_values",
        {"column": "length", "values": ["123456"], "count": 4, "first": 9},
    ),
}


@pytest.mark.quick
@pytest.mark.parametrize("fault", STOPS)
def test_a_column_that_gives_the_label_away_stops_the_run(table, fault):
    with pytest.raises(uqbench.UserError, match=STOPS[fault][1]):
        table(STOPS[fault][0])


@pytest.mark.parametrize("fault", WARNINGS)
def test_a_warning_names_the_column_and_an_option_that_mends_it(table, fault):
    frame, code, fields = WARNINGS[fault]
    (warning,) = table(frame).warnings
    assert warning.code == code
    assert {name: warning.fields[name] for name in fields} == fields
    (override,) = shlex.split(warning.fields["option"])
    assert not experiment("method=logistic", override, data=frame, label="grade").data().warnings


@pytest.mark.parametrize("ids", [np.arange(40), RANDOM.permutation(40)])
def test_ids_whose_rows_share_their_label_are_kept_together(table, ids):
    frame = PARTS.assign(id=np.repeat(ids, 10), grade=np.where(ROWS < 200, "good", "poor"))
    assert table(frame).split_by == "by id"


def test_a_common_code_is_a_gap(table):
    data = table(PARTS.assign(wear=np.where(ROWS % 3, -99, PARTS.wear)))
    (wear,) = [note.fields for note in data.notes if note.fields.get("column") == "wear"]
    assert (wear["low"], wear["high"], wear["n_gaps"], wear["codes"]) == (0, 8, 266, "-99")


def test_the_check_comes_before_training_and_in_the_report(cli, tmp_path):
    saved(tmp_path / "t.csv", WARNINGS["a score"][0])
    out = cli(*OPTIONS, "report=true", "figures=false").out
    assert out.index("Check: Column x") < out.index("accuracy")
    assert "Column x alone" in next(tmp_path.glob("outputs/**/index.html")).read_text()


def test_clean_data_gets_no_warning(table):
    random = np.random.default_rng(1)
    tails = random.lognormal(sigma=2, size=400)
    sparse = np.where(ROWS % 30, 0, random.lognormal(sigma=2, size=400))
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
    file = Path(os.environ.get("UQBENCH_DATA", "missing"), "tables", f"{name}.csv")
    if not file.exists():
        pytest.skip(f"set UQBENCH_DATA to a folder that holds tables/{name}.csv")
    about_columns = {"leak", "far_values", "unused_images", "numbers_as_classes"}
    assert not about_columns & set(codes(read("table", file, label=label)))


def test_outliers_do_not_flatten_their_column(evaluated):
    result = evaluated("method=logistic", data=OUTLIERS, label="grade")
    assert result.metrics["accuracy"] > 0.95
    with pytest.warns(InputWarning) as caught:
        predictions = result.model.predict(OUTLIERS)
    (warning,) = [entry.message.notice for entry in caught]
    assert (warning.code, warning.fields["columns"]) == ("far_inputs", ["length"])
    assert (predictions.classes == OUTLIERS.grade).mean() > 0.95


def test_a_fault_of_the_data_is_not_blamed_on_the_epochs(evaluated):
    frame = OUTLIERS.drop(columns="depth").assign(grade=ROWS % 2)
    result = evaluated("method=softmax", "trainer.epochs=2", data=frame, label="grade")
    (warning,) = notices(result, "poor_nll")
    assert warning.fields["cause"] == "data"


def test_five_groups_fill_every_split(table):
    data = table(PARTS.assign(year=ROWS % 5), group="year")
    assert all(len(split) for split in data.splits.values())


@pytest.mark.parametrize("count", [3, 4])
def test_few_groups_are_counted_with_what_to_do(table, count):
    frame = PARTS.assign(year=ROWS % count)
    try:
        (warning,) = table(frame, group="year").warnings
        message = str(warning)
    except uqbench.UserError as error:  # if it is the test split that stays empty
        message = str(error)
    assert f"has {count} groups" in message
    assert f"dataset.folds={count}" in message
    assert len(table(frame, group="year", folds=count, fold=0).splits["val"])


def test_a_conformal_set_can_be_parsed_back(cli, tmp_path):
    names = np.array(["good|fair", '"poor"', "good"])
    saved(tmp_path / "t.csv", PARTS.assign(grade=names[ROWS % 3]))
    cli(*OPTIONS, "figures=false")
    cli("predict", only_run().path, "t.csv", "--out", "p.csv")
    result = uqbench.load(only_run().path).predict("t.csv")
    expected = [list(np.array(result.class_names)[row]) for row in result.conformal_sets]
    assert list(csv.reader(pd.read_csv("p.csv").conformal_set, delimiter="|")) == expected
