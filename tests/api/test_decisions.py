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

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.usefixtures("shared_onnx_registry"),
]
COSTS = "metrics.costs={missed: 10, false_alarm: 1}"
BOOSTING = ("method=boosting", "method.rounds=50")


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
    """Return a table whose noise depends on the site. Without that input, only cal can show it."""
    random = np.random.default_rng(seed)
    x, site = random.normal(size=count), random.choice(["calm", "wild"], count, p=[0.7, 0.3])
    noise = factor * np.where(site == "wild", 3, 0.5) * random.normal(size=count)
    return pd.DataFrame({"x": x, "site": site, "t": 2 * x + noise})


@pytest.fixture
def shipped(tmp_path):
    """Ship a model to tmp_path / "shipped", and return its script's answers for some rows."""

    def predict(model, rows):
        script = runpy.run_path(str(model.ship(tmp_path / "shipped") / "predict.py"))
        return pd.DataFrame(script["predict"](rows))

    return predict


def covered(predictions, targets):
    return (predictions.low <= targets) & (targets <= predictions.high)


@pytest.mark.usefixtures("simple_unfamiliarity")
def test_a_decision_has_the_least_expected_cost_and_costs_can_change(evaluated, shipped, tmp_path):
    result = evaluated("method=logistic", COSTS, data=patients(), label="y")
    new = patients(500, seed=1)
    predictions = result.model.predict(new)
    p_ill = predictions.probs[:, 0]
    assert predictions.decisions.tolist() == np.where(p_ill > 1 / 11, "ill", "well").tolist()
    test = result.predictions["test"]
    costs = np.where(test.probs[:, 0] > 1 / 11, test.labels == 1, 10 * (test.labels == 0))
    assert result.metrics["cost"] == pytest.approx(costs.mean())

    folder = result.model.save(tmp_path / "model")
    model = uqbench.load(folder, "metrics.costs={missed:10,false_alarm:2,review:0.5}")
    expected = np.select([p_ill < 0.05, p_ill > 0.75], ["well", "ill"], "review").tolist()
    assert model.predict(new).decisions.tolist() == expected
    assert shipped(model, new).decision.tolist() == expected
    swapped = uqbench.load(folder, "metrics.positive=well").predict(new).decisions
    assert swapped.tolist() == np.where(p_ill > 10 / 11, "ill", "well").tolist()
    assert uqbench.load(folder, "metrics.costs=null").predict(new).decisions is None


def test_costs_judge_a_leaderboard_and_a_choice(cli):
    patients(1000).to_csv("t.csv", index=False)
    table = ("dataset=table", "dataset.path=t.csv", "dataset.label=y", "workers=1")
    said = cli("choose", "method=logistic,discriminant", COSTS, *table, "figures=false").out
    choice = json.loads(Path("outputs/chosen/choice.json").read_text())
    costs = [candidate["value"] for candidate in choice["candidates"]]
    assert (choice["metric"], costs) == ("cost", sorted(costs))
    assert "For the rare class ill" in " ".join(said.split())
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
def test_what_cannot_be_priced_or_grouped_is_refused(evaluated, option, cause):
    with pytest.raises(uqbench.UserError, match=cause):
        evaluated("method=logistic", option, data=patients(200), label="y")


@pytest.mark.usefixtures("simple_unfamiliarity")
def test_intervals_hold_in_each_group_also_when_shipped(cli, shipped):
    table, new = noisy_by_site(5000), noisy_by_site(6000, seed=1)
    table.to_csv("t.csv", index=False)
    command = (*BOOSTING, "dataset=table", "dataset.path=t.csv", "dataset.target=t")
    command += ("dataset.drop=[site]", "dataset.cal=0.4", "figures=false")
    cli(*command)
    without_groups = uqbench.load(only_run().path).predict(new)
    assert covered(without_groups, new.t)[new.site == "wild"].mean() < 0.75

    assert "site: wild" in cli(*command, "metrics.by=[site,x]", "report=true").out
    assert "site: wild" in Path("outputs/report/index.html").read_text()
    model = uqbench.load(only_run().path)
    predictions = model.predict(new)
    for groups in (new.site, new.x > 0):
        assert covered(predictions, new.t).groupby(groups).mean().between(0.875, 0.925).all()
    np.testing.assert_allclose(shipped(model, new).high, predictions.high, rtol=1e-3, atol=1e-4)
    assert "wild" not in Path("shipped/manifest.json").read_text()

    wild = table.loc[only_run().predictions("test").ids].query("site == 'wild'")
    stored_groups = json.loads((only_run().path / "groups.json").read_text())["groups"]
    (stored,) = (group for group in stored_groups if group["group"] == "wild")
    assert stored["examples"] == len(wild)
    assert stored["metrics"]["coverage"][0] == covered(model.predict(wild), wild.t).mean()


