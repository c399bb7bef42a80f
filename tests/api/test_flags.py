"""A model's flags and sets with no option set."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

import uqbench
from tests.data.samples import answers, letters, loans, points, requests, saved
from tests.support import QUICK, notices

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BASE = answers()
LATER = answers(2000, seed=1)
FAR = points(200, seed=2) + 50
FEW_ROUNDS = "method.rounds=30"


@pytest.fixture(scope="module")
def model_for(evaluated):
    """Return the model of a method, for a table whose column y has classes."""

    def fit(table, method="logistic", *overrides):
        return evaluated(f"method={method}", *overrides, data=table, label="y").model

    return fit


@pytest.fixture(scope="module")
def saved_model(model_for, tmp_path_factory):
    return model_for(BASE).save(tmp_path_factory.mktemp("model"))


def assert_flags_hold(model):
    assert model.predict(FAR).is_ood.all()
    assert model.predict(LATER.assign(c=LATER.c + 12)).is_ood.all()
    assert 0.01 < model.predict(LATER).is_ood.mean() < 0.09


@pytest.mark.parametrize(
    ("method", "option"),
    [
        ("softmax", "trainer.epochs=5"),
        ("logistic", "method.c=1"),
        ("boosting", FEW_ROUNDS),
        ("ddu", "trainer.epochs=5"),
    ],
)
def test_far_rows_are_flagged_whatever_the_method(model_for, method, option):
    assert_flags_hold(model_for(BASE, method, option))


def test_far_rows_are_flagged_for_a_numeric_target(evaluated):
    result = evaluated("method=boosting", FEW_ROUNDS, data=points(), target=BASE.a + BASE.b)
    assert_flags_hold(result.model)


def test_far_rows_are_flagged_by_the_model_that_choose_leaves(cli):
    options = ("method=logistic", "tune.trials=0", "workers=1", *QUICK)
    assert_flags_hold(uqbench.choose(*options, data=BASE, label="y").load())


def test_a_rare_class_is_not_unfamiliar(model_for):
    def table(seed):
        frame = points(4000, seed)
        is_ill = np.random.default_rng(seed + 9).random(4000) < 0.2 * (abs(frame.a) < 0.4)
        return frame.assign(y=is_ill.astype(int))

    later = table(1)
    is_ood = model_for(table(0), "boosting", FEW_ROUNDS).predict(later).is_ood
    assert is_ood[later.y == 1].mean() < 0.07


@pytest.mark.parametrize("splits", [(), ("dataset.val=0",), ("dataset.val=0", "dataset.cal=0")])
def test_too_few_rows_for_a_threshold_still_give_a_flag(model_for, splits):
    wine = load_wine(as_frame=True).frame.rename(columns={"target": "y"})
    model = model_for(wine, "softmax", "trainer=smoke", *splits)
    assert model.predict(100 * wine).is_ood.all()
    assert model.predict(wine).is_ood.mean() < 0.1


def test_only_a_code_that_training_knew_is_a_gap(model_for):
    table = BASE.copy()
    table.loc[[5, 6], "a"] = 1e4
    table.loc[100:199, "a"] = np.nan
    table.loc[200:249, "a"] = -999
    model = model_for(table, "ddu", "trainer.epochs=10")
    result = model.predict({"a": [0, 20, 5000, 1e4, -999, None], "b": -1, "c": 0})
    assert result.is_ood.tolist() == [False, True, True, True, False, False]
    np.testing.assert_allclose(result.probs[-2], result.probs[-1], atol=1e-6)


def test_a_new_category_is_unfamiliar(model_for):
    table = loans(1000).rename(columns={"lost": "y"})
    assert model_for(table).predict(table.assign(region="west")).is_ood.all()


def test_images_unlike_the_training_ones_are_flagged(evaluated):
    result = evaluated("method=softmax", "trainer=smoke", "examples=true")
    digits = result.examples["images"]
    noise = np.random.default_rng(0).integers(256, size=digits.shape, dtype=np.uint8)
    for images in (noise, 255 - digits, 0 * digits):
        assert result.model.predict(images).is_ood.all()


def test_a_text_on_another_matter_is_flagged_and_deferred(model_for):
    table = requests(1500).rename(columns={"intent": "y"})
    options = ("dataset.text=message", "backbone.name=tfidf", "metrics.max_error=0.05")
    model = model_for(table, "logistic", "method.c=1", *options)
    strange = model.predict(["who won the football match", "zzz", "pizza pizza pizza pizza"])
    assert strange.is_ood.all()
    assert strange.defer.all()
    familiar = model.predict(requests(500, seed=1))
    assert familiar.defer[familiar.is_ood].all()
    assert familiar.defer.mean() < 0.12


def test_sets_cover_a_rare_class_and_are_never_empty(model_for):
    later = answers(20_000, seed=1, cut=2.9)
    sets = model_for(answers(4000, cut=2.9)).predict(later).conformal_sets
    assert sets.any(axis=1).all()
    assert sets[later.y == "yes", 1].mean() > 0.8
    assert sets[later.y == "no", 0].mean() > 0.87
    assert sets.sum(axis=1).mean() < 1.5


def test_few_groups_vouch_for_nothing(evaluated):
    table = answers(5000).assign(ward=np.arange(5000) // 125)
    options = ("method=logistic", "metrics.max_error=0.2")
    grouped = evaluated(*options, "dataset.group=ward", data=table, label="y")
    assert grouped.metrics["kept_share"] == 0
    (notice,) = notices(grouped, "all_deferred")
    assert (notice.fields["cause"], notice.fields["unit"]) == ("small_calibration", "groups")
    assert evaluated(*options, data=table, label="y").metrics["kept_share"] > 0.5


@pytest.mark.usefixtures("shared_onnx_registry")
@pytest.mark.parametrize("alpha", [0.1, 0.2])
def test_equal_rows_get_equal_answers_in_any_batch(model_for, alpha, tmp_path):
    options = (f"metrics.alpha={alpha}", "metrics.max_error=0.3", "trainer.epochs=3")
    model = model_for(letters(), "softmax", *options)
    table = letters().drop(columns="y")
    distinct = table.drop_duplicates()
    columns = ["conformal_set", "is_ood", "defer"]
    together = model.predict(table).to_frame()[columns]
    alone = pd.concat(model.predict(distinct.loc[[row]]).to_frame() for row in distinct.index)
    pd.testing.assert_frame_equal(alone[columns], together.loc[distinct.index])
    assert not model.drift(distinct.loc[distinct.index.repeat(40)]).moved
    model.ship(tmp_path / "shipped")  # which refuses a graph whose answers differ


def cities(rows, seed):
    """Return a table with a column of 300 categories, whose shares follow Zipf's law."""
    shares = 1 / np.arange(1, 301)
    names = np.array([f"{chr(97 + k % 26)}{chr(97 + k // 26)}ton" for k in range(300)])
    drawn = np.random.default_rng(seed).choice(300, rows, p=shares / shares.sum())
    return answers(rows, seed).assign(city=names[drawn])


