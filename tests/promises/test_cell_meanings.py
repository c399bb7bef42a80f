"""A cell's meaning rests on the trained column, a category is text, and ambiguity stops a run."""

import re

import numpy as np
import pandas as pd
import pytest

import uqbench
from tests.data.samples import answers, points, saved, walks
from uqbench.data.readers.inputs import read_inputs
from uqbench.data.user.table.columns import DropReason
from uqbench.data.user.table.outliers import find_target_codes, find_target_outliers
from uqbench.runtime.date_features import parse_unambiguous_date

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANDOM = np.random.default_rng(0)
BASE, ROWS = answers(400), np.arange(400)
AMOUNTS = RANDOM.integers(1, 99, 400)
TARGET = (50 + 2 * BASE.a + BASE.b + RANDOM.normal(size=400)).round(2)


@pytest.fixture
def table(read, tmp_path):
    """Load a table whose column y has classes, or whose column t is the target."""

    def load(frame, **options):
        answer = {"label": None, "target": "t"} if "t" in frame else {"label": "y"}
        return read("table", saved(tmp_path / "t.csv", frame), **answer, **options)

    return load


@pytest.fixture
def on_file(evaluated, tmp_path):
    """Evaluate on such a table as a file, in which every cell is a text."""

    def run(frame, *overrides):
        answer = "dataset.target=t" if "t" in frame else "dataset.label=y"
        file = saved(tmp_path / "t.csv", frame)
        return evaluated("dataset=table", f"dataset.path={file}", answer, *overrides)

    return run


def later(data, cells):
    """Return the inputs that later cells of the column x become, by their names."""
    rows = [{"a": 0, "b": 0, "c": 0, "x": cell} for cell in cells]
    inputs = read_inputs(rows, data.task, data.preprocessing)
    return pd.DataFrame(inputs.values, columns=data.input_names), inputs.raw.numbers.get("x")


def test_a_word_among_numbers_is_refused_in_any_company(evaluated, tmp_path):
    model = evaluated("method=logistic", data=BASE, label="y").model
    for content in ("a,b,c\nno,0,0\n", "a,b,c\nno,0,0\n1,0,0\n"):
        with pytest.raises(uqbench.UserError, match="'no' is not a number"):
            model.predict(saved(tmp_path / "new.csv", content))
    for word in ("no", "TRUE", True):
        with pytest.raises(uqbench.UserError, match="is not a number"):
            model.predict({"a": word, "b": 0, "c": 0})


@pytest.mark.parametrize("declared", [["dataset.categorical=[code]"], []])
def test_codes_that_differ_only_as_text_are_kept_apart(on_file, declared):
    codes = np.random.default_rng(1).choice(["250", "250.0", "250.00", "V58"], 1000)
    labels = np.isin(codes, ["250.00", "V58"]) ^ (np.arange(1000) % 20 == 0)
    frame = points().assign(code=codes, y=labels)
    assert on_file(frame, "method=logistic", *declared).metrics["accuracy"] > 0.92


@pytest.mark.parametrize(
    ("trained", "cell", "key"),
    [
        (["250.1", "401.9"], "250.10", None),
        (["250.1", "401.9"], " 250.1", "250.1"),
        (["250.1", "401.9"], 250.1, "250.1"),
        (["250", "250.0"], "250.0", "250.0"),
        (["250", "250.0"], 250.0, None),
        (["250", "V58"], "250.0", None),
        (["250", "V58"], "V58 ", "v58"),
        (["7", "12"], "007", None),
        (["007", "12"], "7", None),
        (["1", "2"], "1.0", "1"),  # as pandas writes a column with a gap
        (["01067", "20095"], 1067, "01067"),
    ],
)
def test_a_later_code_matches_only_what_it_can_be(table, trained, cell, key):
    data = table(BASE.assign(x=trained * 200), categorical=["x"])
    inputs = later(data, [cell])[0].filter(like="x=").iloc[0]
    assert inputs[inputs == 1].index.tolist() == ([] if key is None else [f"x={key}"])


def test_classes_may_be_such_codes(table, tmp_path):
    frame = BASE.assign(y=["250", "250.0", "250.00", "V58"] * 100)
    data = table(frame, test_path=str(saved(tmp_path / "test.csv", frame[:4])))
    assert data.class_names == ("250", "250.0", "250.00", "V58")
    assert data.splits["test"].labels.tolist() == [0, 1, 2, 3]


def mixed(first, second, every=2):
    return [(second if row % every == 0 else first).format(n) for row, n in enumerate(AMOUNTS)]


def lists_of(items, separator, most):
    random = np.random.default_rng(0)
    picks = (random.choice(items, random.integers(1, most + 1), replace=False) for _ in ROWS)
    return [separator.join(map(str, sorted(pick))) for pick in picks]


