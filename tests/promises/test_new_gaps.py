"""A gap that training never had is unfamiliar, as far as the answer rests on it."""

from pathlib import Path
from runpy import run_path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import uqbench
from tests.api.conftest import shared_onnx_registry  # noqa: F401
from tests.data.samples import saved

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def cases(rows=2000, seed=0):
    """Return rows whose label rests mostly on a, a little on b, and not at all on c."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)).round(4), columns=list("abc"))
    signal = 3 * frame.a + frame.b + 0.5 * random.normal(size=rows)
    return frame.assign(y=np.where(signal > 0, "yes", "no"))


LATER = cases(1000, seed=1)


def flagged(model, rows):
    return model.predict(rows).is_ood.mean()


@pytest.fixture(scope="module")
def fit(evaluated):
    def fit_model(frame, method="logistic", *overrides):
        answer = {"target": "t"} if "t" in frame else {"label": "y"}
        return evaluated(f"method={method}", *overrides, data=frame, **answer).model

    return fit_model


@pytest.fixture(scope="module")
def model(fit):
    return fit(cases(), "logistic", "metrics.max_error=0.05")


@pytest.mark.usefixtures("shared_onnx_registry")
def test_the_promise_on_kept_cases_survives_in_python_the_command_and_the_script(cli, model):
    shares = {}
    for name in "abc":
        result = model.predict(LATER.assign(**{name: np.nan})).to_frame()
        shares[name] = result.is_ood.mean()
        assert (result["class"] != LATER.y)[~result.defer].sum() <= 0.05 * (~result.defer).sum()
    assert shares["a"] > 0.95 > 0.6 > shares["b"] > 0.2 > 0.07 > shares["c"]

    mixed = LATER.mask(np.random.default_rng(0).random(LATER.shape) < 0.2)
    cli("predict", model.save("model"), saved(Path("new.csv"), mixed), "--out", "answers.csv")
    ours = pd.read_csv("answers.csv").fillna({"reason": ""})
    assert ours.reason[mixed.a.isna() & mixed.b.isna()].str.match(r"a(,| and) b.* are empty").all()
    predict = run_path(str(model.ship("shipped") / "predict.py"))["predict"]
    together = pd.DataFrame(predict(mixed))
    alone = [predict(row)[0]["is_ood"] for row in mixed[:40].to_dict("records")]
    pd.testing.assert_frame_equal(*(f[["is_ood", "defer", "reason"]] for f in (together, ours)))
    assert alone == ours.is_ood[:40].tolist()


def test_drift_allows_for_gaps_in_its_estimate_or_withholds_it(model):
    later = cases(4000, seed=2)
    later["a"] = later.a.mask(later.index % 6 == 0)
    accuracy = model.drift(later).metrics["accuracy"]
    drift = model.drift(later.drop(columns="y"))
    assert accuracy < 0.91
    assert drift.estimated["accuracy"] == pytest.approx(accuracy, abs=0.025)
    assert drift.to_frame().set_index("name").event["a"] == "has no value"
    assert not model.drift(later.drop(columns="y").assign(a=np.nan)).estimated


def test_a_target_s_interval_holds_on_the_rows_that_are_not_flagged(fit):
    def amounts(frame):
        return frame.drop(columns="y").assign(t=50 + 3 * frame.a + cases(len(frame), seed=9).c)

    model, later = fit(amounts(cases()), "boosting"), amounts(LATER)
    assert flagged(model, later.assign(a=np.nan)) > 0.95
    result = model.predict(later.assign(c=np.nan))
    assert result.is_ood.mean() < 0.1
    assert later.t.between(result.low, result.high)[~result.is_ood].mean() > 0.85


@pytest.mark.parametrize("gap", ["", "NA", "?", None])
def test_any_spelling_of_a_gap_is_one(model, gap):
    assert model.predict({"a": gap, "b": 0.5, "c": 0}).reasons[0].startswith("a is empty")


def test_gaps_that_training_had_are_familiar_unless_there_were_hardly_any(fit):
    later = LATER.assign(a=np.nan)
    for every, least, most in ((5, 0, 0.15), (400, 0.95, 1)):
        frame = cases()
        frame["a"] = frame.a.mask(frame.index % every == 0)
        assert least <= flagged(fit(frame), later) <= most


@pytest.mark.quick
def test_two_gaps_do_not_cancel_out(fit):
    frame = cases()
    frame["y"] = np.where(frame.a > frame.b, "yes", "no")
    later = LATER.assign(a=np.nan, b=np.nan)
    assert flagged(fit(frame), later) == 1


@pytest.mark.parametrize(
    "spelled",
    [
        lambda a: (a > 0).astype(int),
        lambda a: np.exp(2 * a).round(2),
        lambda a: (50 + 10 * a).round(1).astype(str) + " kg",
        lambda a: (50 + 10 * a).round(1).astype(str) + "%",
    ],
    ids=["zero or one", "skewed", "with a unit", "per cent"],
)
def test_a_gap_matters_in_any_kind_of_number(fit, spelled):
    model = fit(cases().assign(a=spelled(cases().a)), "boosting")
    later = LATER.assign(a=spelled(LATER.a).mask(LATER.index % 2 == 0))
    is_ood = model.predict(later).is_ood
    assert is_ood[::2].mean() > 0.85
    assert is_ood[1::2].mean() < 0.1


def test_a_file_without_a_header_and_a_bad_row_beside_a_gap(evaluated, tmp_path):
    file = saved(tmp_path / "t.csv", cases(500).to_csv(index=False, header=False))
    data = "dataset=table", f"dataset.path={file}", "dataset.label=3"
    model = evaluated("method=logistic", *data).model
    new = saved(tmp_path / "new.csv", ",0.5,0.1\n1.5,0.5,\n,much,0.1\n")
    predictions = model.predict(new, bad_rows="mark")
    assert predictions.is_ood.tolist() == [True, False, True]
    assert [bool(error) for error in predictions.errors] == [False, False, True]


def test_an_empty_date_matters_where_the_calendar_does(fit):
    times = pd.date_range("2024-01-01", periods=1500, freq="h")
    frame = cases(1500).drop(columns="y").assign(when=times)
    frame["t"] = 5 * np.sin(2 * np.pi * times.hour / 24) + 0.3 * frame.a
    model = fit(frame, "forest", "method.trees=10", "dataset.time=when")
    result = model.predict({"when": ["2024-03-05 06:00", ""], "a": 0, "b": 0, "c": 0})
    assert result.is_ood.tolist() == [False, True]
    assert result.reasons[1].startswith("when is empty")


def test_a_users_own_model_is_asked_too(fit):
    booster = HistGradientBoostingClassifier(max_iter=30).fit(cases()[list("abc")], cases().y)
    wrapped = uqbench.wrap(booster, data=cases(seed=3), label="y")
    estimator = "method.estimator=sklearn.ensemble.HistGradientBoostingClassifier"
    for model in (wrapped, fit(cases(), "sklearn", estimator, "+method.params.max_iter=30")):
        assert flagged(model, LATER.assign(a=np.nan)) > 0.9
        assert flagged(model, LATER.assign(c=np.nan)) < 0.25
