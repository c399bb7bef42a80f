"""The metrics of forecasts, against scipy, scoringrules, MAPIE and closed forms."""

import numpy as np
import pytest
import scoringrules
from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor
from scipy import integrate, stats
from sklearn.linear_model import LinearRegression, QuantileRegressor

from uqbench.core.levels import LEVELS
from uqbench.core.roles import Role
from uqbench.metrics import regression
from uqbench.metrics.distributions import Mixture, Quantiles, StudentT
from uqbench.metrics.outputs import outputs_from_arrays, stored_arrays
from uqbench.metrics.scoring import fit_thresholds, score_run
from uqbench.metrics.settings import DeclaredScores, MetricSettings

RANDOM = np.random.default_rng(0)
Y, MEANS, SCALES = (
    RANDOM.normal(size=60),
    RANDOM.normal(size=(60, 4)),
    RANDOM.uniform(0.2, 2, (60, 4)),
)
DOF = np.geomspace(1.1, 1e4, 60)
SETTINGS = MetricSettings(bins=15, alpha=0.1, risk=0.01, false_alarm_rate=0.05)
FORMS = {
    "mixture": lambda a, b: {"means": a * MEANS + b, "scales": a * SCALES},
    "student": lambda a, b: {"scale": a * SCALES[:, 0], "dof": DOF},
    "quantiles": lambda a, b: {
        "quantiles": a * stats.norm.ppf(LEVELS, MEANS[:, :1], SCALES[:, :1]) + b
    },
}


def forecasts(targets, mean, spread, role=Role.TEST, **form):
    form = form or {"means": mean[:, None], "scales": spread[:, None]}
    known = {
        "labels": targets,
        "ids": np.arange(len(targets)),
        "mean": mean,
        "score_spread": spread,
    }
    return outputs_from_arrays(role, known | form)


def test_a_mixture_matches_scipy_and_scoringrules():
    mixture = Mixture(MEANS, SCALES)
    np.testing.assert_allclose(mixture.crps(Y), scoringrules.crps_mixnorm(Y, MEANS, SCALES))
    np.testing.assert_allclose(
        mixture.nll(Y), -np.log(stats.norm.pdf(Y[:, None], MEANS, SCALES).mean(1))
    )
    np.testing.assert_allclose(
        stats.norm.cdf(mixture.quantile(0.05)[:, None], MEANS, SCALES).mean(1), 0.05
    )
    np.testing.assert_allclose(mixture.cdf(mixture.quantile(0.7)), 0.7)


def test_a_student_t_matches_scipy_and_scoringrules():
    student, oracle = (
        StudentT(MEANS[:, 0], SCALES[:, 0], DOF),
        stats.t(DOF, MEANS[:, 0], SCALES[:, 0]),
    )
    np.testing.assert_allclose(student.nll(Y), -oracle.logpdf(Y))
    np.testing.assert_allclose(student.cdf(Y), oracle.cdf(Y))
    np.testing.assert_allclose(student.quantile(0.95), oracle.ppf(0.95))
    small = DOF < 100  # beyond, the oracle's gamma functions overflow
    expected = scoringrules.crps_t(Y[small], DOF[small], MEANS[small, 0], SCALES[small, 0])
    np.testing.assert_allclose(student.crps(Y)[small], expected)


def test_a_student_t_is_right_at_both_ends_of_its_range():
    huge, normal = (
        StudentT(MEANS[:, 0], SCALES[:, 0], np.full(60, 1e13)),
        Mixture(MEANS[:, :1], SCALES[:, :1]),
    )
    np.testing.assert_allclose(huge.crps(Y), normal.crps(Y), 1e-6)
    np.testing.assert_allclose(huge.nll(Y), normal.nll(Y), 1e-4, 1e-6)
    (cauchy,) = StudentT(*np.array([[0.0], [1.0], [1.0]])).crps(np.zeros(1))
    assert cauchy == pytest.approx(2 * np.log(2) / np.pi, rel=2e-3)


def test_the_crps_of_quantiles_is_the_integral_of_their_squared_cdf_error():
    form = Quantiles(np.array([[-1.0, 0.0, 0.0, 3.0]]), np.array([0.1, 0.4, 0.6, 0.9]))
    grid = np.linspace(-6, 6, 240_001)
    cdf = np.interp(grid, [-1, 0, 1e-12, 3], [0.1, 0.4, 0.6, 0.9], left=0, right=1)
    for y in (-4.0, -0.5, 0.0, 1.7, 5.0):
        expected = integrate.trapezoid((cdf - (grid >= y)) ** 2, grid)
        assert form.crps(np.array([y]))[0] == pytest.approx(expected, abs=1e-4)
    assert form.cdf(np.array([1.5]))[0] == pytest.approx(0.75)
    assert form.quantile(0.25)[0] == pytest.approx(-0.5)


