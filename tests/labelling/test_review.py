from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import uqbench
from tests.data.samples import birds, houses, image_classes, letters, requests, saved, walks
from tests.support import QUICK, only_run
from uqbench.serve.model import InputWarning
from uqbench.serve.review import COLUMNS, review_labels

BAG = ("method=bag", "method.base=logistic", "dataset.test=0", "dataset.val=0", "dataset.cal=0")
CHANGED = list(range(0, 300, 21))  # all are gulls


def mislabelled():
    frame = birds(300).rename(columns={"kind": "y"})
    frame.loc[CHANGED, "y"] = "skua"
    return frame


def codes(model):
    return [notice.code for notice in review_labels(model).warnings]


def test_choose_mentions_wrong_labels_and_review_lists_their_rows_in_the_file(cli):
    frame = mislabelled()
    frame.loc[1, "y"] = None  # a row without a label still has a number
    saved(Path("t.csv"), frame)
    data = ("dataset=table", "dataset.path=t.csv", "dataset.label=y", "workers=1")
    assert "uqbench review" in cli("choose", *data, "method=logistic", "figures=false").out
    for _ in range(2):  # it replaces its own file
        cli("review", "outputs/chosen", "--out", "review.csv")
    listed = pd.read_csv("review.csv")
    assert tuple(listed.columns) == COLUMNS
    assert listed.suspicion.is_monotonic_decreasing
    top = listed[: len(CHANGED)]
    assert sorted(top.input - 2) == CHANGED
    assert set(zip(top.label, top.suggested, top.problem, strict=True)) == {
        ("skua", "gull", "label")
    }
    assert not Path("review.html").exists()

    in_python = uqbench.load("outputs/chosen").review()
    assert list(in_python.input) == list(listed.input)
    assert in_python.attrs["estimated_wrong"] == pytest.approx(len(CHANGED), abs=3)
    cli("review", "outputs/chosen", "--all", "--out", "all.csv")
    assert len(pd.read_csv("all.csv")) == 299
    assert "exists" in cli("review", "outputs/chosen", "--out", "t.csv", status=1).message


def test_copies_and_outliers_are_named_by_the_frames_index(evaluated):
    frame = birds(300).rename(columns={"kind": "y"}).rename(index="bird {}".format)
    frame.loc["twin"] = frame.loc["bird 3"]
    frame.loc["misfiled"] = frame.loc["bird 4"].replace("tern", "gull")
    frame.loc["bird 5", "length"] = 400
    listed = evaluated(*BAG, data=frame, label="y").model.review().set_index("input")
    copies = listed[listed.problem == "copy"].like.to_dict()
    assert copies == {"twin": "bird 3", "misfiled": "bird 4", "bird 4": "misfiled"}
    assert listed.problem["bird 5"] == "outlier"
    assert listed.suspicion["misfiled"] > 0.9 > listed.suspicion["bird 4"]


def test_sound_data_have_next_to_nothing_to_review(evaluated):
    listed = evaluated(*BAG, data=birds(300), label="kind").model.review()
    assert listed.attrs["estimated_wrong"] == 0
    assert len(listed) <= 3


def test_rows_that_are_equal_by_chance_are_no_copies(evaluated):
    assert "copy" not in set(evaluated(*BAG, data=letters(400), label="y").model.review().problem)


def test_a_wrong_target_comes_first_with_its_forecast_as_the_suggestion(evaluated):
    frame = houses(300)
    true_price = frame.price[7]
    frame.loc[7, "price"] = true_price / 3
    bag = ("method=bag", "method.base=forest", "method.base.trees=30", *BAG[2:])
    first = evaluated(*bag, data=frame, target="price").model.review().iloc[0]
    assert (first.input, first.label, first.problem) == (7, true_price / 3, "label")
    assert first.suggested == pytest.approx(true_price, rel=0.2)


def test_a_mislabelled_text_comes_first(evaluated):
    frame = requests(200)
    true_intent = frame.intent[9]
    frame.loc[9, "intent"] = "bank" if true_intent != "bank" else "food"
    text = ("dataset.text=message", "backbone.name=tfidf")
    first = evaluated(*BAG, *text, data=frame, label="intent").model.review().iloc[0]
    assert (first.input, first.suggested) == (9, true_intent)


def test_without_predictions_out_of_fold_the_held_out_rows_are_checked(evaluated):
    result = evaluated("method=logistic", data=mislabelled(), label="y")
    held_out = {row for split in result.predictions.values() for row in split.ids}
    with pytest.warns(InputWarning) as caught:
        listed = result.model.review()
    assert [warning.message.notice.code for warning in caught] == ["only_held_out_rows"]
    assert set(listed.input[listed.problem == "label"]) == held_out & set(CHANGED)


def test_a_run_without_its_examples_or_its_predictions_says_so(evaluated):
    model = evaluated(*BAG, data=mislabelled(), label="y").model
    older = replace(model, labelled=None)
    assert codes(older) == ["no_examples_kept"]
    assert sorted(review_labels(older).listed()["input"][: len(CHANGED)]) == CHANGED
    with pytest.raises(uqbench.UserError, match="no predictions"):
        replace(model, result=replace(model.result, predictions={})).review()


def test_a_calibrated_model_reviews_its_own_rows_and_not_the_fresh_ones(evaluated):
    model = evaluated(*BAG, data=mislabelled(), label="y").model
    fresh = birds(100).rename(columns={"kind": "y"}).assign(mass=lambda rows: rows.mass + 1)
    pd.testing.assert_frame_equal(model.calibrate(fresh).review(), model.review())


def test_the_earliest_rows_in_time_stay_unchecked(evaluated):
    frame = walks(200).assign(t=lambda rows: rows.a > rows.a.median())
    model = evaluated(*BAG, "dataset.time=date", data=frame, label="t").model
    assert codes(model) == ["unchecked_rows"]
    columns = review_labels(model).columns
    assert sorted(columns["input"][np.isnan(columns["suspicion"])]) == list(range(100))


def test_images_get_a_page_on_which_names_stay_text(cli):
    root = image_classes(Path("photos"), ("dark", "<b>light"), count=30)
    misfiled = root / "<b>light" / "<i>copy.png"
    Image.open(root / "dark" / "3.png").save(misfiled)
    data = ("dataset=image_folder", "dataset.path=photos", "backbone=mlp")
    cli(*data, "method=bag", "method.base=softmax", "method.folds=2", *BAG[2:], *QUICK)
    words = ("review", only_run().path, "--out")
    said = cli(*words, "review.csv")
    assert "are clearly wrong.\nLabels in doubt" in said.out
    assert "since the run" not in said.err
    like = pd.read_csv("review.csv", index_col="input").like.dropna().to_dict()
    assert like == {"<b>light/<i>copy.png": "dark/3.png", "dark/3.png": "<b>light/<i>copy.png"}
    page = Path("review.html").read_text()
    assert "&lt;b&gt;light/&lt;i&gt;copy.png" in page
    assert "<i>" not in page
    assert page.count("data:image/jpeg") >= 2
    assert "95% interval" in page

    misfiled.rename(root / "dark" / "copy.png")
    assert "1 image that moved" in cli(*words, "review.csv").err

    Path("mine.html").write_text("mine")
    assert "exists" in cli(*words, "mine.csv", status=1).message
    root.rename("moved")
    assert "does not exist" in cli(*words, "again.csv").err
    assert Path("again.csv").read_text() == Path("review.csv").read_text()
