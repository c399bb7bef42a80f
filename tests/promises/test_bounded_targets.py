"""A share, a percentage or a rating stays within its scale, and no other target is held back."""

from runpy import run_path

import numpy as np
import pandas as pd
import pytest

from tests.api.conftest import shared_onnx_registry, simple_unfamiliarity  # noqa: F401
from uqbench.core.bounds import infer_bounds


def shares(count, seed):
    """Return a target t between 0 and 1, which is often close to 1."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(count, 2)).round(4), columns=["a", "b"])
    logits = 1.5 + 2 * table.a + random.normal(size=count)
    return table.assign(t=(1 / (1 + np.exp(-logits))).round(4))


BOUNDED = {
    "uniform shares": (lambda r: r.random(400), (0, 1)),
    "shares that thin out": (lambda r: r.beta(5, 2, 1000), (0, 1)),
    "logistic shares": (lambda r: 1 / (1 + np.exp(-2 * r.normal(size=400))), (0, 1)),
    "clipped shares": (lambda r: r.normal(0.6, 0.3, 200).clip(0, 1), (0, 1)),
    "mostly none, and some all": (
        lambda r: r.choice([0, 0.5, 1], 500, p=[0.9, 0.05, 0.05]),
        (0, 1),
    ),
    "percentages": (lambda r: (100 * r.beta(4, 1, 300)).round(1), (0, 100)),
    "whole percentages": (lambda r: r.normal(80, 15, 500).round().clip(0, 100), (0, 100)),
    "stars": (lambda r: r.choice(5, 300, p=[0.1, 0.1, 0.2, 0.3, 0.3]) + 1.0, (1, 5)),
    "a scale of seven": (lambda r: r.normal(4, 1.8, 500).round().clip(1, 7), (1, 7)),
    "marks out of ten": (lambda r: r.normal(7, 2.5, 500).round().clip(0, 10), (0, 10)),
}
UNBOUNDED = {
    "a Gaussian just under 100": lambda r: (x := r.normal(50, 10, 500)) * 99.9 / x.max(),
    "a Gaussian scaled to its largest": lambda r: (x := r.normal(50, 10, 500)) / x.max(),
    "a long tail just under 1": lambda r: (x := r.exponential(size=500)) * 0.99 / x.max(),
    "counts that reach 5": lambda r: r.poisson(1, 500).clip(max=5.0),
    "counts that reach 10": lambda r: r.poisson(4, 300).clip(max=10.0),
    "an edge at 37": lambda r: r.uniform(0, 37, 500),
    "ages": lambda r: r.uniform(18, 90, 500).round(),
    "small shares": lambda r: r.uniform(0, 0.3, 500),
    "a few rows": lambda r: r.random(8),
}


def draws(make):
    return [make(np.random.default_rng(seed)) for seed in range(20)]


@pytest.mark.quick
@pytest.mark.parametrize("kind", BOUNDED)
def test_a_scale_is_found(kind):
    make, bounds = BOUNDED[kind]
    assert sum(infer_bounds(values, None) == bounds for values in draws(make)) >= 18


@pytest.mark.parametrize("kind", UNBOUNDED)
def test_the_largest_value_seen_is_no_ceiling(kind):
    assert sum(infer_bounds(values, None)[1] is None for values in draws(UNBOUNDED[kind])) >= 19


def test_a_trend_that_has_just_reached_100_has_no_ceiling():
    times = np.arange(500)
    assert infer_bounds(times / 5, None) == (0, 100)
    assert infer_bounds(times / 5, times) == (0, None)
    assert infer_bounds(np.random.default_rng(0).uniform(0, 100, 500), times) == (0, 100)


@pytest.mark.filterwarnings("ignore:Some values lie far outside")
@pytest.mark.usefixtures("shared_onnx_registry", "simple_unfamiliarity")
def test_a_share_stays_under_1_in_python_after_calibrating_and_when_shipped(evaluated, tmp_path):
    options = "method=gaussian", "trainer=smoke", "backbone.depth=1", "dataset.cal=0.4"
    model = evaluated(*options, data=shares(600, 0), target="t").model
    new = shares(500, 1)
    new.loc[0, "a"] = 30
    for result in (model.predict(new), model.calibrate(shares(200, 2)).predict(new)):
        assert result.high.max() == 1
        assert max(result.mean.max(), result.median.max()) <= 1
        assert np.mean((result.low <= new.t) & (new.t <= result.high)) > 0.83
    predict = run_path(str(model.ship(tmp_path / "shipped") / "predict.py"))["predict"]
    answers = pd.DataFrame(predict(new))
    assert answers[["mean", "median", "high"]].max().max() == 1
    assert answers.high.to_numpy() == pytest.approx(model.predict(new).high, abs=1e-4)


@pytest.mark.parametrize("option", ["dataset.cal=0", "dataset.scale=log"])
def test_a_percentage_stays_under_100_without_cal_and_on_a_log_scale(evaluated, option):
    table = shares(500, 0).eval("t = 100 * t")
    model = evaluated("method=forest", "method.trees=20", option, data=table, target="t").model
    assert model.predict(table).high.max() == 100
