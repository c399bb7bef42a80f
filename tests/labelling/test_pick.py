import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import uqbench
from tests.data.samples import answers, birds, houses, image_classes, points, requests, saved
from tests.support import QUICK, only_run
from uqbench.serve.picking import pick_next

TFIDF = "backbone.name=tfidf"


@pytest.fixture
def model(evaluated):
    return evaluated("method=logistic", data=answers(200), label="y").model


def codes(picks):
    return [notice.code for notice in picks.warnings]


def test_picks_are_uncertain_and_more_spread_than_the_most_uncertain(model):
    pool = points(seed=1).rename(index="row {}".format)
    picks = model.pick(pool, count=20)
    assert list(picks.columns) == ["input", "suggested"]
    picked = pool.loc[picks.input]
    assert list(picks.suggested) == list(model.predict(picked).labels)
    assert abs(picked.a + picked.b).mean() < 0.6 * abs(pool.a + pool.b).mean()

    burst = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (50, 3)), columns=list("abc"))
    crowded = pd.concat([burst, points(seed=1)], ignore_index=True)
    assert (model.pick(crowded, count=20).input < 50).sum() <= 1


@pytest.mark.parametrize("keeps_examples", [True, False])
def test_no_labelled_row_and_no_second_copy_is_picked(model, keeps_examples):
    labelled = answers(200)
    if not keeps_examples:  # as in an earlier run, which recognises train and val by their hashes
        labelled = labelled[
            np.isin(labelled.index, model.labelled.names[model.labelled.splits == "train"])
        ]
        model = replace(model, labelled=None)
    new = points(8, seed=1)
    pool = pd.concat([new, new, labelled], ignore_index=True)
    picks = pick_next(model, pool, count=20)
    assert sorted(picks.columns["input"]) == list(range(8))
    assert codes(picks) == ["small_pool"]
    with pytest.raises(uqbench.UserError, match="Nothing is left"):
        model.pick(labelled)


def test_a_small_pool_is_picked_whole_but_for_its_bad_rows(model):
    pool = points(5, seed=1).astype(object)
    assert sorted(pick_next(model, pool, count=20).columns["input"]) == [0, 1, 2, 3, 4]
    assert list(model.pick(pool[:1], count=1).input) == [0]
    pool.loc[2, "a"] = "oops"
    picks = pick_next(model, pool, count=20)
    assert sorted(picks.columns["input"]) == [0, 1, 3, 4]
    assert codes(picks) == ["unreadable_inputs", "small_pool"]


def test_a_pool_is_read_by_its_columns_names(model):
    pool = points(100, seed=1)
    assert model.pick(pool[["c", "b", "a"]].assign(other=1)).equals(model.pick(pool))
    with pytest.raises(uqbench.UserError, match="column b"):
        model.pick(pool.rename(columns={"b": "z"}))


@pytest.mark.parametrize("count", [0, -1, 2.5, True, "3"])
def test_a_count_that_is_none_is_refused(model, count):
    with pytest.raises(uqbench.UserError, match="count"):
        model.pick(points(50, seed=1), count)


def test_for_a_number_the_picks_lean_to_wide_forecasts(evaluated):
    model = evaluated("method=forest", "method.trees=30", data=houses(200), target="price").model
    pool = houses(500, seed=1).drop(columns="price")
    picks = model.pick(pool, count=10)
    forecasts = model.predict(pool)
    np.testing.assert_allclose(picks.suggested, forecasts.mean[picks.input])
    assert forecasts.scores["spread"][picks.input].mean() > forecasts.scores["spread"].mean()


def test_the_first_batch_of_a_table_or_an_array_has_every_kind():
    frame = birds(90).rename(index=lambda row: 1000 + row)
    measured = frame[["length", "mass"]]
    assert frame.kind[uqbench.pick(measured, count=3).input].nunique() == 3
    assert frame.kind.iloc[uqbench.pick(measured.to_numpy(), count=3).input].nunique() == 3


