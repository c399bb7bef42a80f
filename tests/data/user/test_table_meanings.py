"""A column is read as what it means, or the run stops and asks."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import uqbench
from tests.data.samples import answers, points, saved
from tests.support import experiment

RANDOM = np.random.default_rng(5)
BASE, IS_NOISE = answers(), RANDOM.random(1000) < 0.1
GENES, DOLLARS = RANDOM.choice(["AA", "Aa", "aa"], 1000), RANDOM.integers(10, 100, 1000)
TARGET = 2 * BASE.a + BASE.b + 0.3 * RANDOM.normal(size=1000)
PRICES = [f"${n}" if row % 2 else f"¥{150 * n}" for row, n in enumerate(DOLLARS)]
AMBIGUOUS = {
    "leak": (BASE.assign(closed=BASE.y.map({"yes": "paid", "no": "open"})), "column closed is the"),
    "NA": (
        BASE.assign(y=np.select([BASE.a > 0.5, BASE.a < -0.5], ["NA", "EU"], "APAC")),
        "label NA",
    ),
    "code": (points().assign(t=TARGET.mask(np.arange(1000) % 50 == 0, -999)), "dataset.missing"),
}


@pytest.fixture
def load(tmp_path):
    """Read a table from a CSV file, with overrides as the command line takes them."""

    def read(table, *overrides):
        answer = "dataset.target=t" if "t" in table else "dataset.label=y"
        file = saved(tmp_path / "t.csv", table)
        data = "dataset=table", f"dataset.path={file}", answer
        return experiment("method=boosting", *data, *overrides).data()

    return read


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_an_ambiguous_column_stops_the_run_and_each_option_that_is_named_settles_it(load, case):
    table, cause = AMBIGUOUS[case]
    with pytest.raises(uqbench.UserError, match=cause) as refusal:
        load(table)
    options = re.findall(r"'dataset\.[^']*'", str(refusal.value))
    first, second = (load(table, *shlex.split(option)) for option in options)
    if case == "leak":
        assert "closed" not in first.task.layout.names
        assert "closed" in second.task.layout.names
    if case == "NA":
        assert (len(first.class_names), len(second.class_names)) == (3, 2)
    if case == "code":
        assert first.splits["train"].labels.min() > -999 == second.splits["train"].labels.min()


def test_two_currencies_in_one_column_stop_the_run(load):
    with pytest.raises(uqbench.UserError, match="in one currency"):
        load(BASE.assign(price=PRICES))


def test_a_target_of_mostly_zeros_is_not_taken_for_a_leak(read, tmp_path):
    table = points().assign(t=np.where(BASE.a > 0.85, np.exp(5 + BASE.b), 0).round(2))
    assert not read("table", saved(tmp_path / "t.csv", table), label=None, target="t").warnings


def test_spellings_stay_apart_where_the_rows_differ(load):
    table = points().assign(gene=GENES, y=np.where((GENES == "aa") ^ IS_NOISE, "ill", "well"))
    assert load(table).input_names[3:] == ("gene=AA", "gene=Aa", "gene=aa")
    genes = np.select([BASE.a > 0.5, BASE.a < -0.5], ["AA", "aa"], "Aa")
    assert load(points().assign(a=BASE.a + BASE.c / 3, y=genes)).class_names == ("AA", "Aa", "aa")


def test_spellings_merge_where_they_do_not(read, tmp_path):
    typed = BASE.assign(y=BASE.y.mask(IS_NOISE, BASE.y.str.upper()), gene=GENES)
    data = read("table", saved(tmp_path / "t.csv", typed), label="y")
    assert data.class_names == ("no", "yes")
    assert len(data.input_names) == 4


def test_years_in_order_are_an_input(load):
    noise = np.random.default_rng(0).normal(size=300)
    table = points(300).assign(year=np.arange(1720, 2020), t=np.arange(300) / 10 + noise)
    assert "year" in load(table, "dataset.time=null").input_names
    data = load(table)
    assert "year" in data.input_names
    assert data.split_by == "in the order of year"


def test_truths_and_codes_may_come_back_as_numbers(evaluated, tmp_path):
    random = np.random.default_rng(0)
    member, code = random.random(1000) < 0.5, random.choice(["01067", "20095", "04109"], 1000)
    table = points().assign(member=member, zip=code, y=(member ^ IS_NOISE).astype(int))
    file = saved(tmp_path / "t.csv", table)
    later = saved(tmp_path / "later.csv", table.astype({"member": int, "zip": int, "y": bool}))
    data = "dataset=table", f"dataset.path={file}", "dataset.label=y", "dataset.categorical=[zip]"
    model = evaluated("method=logistic", *data).model
    np.testing.assert_array_equal(model.predict(later).probs, model.predict(file).probs)
    metrics = model.drift(later).metrics
    assert metrics == model.drift(file).metrics
    assert metrics["accuracy"] > 0.85


def test_a_target_that_is_never_negative_gets_no_negative_answer(evaluated):
    table = points().assign(t=np.random.default_rng(0).poisson(np.exp(BASE.a - 0.5)))
    options = "method=gaussian", "trainer.epochs=5", "dataset.scale=linear", "backbone.depth=1"
    result = evaluated(*options, data=table, target="t")
    predictions = result.model.predict(table)
    assert predictions.mean.min() == predictions.low.min() == 0
    widths = (predictions.high - predictions.low)[result.predictions["test"].ids]
    assert widths.mean() == pytest.approx(result.metrics["width"], 1e-3)
    uncalibrated = evaluated(*options, "dataset.cal=0", data=table, target="t")
    assert uncalibrated.model.predict(table).low.min() == 0


def test_a_very_long_cell_is_read(evaluated, load, tmp_path):
    table = BASE.assign(remark=["so, " * 35_000, *["fine"] * 999])
    assert load(table, "dataset.drop=[remark]").fingerprint == load(BASE).fingerprint
    model = evaluated("method=logistic", data=BASE, label="y").model
    predictions = model.predict(saved(tmp_path / "long.csv", table), bad_rows="mark")
    assert list(predictions.errors) == [""] * len(table)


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
    towns = np.random.default_rng(0).choice(TOWNS, 1000)
    text = BASE.assign(y=towns, mark=["odd", *["even"] * 999]).to_csv(index=False)
    data = read("table", saved(tmp_path / "t.csv", encode(text)), label="y")
    assert set(data.class_names) == set(TOWNS)
