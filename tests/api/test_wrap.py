"""A user's own fitted model, beside scikit-learn's calibration and MAPIE's sets."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mapie.classification import SplitConformalClassifier
from mapie.regression import SplitConformalRegressor
from scipy.special import expit
from scipy.stats import ttest_rel
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import uqbench
from tests.support import codes, runs

pytestmark = pytest.mark.filterwarnings("ignore::uqbench.serve.model.InputWarning")


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")


def real(name):
    if not (file := Path(os.environ.get("UQBENCH_DATA", "missing"), name)).is_file():
        pytest.skip(f"set UQBENCH_DATA to a folder that holds {name}")
    return file


def cases(count, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": random.normal(size=count), "town": random.choice([*"ABC"], count)})
    truth = expit(2 * frame.x + (frame.town == "A"))
    return frame.assign(y=np.where(random.random(count) < truth, "sick", "well")), truth


def pipeline(last):
    return make_pipeline(
        make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough"), last
    )


def test_a_forest_on_spambase_is_calibrated_as_by_scikit_learn_with_sets_as_mapies():
    frame = pd.read_csv(real("tables/spambase.csv"))
    no_search = "dataset.group=null", "dataset.time=null"
    rows = []
    for seed in range(3):
        frame = frame.sample(frac=1, random_state=seed)
        x, y = frame.drop(columns="class"), frame["class"].to_numpy()
        forest = make_pipeline(StandardScaler(), RandomForestClassifier(40, random_state=0))
        forest.fit(x[:1500], y[:1500])
        held, new, truth = (x[1500:3000], y[1500:3000]), x[3000:], y[3000:]
        settings = "metrics.conformal=marginal", "metrics.empty_sets=true"
        ours = uqbench.wrap(forest, *settings, *no_search, data=held[0], label=held[1]).predict(new)
        probs = CalibratedClassifierCV(FrozenEstimator(forest)).fit(*held).predict_proba(new)
        sets = SplitConformalClassifier(forest).conformalize(*held).predict_set(new)[1][..., 0]
        rows.append(
            [
                (log_loss(truth, p), s[range(len(truth)), truth].mean(), s.sum(axis=1).mean())
                for p, s in ((ours.probs, ours.conformal_sets), (probs, sets))
            ]
        )
    (nll, coverage, size), theirs = np.mean(rows, axis=0)
    assert nll <= 1.01 * theirs[0]
    assert coverage == pytest.approx(0.9, abs=0.015)
    assert size <= theirs[2]


def test_a_regressor_on_concrete_gains_intervals_like_mapies():
    table = np.random.default_rng(0).permutation(np.loadtxt(real("published/concrete.txt")))
    x, y = table[:, :-1], table[:, -1]
    forest = RandomForestRegressor(30, random_state=0).fit(x[:400], y[:400])
    ours = uqbench.wrap(forest, data=x[400:750], target=y[400:750]).predict(x[750:])
    oracle = SplitConformalRegressor(forest).conformalize(x[400:750], y[400:750])
    theirs = oracle.predict_interval(x[750:])[1][..., 0]
    assert np.mean((ours.low <= y[750:]) & (y[750:] <= ours.high)) == pytest.approx(0.9, abs=0.05)
    assert np.mean(ours.high - ours.low) == pytest.approx(np.ptp(theirs, axis=1).mean(), rel=0.15)


def test_a_pipeline_is_saved_and_needs_trust_and_reads_a_file_as_it_would_a_frame(cli):
    (train, _), (held, _), (new, _) = (cases(400, seed) for seed in range(3))
    fitted = pipeline(LogisticRegression()).fit(train[["x", "town"]], train.y)
    model = uqbench.wrap(fitted, data=held.assign(id=range(400)), label="y")
    assert not Path("outputs").exists()
    folder, wanted = model.save("saved"), model.predict(new)
    with pytest.raises(uqbench.UserError, match="trust_code"):
        uqbench.load(folder)
    new.assign(town=new.town.str.lower()).to_csv("new.csv", sep=";", decimal=",", index=False)
    cli("predict", folder, "new.csv", "--out", "out.csv", "--trust-code")
    np.testing.assert_allclose(pd.read_csv("out.csv").prob_sick, wanted.probs[:, 0], atol=1e-6)
    far = model.predict(new.assign(x=new.x + 50))
    assert far.is_ood.all()
    assert wanted.is_ood.mean() < 0.1
    assert far.reasons[0].startswith("x is ")
    assert "x" in model.drift(new.assign(x=new.x + 1)).moved
    with pytest.raises(uqbench.UserError, match="own library"):
        model.ship("shipped")


def test_only_a_model_that_gains_is_corrected(capsys):
    (held, _), (new, truth) = cases(3000), cases(500, 1)

    def chance(times):
        return lambda rows: expit(-times * (2 * rows.x + (rows.town == "A")))  # of well

    exact = uqbench.wrap(chance(1), data=held, label="y")
    assert not exact.record.fitted["is_corrected"]
    np.testing.assert_allclose(exact.predict(new).probs[:, 0], truth, atol=1e-6)
    too_sure = uqbench.wrap(chance(4), data=held, label="y")
    assert too_sure.record.fitted["is_corrected"]
    assert abs(too_sure.predict(new).probs[:, 0] - truth).mean() < 0.02
    first_summary, _, second_summary = capsys.readouterr().out.partition("no gain")
    assert "corrected" not in first_summary
    assert "corrected" in second_summary


def test_a_biased_number_is_corrected_and_its_spread_grows_with_it():
    random = np.random.default_rng(0)
    x = random.uniform(1, 5, (3000, 1))
    y = 3 * x[:, 0] + x[:, 0] * random.normal(size=3000) / 2
    answers = uqbench.wrap(lambda rows: 2 * rows[:, 0] + 1, data=x, target=y).predict(
        [[1.5], [4.5]]
    )
    np.testing.assert_allclose(answers.mean, [4.5, 13.5], atol=0.2)
    assert (answers.high - answers.low)[1] > 2 * (answers.high - answers.low)[0]


def test_a_model_of_classes_alone_gets_its_rates_of_error():
    (train, _), (held, _) = cases(500), cases(2000, 1)
    fitted = pipeline(LinearSVC()).fit(train[["x", "town"]], train.y)
    said = fitted.predict(held)
    probs = uqbench.wrap(fitted, data=held, label="y").predict(held).probs[said == "sick", 0]
    assert probs == pytest.approx((held.y[said == "sick"] == "sick").mean(), abs=0.02)


@pytest.mark.parametrize("n_rows", [200, 600])  # only the larger gets the quick test first
def test_its_own_training_rows_are_noticed(n_rows):
    (train, _), (held, _) = cases(n_rows), cases(n_rows, 1)
    fitted = pipeline(RandomForestClassifier(30, random_state=0)).fit(train[["x", "town"]], train.y)
    for rows, is_own in ((train, True), (held, False)):
        model = uqbench.wrap(fitted, data=rows, label="y")
        assert ("looks_like_training_rows" in codes(model.result)) == is_own


class Backwards:
    classes_ = ("well", "sick", "unseen")

    def predict_proba(self, rows):
        sick = expit(2 * rows.x.to_numpy())
        return np.column_stack([0.99 * (1 - sick), 0.99 * sick, np.full(len(rows), 0.01)])


def test_classes_in_another_order_and_one_that_no_row_has_keep_their_places():
    model = uqbench.wrap(Backwards(), data=cases(500)[0], label="y")
    assert model.class_names == ("sick", "well", "unseen")
    assert model.predict({"x": [3.0, -3.0], "town": "A"}).classes.tolist() == ["sick", "well"]


@pytest.mark.parametrize(
    ("fitted", "cause"),
    [
        (object(), "no predict_proba or predict"),
        (lambda rows: np.full((len(rows), 2), 0.7), "sum to 1.4"),
        (lambda rows: np.column_stack([rows.x, -rows.x]), "leave 0 to 1"),
        (lambda rows: np.full((len(rows), 3), 1 / 3), "each of sick, well"),
        (lambda rows: expit(np.column_stack([-rows.x, rows.x])), "another order"),
        (lambda rows: pd.DataFrame({"a": 0.5, "b": 0.5}, rows.index), "classes are a, b"),
    ],
)
def test_what_cannot_be_right_is_refused_with_its_cause(fitted, cause):
    with pytest.raises(uqbench.UserError, match=cause):
        uqbench.wrap(fitted, data=cases(300)[0], label="y")


@pytest.mark.usefixtures("shared_onnx_registry")
def test_two_tables_of_predictions_get_a_paired_test_over_their_rows(cli, monkeypatch):
    monkeypatch.setattr("uqbench.reporting.render.folder.save_plot", lambda *_: None)
    frame, truth = cases(1500)
    blurred = expit(frame.x + np.random.default_rng(5).normal(size=1500))
    pd.DataFrame({"y": frame.y, "p_sick": truth}).to_csv("exact.csv", index=False)
    frame.assign(**{"P(well)": 1 - blurred, "P(sick)": blurred}).to_csv("rough.csv", index=False)
    assert "OOD flag" in cli("wrap", "exact.csv", "--label=y", "--predictions=p_sick").out
    cli("wrap", "rough.csv", "--label=y", "--predictions=P(well),P(sick)")
    said = " ".join(cli("report", "--baseline", "rough").out.split())
    assert "Use exact" in said
    assert "It beats rough, the baseline" in said
    assert "too few seeds" not in said
    losses = [
        -split.log_probs[range(1500), split.labels]
        for split in (run.predictions("test") for run in runs())
    ]
    row = uqbench.report(baseline="rough").leaderboard().set_index("label").loc["exact"]
    wanted = ttest_rel(*losses).confidence_interval()
    assert (row.nll_diff_low, row.nll_diff_high) == pytest.approx(wanted, rel=1e-3)

    assert runs()[0].record().command == (
        "uqbench wrap exact.csv --label y --predictions p_sick --name exact"
    )
    cli("ship", runs()[0].path, "--out", "shipped")
    cli("predict", runs()[0].path, "exact.csv", "--out", "out.csv")
    assert "is_ood" not in pd.read_csv("out.csv")
    frame.assign(p=truth).to_csv("vague.csv", index=False)
    assert "prob_well" in cli("wrap", "vague.csv", "--label=y", "--predictions=p", status=1).message


def test_one_call_leaves_nothing_in_the_defaults_of_the_next():
    frame, truth = cases(300)
    first = frame.assign(p_sick=truth)
    second = first.rename(columns={"y": "${outcome}", "p_sick": "prob: sick"})
    uqbench.wrap(data=first, label="y", predictions="p_sick", name="first")
    model = uqbench.wrap(data=second, label="${outcome}", predictions="prob: sick")
    assert (model.record.method, model.label_column) == ("predictions", "${outcome}")
    assert uqbench.load(model.save("saved")).drift(second).metrics["accuracy"] > 0.7


def test_every_command_has_its_function():
    frame, truth = cases(300)
    given = {"data": frame, "label": "y"}
    files = uqbench.export("splits", **given)
    for name, noise in {"good": 0, "bad": 0.4}.items():
        Path(name).mkdir()
        ids = np.load(files["test"])["ids"]
        probs = abs(truth.to_numpy()[ids] - noise * (ids % 2))
        np.savez(f"{name}/test.npz", ids=ids, probs=np.column_stack([probs, 1 - probs]))
        metrics = uqbench.score(name, f"output_dir={name}_runs", name="mine", **given)
        assert metrics["nll"] == pytest.approx(log_loss(frame.y[ids], 1 - probs))
    assert uqbench.report("bad_runs").leaderboard().nll.item() == pytest.approx(metrics["nll"])
    assert uqbench.compare("bad_runs", "good_runs", tolerance=0.2)
    verdict = uqbench.compare("good_runs", "bad_runs", tolerance={"nll": 0.0})
    assert not verdict
    assert verdict.to_frame().set_index("metric").is_regression["nll"]


def test_a_lone_certain_probability_is_not_taken_for_the_class_1():
    def chance_of_2(rows):
        return expit(2 * rows.x.to_numpy())

    frame, _ = cases(300)
    frame = frame.assign(y=np.where(frame.y == "sick", 2, 1))
    model = uqbench.wrap(chance_of_2, data=frame, label="y")
    assert chance_of_2(certain := frame[:1].assign(x=40.0)) == 1
    assert model.predict(certain).labels.tolist() == [2]


def test_dropped_columns_add_to_those_that_the_model_does_not_take():
    frame, _ = cases(300)
    frame = frame.assign(z=frame.x**2, ward=frame.index % 4)
    fitted = LogisticRegression().fit(frame[["x", "z"]], frame.y)
    model = uqbench.wrap(fitted, "dataset.drop=[ward]", data=frame, label="y")
    assert len(model.predict(frame[["x", "z"]]).labels) == len(frame)
    with pytest.raises(uqbench.UserError, match="label='y'"):
        uqbench.wrap(fitted, "dataset.label=y", data=frame)
