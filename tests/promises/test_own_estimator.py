"""An estimator that runs as a method gets the data that it would get without uqbench."""

import base64
import importlib
import sys
from dataclasses import replace
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from pandas.testing import assert_frame_equal
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from xgboost import XGBClassifier

import uqbench
from tests.support import experiment
from uqbench.engine.cache import MemoryCache
from uqbench.methods.sklearn import Pickled
from uqbench.pipeline.evaluate import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::uqbench.serve.model.InputWarning")

NO_SEARCH = ("dataset.group=null", "dataset.time=null")
QUIET = ("figures=false", "workers=1", *NO_SEARCH)
FILE = ("dataset=table", "dataset.path=t.csv", "dataset.label=y")
FITTED, ASKED = [], []


class Spy(BaseEstimator):
    """A classifier that records what it is given."""

    def fit(self, inputs, labels):
        FITTED.append((inputs, labels))
        self.classes_ = np.unique(labels)
        return self

    def predict_proba(self, inputs):
        ASKED.append(inputs)
        return np.full((len(inputs), 2), 0.5)


class SpyRegressor(DummyRegressor):
    def fit(self, inputs, targets):
        FITTED.append((inputs, targets))
        return super().fit(inputs, targets)


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    FITTED.clear()
    ASKED.clear()


def loans(count=300, seed=0):
    """Return loans whose label rests on the grade, in which Aa is not AA. Each amount is unique."""
    random = np.random.default_rng(seed)
    grade = random.choice(["Aa", "AA", "B"], count)
    is_bad = random.random(count) < np.where(grade == "Aa", 0.9, 0.1)
    return pd.DataFrame(
        {
            "amount": 10 ** random.uniform(-1, 7, count),
            "grade": grade,
            "age": random.integers(18, 90, count),
            "y": np.where(is_bad, "bad", "good"),
        }
    )


def by_grade(selected=("grade",), **encoding):
    """Return a pipeline that reads one column, and rejects a new level in it."""
    selected = selected if callable(selected) else list(selected)
    columns = make_column_transformer((OneHotEncoder(**encoding), selected))
    return make_pipeline(columns, LogisticRegression())


def evaluate_estimator(estimator, *overrides, cache=None, **data):
    """Evaluate an unfitted estimator in memory, on a file or on `data` and its label or target."""
    instance = base64.b64encode(cloudpickle.dumps(estimator)).decode()
    plan = experiment("method=sklearn", "examples=false", *overrides, **data)
    return evaluate(replace(plan, method=replace(plan.method, pickled=instance)), cache)


def run(estimator, frame, *overrides, cache=None):
    return evaluate_estimator(estimator, *NO_SEARCH, *overrides, cache=cache, data=frame, label="y")


def estimator_in(model):
    pickled = (module for module in model.module.modules() if isinstance(module, Pickled))
    return next(pickled).fitted.estimator


def assert_rows_of(frame, given):
    """Assert that each row that was given is the table's row of that amount, with its dtypes."""
    rows = pd.Index(frame.amount).get_indexer(given.amount)
    assert rows.min() >= 0
    wanted = frame.drop(columns="y").iloc[rows].reset_index(drop=True)
    assert_frame_equal(given, wanted, check_exact=True)


@pytest.mark.filterwarnings("ignore:For backward compatibility")
@pytest.mark.parametrize(
    "pipeline",
    [
        by_grade(make_column_selector(dtype_include=object)),
        by_grade(categories=[["Aa", "AA", "B"]]),
    ],
)
def test_a_pipeline_that_selects_or_names_its_categories_is_as_good_as_alone(pipeline):
    frame, new = (loans(400, seed).astype({"grade": object}) for seed in (0, 1))
    alone = pipeline.fit(frame.drop(columns="y"), frame.y).predict(new)
    model = run(pipeline, frame).model
    assert model.predict(new).classes.tolist() == alone.tolist()
    assert np.mean(alone == new.y) > 0.85


def test_amounts_spellings_and_new_levels_arrive_as_given():
    frame = loans().astype({"age": np.int8})
    model = run(Spy(), frame).model
    assert_rows_of(frame, FITTED[0][0])
    new = pd.DataFrame({"age": [130, 20], "grade": ["Aa", "new"], "amount": [0.1, 1e7]})
    new.to_csv("new.csv", index=False)
    for source in (new, "new.csv", new.to_dict("records")):
        model.predict(source)
        assert_frame_equal(ASKED[-1], new[["amount", "grade", "age"]], check_exact=True)


def test_catboost_may_be_silenced_by_its_user():
    assert (
        run(CatBoostClassifier(iterations=10, thread_count=1, silent=True), loans()).metrics[
            "accuracy"
        ]
        > 0.75
    )