STOPS = {
    "percent": (BASE.assign(x=mixed("{}%", "{}")), "row 2, column x: .* has no % sign"),
    "one percent": (BASE.assign(x=mixed("{}", "{} %", 999)), "row 2, column x: .* has a % sign"),
    "target in percent": (points(400).assign(t=mixed("{}%", "{}")), "% sign"),
    "units": (BASE.assign(x=mixed("{} kg", "{}000 g")), "x mixes the units g, kg"),
    "short units": (BASE.assign(x=mixed("{} h", "{} s")), "x mixes the units h, s"),
    "one other unit": (BASE.assign(x=mixed("{}kg", "{}lb", 999)), "x mixes the units kg, lb"),
    "thousands": (BASE.assign(x=mixed("{}k", "{}000", 5)), "x mixes the units k, none"),
    "N/A": (BASE.assign(y=BASE.y.mask(ROWS % 4 == 0, "N/A")), "label N/A, in 100 rows"),
    "n/a": (BASE.assign(y=["low", "high", "n/a", "mid"] * 100), "label n/a, in 100 rows"),
    "pairs of labels": (BASE.assign(y=lists_of(range(12), ",", 2)), "several labels"),
    "lists of labels": (
        BASE.assign(y=lists_of(list("abcdefghijklmnop"), "|", 5)),
        "several labels",
    ),
    "slip": (points(400).assign(t=TARGET.mask(ROWS == 5, 5000)), "row 7: the target t has 5000"),
    "decimal slip": (points(400).assign(t=TARGET.mask(ROWS == 5, 512.3)), "row 7: the target"),
    "two slips": (points(400).assign(t=TARGET.mask(ROWS < 2, 100 * TARGET)), "row 2, 3: the"),
    "sign slip": (points(400).assign(t=TARGET.mask(ROWS == 5, -51.2)), "row 7: the target"),
    "rating slip": (points(400).assign(t=np.where(ROWS, ROWS % 5 + 1, 400)), "row 2: the target"),
    "code": (points(400).assign(t=TARGET.mask(ROWS % 30 == 0, -1)), "target t has -1"),
    "common code": (points(400).assign(t=TARGET.mask(ROWS % 3 == 0, -1)), "target t has -1"),
    "code for an age": (points(400).assign(t=np.where(ROWS, 18 + AMOUNTS, -1)), "t has -1"),
    "code for a share": (points(400).assign(t=np.where(ROWS % 9, AMOUNTS / 99, -1)), "t has -1"),
}


@pytest.mark.parametrize("case", STOPS)
def test_a_doubt_stops_training_and_names_its_cause(table, case):
    frame, message = STOPS[case]
    with pytest.raises(uqbench.UserError, match=message):
        table(frame)


def test_the_options_that_a_slip_names_settle_it(on_file):
    frame, gp = STOPS["slip"][0], ("method=gp", "method.steps=10")
    with pytest.raises(uqbench.UserError) as refusal:
        on_file(frame, *gp)
    without, kept = re.findall(r"'(dataset\.[^']*)'", str(refusal.value))
    assert on_file(frame, *gp, without).metrics["rmse"] < 1.3
    assert on_file(frame, *gp, kept).metrics["rmse"] > 2


ORDINARY = {
    "percent with zeros": BASE.assign(x=mixed("{}%", "0", 9)),
    "seats": BASE.assign(x=[f"{n % 9}{'ABC'[n % 3 - n % 2]}" for n in AMOUNTS]),
    "ordinals": BASE.assign(x=["1st", "2nd", "3rd", *(f"{n}th" for n in range(4, 21))] * 20),
    "terms": BASE.assign(x=["6 months", "1 year", "2 years", "1 week"] * 100),
    "a few N/A": BASE.assign(y=BASE.y.mask(ROWS % 100 == 0, "N/A")),
    "a few lists": BASE.assign(y=lists_of(range(3), ",", 2)),
    "a scale from -1": points(400).assign(t=AMOUNTS % 9 - 1),
    "closed days": points(400).assign(t=TARGET.mask(ROWS % 30 == 0, 0)),
    "two regimes": points(400).assign(t=TARGET.mask(ROWS % 10 == 0, 10 * TARGET)),
}


@pytest.mark.parametrize("case", ORDINARY)
def test_an_ordinary_table_does_not_stop(table, case):
    assert sum(map(len, table(ORDINARY[case]).splits.values())) >= 396


@pytest.mark.parametrize("size", [50, 500])
def test_heavy_tails_are_seldom_taken_for_slips(size):
    random = np.random.default_rng(0)
    shape = (300, size)
    claims = np.where(random.random(shape) < 0.05, random.lognormal(7, 2, shape), 0)
    tails = [
        random.lognormal(0, 3, shape),
        random.pareto(0.7, shape),
        random.standard_cauchy(shape),
    ]
    samples = np.concatenate([*tails, claims])
    assert (
        np.mean(
            [bool(find_target_outliers(sample) or find_target_codes(sample)) for sample in samples]
        )
        < 0.005
    )


