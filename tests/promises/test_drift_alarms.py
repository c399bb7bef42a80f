"""`drift` raises an alarm on a changed file, seldom on another, and never passes a damaged run."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqbench
from tests.data.samples import answers, saved
from uqbench.core.histograms import Histogram
from uqbench.metrics.two_sample import compare

pytestmark = pytest.mark.filterwarnings("ignore::uqbench.serve.model.InputWarning")

ON_ALL_ROWS = ("method=bag", "method.folds=3", "dataset.val=0", "dataset.cal=0", "dataset.test=0")


@pytest.fixture(scope="module")
def model_of(evaluated):
    def fit(rows, *overrides):
        return evaluated(*(overrides or ["method=logistic"]), data=rows, label="y").model

    return fit


def cities(n_rows, seed, first=0):
    """Return rows from 150 equally likely cities, whose numbers start at `first`."""
    numbers = first + np.random.default_rng(seed).integers(150, size=n_rows)
    names = [f"c{chr(97 + number % 26)}{chr(97 + number // 26)}" for number in numbers]
    return answers(n_rows, seed).assign(city=names)


def test_many_small_cities_raise_an_alarm_only_when_they_change(model_of):
    model = model_of(cities(1000, seed=0), *ON_ALL_ROWS, "method.base=logistic")
    assert not any("city" in model.drift(cities(3000, seed)).moved for seed in range(1, 11))
    half_new = pd.concat([cities(500, seed=11), cities(500, seed=12, first=150)])
    assert "city" in model.drift(half_new).moved


@pytest.mark.parametrize(
    ("n_rows", "n_cities", "skew"),
    [
        (200, 60, 0),
        (1000, 150, 0),
        (3000, 150, 0),
        (3000, 1000, 0),
        (1000, 500, 1),
        (9000, 200, 0.5),
    ],
)
def test_the_luck_that_chose_the_categories_is_no_drift(n_rows, n_cities, skew):
    rng = np.random.default_rng(0)
    weights = 1 / np.arange(1, n_cities + 1) ** skew
    n_alarms = 0
    for _ in range(100):
        old, new = (rng.multinomial(size, weights / weights.sum()) for size in (n_rows, 5000))
        commonest = [city for city in np.argsort(old, kind="stable")[-100:] if old[city]]
        keys = [*map(str, commonest), "others"]
        before, now = (
            Histogram("city", [*counts[commonest], counts.sum() - counts[commonest].sum()], keys)
            for counts in (old, new)
        )
        n_alarms += compare([(before.with_margin_for_rare_keys(), now)])[0].moved
    assert n_alarms <= 7


def test_numbers_are_compared_as_they_are_and_in_either_precision(model_of):
    amounts = np.where(np.arange(1000) % 3, 0.25, 1e9 * np.random.default_rng(0).random(1000))
    doses = np.random.default_rng(1).choice([0.1, 0.2, 1 / 3], 1000)
    model = model_of(answers().assign(amount=amounts, dose=doses))
    later = answers(seed=1).assign(
        amount=np.where(amounts < 1, 0.75, amounts), dose=doses.astype(np.float32)
    )
    moved = model.drift(later).moved
    assert "amount" in moved  # though the change is tiny beside the huge amounts
    assert "dose" not in moved


@pytest.mark.parametrize(
    "method",
    [
        ("method=forest", "method.trees=30"),
        (*ON_ALL_ROWS, "method.base=forest", "method.base.trees=30"),
    ],
)
def test_training_rows_are_named_and_the_others_are_judged(model_of, method):
    training, later = answers(), answers(300, seed=1)
    model = model_of(training, *method)
    (notice,) = model.drift(training).notices
    assert notice.code == "training_rows"
    assert notice.fields["count"] >= 700

    assert not model.drift(pd.concat([training, later])).moved
    spoiled = later.assign(y=later.y.to_numpy()[::-1])
    assert "the answer" in model.drift(pd.concat([training, spoiled])).moved
    alone, grown = (
        model.drift(rows.drop(columns="y")).estimated["accuracy"]
        for rows in (later, pd.concat([training, later]))
    )
    assert grown == pytest.approx(alone, abs=0.015)


def test_a_damaged_run_is_never_free_of_drift(cli, model_of):
    run = model_of(answers()).save("run")
    saved(Path("training.csv"), answers())
    assert "training rows" in " ".join(cli("drift", run, "training.csv").err.split())

    new = saved(Path("new.csv"), answers(seed=1).assign(c=9))
    profile = (run / "inputs.json").read_bytes()
    faults = [
        ("inputs.json", profile[:200]),
        ("inputs.json", profile.replace(b"1", b"2", 1)),
        ("inputs.json", b""),
        ("inputs.json", None),
        ("predictions/cal.npz", b"PK"),
        ("predictions/test.npz", None),
    ]
    for number, (name, content) in enumerate(faults):
        file = shutil.copytree(run, Path(f"copy{number}")) / name
        file.unlink()
        if content is not None:
            file.write_bytes(content)
        said = cli("drift", f"copy{number}", new, status=1)
        assert f"{name} is missing or damaged" in " ".join(said.message.split())

    damaged = uqbench.load("copy0")
    with pytest.warns(UserWarning, match="inputs.json") as caught:
        damaged.predict(new)
    assert [warning.message.notice.code for warning in caught] == ["damaged_profile"]
    with pytest.raises(uqbench.UserError, match="damaged"):
        uqbench.load(damaged.save("laundered")).drift(new)