def test_the_weakest_slice_is_named_unasked(cli):
    frame = noisy_by_site(4000).assign(guess=lambda rows: 2 * rows.x)
    frame.to_csv("t.csv", index=False)
    said = " ".join(cli("wrap", "t.csv", "--target=t", "--predictions=guess").out.split())
    assert "Coverage is worst where site is wild" in said
    cli("report")
    assert "a slice of the column site" in Path("outputs/report/index.html").read_text()


def test_a_reason_names_the_column_and_its_value_also_when_shipped(evaluated, shipped):
    options = ("method=logistic", "metrics.max_error=0.05", "dataset.cal=0.3")
    model = evaluated(*options, data=patients(), label="y").model
    rows = [
        {"age": 25, "weight": 70, "sex": "Male"},
        {"age": 25, "weight": 70_000, "sex": "Male"},
        {"age": 25, "weight": 70, "sex": "=X()"},
        {"age": 80, "weight": 85, "sex": "Male"},
    ]
    predictions = model.predict(rows)
    reasons = predictions.reasons.tolist()
    assert reasons[0] == ""
    assert reasons[1].startswith("weight is 70,000, where training had ")
    assert patients().weight.min() <= float(reasons[1].split()[-3]) < 50
    assert reasons[2] == "sex is =x(), which is new."
    p_ill, p_well = predictions.probs[3]
    assert reasons[3] == f"The model is unsure: ill has {p_ill:.0%}, and well {p_well:.0%}."
    assert shipped(model, rows).reason.tolist() == reasons


def test_a_value_within_its_range_is_named_if_the_other_columns_belie_it(evaluated):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1500, 1)) + 0.1 * random.normal(size=(1500, 5)))
    frame = frame.add_prefix("c").assign(other=random.normal(size=1500), y=frame[0] > 0)
    odd = dict.fromkeys(frame.columns[:5], 1.0) | {"c3": -1.0, "other": 2.0}
    model = evaluated("method=logistic", "method.c=1", data=frame, label="y").model
    (reason,) = model.predict(odd).reasons
    assert reason.endswith(": c3 is -1, which is unusual beside the other values.")


def test_accuracy_is_estimated_without_labels_unless_the_rows_are_unfamiliar(evaluated, cli):
    result = evaluated("method=logistic", data=patients(6000), label="y")
    model, new = result.model, patients(6000, seed=1)
    old, young = new[new.age > 70], new[new.age < 40]
    for rows in (old, young):
        accuracy = (model.predict(rows).classes == rows.y).mean()
        estimate = model.drift(rows.drop(columns="y")).estimated
        assert estimate["accuracy_low"] < accuracy < estimate["accuracy_high"]
        assert abs(estimate["accuracy"] - accuracy) < abs(result.metrics["accuracy"] - accuracy) / 3
    young.drop(columns="y").to_csv("new.csv", index=False)
    assert "Expected accuracy" in cli("drift", model.save("model"), "new.csv", status=1).out
    far = model.drift(new.drop(columns="y").assign(weight=new.weight * 2.2))
    assert far.estimated == {}
    assert "cannot be estimated" in far.notes[0]