@pytest.mark.parametrize("labels", [("bad", "good"), (2, 1), (True, False)])
def test_class_weights_go_to_the_classes_that_they_name(labels):
    frame = loans().drop(columns="amount")
    frame["y"] = frame.y.map(dict(zip(("bad", "good"), labels, strict=True)))
    weighted = by_grade().set_params(
        logisticregression__class_weight={labels[0]: 1000, labels[1]: 1}
    )
    answers = run(weighted, frame, "dataset.val=0").model.predict(frame)
    assert set(answers.labels.tolist()) == {labels[0]}


def test_xgboost_gets_each_seed():
    booster = XGBClassifier(n_estimators=5, subsample=0.5, n_jobs=1)
    assert len({run(booster, loans(), f"seed={seed}").metrics["nll"] for seed in range(3)}) == 3


def test_a_file_gives_what_pandas_reads_from_it():
    frame = loans().assign(
        flag=lambda rows: rows.age > 40,
        score=lambda rows: (rows.age % 7).where(rows.index % 9 > 0),
        code=lambda rows: np.where(rows.index % 50, rows.age % 5, -999),
        grade=lambda rows: rows.grade.where(rows.index % 11 > 0),
    )
    frame.to_csv("t.csv", index=False)
    model = evaluate_estimator(Spy(), *FILE, *NO_SEARCH).model
    wanted = pd.read_csv("t.csv", float_precision="round_trip")
    assert_rows_of(wanted, FITTED[0][0])
    model.predict("t.csv")
    assert_rows_of(wanted, ASKED[-1])


def test_every_dtype_and_label_of_a_frame_is_kept():
    frame = loans().assign(
        grade=lambda rows: pd.Categorical(rows.grade, ["B", "AA", "Aa", "C"], ordered=True),
        age=lambda rows: rows.age.astype("Int16").where(rows.index % 9 > 0),
        ratio=lambda rows: np.sin(rows.index).astype(np.float32),
        country=lambda rows: np.where(rows.index % 2, "NA", " DE").astype(object),
    )
    frame[7], frame[" is  new "] = frame.index % 3, frame.index % 2 == 0
    model = run(Spy(), frame).model
    assert_rows_of(frame, FITTED[0][0])
    model.predict(frame.iloc[::-1, ::-1])
    assert_rows_of(frame, ASKED[-1])


def test_parquet_keeps_its_dtypes():
    frame = loans().astype({"grade": "category", "age": np.uint8})
    frame.to_parquet("t.parquet")
    evaluate_estimator(Spy(), "dataset=table", "dataset.path=t.parquet", "dataset.label=y")
    assert_rows_of(frame, FITTED[0][0])


@pytest.mark.parametrize(
    "options",
    [
        "method=bag method@method.base=sklearn method.folds=2",
        "method=sklearn score=knn calibrator=temperature dataset.test_path=t.csv",
        "method=sklearn active.budget=40 active.score=entropy +dataset.ood.other=t.csv",
    ],
)
def test_bags_scores_and_further_files_pass_the_rows_on(options):
    loans().to_csv("t.csv", index=False)
    key = "method.base" if "bag" in options else "method"
    evaluate(experiment(*options.split(), f"{key}.estimator={__name__}.Spy", *FILE, *NO_SEARCH))
    frame = pd.read_csv("t.csv", float_precision="round_trip")
    real = [given for given in ASKED if len(given) > 1]  # single rows probe what it rejects
    assert real
    for given in [*real, *(inputs for inputs, _ in FITTED)]:
        assert_rows_of(frame, given)


def test_a_member_of_a_blend_gets_the_rows_in_every_use():
    frame, new = loans(), loans(100, 1)
    members = [by_grade(categories=[["Aa", "AA", "B"]]), Spy()]
    chosen = uqbench.choose(*QUIET, "hydra/launcher=basic", methods=members, data=frame, label="y")
    for inputs, _ in FITTED:
        assert_rows_of(frame, inputs)
    model = chosen.load()
    assert (
        model.predict(new).classes.tolist() == np.where(new.grade == "Aa", "bad", "good").tolist()
    )


def test_each_use_of_a_model_passes_the_rows_on():
    model, new = run(Spy(), loans()).model, loans(100, 1)
    for use in (model.predict, model.drift, model.calibrate):
        ASKED.clear()
        use(new)
        assert_rows_of(new, ASKED[0])


def test_a_change_that_the_encoding_hides_is_trained_anew():
    frame, cache = loans().replace({"grade": {"Aa": "C"}}), MemoryCache()
    for changed in (frame, frame.replace({"grade": {"C": "c"}}), frame.astype({"age": float})):
        FITTED.clear()
        run(Spy(), changed, cache=cache)
        assert_rows_of(changed, FITTED[0][0])
    FITTED.clear()
    run(Spy(), changed, cache=cache)
    assert not FITTED


