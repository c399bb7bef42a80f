"""A column is read as what it means, or the run stops and asks."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqbench
from tests.data.samples import answers, points, saved

RANDOM = np.random.default_rng(5)
BASE, SLIPS = answers(), RANDOM.random(1000) < 0.1
GENES, DOLLARS = RANDOM.choice(["AA", "Aa", "aa"], 1000), RANDOM.integers(10, 100, 1000)
TARGET = 2 * BASE.a + BASE.b + 0.3 * RANDOM.normal(size=1000)
PRICES = [f"${n}" if row % 2 else f"¥{150 * n}" for row, n in enumerate(DOLLARS)]
DOUBTFUL = {
    "leak": (BASE.assign(closed=BASE.y.map({"yes": "paid", "no": "open"})), "column closed is the"),
    "NA": (
        BASE.assign(y=np.select([BASE.a > 0.5, BASE.a < -0.5], ["NA", "EU"], "APAC")),
        "label NA",
    ),
    "code": (points().assign(t=TARGET.mask(np.arange(1000) % 50 == 0, -999)), "dataset.missing"),
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_doubt_stops_the_run_and_each_option_that_it_names_settles_it(fitted, case):
    table, cause = DOUBTFUL[case]
    message = fitted(table, "boosting", status=1)
    assert cause in message
    first, second = re.findall(r"'dataset\.[^']*'", message)
    runs = [fitted(table, "boosting", *shlex.split(own)).record() for own in (first, second)]
    if case == "NA":
        assert [len(run.class_names) for run in runs] == [3, 2]
    if case == "code":
        assert runs[0].metrics["rmse"] < 1 < runs[1].metrics["rmse"]


def test_two_currencies_in_one_column_stop_the_run(fitted):
    assert "in one currency" in fitted(BASE.assign(price=PRICES), status=1)


def test_a_target_of_mostly_zeros_is_not_taken_for_a_leak(read, tmp_path):
    table = points().assign(t=np.where(BASE.a > 0.85, np.exp(5 + BASE.b), 0).round(2))
    assert not read("table", saved(tmp_path / "t.csv", table), label=None, target="t").warnings


def test_spellings_stay_apart_where_the_rows_differ(fitted):
    table = points().assign(gene=GENES, y=np.where((GENES == "aa") ^ SLIPS, "ill", "well"))
    assert fitted(table).record().metrics["accuracy"] > 0.85
    genes = np.select([BASE.a > 0.5, BASE.a < -0.5], ["AA", "aa"], "Aa")
    assert fitted(points().assign(a=BASE.a + BASE.c / 3, y=genes)).record().class_names == [
        *("AA", "Aa", "aa")
    ]


def test_spellings_merge_where_they_do_not(read, tmp_path):
    typed = BASE.assign(y=BASE.y.mask(SLIPS, BASE.y.str.upper()), gene=GENES)
    data = read("table", saved(tmp_path / "t.csv", typed), label="y")
    assert data.class_names == ("no", "yes")
    assert len(data.input_names) == 4


def test_years_in_order_are_an_input(fitted):
    noise = RANDOM.normal(size=300)
    table = points(300).assign(year=np.arange(1720, 2020), t=np.arange(300) / 10 + noise)
    assert fitted(table, "boosting", "dataset.time=null").record().metrics["rmse"] < 3
    assert fitted(table, "boosting").record().split_by == "in the order of year"


def test_truths_and_codes_may_come_back_as_numbers(fitted):
    member, code = RANDOM.random(1000) < 0.5, RANDOM.choice(["01067", "20095", "04109"], 1000)
    table = points().assign(member=member, zip=code, y=(member ^ SLIPS).astype(int))
    model = uqbench.load(fitted(table, "logistic", "dataset.categorical=[zip]").path)
    saved(Path("later.csv"), table.astype({"member": int, "zip": int, "y": bool}))
    np.testing.assert_array_equal(model.predict("later.csv").probs, model.predict("t.csv").probs)
    assert model.drift("later.csv").metrics == model.drift("t.csv").metrics
    assert model.drift("later.csv").metrics["accuracy"] > 0.85


def test_a_target_that_is_never_negative_gets_no_negative_answer(fitted):
    table = points().assign(t=RANDOM.poisson(np.exp(BASE.a - 0.5)))
    run = fitted(table, "gaussian", "trainer.epochs=5")
    result, ids = uqbench.load(run.path).predict(table), run.predictions("test").ids
    assert result.mean.min() == result.low.min() == 0
    assert (result.high - result.low)[ids].mean() == pytest.approx(
        run.record().metrics["width"], 1e-3
    )
    uncalibrated = fitted(table, "gaussian", "trainer.epochs=5", "dataset.cal=0")
    assert uqbench.load(uncalibrated.path).predict(table).low.min() == 0


def test_a_very_long_cell_is_read(cli, fitted):
    table = BASE.assign(remark=["so, " * 35_000, *["fine"] * 999])
    run = fitted(table, "logistic", "dataset.drop=[remark]")
    assert run.record().metrics == fitted(BASE).record().metrics
    cli("predict", run.path, saved(Path("long.csv"), table), "--out", "p.csv", "--bad-rows", "mark")
    assert pd.read_csv("p.csv").error.isna().all()


def test_numbers_as_classes_stay_numbers(cli, fitted):
    run = fitted(BASE.assign(y=BASE.y.map({"yes": 1, "no": -1})))
    cli("predict", run.path, "t.csv", "--out", "p.csv")
    table = pd.read_csv("p.csv")
    assert set(table["class"]) == {-1, 1}
    assert set(table.conformal_set) == {"-1", "1", "-1|1"}


TOWNS = ["Łódź", "Kraków", "Gdańsk", "Wrocław", "Poznań", "Białystok", "Częstochowa", "Rzeszów"]


@pytest.mark.parametrize(
    "encode",
    [lambda text: text.encode("cp1250"), lambda text: text.encode().replace(b"odd", b"o\xe9d")],
    ids=["cp1250", "a stray byte"],
)
def test_the_bytes_are_read_as_they_were_meant(read, tmp_path, encode):
    text = BASE.assign(y=RANDOM.choice(TOWNS, 1000), mark=["odd", *["even"] * 999]).to_csv(
        index=False
    )
    data = read("table", saved(tmp_path / "t.csv", encode(text)), label="y")
    assert set(data.class_names) == set(TOWNS)
