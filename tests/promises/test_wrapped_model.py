"""A wrapped model gets the data that it would get without uqbench, and stores none of them."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostClassifier
from pandas.testing import assert_frame_equal
from scipy import sparse
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import uqbench

pytestmark = pytest.mark.filterwarnings("ignore::uqbench.serve.model.InputWarning")

ASKED = []
BOOSTING = {"n_estimators": 10, "n_jobs": 1}
CATBOOST = {"iterations": 10, "silent": True, "allow_writing_files": False, "thread_count": 1}


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")


def spy(inputs):
    ASKED.append(inputs)
    return np.full((inputs.shape[0], 2), 0.5)


def spied_on(**columns):
    """Wrap the spy on 40 rows that repeat these values."""
    frame = pd.DataFrame(columns)
    frame = frame.iloc[np.arange(40) % len(frame)].reset_index(drop=True)
    return uqbench.wrap(spy, data=frame, label=np.arange(40) // 20)


def flowers(seed, count=200):
    values = np.random.default_rng(seed).normal(size=(count, 3))
    frame = pd.DataFrame(values, columns=["petal length", "petal width", "stem"])
    return frame, (values[:, 0] > 0).astype(int)


def reviews(seed, count=80):
    random = np.random.default_rng(seed)
    labels = random.choice(["good", "awful"], count)
    texts = [f"this film is {label} says viewer{seed}x{k}" for k, label in enumerate(labels)]
    return texts, labels


def given_probs(model, inputs):
    """Return what the wrapped object answered, before any correction."""
    return np.exp(model.reader.read_all(inputs).values[:, -2:])


FITS = {
    "lightgbm": lambda x, y: lightgbm.LGBMClassifier(**BOOSTING, verbose=-1).fit(x, y),
    "lightgbm booster": lambda x, y: FITS["lightgbm"](x, y).booster_,
    "catboost": lambda x, y: CatBoostClassifier(**CATBOOST).fit(x, y),
    "xgboost": lambda x, y: xgboost.XGBClassifier(**BOOSTING).fit(x, y),
    "xgboost booster": lambda x, y: FITS["xgboost"](x, y).get_booster(),
    "searched": lambda x, y: GridSearchCV(
        lightgbm.LGBMClassifier(**BOOSTING, verbose=-1), {"max_depth": [2]}, cv=2
    ).fit(x, y),
}


@pytest.mark.parametrize("library", FITS)
def test_columns_are_found_by_name_in_any_order_and_behind_an_id(library):
    fitted, (held, labels), (new, truth) = FITS[library](*flowers(0)), flowers(1), flowers(2)
    held = held.assign(id=np.arange(200) + 1000).iloc[:, ::-1]
    model = uqbench.wrap(fitted, data=held, label=labels)
    new.iloc[:, [1, 2, 0]].to_csv("new.csv", index=False)
    for source in (new.iloc[:, ::-1], "new.csv"):
        assert np.mean(model.predict(source).labels == truth) > 0.95
    with pytest.raises(uqbench.UserError, match=r"needs the columns .*stem"):
        uqbench.wrap(fitted, data=held.drop(columns="stem"), label=labels)


@pytest.mark.parametrize("library", ["lightgbm", "catboost", "xgboost booster"])
def test_a_model_that_was_fitted_to_an_array_takes_the_columns_in_their_order(library):
    (train, trained), (held, labels) = flowers(0), flowers(1)
    fitted = FITS[library](train.to_numpy(), trained)
    model = uqbench.wrap(fitted, data=held, label=labels)
    assert np.mean(model.predict(held).labels == labels) > 0.95


def test_a_sparse_matrix_stays_sparse():
    matrix = sparse.random(600, 6, density=0.4, format="csr", random_state=0)
    labels = (matrix[:, 0].toarray()[:, 0] > 0).astype(int)
    fitted = xgboost.XGBClassifier(**BOOSTING).fit(matrix[:200], labels[:200])
    wrapped = uqbench.wrap(fitted, data=matrix[200:400], label=labels[200:400])
    model, new = uqbench.load(wrapped.save("saved"), trust_code=True), matrix[400:]
    wanted = fitted.predict_proba(new)
    assert abs(fitted.predict_proba(new.toarray()) - wanted).max() > 0.5
    for source in (new, new.tocoo(), new.toarray()):
        np.testing.assert_allclose(given_probs(model, source), wanted, atol=1e-5)
    new.data[:] = 0  # zeros that it stores are values to XGBoost
    np.testing.assert_allclose(given_probs(model, new), fitted.predict_proba(new), atol=1e-5)


def test_a_text_pipeline_is_saved_without_its_texts_and_answers_an_empty_one():
    fitted = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(*reviews(0))
    texts, labels = reviews(1)
    folder = uqbench.wrap(fitted, "backbone.name=tfidf", data=texts, label=labels).save("saved")
    assert b"viewer1x" not in (folder / "wrapped.pkl").read_bytes()
    answers = uqbench.load(folder, trust_code=True).predict(["", "NA", "so good"])
    assert np.isfinite(answers.probs).all()
    assert answers.classes[2] == "good"


def test_no_cell_of_a_table_is_stored_with_the_object():
    def table(seed):
        texts, labels = reviews(seed)
        doctors = [f"doctor{seed}x{k % 4}" for k in range(len(texts))]
        return pd.DataFrame({"text": texts, "doctor": doctors}), labels

    doctors = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((TfidfVectorizer(), "text"), (doctors, ["doctor"]))
    fitted = make_pipeline(columns, LogisticRegression()).fit(*table(0))
    held, labels = table(1)
    model = uqbench.wrap(fitted, data=held, label=labels)
    stored = (model.save("saved") / "wrapped.pkl").read_bytes()
    assert b"viewer1x" not in stored
    assert b"doctor1x" not in stored
    assert np.isfinite(model.predict({"text": "", "doctor": "new"}).probs).all()


def test_a_row_that_the_model_rejects_is_marked_or_named(cli):
    frame = flowers(0)[0].assign(town=["A", "B"] * 100)
    columns = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    fitted = make_pipeline(columns, LogisticRegression()).fit(frame, flowers(0)[1])
    model = uqbench.wrap(fitted, data=frame, label=flowers(0)[1])
    new = frame[:6].assign(town=list("ABZABA"), stem=[0, 0, 0, 0, np.nan, 0])
    with pytest.raises(uqbench.UserError, match=r"row 2: .*unknown categories"):
        model.predict(new)
    answers = model.predict(new, bad_rows="mark")
    is_good = answers.errors == ""
    assert is_good.tolist() == [True, True, False, True, False, True]
    np.testing.assert_array_equal(answers.probs[is_good], model.predict(new[is_good]).probs)
    new.to_csv("new.csv", index=False)
    cli("predict", model.save("saved"), "new.csv", "--out=o.csv", "--trust-code", "--bad-rows=mark")
    assert pd.read_csv("o.csv").error.isna().tolist() == is_good.tolist()
    with pytest.raises(uqbench.UserError, match=r"data=, row 2: the model rejects"):
        uqbench.wrap(fitted, data=new, label=[0, 1] * 3)


def test_values_arrive_as_given_from_frames_files_and_dicts():
    model = spied_on(age=np.int8([20, 30, 40]), grade=["AA", "B", "B"], amount=[1.5, 9e6, 3.0])
    new = pd.DataFrame({"age": [130, 2**53 + 1], "grade": ["Aa", "new"], "amount": [0.1, 1e7]})
    new.to_csv("new.csv", index=False)
    for source in (new, "new.csv", new.to_dict("records")):
        model.predict(source)
        assert_frame_equal(ASKED[-1], new, check_exact=True)


def test_a_frame_of_the_trained_types_arrives_as_it_is_but_for_markers_of_gaps():
    frame = pd.DataFrame({"x": np.sin(np.arange(40)), "town": ["A", "B"] * 20})
    model = uqbench.wrap(spy, "dataset.missing=['-999']", data=frame, label=np.arange(40) // 20)
    new = frame[:2].set_axis(["first", "second"])
    model.predict(new.assign(id=[7, 8]).iloc[:, ::-1])
    assert_frame_equal(ASKED[-1], frame[:2])
    ASKED.clear()  # later calls try other values in place of the gap
    model.predict(new.assign(x=[-999.0, 0.5]))
    assert_frame_equal(ASKED[0], frame[:2].assign(x=[np.nan, 0.5]))


def test_a_new_level_follows_the_known_ones():
    model = spied_on(size=pd.Categorical(["S", "L"], ["S", "M", "L"]), code=pd.Categorical([3, 5]))
    model.predict({"size": ["XL", "L", None], "code": ["5", "7", "3"]})
    assert ASKED[-1]["size"].cat.codes.tolist() == [3, 2, -1]
    assert ASKED[-1]["code"].tolist() == [5, 7, 3]


def test_gaps_and_truths_of_a_file_are_those_of_pandas():
    frame = pd.DataFrame(
        {
            "country": ["NA", "DE", "DE", "NA"],
            "pet": ["cat", None, "dog", "dog"],
            "member": [True, False, True, True],
            "visits": pd.array([1, None, 3, 4], "Int64"),
        }
    )
    model = spied_on(**frame)
    frame.fillna({"pet": "None"}).to_csv("new.csv", index=False)
    model.predict("new.csv")
    assert_frame_equal(ASKED[-1], frame)


def test_an_array_keeps_its_dtype_its_shape_and_a_column_that_counts():
    pixels = np.random.default_rng(0).integers(256, size=(40, 2, 2), dtype=np.uint8)
    pixels[:, 0, 0] = np.arange(40)
    uqbench.wrap(spy, data=pixels, label=np.arange(40) % 2).predict(pixels[:3])
    np.testing.assert_array_equal(ASKED[-1], pixels[:3], strict=True)


@pytest.fixture(scope="module")
def dated():
    return spied_on(day=pd.date_range("2022-01-01", periods=40), x=np.sin(np.arange(40)))


@pytest.mark.parametrize(
    "written",
    [
        ("31/03/2022", "01/04/2022"),
        ("31-03-22", "1-4-22"),
        ("03/31/2022", "1 Apr 2022"),
        ("2022/03/31", "2022-04-01"),
        ("March 31, 2022", "01.04.2022"),
    ],
)
def test_a_date_is_read_as_it_was_meant(dated, written):
    pd.DataFrame({"day": written, "x": 0.5}).to_csv("new.csv", index=False)
    dated.predict("new.csv")
    assert ASKED[-1].day.tolist() == [pd.Timestamp(2022, 3, 31), pd.Timestamp(2022, 4, 1)]


@pytest.mark.parametrize(
    "beside", [[], ["03/31/2022"], ["31/03/2022", "03/31/2022"], ["2022-03-31"]]
)
def test_no_neighbour_turns_the_first_of_april_into_the_fourth_of_january(dated, beside):
    rows = {"day": ["01/04/2022", *beside], "x": 0.5}
    with pytest.raises(uqbench.UserError, match="its day or its month first"):
        dated.predict(rows)
    errors = dated.predict(rows, bad_rows="mark").errors
    assert [bool(error) for error in errors] == [True] + [False] * len(beside)


def test_a_time_keeps_its_zone_and_a_word_is_no_date():
    days = pd.date_range("2022-01-01", periods=40, tz="Europe/Paris")
    model = spied_on(day=days, x=np.sin(np.arange(40)))
    rows = {"day": ["2022-04-01 02:00", "2022-04-01T00:00Z", None, "soon"], "x": 0.5}
    assert "not a date" in model.predict(rows, bad_rows="mark").errors[3]
    wanted = pd.Series(["2022-04-01 02:00", "2022-04-01 02:00", None], name="day").astype(
        days.dtype
    )
    pd.testing.assert_series_equal(ASKED[-1].day, wanted)


@pytest.mark.parametrize(
    "override",
    [
        "trainer.epochs=3",
        "trainer=early_stopping",
        "tune.trials=2",
        "backbone=resffn",
        "+backbone.width=3",
        "score=knn",
        "calibrator=temperature",
        "method=ddu",
        "dataset.folds=3",
        "dataset.scale=log",
        "active.budget=30",
        "shift=true",
        "report=true",
        "workers=2",
        "margins.nll=0.1",
    ],
)
def test_an_option_that_wrap_would_ignore_is_refused_by_name(cli, override):
    frame, labels = flowers(0)
    frame.assign(y=labels, p_1=expit(frame["petal length"])).to_csv("t.csv", index=False)
    said = cli("wrap", "t.csv", "--label=y", "--predictions=p_1", override, status=1)
    assert f"does not take {override.lstrip('+').partition('=')[0]}," in said.message


def test_days_and_durations_keep_their_types():
    days, waits = pd.date_range("2022-01-01", periods=3).date, pd.to_timedelta([1, 2, 3], unit="D")
    frame = pd.DataFrame({"day": days, "wait": waits, "x": [0.5, 1.5, 0.1]})
    model = spied_on(**frame)
    frame.to_csv("new.csv", index=False)
    for source in (frame, "new.csv", frame.to_dict("records")):
        model.predict(source)
        assert_frame_equal(ASKED[-1], frame)


def test_rows_in_the_order_of_time_are_scored_against_their_own_labels():
    frame, labels = flowers(0)
    frame["day"] = pd.date_range("2022-01-01", periods=len(frame))
    exact = uqbench.wrap(
        lambda rows: expit(50 * rows["petal length"]), "dataset.time=day", data=frame, label=labels
    )
    assert exact.record.metrics["accuracy"] > 0.98
