"""Columns that give the answer away are named, and columns that merely predict it well are not."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.data.samples import saved
from tests.support import notices

ROWS = 600
RANDOM = np.random.default_rng(0)
NOISE = pd.DataFrame(RANDOM.normal(size=(ROWS, 3)).round(4), columns=list("abc"))
FIRST, SECOND = (RANDOM.poisson(np.exp(mean + NOISE.a / 2)) for mean in (2, 4))
AMOUNT = (50 + 2 * NOISE.a + RANDOM.normal(size=ROWS)).round(2)
VOTES = RANDOM.multinomial(5, RANDOM.dirichlet([0.5] * 3, ROWS))
ITEMS = RANDOM.integers(4, size=(ROWS, 7))
IS_RARE = RANDOM.random(ROWS) < 0.01
WITH_VOTES = NOISE.assign(u=VOTES[:, 0], v=VOTES[:, 1], w=VOTES[:, 2])
WITH_ITEMS = NOISE.assign(**{f"q{k}": item for k, item in enumerate(ITEMS.T)})
WIDE = pd.DataFrame(RANDOM.normal(size=(ROWS, 300)).round(3)).add_prefix("x")
PARTS = NOISE.assign(first=FIRST, second=SECOND)
KINDS = RANDOM.integers(3, size=ROWS)

LEAKS = {
    "the largest of three": (WITH_VOTES.assign(y=VOTES.argmax(1)), "u v w"),
    "a sum": (PARTS.assign(t=FIRST + SECOND), "first second"),
    "with tax": (NOISE.assign(gross=1.19 * (FIRST % 25), t=FIRST % 25), "gross"),
    "with tax, and gaps": (
        NOISE.assign(gross=(1.19 * AMOUNT).round(2).mask(NOISE.c > 0.5), t=AMOUNT),
        "gross",
    ),
    "ties drawn by lot": (
        WITH_VOTES.assign(y=(VOTES + RANDOM.random(VOTES.shape)).argmax(1)),
        "u v w",
    ),
    "the cheapest": (NOISE.assign(y=NOISE.to_numpy().argmin(1)), "a b c"),
    "a difference": (
        NOISE.assign(start=(start := RANDOM.uniform(0, 500, ROWS)), end=start + AMOUNT, t=AMOUNT),
        "start end",
    ),
    "a product": (PARTS.assign(price=AMOUNT, t=(AMOUNT * SECOND).round(2)), "second price"),
    "a ratio": (PARTS.assign(t=FIRST / SECOND), "first second"),
    "a sum with slips": (PARTS.assign(t=(FIRST + SECOND) * (1 + 9 * IS_RARE)), "first second"),
    "a questionnaire": (
        WITH_ITEMS.assign(y=np.digitize(ITEMS.sum(1), [9, 13])),
        "q0 q1 q2 q3 q4 q5 q6",
    ),
    "a comparison": (
        PARTS.assign(due=(due := RANDOM.poisson(60, ROWS) * 1.1), y=due < SECOND),
        "second due",
    ),
    "among many": (WIDE.assign(t=WIDE.x7 - 2 * WIDE.x250), "x7 x250"),
    "two rules": (
        PARTS.assign(cost=AMOUNT, left=FIRST + SECOND - AMOUNT, t=FIRST + SECOND),
        "first second cost left",
    ),
}
INNOCENT = {
    "a close fit": NOISE.assign(t=NOISE.a + NOISE.b + 0.05 * RANDOM.normal(size=ROWS)),
    "a good score": NOISE.assign(y=NOISE.a + NOISE.b + 0.2 * RANDOM.normal(size=ROWS) > 0),
    "clusters": (NOISE + 3 * np.eye(3)[KINDS] * [1, 2, 3] + [0, 5, 20]).assign(y=KINDS),
    "mostly zeros": NOISE.assign(t=IS_RARE * AMOUNT),
    "more columns than rows": WIDE[:100].assign(t=AMOUNT),
    "heavy tails": NOISE.assign(
        size=(size := np.exp(3 * NOISE.a)),
        t=size * np.exp(NOISE.b / 3 + RANDOM.normal(size=ROWS) / 3),
    ),
    "a sorted file": WITH_VOTES.assign(y=KINDS).sort_values("y"),
}


@pytest.fixture
def named(read, tmp_path):
    """Return the columns that the warnings on a table name as leaks."""

    def columns_to_drop(table, **options):
        answer = {"target": "t", "label": None} if "t" in table else {"label": "y"}
        data = read("table", saved(tmp_path / "t.csv", table), **answer, **options)
        return {name for leak in notices(data, "leak") for name in leak.fields["columns"]}

    return columns_to_drop


@pytest.mark.parametrize("case", LEAKS)
def test_exactly_the_leaking_columns_are_named(named, case):
    table, columns = LEAKS[case]
    assert named(table) == set(columns.split())


@pytest.mark.parametrize("case", INNOCENT)
def test_innocent_columns_are_not_named(named, case):
    assert not named(INNOCENT[case])


def test_the_measurements_of_penguins_are_innocent(read, penguins):
    assert not notices(read("table", penguins, label="species"), "leak")


def test_columns_that_are_declared_as_known_are_not_named(named):
    assert not named(LEAKS["a sum"][0], numeric=["first", "second"])


def test_a_plain_run_warns(evaluated):
    table, _ = LEAKS["the largest of three"]
    (warning,) = evaluated("method=logistic", data=table, label="y").warnings
    assert (warning.code, warning.fields["columns"]) == ("leak", ["u", "v", "w"])


@pytest.mark.parametrize(
    ("case", "answer", "flags"),
    [("a sum", "dataset.target=t", []), ("the largest of three", "dataset.label=y", ["--single"])],
)
def test_the_verdict_names_them(cli, case, answer, flags):
    table, columns = LEAKS[case]
    data = "dataset=table", f"dataset.path={saved(Path('t.csv'), table[:300])}", answer
    quick = "method=forest", "method.trees=3", "trainer=smoke", "tune.trials=0", "figures=false"
    cli("choose", *flags, *data, *quick, "workers=1")
    headline = json.loads(Path("outputs/chosen/choice.json").read_text())["reasons"][0]
    assert "gives the answer away" in headline
    option = "votes" if case == "the largest of three" else "drop"
    assert f"dataset.{option}=[{','.join(columns.split())}]" in headline
