"""`drift` raises an alarm on a changed file, seldom on another, and never passes a damaged run."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqbench
from tests.data.samples import answers, saved
from uqbench.core.histograms import Histogram
from uqbench.metrics.drift import compare

pytestmark = pytest.mark.filterwarnings("ignore::uqbench.serve.model.InputWarning")
POOLED = ("bag", "method@method.base=logistic", "dataset.val=0", "dataset.cal=0", "dataset.test=0")


def cities(rows, seed, first=0):
    places = first + np.random.default_rng(seed).integers(150, size=rows)
    return answers(rows, seed).assign(
        city=[f"c{chr(97 + k % 26)}{chr(97 + k // 26)}" for k in places]
    )


def test_many_small_cities_raise_an_alarm_only_when_they_change(fitted):
    model = uqbench.load(fitted(cities(1000, seed=0), *POOLED).path)
    assert sum("city" in model.drift(cities(3000, seed)).moved for seed in range(1, 11)) == 0
    half_new = pd.concat([cities(500, seed=11), cities(500, seed=12, first=150)])
    assert "city" in model.drift(half_new).moved


@pytest.mark.parametrize(
    ("rows", "count", "skew"),
    [
        (200, 60, 0),
        (1000, 150, 0),
        (3000, 150, 0),
        (3000, 1000, 0),
        (1000, 500, 1),
        (9000, 200, 0.5),
    ],
)
def test_the_luck_that_chose_the_categories_is_no_drift(rows, count, skew):
    random, alarms = np.random.default_rng(0), 0
    shares = 1 / np.arange(1, count + 1) ** skew
    for _ in range(100):
        old, new = (random.multinomial(size, shares / shares.sum()) for size in (rows, 5000))
        kept = [k for k in np.argsort(old, kind="stable")[-100:] if old[k]]
        before, now = (
            Histogram("city", [*n[kept], n.sum() - n[kept].sum()], [*map(str, kept), "others"])
            for n in (old, new)
        )
        alarms += compare([(before.with_margin_for_rare_keys(), now)])[0].moved
    assert alarms <= 7


def test_small_amounts_beside_huge_ones_are_compared_as_they_are(fitted):
    amounts = np.where(np.arange(1000) % 3, 0.25, 1e9 * np.random.default_rng(0).random(1000))
    model = uqbench.load(fitted(answers().assign(amount=amounts)).path)
    later = answers(seed=1).assign(amount=np.where(amounts < 1, 0.75, amounts))
    assert "amount" in model.drift(later).moved


def test_a_value_is_the_same_in_either_precision(fitted):
    doses = np.resize([0.1, 0.2, 1 / 3], 1000)
    model = uqbench.load(fitted(answers().assign(dose=doses)).path)
    assert "dose" not in model.drift(answers(seed=1).assign(dose=doses.astype(np.float32))).moved


@pytest.mark.parametrize(
    "method", [("forest",), (*POOLED[:1], "method@method.base=forest", *POOLED[2:])]
)
def test_training_rows_are_named_and_the_others_are_judged(cli, fitted, method):
    run = fitted(answers(), *method)
    assert "training rows" in " ".join(cli("drift", run.path, "t.csv").err.split())
    model, later = uqbench.load(run.path), answers(300, seed=1)
    assert not model.drift(pd.concat([answers(), later])).moved
    spoiled = later.assign(y=later.y.to_numpy()[::-1])
    assert "the answer" in model.drift(pd.concat([answers(), spoiled])).moved
    alone, grown = (
        model.drift(rows.drop(columns="y")).estimated["accuracy"]
        for rows in (later, pd.concat([answers(), later]))
    )
    assert grown == pytest.approx(alone, abs=0.015)


def test_a_damaged_run_is_never_free_of_drift(cli, fitted):
    run, new = fitted(answers()), saved(Path("new.csv"), answers(seed=1).assign(c=9))
    profile = (run.path / "inputs.json").read_bytes()
    faults = [
        ("inputs.json", profile[:200]),
        ("inputs.json", profile.replace(b"1", b"2", 1)),
        ("inputs.json", b""),
        ("inputs.json", None),
        ("predictions/cal.npz", b"PK"),
        ("predictions/test.npz", None),
    ]
    for number, (name, content) in enumerate(faults):
        file = shutil.copytree(run.path, Path(f"copy{number}")) / name
        file.unlink()
        if content is not None:
            file.write_bytes(content)
        said = cli("drift", f"copy{number}", new, status=1)
        assert f"{name} is missing or damaged" in " ".join(said.message.split())

    assert "damaged" in cli("predict", "copy0", new, "--out", "answers.csv").err
    with pytest.raises(uqbench.UserError, match="damaged"):
        uqbench.load(uqbench.load("copy0").save("laundered")).drift(new)