def test_the_other_metrics_match_their_definitions():
    split = forecasts(Y, MEANS[:, 0], SCALES[:, 0])
    metrics = regression.quality(split, SETTINGS)
    low, high = stats.norm.interval(0.9, MEANS[:, 0], SCALES[:, 0])
    assert metrics["rmse"] == pytest.approx(np.sqrt(np.mean((Y - MEANS[:, 0]) ** 2)))
    assert metrics["raw_interval_score"] == pytest.approx(
        scoringrules.interval_score(Y, low, high, 0.1).mean()
    )
    assert metrics["raw_coverage"] == np.mean((low <= Y) & (high >= Y))
    levels = np.arange(1, 100)[:, None] / 100
    low, high = stats.norm.interval(levels, MEANS[:, 0], SCALES[:, 0])
    gaps = ((low <= Y) & (high >= Y)).mean(1) - levels[:, 0]
    assert metrics["calibration_error"] == pytest.approx(abs(gaps).mean())


def test_abstention_ranks_by_the_score_and_shares_ties():
    def aurc_and_ause(spread):
        rows = regression.detailed_rows(
            "test", forecasts(np.array([1.0, -3]), np.zeros(2), np.array(spread)), SETTINGS, ()
        )
        return [row.value for row in rows]

    assert aurc_and_ause([1.0, 2.0]) == [1.5, 0]
    assert aurc_and_ause([2.0, 1.0]) == [2.5, 0.5]
    assert aurc_and_ause([1.0, 1.0]) == [2.0, 0.25]


@pytest.mark.parametrize("form", FORMS)
def test_scaling_and_shifting_the_target_moves_each_metric_as_it_should(form):
    def rows(a, b):
        splits = {
            name: forecasts(
                a * y + b, a * MEANS[:, 0] + b, a * SCALES[:, 0], Role(name), **FORMS[form](a, b)
            )
            for name, y in (("cal", Y[::-1]), ("test", Y))
        }
        return {row.metric: row.value for row in score_run(splits, "test", SETTINGS, {})}

    plain, moved = rows(1, 0), rows(250, -4000)
    for name, value in plain.items():
        has_no_unit = name.endswith(("coverage", "calibration_error", "ause", "examples"))
        expected = value if has_no_unit else 250 * value
        if name == "nll":
            expected = value + np.log(250)
        assert moved[name] == pytest.approx(expected, rel=1e-9), name
    assert {"rmse", "crps", "width", "raw_width", "interval_score", "aurc"} < plain.keys()


@pytest.mark.parametrize("form", ["spread", "quantiles"])
def test_mapie_gives_the_same_conformal_intervals(form):
    random = np.random.default_rng(0)
    x = random.uniform(size=(700, 1))
    y = x[:, 0] + random.normal(size=700) * (0.1 + x[:, 0])
    train, cal, test = slice(200), slice(200, 599), slice(599, None)
    if form == "spread":
        model = LinearRegression().fit(x[train], y[train])
        mapie = SplitConformalRegressor(model, confidence_level=0.9)
        options = {}
    else:
        low, high, model = (
            QuantileRegressor(quantile=level, alpha=0).fit(x[train], y[train])
            for level in (0.05, 0.95, 0.5)
        )
        mapie = ConformalizedQuantileRegressor([low, high, model], 0.9, prefit=True)
        options = {"symmetric_correction": True}

    def predict(rows):
        mean, parameters = model.predict(x[rows]), {}
        if form == "quantiles":
            quantiles = np.column_stack([low.predict(x[rows]), high.predict(x[rows])])
            parameters = {"quantiles": quantiles, "levels": [0.05, 0.95]}
        return forecasts(y[rows], mean, np.full(len(mean), 0.7), **parameters)

    thresholds = fit_thresholds({"cal": predict(cal)}, DeclaredScores("spread", "spread"), SETTINGS)
    interval = thresholds.predict_interval(stored_arrays(predict(test)))
    _, expected = mapie.conformalize(x[cal], y[cal]).predict_interval(x[test], **options)
    np.testing.assert_allclose(np.column_stack(interval), expected[:, :, 0])


def test_conformal_intervals_cover_at_their_level_whatever_the_forecast():
    random = np.random.default_rng(0)

    def draw(rows):
        spread = random.uniform(0.1, 0.3, rows)
        return forecasts(random.standard_t(3, rows), np.full(rows, 0.5), spread)

    covered = [regression.conformal_terms(draw(50), draw(39), 0.1)["coverage"] for _ in range(1000)]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.007)


def test_the_terms_give_the_jackknife_variance():
    def values(rows):
        return regression.quality_terms(forecasts(Y[rows], MEANS[rows, 0], SCALES[rows, 0]))

    rows = np.arange(60)
    for name, terms in values(rows).items():
        left_out = [values(np.delete(rows, row))[name].mean() for row in rows]
        assert terms.std() == pytest.approx(59 * np.std(left_out), rel=0.15), name


def test_quantiles_are_judged_only_between_their_outermost_levels():
    targets = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    levels = np.linspace(0.25, 0.75, 11)
    form = {"quantiles": np.tile(stats.norm.ppf(levels), (2000, 1)), "levels": levels}
    metrics = regression.quality(forecasts(targets, 0 * targets, 1 + 0 * targets, **form), SETTINGS)
    assert metrics["calibration_error"] < 0.002
    assert "raw_coverage" not in metrics