@pytest.mark.parametrize(
    ("trained", "cell", "value"),
    [
        (mixed("{}%", "{}%"), "45 %", 0.45),
        (mixed("{}%", "{}%"), 0.45, 0.45),
        (mixed("{}%", "{}%"), "45", None),
        (mixed("{}%", "{}%"), 45, None),
        (AMOUNTS, "45%", None),
        (AMOUNTS / 100, "45%", 0.45),
        (AMOUNTS % 2, "TRUE", 1),
        (AMOUNTS % 3, "TRUE", None),
        (AMOUNTS / 4, "2,5", 2.5),
        (AMOUNTS / 4, "1,500", 1500),
        (mixed("{},5", "{},25"), "1.500", 1500),
        (mixed("{},5", "{},25"), 1.125, 1.125),
    ],
)
def test_a_later_number_is_read_as_its_column_was(table, trained, cell, value):
    data = table(BASE.assign(x=trained))
    for company in ([], [str(trained[0])], [None]):
        if value is None:
            with pytest.raises(uqbench.UserError, match="row 0, column x"):
                later(data, [cell, *company])
        else:
            assert later(data, [cell, *company])[1][0] == pytest.approx(value)


def test_other_rows_never_turn_a_thousand_into_a_fraction(table):
    with pytest.raises(uqbench.UserError, match=r"'1,500' may mean 1500 or 1\.5"):
        later(table(BASE.assign(x=AMOUNTS / 4)), ["1,500", "2,5"])


def test_later_dates_may_be_written_as_training_could_read_them(on_file, tmp_path):
    model = on_file(walks(800), "method=forest", "method.trees=20", "dataset.time=date").model
    spellings = ["2021-01-02", "2021/01/02", "2 Jan 2021", "January 2, 2021", "02.01.2021"]
    rows = pd.DataFrame({"a": 0, "b": 0, "c": 0, "date": [*spellings, "2021-07-01"]})
    *same, other = model.predict(saved(tmp_path / "new.csv", rows)).mean
    assert len(set(same)) == 1
    assert other != same[0]
    with pytest.raises(uqbench.UserError, match="day and month are in doubt"):
        model.predict(rows.assign(date="01/02/2021"))


@pytest.mark.parametrize(
    ("text", "form", "meant"),
    [
        ("31/03/2022", "%Y-%m-%d", "2022-03-31"),
        ("2022/1/2 3:04 PM", "%Y-%m-%d", "2022-01-02 15:04"),
        ("02-Jan-2022 10:30:15", "%Y-%m-%d", "2022-01-02 10:30:15"),
        ("02-Jan-22", "%Y-%m-%d", "2022-01-02"),
        ("01/04/2022 10:00", "%d/%m/%Y", "2022-04-01 10:00"),
        ("01-04-22", "%m/%d/%Y", "2022-01-04"),
        ("31/03/2022", "%m/%d/%Y", None),  # then the file's 01/04/2022 would be misread
        ("01/04/2022", "%d %b %Y", None),
        ("22/01/02", "%Y-%m-%d", None),
        ("2022/02/30", "%Y-%m-%d", None),
    ],
)
def test_a_date_is_read_only_if_its_day_is_certain(text, form, meant):
    assert parse_unambiguous_date(text, form) == (meant and pd.Timestamp(meant))


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_counter_within_each_class_is_dropped(table, is_shuffled):
    frame = BASE.sort_values("y").assign(sample=lambda rows: rows.groupby("y").cumcount() + 1)
    data = table(frame.sample(frac=1, random_state=0) if is_shuffled else frame)
    (note,) = (note for note in data.notes if note.code == "dropped_column")
    assert (note.fields["column"], note.fields["reason"]) == (
        "sample",
        DropReason.ROW_NUMBERS_BY_CLASS,
    )
    assert "hour" in table(BASE.assign(hour=ROWS % 24)).input_names


def test_a_file_of_series_is_named_as_one(read, tmp_path):
    file = saved(tmp_path / "t.ts", "@problemName t\n@data\n1.5,2.5,3:a\n2.5,1,0.5:b\n")
    with pytest.raises(uqbench.UserError, match="holds series"):
        read("table", file, label="2")


def test_an_arff_integer_keeps_its_fraction(read, tmp_path):
    rows = "".join(f"{row % 7}.9,{'pq'[row % 2]}\n" for row in range(60))
    file = saved(
        tmp_path / "t.arff",
        f"@relation r\n@attribute x INTEGER\n@attribute y {{p,q}}\n@data\n{rows}",
    )
    train = read("table", file, label="y", standardise=False).splits["train"]
    np.testing.assert_allclose(train.inputs[:, 0], train.ids % 7 + 0.9, rtol=1e-6)