def test_fresh_labels_mend_the_intervals_and_the_earlier_model_stays(evaluated, cli):
    earlier = evaluated(*BOOSTING, data=noisy_by_site(2000), target="t").model
    fresh, new = (noisy_by_site(3000, seed, factor=3) for seed in (1, 2))
    calibrated = earlier.calibrate(fresh).predict(new)
    assert covered(earlier.predict(new), new.t).mean() < 0.6
    assert covered(calibrated, new.t).mean() == pytest.approx(0.9, abs=0.02)
    for rows, cause in ((fresh[:5], "needs 9"), (fresh.drop(columns="t"), "column t")):
        with pytest.raises(uqbench.UserError, match=cause):
            earlier.calibrate(rows)

    fresh.to_csv("fresh.csv", index=False)
    weights = (earlier.save("earlier") / "model.pt").read_bytes()
    command = ("calibrate", "earlier", "fresh.csv", "--out", "next")
    cli(*command)
    np.testing.assert_allclose(uqbench.load("next").predict(new).high, calibrated.high)
    narrow = uqbench.load("next", "metrics.alpha=0.5").predict(new)
    assert covered(narrow, new.t).mean() == pytest.approx(0.5, abs=0.03)
    assert Path("earlier/model.pt").read_bytes() == weights
    assert "new folder" in cli(*command, status=1).message


def test_in_time_the_calendar_is_an_input_and_intervals_adapt(cli, shipped):
    random = np.random.default_rng(0)
    times = pd.date_range("2023-01-01", periods=6000, freq="5h")
    rhythm = 5 * (times.day_of_week >= 5) + 5 * (times.hour < 8) + 5 * (times.month == 3)
    noise = np.where(np.arange(6000) < 4800, 0.5, 1.5) * random.normal(size=6000)
    frame = pd.DataFrame({"when": times.strftime("%d.%m.%Y %H:%M"), "x": random.random(6000)})
    frame.assign(t=rhythm + noise - 9).to_csv("t.csv", index=False)
    table = ("dataset=table", "dataset.path=t.csv", "dataset.target=t", "dataset.time=when")
    assert "with its hour, weekday and month" in cli("method=boosting", *table, "report=true").out
    run = only_run()
    metrics = run.record().metrics
    assert metrics["rmse"] < 1.7
    assert metrics["coverage"] < 0.6
    assert metrics["adaptive_coverage"] == pytest.approx(0.9, abs=0.03)
    assert (run.figures_dir / "coverage_in_time.png").is_file()
    assert "Coverage over time" in Path("outputs/report/index.html").read_text()

    rows = {"when": ["2031-03-01 03:00", "02.07.2031 12:00"], "x": 0.5}  # a Saturday, a Wednesday
    model = uqbench.load(run.path)
    predictions = model.predict(rows)
    np.testing.assert_allclose(predictions.mean, [6, -9], atol=2.4)
    assert not predictions.is_ood.any()
    np.testing.assert_allclose(shipped(model, rows)["mean"], predictions.mean, atol=1e-3)
    with pytest.raises(uqbench.UserError, match="as in 2024-12-31"):
        model.predict({"when": "next week", "x": 0.5})


def skewed(evaluated, targets_for):
    """Evaluate a GP on a skewed target, which is a function of an input and Gaussian noise."""
    x, noise = np.random.default_rng(0).normal(size=(2, 4000))
    gp = ("method=gp", "method.inducing=100", "method.inducing_points=blurred")
    return evaluated(*gp, data=pd.DataFrame({"x": x}), target=targets_for(x, noise))


def test_a_skewed_target_with_added_noise_stays_on_its_own_scale(evaluated):
    result = skewed(evaluated, lambda x, noise: abs(np.exp(1 + x) + 4 + noise))
    assert result.record.fitted["scale"] == "linear"


@pytest.mark.usefixtures("simple_unfamiliarity")
def test_a_skewed_target_whose_noise_multiplies_is_learned_in_logs(evaluated, shipped):
    result = skewed(evaluated, lambda x, noise: np.exp(1 + x + 0.7 * noise))
    assert result.record.fitted["scale"] == "log"
    rows = {"x": [-1.0, 1.0]}
    predictions = result.model.predict(rows)
    median = predictions.median
    np.testing.assert_allclose(median, np.exp([0, 2]), rtol=0.12)
    np.testing.assert_allclose(predictions.mean, np.exp([0.245, 2.245]), rtol=0.12)
    assert (predictions.high - median > 1.5 * (median - predictions.low)).all()
    np.testing.assert_allclose(shipped(result.model, rows)["median"], median, rtol=1e-3)