def test_a_rejected_row_is_named_or_marked_and_a_like_spelling_is_mended():
    model = run(by_grade(), loans()).model
    new = loans(5, 1).assign(grade=["Aa", "Z", "b", "B", "Z"])
    with pytest.raises(uqbench.UserError, match=r"Input 1: .*unknown categories"):
        model.predict(new)
    answers = model.predict(new, bad_rows="mark")
    assert [bool(error) for error in answers.errors] == [False, True, False, False, True]
    assert "rejects" in answers.errors[1]
    np.testing.assert_array_equal(answers.probs[2], answers.probs[3])
    assert model.predict(new[1:2], bad_rows="mark").errors[0] == answers.errors[1]


def test_a_new_gap_is_filled_only_for_an_estimator_that_takes_none():
    frame = loans().drop(columns="grade")
    model = run(LogisticRegression(), frame, "dataset.val=0").model
    assert np.isfinite(model.predict({"amount": 5.0, "age": None}).probs).all()
    run(Spy(), frame).model.predict({"amount": 5.0, "age": None})
    answered, tried = ASKED[-2:]  # the flag then asks what other ages would change
    assert answered.age.isna().all()
    assert tried.age.notna().all()


@pytest.mark.parametrize(
    "booster",
    [
        CatBoostClassifier(iterations=20, thread_count=1),
        CatBoostClassifier(iterations=20, thread_count=1, cat_features=["grade"]),
        LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1),
        XGBClassifier(n_estimators=10, max_depth=2, n_jobs=1),
    ],
)
def test_a_booster_tells_spellings_apart_and_answers_gaps_and_new_levels(booster):
    frame = loans().assign(grade=lambda rows: rows.grade.where(rows.index % 20 > 0))
    model = run(booster, frame).model
    answers = model.predict({"amount": 9.0, "age": 40, "grade": ["Aa", "AA", "Z", None]})
    assert answers.classes[:2].tolist() == ["bad", "good"]
    assert np.isfinite(answers.probs).all()


def test_a_text_pipeline_gets_the_texts():
    frame = loans().assign(
        text=lambda rows: "a loan that is " + rows.y + " " + rows.age.astype(str)
    )
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    model = run(
        pipeline, frame[["text", "y"]], "dataset.text=text", "backbone=text", "backbone.name=tfidf"
    ).model
    assert "bad" in estimator_in(model)[0].vocabulary_
    assert model.predict(["so bad", "so good", ""]).classes[:2].tolist() == ["bad", "good"]


def test_arrays_are_not_standardised():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=200)
    counts = random.poisson(np.where(labels[:, None], [9, 1, 3], [1, 9, 3]))
    assert evaluate_estimator(MultinomialNB(), data=counts, label=labels).metrics["accuracy"] > 0.9


def test_targets_are_exact():
    frame = (
        loans().rename(columns={"y": "kind"}).assign(y=lambda rows: np.sqrt(rows.amount) * rows.age)
    )
    evaluate_estimator(SpyRegressor(), "dataset.scale=linear", data=frame, target="y")
    inputs, targets = FITTED[0]
    np.testing.assert_array_equal(targets, np.sqrt(inputs.amount) * inputs.age)


def test_made_up_rows_have_the_tables_spellings():
    loans().replace({"grade": {"AA": "C"}}).to_csv("t.csv", index=False)
    result = evaluate_estimator(Spy(), "shift=true", "dataset.faults=true", *FILE, *NO_SEARCH)
    assert "auroc_wrong_unit" in result.metrics
    assert set(pd.concat(given for given in ASKED if len(given) > 1).grade) == {"Aa", "B", "C"}


def test_a_column_of_dates_arrives_as_given_or_else_as_numbers():
    frame = loans().assign(day=pd.date_range("2022-01-01", periods=300))
    evaluate_estimator(Spy(), "dataset.time=day", data=frame, label="y")
    assert_rows_of(frame, FITTED[0][0])
    columns = make_column_transformer((OneHotEncoder(), ["grade"]), remainder="passthrough")
    pipeline = make_pipeline(columns, LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1))
    result = evaluate_estimator(pipeline, "dataset.time=day", data=frame, label="y")
    assert result.metrics["accuracy"] > 0.8


def test_an_estimator_that_cannot_be_fitted_says_why_and_which_columns_it_got():
    frame = loans().assign(name=lambda rows: "N" + rows.index.astype(str))
    with pytest.raises(uqbench.UserError, match=r"cannot be fitted.*amount, grade, age\."):
        run(by_grade(["name"]), frame)


def test_an_edit_to_a_step_that_the_user_wrote_is_trained_anew(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for column in ("age", "amount"):
        Path("my_steps.py").write_text(f"def pick(rows):\n    return rows[['{column}']]\n")
        monkeypatch.delitem(sys.modules, "my_steps", raising=False)
        step = FunctionTransformer(importlib.import_module("my_steps").pick)
        uqbench.run(*QUIET, methods=[make_pipeline(step, Spy())], data=loans(), label="y")
        assert list(FITTED[-1][0]) == [column]
