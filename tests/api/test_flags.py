"""A saved model's flags and sets with no option set."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

import uqbench
from tests.data.samples import answers, letters, loans, points, requests, saved
from tests.support import QUICK, only_run

BASE, LATER, FAR = answers(), answers(2000, seed=1), points(200, seed=2) + 50
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def assert_flags_hold(model):
    assert model.predict(FAR).is_ood.all()
    assert model.predict(LATER.assign(c=LATER.c + 12)).is_ood.all()
    assert 0.01 < model.predict(LATER).is_ood.mean() < 0.09


@pytest.mark.parametrize("method", ["softmax", "logistic", "boosting", "ddu"])
def test_far_rows_are_flagged_whatever_the_method(fitted, method):
    assert_flags_hold(uqbench.load(fitted(BASE, method, "trainer.epochs=5").path))


def test_so_they_are_for_a_target(fitted):
    assert_flags_hold(uqbench.load(fitted(points().assign(t=BASE.a + BASE.b), "boosting").path))


def test_and_by_the_model_that_choose_leaves(cli):
    options = ("method=logistic", "tune.trials=0", "workers=1", *QUICK)
    assert_flags_hold(uqbench.choose(*options, data=BASE, label="y").load())


def test_a_rare_class_is_not_unfamiliar(fitted):
    def table(seed):
        frame = points(4000, seed)
        is_ill = np.random.default_rng(seed + 9).random(4000) < 0.2 * (abs(frame.a) < 0.4)
        return frame.assign(y=is_ill.astype(int))

    flags = uqbench.load(fitted(table(0), "boosting").path).predict(later := table(1)).is_ood
    assert flags[later.y == 1].mean() < 0.07


@pytest.mark.parametrize("splits", [(), ("dataset.val=0",), ("dataset.val=0", "dataset.cal=0")])
def test_too_few_rows_for_a_threshold_still_give_a_flag(fitted, splits):
    wine = load_wine(as_frame=True).frame.rename(columns={"target": "y"})
    model = uqbench.load(fitted(wine, "softmax", *QUICK, *splits).path)
    assert model.predict(100 * wine).is_ood.all()
    assert model.predict(wine).is_ood.mean() < 0.1


def test_only_a_code_that_training_knew_is_a_gap(fitted):
    table = BASE.copy()
    table.loc[[5, 6], "a"], table.loc[100:199, "a"], table.loc[200:249, "a"] = 1e4, np.nan, -999
    model = uqbench.load(fitted(table, "ddu", "trainer.epochs=10").path)
    result = model.predict({"a": [0, 20, 5000, 1e4, -999, None], "b": -1, "c": 0})
    assert result.is_ood.tolist() == [False, True, True, True, False, False]
    np.testing.assert_allclose(result.probs[-2], result.probs[-1], atol=1e-6)


def test_a_new_category_is_unfamiliar(fitted):
    table = loans(1000).rename(columns={"lost": "y"})
    assert uqbench.load(fitted(table).path).predict(table.assign(region="west")).is_ood.all()


def test_images_unlike_the_training_ones_are_flagged(cli):
    cli("method=softmax", *QUICK)
    model, digits = uqbench.load(only_run().path), only_run().examples()["images"]
    noise = np.random.default_rng(0).integers(256, size=digits.shape, dtype=np.uint8)
    for images in (noise, 255 - digits, 0 * digits):
        assert model.predict(images).is_ood.all()


def test_a_text_on_another_matter_is_flagged_and_deferred(fitted):
    table = requests(1500).rename(columns={"intent": "y"})
    options = ("dataset.text=message", "backbone.name=tfidf", "metrics.max_error=0.05")
    model = uqbench.load(fitted(table, "logistic", *options).path)
    strange = model.predict(["who won the football match", "zzz", "pizza pizza pizza pizza"])
    assert strange.is_ood.all()
    assert strange.defer.all()
    usual = model.predict(requests(500, seed=1))
    assert usual.defer[usual.is_ood].all()
    assert usual.defer.mean() < 0.12


def test_sets_cover_a_rare_class_and_are_never_empty(fitted):
    model = uqbench.load(fitted(answers(4000, cut=2.9)).path)
    sets = model.predict(later := answers(20_000, seed=1, cut=2.9)).conformal_sets
    assert sets.any(axis=1).all()
    assert sets[later.y == "yes", 1].mean() > 0.8
    assert sets[later.y == "no", 0].mean() > 0.87
    assert sets.sum(axis=1).mean() < 1.5


def test_few_groups_vouch_for_nothing(fitted):
    table = answers(5000).assign(ward=np.arange(5000) // 125)
    grouped = fitted(table, "logistic", "dataset.group=ward", "metrics.max_error=0.2").record()
    assert grouped.metrics["kept_share"] == 0
    assert "groups, too few to guarantee" in grouped.warnings[-1]
    assert fitted(table, "logistic", "metrics.max_error=0.2").record().metrics["kept_share"] > 0.5


@pytest.mark.usefixtures("shared_onnx_registry")
@pytest.mark.parametrize("alpha", [0.1, 0.2])
def test_equal_rows_get_equal_answers_in_any_batch(cli, fitted, alpha):
    options = (f"metrics.alpha={alpha}", "metrics.max_error=0.3", "trainer.epochs=3")
    run, table = fitted(letters(), "softmax", *options), letters().drop(columns="y")
    model, columns = uqbench.load(run.path), ["conformal_set", "is_ood", "defer"]
    together, distinct = model.predict(table).to_frame()[columns], table.drop_duplicates()
    alone = pd.concat(model.predict(distinct.loc[[row]]).to_frame() for row in distinct.index)
    pd.testing.assert_frame_equal(alone[columns], together.loc[distinct.index])
    assert not model.drift(distinct.loc[distinct.index.repeat(40)]).moved
    cli("ship", run.path, "--out", "shipped")


def cities(rows, seed):
    shares = 1 / np.arange(1, 301)
    drawn = np.random.default_rng(seed).choice(300, rows, p=shares / shares.sum())
    names = [f"{chr(97 + k % 26)}{chr(97 + k // 26)}ton" for k in drawn]
    return answers(rows, seed).assign(city=names)


def test_a_long_tail_of_categories_raises_few_false_alarms(fitted):
    drifts, flags = [], []
    for seed in range(12):
        model = uqbench.load(fitted(cities(500, seed)).path)
        files = [cities(2000, 100 + 5 * seed + k) for k in range(5)]
        drifts += [bool(model.drift(later).moved) for later in files]
        flags.append(model.predict(files[0]).is_ood.mean())
    assert np.mean(drifts) <= 0.1
    assert np.mean(flags) < 0.05 + 0.012
    assert "city" in model.drift(cities(2000, 1).assign(city="aaton")).moved


def test_predictions_replace_only_their_like(cli, fitted):
    run, new = fitted(BASE), saved(Path("new.csv"), FAR)
    training = Path("t.csv").read_bytes()
    assert (
        "not a file of predictions" in cli("predict", run.path, new, "--out", "t.csv", status=1).err
    )
    assert Path("t.csv").read_bytes() == training
    Path("p.csv").touch()
    for _ in range(2):
        cli("predict", run.path, new, "--out", "p.csv")
    saved(Path("p.csv"), pd.read_csv("p.csv").assign(checked="yes"))
    cli("predict", run.path, new, "--out", "p.csv", status=1)


def test_a_setting_that_is_no_threshold_is_refused(cli, fitted):
    run = fitted(BASE)
    assert "Only its thresholds" in cli("drift", run.path, "t.csv", "metrics.bins=3", status=1).err