def test_a_column_that_alternates_is_an_input_like_any_other():
    frame = birds(90)[["length", "mass"]].assign(side=["left", "right"] * 45)
    assert frame.side[uqbench.pick(frame, count=10).input].nunique() == 2


def test_texts_go_from_a_first_batch_to_a_run_and_its_picks(cli):
    frame = requests(300)
    saved(Path("pool.csv"), frame[["message"]].assign(intent=None))
    cli("pick", "pool.csv", TFIDF, "--count", 30, "--keep", "message", "--out", "first.csv")
    first = pd.read_csv("first.csv")
    assert list(first.message) == list(frame.message[first.input - 2])
    assert frame.intent[first.input[:6] - 2].nunique() == 3
    assert "exists" in cli("pick", "pool.csv", TFIDF, "--out", "first.csv", status=1).message

    saved(Path("t.csv"), frame.loc[first.input - 2])
    data = ("dataset=table", "dataset.path=t.csv", "dataset.label=intent", "dataset.text=message")
    cli("method=logistic", *data, TFIDF, "figures=false")
    cli("pick", "pool.csv", "--run", only_run().path, "--count", 25, "--out", "next.csv")
    picks = pd.read_csv("next.csv")
    assert picks.input.nunique() == 25
    assert not set(picks.input) & set(first.input)


@pytest.mark.parametrize("with_run", [False, True])
def test_kept_columns_are_replaced_unless_the_user_has_written_in_them(cli, with_run):
    pool = points(40, seed=1).assign(note=["=1", 'two\n"lines"', "007", "x"] * 10, y=None)
    pool.loc[::3, "y"] = "yes"
    pool.loc[0, "note"] = "long" * 2**16
    saved(Path("pool.csv"), pool)
    run = ()
    if with_run:
        saved(Path("t.csv"), answers(200))
        data = ("dataset=table", "dataset.path=t.csv", "dataset.label=y")
        cli("method=logistic", *data, "figures=false")
        run = ("--run", only_run().path)
    kept = ("--keep", "note", "--keep", "a", "--keep", "y")
    words = ("pick", "pool.csv", *run, *kept, "--out", "next.csv")
    for count in (40, 20):
        cli(*words, "--count", count)
        assert len(pd.read_csv("next.csv")) == count

    picks = pd.read_csv("next.csv", dtype=str)
    for edited, reason in [(picks.fillna("yes"), "column y"), (picks.assign(mine=1), "exists")]:
        edited.to_csv("next.csv", index=False)
        assert reason in cli(*words, status=1).message
        assert Path("next.csv").read_text() == edited.to_csv(index=False)


def test_images_go_from_a_first_batch_to_a_run_and_its_picks(cli):
    image_classes(Path("pool"), count=20)
    cli("pick", "pool", "backbone=mlp", "--count", 20, "--out", "next.csv")
    first = pd.read_csv("next.csv")
    assert list(first.columns) == ["input"]
    assert {Path(name).parent.name for name in first.input[:2]} == {"dark", "light"}
    for name in first.input:
        Path("labelled", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path("pool", name), Path("labelled", name))
    cli("dataset=image_folder", "dataset.path=labelled", "backbone=mlp", *QUICK)
    cli("pick", "pool", "--run", only_run().path, "--count", 30, "--out", "next.csv")
    names = [*first.input, *pd.read_csv("next.csv").input]
    assert len(names) == len(set(names)) == 40


def test_images_are_picked_by_the_runs_own_encoder_whatever_became_of_its_file(cli, resnet_weights):
    image_classes(Path("labelled"), count=10)
    image_classes(Path("pool"), count=20)
    torch.save(resnet_weights.state_dict(), "w.pth")
    backbone = ("backbone=pretrained", "backbone.size=16", "backbone.weights=w.pth")
    cli("method=logistic", "dataset=image_folder", "dataset.path=labelled", *backbone, *QUICK)
    model = uqbench.load(only_run().path)
    picks = model.pick("pool", count=5)
    Path("w.pth").unlink()
    assert model.pick("pool", count=5).equals(picks)
