"""Any estimator with scikit-learn's interface, as a method."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import multivariate_t
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import uqbench
from tests.support import only_run
from uqbench.core.learner import Examples
from uqbench.methods.discriminant import ClassDensities

TABLE = ("dataset=table", "dataset.path=t.csv", "dataset.label=y", "figures=false")
SEEN = []


class Spy(BaseEstimator):
    def fit(self, inputs, labels):
        SEEN.append(inputs)
        return self

    def predict_proba(self, inputs):
        return np.full((len(inputs), 2), 0.5)


def cases(count, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": random.normal(size=count), "town": random.choice([*"ABC"], count)})
    chance = expit(2 * frame.x + (frame.town == "A"))
    return frame.assign(y=np.where(random.random(count) < chance, "sick", "well"))


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    frame = cases(400).assign(age=lambda rows: (rows.index % 70 + 18).where(rows.index % 9 > 0))
    frame.to_csv("t.csv", index=False)
    return frame


def test_an_estimator_gets_the_tables_own_values(frame):
    uqbench.run("figures=false", methods=[Spy()], data=frame, label="y")
    given = SEEN[-1]
    wanted = frame.loc[[abs(frame.x - x).idxmin() for x in given.x]].reset_index()
    pd.testing.assert_series_equal(given.age, wanted.age)
    pd.testing.assert_frame_equal(given[["x", "town"]], wanted[["x", "town"]], check_exact=True)


def test_catboost_takes_categories_and_predicts_in_a_new_process_only_with_trust(cli, process):
    estimator = ("method.estimator=catboost.CatBoostClassifier", "+method.params.iterations=30")
    cli("method=sklearn", *estimator, "score=knn", "calibrator=temperature", *TABLE)
    run = only_run()
    assert run.record().fitted["gets_typed_columns"]
    assert run.record().metrics["accuracy"] > 0.7
    asked = ("predict", run.path, "t.csv", "--out", "out.csv")
    assert "catboost.CatBoostClassifier" in cli(*asked, status=1).message
    process(*asked, "--trust-code")
    stored = run.predictions("test")
    np.testing.assert_allclose(pd.read_csv("out.csv").prob_sick[stored.ids], stored.probs[:, 0])
    model = uqbench.load(run.path, trust_code=True)
    assert model.module.predictor.base.model.fitted.estimator.get_cat_feature_indices() == [1]
    assert "--trust-code" in cli("--config-path", run.path.resolve(), status=1).message


def test_estimators_that_take_no_categories_join_choose(frame):
    forests = [RandomForestClassifier(5, max_depth=depth) for depth in (2, 5)]
    members = [*forests, make_pipeline(StandardScaler(), SVC())]
    chosen = uqbench.choose(
        "hydra/launcher=basic", "figures=false", methods=members, data=frame, label="y"
    )
    names = {"randomforestclassifier", "randomforestclassifier-2", "svc", "blend"}
    assert set(chosen.leaderboard().label) == names
    new = cases(300, 1).assign(age=30)
    assert (chosen.load().predict(new).classes == new.y).mean() > 0.72


def test_its_parameters_are_tuned(cli):
    space = "+method.search_space.probabilities={params.max_depth: [1, 3, 30]}"
    params = "+method.params={max_depth: 30, n_estimators: 5}"
    cli("method=sklearn", params, space, "tune.trials=3", *TABLE)
    assert only_run().config()["method"]["params"]["max_depth"] < 30


def test_a_regressor_gets_the_target_in_its_own_units(frame):
    counts = np.random.default_rng(0).poisson(np.exp(2 + frame.x / 2))
    options = ("figures=false", "dataset.scale=linear")
    results = uqbench.run(
        *options, methods=[PoissonRegressor(alpha=0)], data=frame[["x"]], target=counts
    )
    assert results.runs[0].load().predict({"x": 1.0}).mean == pytest.approx(np.exp(2.5), rel=0.05)


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [("no.such.Model", "cannot be made"), ("sklearn.linear_model.Ridge", "no predict_proba")],
)
def test_an_estimator_that_cannot_serve_is_refused(evaluated, frame, estimator, cause):
    with pytest.raises(uqbench.UserError, match=cause):
        evaluated("method=sklearn", f"method.estimator={estimator}", data=frame, label="y")


def test_a_classifier_is_refused_for_a_target(frame):
    with pytest.raises(uqbench.UserError, match="is a classifier"):
        uqbench.run(methods=[RandomForestClassifier()], data=frame[["x", "town"]], target="x")


def test_discriminant_analysis_has_the_densities_of_scipy():
    import torch

    random, labels = np.random.default_rng(0), np.repeat([0, 1], [30, 12])
    inputs = (random.normal(size=(42, 3)) * (1 + labels[:, None])).astype(np.float32)
    model = ClassDensities().fit(Examples(inputs, labels), 2, 2, 0.1)
    points = model.points(torch.from_numpy(inputs)).double().numpy()
    parts = [points[labels == k] for k in (0, 1)]
    scatters = [len(part) * np.cov(part.T, bias=True) for part in parts]
    pooled, logs = sum(scatters) / 42, []
    for part, scatter in zip(parts, scatters, strict=True):
        shape = (scatter + 6 * pooled) / (len(part) + 6) + 0.1 * np.trace(pooled) / 3 * np.eye(3)
        density = multivariate_t(part.mean(axis=0), shape, df=len(part) + 6)
        logs.append(np.log(len(part)) + density.logpdf(points))
    np.testing.assert_allclose(model(torch.from_numpy(inputs)).diff()[:, 0], logs[1] - logs[0])
