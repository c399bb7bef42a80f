"""`uqbench.Classifier` and `uqbench.Regressor` behave as scikit-learn's own estimators do."""

import pickle
import random
import tempfile
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

import uqbench
from tests.support import codes
from uqbench import Classifier, Regressor
from uqbench.pipeline.session import session

TWO_FOLDS = {"method.folds": 2}
FEW_ROUNDS = {"method.rounds": 10}
FEW_STEPS = {"trainer": "smoke", "backbone.width": 16}
SMALL_PORTFOLIO = TWO_FOLDS | {
    "method.members.shallow_boosting.rounds": 10,
    "method.members.boosting.rounds": 10,
    "method.members.forest.trees": 10,
    "method.members.gp.steps": 3,
    "method.members.binned_network.steps": 20,
    "method.members.table_network.steps": 20,
}
EXPECTED_FAILURES = {
    "check_dtype_object": "It wants NumPy's TypeError for a dict in a cell. Cells may hold texts "
    "here, so that is a ValueError which names the row and the column.",
}


def rings(count, seed=0):
    """The class is far from the centre or near it, which no line can tell."""
    points = np.random.default_rng(seed).normal(size=(count, 2))
    return points, np.where(np.hypot(*points.T) > 1.2, "far", "near")


def patients(count, seed=0):
    """The risk rises with the dose and in ward b. Some doses are missing."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"dose": random.normal(size=count), "ward": random.choice([*"abc"], count)}
    )
    risk = 2 * frame.dose + 3 * (frame.ward == "b") + random.normal(0, 0.5, count)
    frame.loc[::17, "dose"] = np.nan
    return frame, risk


@parametrize_with_checks(
    [Classifier("logistic"), Regressor("forest", {"method.trees": 10})],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.quick
def test_a_pipeline_is_cross_validated():
    pipeline = make_pipeline(PolynomialFeatures(), Classifier("logistic"))
    assert cross_val_score(pipeline, *rings(200), cv=2).min() > 0.9
    assert cross_val_score(Classifier("logistic"), *rings(200), cv=2).max() < 0.7


def test_a_grid_search_finds_the_method_and_the_options_that_fit():
    rounds = [{"method.rounds": count} for count in np.array([1, 30])]
    grid = [{"method": ["logistic"]}, {"method": ["boosting"], "options": rounds}]
    search = GridSearchCV(Classifier(), grid, cv=2, scoring="neg_log_loss").fit(*rings(300))
    assert search.best_params_ == {"method": "boosting", "options": {"method.rounds": 30}}


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_choose_learns_from_all_rows_and_leaves_no_trace(kind, tmp_path, monkeypatch, capfd):
    def answers(risk):
        return risk > 1 if kind is Classifier else risk

    (frame, risk), (new, new_risk) = patients(300), patients(300, seed=1)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(tempfile, "mkdtemp", None)
    streams = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    with warnings.catch_warnings(action="error"):
        estimator = kind(options=SMALL_PORTFOLIO).fit(frame, answers(risk))
        assert estimator.score(new, answers(new_risk)) > 0.8
        estimator.predict(new.assign(dose=99.0))
    assert estimator.model_.task.n_train == len(frame)
    assert not any(path.is_file() for path in tmp_path.rglob("*"))
    assert tuple(capfd.readouterr()) == ("", "")
    now = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    assert now == streams

    copy = pickle.loads(pickle.dumps(estimator))
    np.testing.assert_array_equal(copy.predict(new), estimator.predict(new))
    monkeypatch.undo()
    stored = uqbench.load(estimator.model_.save(tmp_path / "saved"))
    pd.testing.assert_frame_equal(
        stored.predict(new).to_frame(), estimator.model_.predict(new).to_frame()
    )


def test_it_gives_what_the_command_gives_for_a_bag_of_all_rows(evaluated):
    frame, risk = patients(120)
    no_splits = ("dataset.test=0", "dataset.val=0", "dataset.cal=0")
    words = ("method=bag", "method.base=logistic", "method.refit=true", "seed=3", *no_splits)
    result = evaluated(*words, data=frame.assign(y=risk > 1), label="y")
    classifier = Classifier("logistic", random_state=3).fit(frame, risk > 1)
    np.testing.assert_array_equal(
        classifier.predict_proba(frame), result.model.predict(frame).probs
    )


@pytest.mark.parametrize(
    "classes", [("10", "9"), (10, 9), (2.0, -1.0), (True, False), ("NA", "EU"), ("b", "B ")]
)
def test_labels_come_back_as_they_were_given(classes):
    points = np.random.default_rng(0).normal(size=(80, 2))
    labels = np.where(points[:, 0] > 0, *classes)
    classifier = Classifier("logistic").fit(points, labels)
    assert classifier.predict([[3, 0], [-3, 0]]).tolist() == list(classes)
    assert classifier.classes_.tolist() == sorted(classes)


def test_a_network_takes_images_and_its_seed_decides_it():
    images = np.random.default_rng(0).integers(0, 100, (60, 1, 6, 6), np.uint8)
    images[::2] += 100
    options = FEW_STEPS | {"method.base": "ddu"} | TWO_FOLDS
    first, again, other = (
        Classifier("bag", options, seed).fit(images, np.arange(60) % 2).predict_proba(images)
        for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_method_or_an_estimator_of_ones_own_takes_its_options():

    frame, risk = patients(100)
    theirs = make_pipeline(PolynomialFeatures(), LogisticRegression())
    assert Classifier(theirs).fit(*rings(150)).score(*rings(100, seed=1)) > 0.9

    @dataclass(frozen=True, kw_only=True)
    class Constant(uqbench.Method):
        logit: float = 0.0

        def fit(self, ctx):
            seen.append(self.logit)
            return self.rebuild(ctx.blueprint)

        def rebuild(self, blueprint):
            return Flat()

    class Flat(uqbench.Predictor):
        def forward(self, inputs):
            return uqbench.Prediction.from_logits(inputs.new_zeros(len(inputs), 2))

    seen = []
    Classifier(Constant, {"method.logit": 2}).fit(frame, risk > 1)
    assert set(seen) == {2.0}


def test_columns_that_give_the_answer_away_stay_inputs_and_are_warned_of():
    frame, risk = patients(200)
    frame = frame.assign(y=risk + frame.index % 7, days=frame.index % 7)
    regressor = Regressor("boosting", FEW_ROUNDS).fit(frame, risk)
    assert codes(regressor.model_.result) == ["leak"]
    assert "Columns y and days" in regressor.warnings_[0]


def test_a_regressor_works_inside_another_estimator():
    frame, risk = patients(200)
    inner = Regressor("forest", {"method.trees": 10})
    outer = TransformedTargetRegressor(inner, func=np.log, inverse_func=np.exp)
    assert np.corrcoef(np.log(outer.fit(frame, np.exp(risk)).predict(frame)), risk)[0, 1] > 0.9


@pytest.mark.parametrize(
    ("method", "options", "words"),
    [
        ("dud", {}, "There is no method=dud"),
        ("logistic", {"metrics.alpah": 0.2}, "metrics.alpha"),
        ("logistic", {"output_dir": "runs"}, "writes nothing"),
        ("logistic", {"seed": 1}, "random_state"),
        ("gaussian", {}, "is for regression"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_earlier_model(method, options, words):
    classifier = Classifier("logistic").fit(*rings(40))
    with pytest.raises(uqbench.UserError, match=words):
        classifier.set_params(method=method, options=options).fit(*rings(40))
    assert not hasattr(classifier, "model_")


def test_fits_inside_a_run_share_no_data():
    points, labels = rings(60)
    with session(()):  # as around a method that itself uses these estimators
        first, second = (Classifier("logistic").fit(points, y) for y in (labels, points[:, 0] > 0))
    assert (first.model_.class_names, second.model_.class_names) == (
        ("far", "near"),
        ("False", "True"),
    )


def test_every_column_of_a_matrix_is_an_input_and_a_frame_names_those_that_are_not():
    ranks = np.random.default_rng(0).permutation(120)
    matrix = np.column_stack([ranks, np.random.default_rng(1).normal(size=120)])
    assert Classifier("logistic").fit(matrix, ranks > 60).score(matrix, ranks > 60) > 0.95
    frame = pd.DataFrame({"dose": np.arange(120), "a": matrix[:, 1]})
    frame["remark"] = [f"seen on ward {rank} by the doctor on call that night" for rank in ranks]
    targets = 2 * frame.dose + 9 * np.sin(ranks)
    regressor = Regressor(Ridge()).fit(frame, targets)
    assert regressor.score(frame, targets) > 0.95
    assert "The column remark is no input" in regressor.warnings_[0]
    in_time = Regressor(Ridge(), {"dataset.time": "dose"}).fit(frame, targets)
    assert in_time.model_.record.time_column == "dose"


def test_the_model_finds_fresh_labels_under_the_name_of_y_and_a_sparse_matrix_is_taken():
    (frame, risk), (new, new_risk) = patients(150), patients(100, seed=1)
    model = Classifier("logistic").fit(frame, (risk > 1).rename("sick")).model_
    assert model.drift(new.assign(sick=new_risk > 1)).metrics
    pipeline = make_pipeline(OneHotEncoder(), Classifier("logistic"))
    assert pipeline.fit(frame[["ward"]], risk > 1).score(new[["ward"]], new_risk > 1) > 0.65


def test_a_categorical_column_of_numbers_holds_categories_and_an_index_is_no_input():
    random = np.random.default_rng(0)
    wards = random.integers(0, 3, 150)
    labels = (wards == 1) ^ (random.random(150) < 0.05)
    frame = pd.DataFrame({"ward": pd.Categorical(wards), "a": random.normal(size=150)})
    frame.index = pd.Index(random.normal(size=150), name="visit")
    classifier = Classifier("logistic").fit(frame, labels)
    assert classifier.score(frame.reset_index(drop=True), labels) > 0.9
    assert classifier.model_.task.layout.names == ["ward", "a"]


@pytest.mark.parametrize("method", ["sklearn", LogisticRegression()], ids=["named", "given"])
def test_an_option_may_be_a_dict(method):
    frame, risk = patients(120)
    options = {"method.estimator": "sklearn.linear_model.LogisticRegression"}
    options |= {"method.params": {"C": 1e-9}, "metrics.costs": {"missed": 5}}
    config = Classifier(method, options).fit(frame, risk > 1).model_.result.config
    assert config["method"]["base"]["params"] == {"C": 1e-9}
    assert config["metrics"]["costs"]["missed"] == 5