def test_a_long_tail_of_categories_raises_few_false_alarms(model_for):
    has_drifted, flagged_shares = [], []
    for seed in range(12):
        model = model_for(cities(500, seed), "logistic", "method.c=1")
        batches = [cities(2000, 100 + 5 * seed + k) for k in range(5)]
        has_drifted += [bool(model.drift(batch).moved) for batch in batches]
        flagged_shares.append(model.predict(batches[0]).is_ood.mean())
    assert np.mean(has_drifted) <= 0.1
    assert np.mean(flagged_shares) < 0.05 + 0.012
    assert "city" in model.drift(cities(2000, 1).assign(city="aaton")).moved


def test_predictions_replace_only_their_like(cli, saved_model):
    predict = ("predict", saved_model, saved(Path("new.csv"), FAR), "--out")
    training = saved(Path("t.csv"), BASE).read_bytes()
    assert "not a file of predictions" in cli(*predict, "t.csv", status=1).err
    assert Path("t.csv").read_bytes() == training
    Path("p.csv").touch()
    for _ in range(2):
        cli(*predict, "p.csv")
    saved(Path("p.csv"), pd.read_csv("p.csv").assign(checked="yes"))
    cli(*predict, "p.csv", status=1)


def test_a_setting_that_is_no_threshold_is_refused(cli, saved_model):
    file = saved(Path("t.csv"), BASE)
    assert "Only its thresholds" in cli("drift", saved_model, file, "metrics.bins=3", status=1).err
