"""Costs, groups, reasons, estimates, time and skewed targets, in runs and in shipped models."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import uqbench
from tests.support import only_run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
COSTS = "metrics.costs={missed: 10, false_alarm: 1}"


def patients(count=3000, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(20, 90, count),
            "weight": random.normal(75, 10, count).round(1),
            "sex": random.choice(["Female", "Male"], count),
        }
    )
    risk = expit((frame.age - 55) / 12 + (frame.weight - 75) / 10 - 3)
    return frame.assign(y=np.where(random.random(count) < risk, "ill", "well"))


def noisy_by_site(count, seed=0, factor=1):
    """The model is not told the site, so only calibration can allow for it."""
    random = np.random.default_rng(seed)
    x, site = random.normal(size=count), random.choice(["calm", "wild"], count, p=[0.7, 0.3])
    noise = factor * np.where(site == "wild", 3, 0.5) * random.normal(size=count)
    return pd.DataFrame({"x": x, "site": site, "t": 2 * x + noise})


def shipped(model, rows):
    predict = runpy.run_path(str(model.ship("shipped") / "predict.py"))["predict"]
    return pd.DataFrame(predict(rows))


def covered(found, targets):
    return (found.low <= targets) & (targets <= found.high)


def test_a_decision_has_the_least_expected_cost_and_costs_can_change(fitted, cli):
    run, new = fitted(patients(), "logistic", COSTS), patients(500, 1)
    found = uqbench.load(run.path).predict(new)
    ill = found.probs[:, 0]
    assert found.decisions.tolist() == np.where(ill > 1 / 11, "ill", "well").tolist()
    test = run.predictions("test")
    costs = np.where(test.probs[:, 0] > 1 / 11, test.labels == 1, 10 * (test.labels == 0))
    assert run.record().metrics["cost"] == pytest.approx(costs.mean())

    model = uqbench.load(run.path, "metrics.costs={missed:10,false_alarm:2,review:0.5}")
    wanted = np.select([ill < 0.05, ill > 0.75], ["well", "ill"], "review").tolist()
    assert model.predict(new).decisions.tolist() == shipped(model, new).decision.tolist() == wanted
    swapped = uqbench.load(run.path, "metrics.positive=well").predict(new).decisions
    assert swapped.tolist() == np.where(ill > 10 / 11, "ill", "well").tolist()
    assert uqbench.load(run.path, "metrics.costs=null").predict(new).decisions is None


def test_costs_judge_a_leaderboard_and_a_choice(cli):
    patients().to_csv("t.csv", index=False)
    table = ("dataset=table", "dataset.path=t.csv", "dataset.label=y", "hydra/launcher=basic")
    said = " ".join(cli("choose", "method=logistic,discriminant", COSTS, *table).out.split())
    choice = json.loads(Path("outputs/chosen/choice.json").read_text())
    values = [candidate["value"] for candidate in choice["candidates"]]
    assert (choice["metric"], values) == ("cost", sorted(values))
    assert "For the rare class ill, its likeliest class has a sensitivity of" in said
    assert "Cost per case" in Path("outputs/report/index.html").read_text()


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("metrics.costs.matrix=[[0,1]]", "2 rows of 2 costs"),
        ("metrics.costs.missed=-1", "greater than or equal to 0"),
        ("metrics.positive=ill", "metrics.costs.missed"),
        ("metrics.by=[height]", "no column height"),
        ("metrics.by=[y]", "unknown for a new row"),
    ],
)
def test_what_cannot_be_priced_or_grouped_is_refused(fitted, option, cause):
    assert cause in fitted(patients(200), "logistic", option, status=1)


def test_intervals_hold_in_each_group_also_when_shipped(fitted, cli):
    words = ("dataset.drop=[site]", "dataset.cal=0.4", "method.rounds=50")
    plain, new = fitted(noisy_by_site(5000), "boosting", *words), noisy_by_site(6000, 1)
    by_site = pd.Series(covered(uqbench.load(plain.path).predict(new), new.t)).groupby(new.site)
    assert by_site.mean().wild < 0.75

    words += ("metrics.by=[site,x]", f"output_dir={plain.path.parents[4]}", "report=true")
    said = cli("method=boosting", "dataset=table", "dataset.path=t.csv", "dataset.target=t", *words)
    assert "site: wild" in said.out
    assert "site: wild" in (plain.path.parents[4] / "report/index.html").read_text()
    found = (model := uqbench.load(plain.path)).predict(new)
    for groups in (new.site, new.x > 0):
        assert covered(found, new.t).groupby(groups).mean().between(0.875, 0.925).all()
    np.testing.assert_allclose(shipped(model, new).high, found.high, rtol=1e-3, atol=1e-4)
    assert "wild" not in Path("shipped/manifest.json").read_text()
    test, rows = plain.predictions("test"), noisy_by_site(5000)
    wild = rows.loc[test.ids].query("site == 'wild'")
    (stored,) = (group for group in plain.groups()["groups"] if group["group"] == "wild")
    assert stored["examples"] == len(wild)
    assert stored["metrics"]["coverage"][0] == covered(model.predict(wild), wild.t).mean()


def test_the_weakest_slice_is_named_unasked(cli):
    frame = noisy_by_site(4000).assign(guess=lambda rows: 2 * rows.x)
    frame.to_csv("t.csv", index=False)
    said = " ".join(cli("wrap", "t.csv", "--target=t", "--predictions=guess").out.split())
    assert "Coverage is worst where site is wild" in said
    cli("report")
    assert "a slice of the column site" in Path("outputs/report/index.html").read_text()


def test_a_reason_names_the_column_and_its_value_also_when_shipped(fitted):
    run = fitted(patients(), "logistic", "metrics.max_error=0.05", "dataset.cal=0.3")
    rows = [
        {"age": 25, "weight": 70, "sex": "Male"},
        {"age": 25, "weight": 70_000, "sex": "Male"},
        {"age": 25, "weight": 70, "sex": "=X()"},
        {"age": 80, "weight": 85, "sex": "Male"},
    ]
    reasons = (model := uqbench.load(run.path)).predict(rows).reasons.tolist()
    weights = patients().weight
    assert reasons[0] == ""
    assert reasons[1].startswith("weight is 70,000, where training had ")
    assert weights.min() <= float(reasons[1].split()[-3]) < 50
    assert reasons[2] == "sex is =x(), which is new."
    assert reasons[3].startswith("The model is unsure: ")
    assert shipped(model, rows).reason.tolist() == reasons


def test_a_value_within_its_range_is_named_if_the_other_columns_belie_it(fitted):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1500, 1)) + 0.1 * random.normal(size=(1500, 5)))
    frame = frame.add_prefix("c").assign(other=random.normal(size=1500), y=frame[0] > 0)
    odd = dict.fromkeys(frame.columns[:5], 1.0) | {"c3": -1.0, "other": 2.0}
    (reason,) = uqbench.load(fitted(frame).path).predict(odd).reasons
    assert reason.endswith(": c3 is -1, which is unusual beside the other values.")


def test_accuracy_is_estimated_without_labels_unless_the_rows_are_unfamiliar(fitted, cli):
    run, new = fitted(patients(6000)), patients(6000, 1)
    model = uqbench.load(run.path)
    for part in (new[new.age > 70], new[new.age < 40]):
        real = (model.predict(part).classes == part.y).mean()
        found = model.drift(part.drop(columns="y")).estimated
        assert found["accuracy_low"] < real < found["accuracy_high"]
        assert abs(found["accuracy"] - real) < abs(run.record().metrics["accuracy"] - real) / 3
    part.drop(columns="y").to_csv("new.csv", index=False)
    assert "Expected accuracy" in cli("drift", run.path, "new.csv", status=1).out
    far = model.drift(new.drop(columns="y").assign(weight=new.weight * 2.2))
    assert (far.estimated, "cannot be estimated" in far.notes[0]) == ({}, True)


def test_fresh_labels_mend_the_intervals_and_the_earlier_model_stays(fitted, cli):
    run = fitted(noisy_by_site(2000), "boosting", "method.rounds=50")
    before = (run.path / "model.pt").read_bytes()
    fresh, new = (noisy_by_site(3000, seed, factor=3) for seed in (1, 2))
    old = uqbench.load(run.path)
    calibrated = old.calibrate(fresh).predict(new)
    assert covered(old.predict(new), new.t).mean() < 0.6
    assert covered(calibrated, new.t).mean() == pytest.approx(0.9, abs=0.02)

    fresh.to_csv("fresh.csv", index=False)
    cli("calibrate", run.path, "fresh.csv", "--out", "next")
    np.testing.assert_allclose(uqbench.load("next").predict(new).high, calibrated.high)
    narrow = uqbench.load("next", "metrics.alpha=0.5").predict(new)
    assert covered(narrow, new.t).mean() == pytest.approx(0.5, abs=0.03)
    assert (run.path / "model.pt").read_bytes() == before
    assert (
        "new folder" in cli("calibrate", run.path, "fresh.csv", "--out", "next", status=1).message
    )
    for rows, cause in ((fresh[:5], "needs 9"), (fresh.drop(columns="t"), "column t")):
        with pytest.raises(uqbench.UserError, match=cause):
            old.calibrate(rows)


def test_in_time_the_calendar_is_an_input_and_intervals_adapt(cli):
    times, random = pd.date_range("2023-01-01", periods=6000, freq="5h"), np.random.default_rng(0)
    rhythm = 5 * (times.day_of_week >= 5) + 5 * (times.hour < 8) + 5 * (times.month == 3)
    noise = np.where(np.arange(6000) < 4800, 0.5, 1.5) * random.normal(size=6000)
    frame = pd.DataFrame({"when": times.strftime("%d.%m.%Y %H:%M"), "x": random.random(6000)})
    frame.assign(t=rhythm + noise - 9).to_csv("t.csv", index=False)
    table = ("dataset=table", "dataset.path=t.csv", "dataset.target=t", "dataset.time=when")
    assert "with its hour, weekday and month" in cli("method=boosting", *table, "report=true").out
    metrics = (run := only_run()).record().metrics
    assert metrics["rmse"] < 1.7
    assert metrics["coverage"] < 0.6
    assert metrics["adaptive_coverage"] == pytest.approx(0.9, abs=0.03)
    assert (run.figures_dir / "coverage_in_time.png").is_file()
    assert "Coverage over time" in Path("outputs/report/index.html").read_text()

    rows = {"when": ["2031-03-01 03:00", "02.07.2031 12:00"], "x": 0.5}  # a Saturday, a Wednesday
    found = (model := uqbench.load(run.path)).predict(rows)
    np.testing.assert_allclose(found.mean, [6, -9], atol=2.4)
    assert not found.is_ood.any()
    np.testing.assert_allclose(shipped(model, rows)["mean"], found.mean, atol=1e-3)
    with pytest.raises(uqbench.UserError, match="as in 2024-12-31"):
        model.predict({"when": "next week", "x": 0.5})


@pytest.mark.parametrize(("multiplies", "scale"), [(True, "log"), (False, "linear")])
def test_validation_chooses_the_scale_of_a_skewed_target(fitted, multiplies, scale):
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 4000))
    targets = np.exp(1 + x + 0.7 * noise) if multiplies else abs(np.exp(1 + x) + 4 + noise)
    run = fitted(
        pd.DataFrame({"x": x, "t": targets}),
        "gp",
        "method.inducing=100",
        "method.inducing_points=blurred",
    )
    assert run.record().fitted["scale"] == scale
    if multiplies:
        found = (model := uqbench.load(run.path)).predict(rows := {"x": [-1.0, 1.0]})
        np.testing.assert_allclose(found.median, np.exp([0, 2]), rtol=0.12)
        np.testing.assert_allclose(found.mean, np.exp([0.245, 2.245]), rtol=0.12)
        assert (found.high - found.median > 1.5 * (found.median - found.low)).all()
        np.testing.assert_allclose(shipped(model, rows)["median"], found.median, rtol=1e-3)
