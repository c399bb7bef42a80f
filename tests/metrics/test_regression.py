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
from uqbench.metrics.outputs import outputs_of
from uqbench.metrics.scoring import score_run
from uqbench.metrics.settings import Declared, MetricSettings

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
    return outputs_of(role, known | form)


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
    wanted = scoringrules.crps_t(Y[small], DOF[small], MEANS[small, 0], SCALES[small, 0])
    np.testing.assert_allclose(student.crps(Y)[small], wanted)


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
        wanted = integrate.trapezoid((cdf - (grid >= y)) ** 2, grid)
        assert form.crps(np.array([y]))[0] == pytest.approx(wanted, abs=1e-4)
    assert form.cdf(np.array([1.5]))[0] == pytest.approx(0.75)
    assert form.quantile(0.25)[0] == pytest.approx(-0.5)


def test_the_other_metrics_match_their_definitions():
    split = forecasts(Y, MEANS[:, 0], SCALES[:, 0])
    found, (low, high) = (
        regression.quality(split, SETTINGS),
        stats.norm.interval(0.9, MEANS[:, 0], SCALES[:, 0]),
    )
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean((Y - MEANS[:, 0]) ** 2)))
    assert found["raw_interval_score"] == pytest.approx(
        scoringrules.interval_score(Y, low, high, 0.1).mean()
    )
    assert found["raw_coverage"] == np.mean((low <= Y) & (high >= Y))
    levels = np.arange(1, 100)[:, None] / 100
    low, high = stats.norm.interval(levels, MEANS[:, 0], SCALES[:, 0])
    gaps = ((low <= Y) & (high >= Y)).mean(1) - levels[:, 0]
    assert found["calibration_error"] == pytest.approx(abs(gaps).mean())


def test_abstention_ranks_by_the_score_and_shares_ties():
    def found(spread):
        rows = regression.detailed_rows(
            "test", forecasts(np.array([1.0, -3]), np.zeros(2), np.array(spread)), SETTINGS, ()
        )
        return [row.value for row in rows]

    assert found([1.0, 2.0]) == [1.5, 0]
    assert found([2.0, 1.0]) == [2.5, 0.5]
    assert found([1.0, 1.0]) == [2.0, 0.25]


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
        is_free = name.endswith(("coverage", "calibration_error", "ause", "examples"))
        wanted = value + np.log(250) if name == "nll" else value if is_free else 250 * value
        assert moved[name] == pytest.approx(wanted, rel=1e-9), name
    assert {"rmse", "crps", "width", "raw_width", "interval_score", "aurc"} < plain.keys()


@pytest.mark.parametrize("form", ["spread", "quantiles"])
def test_mapie_gives_the_same_conformal_intervals(form):
    x = RANDOM.uniform(size=(700, 1))
    y = x[:, 0] + RANDOM.normal(size=700) * (0.1 + x[:, 0])
    train, cal, test = slice(200), slice(200, 599), slice(599, None)
    if form == "spread":
        model = LinearRegression().fit(x[train], y[train])
        oracle, more = SplitConformalRegressor(model, confidence_level=0.9), {}
    else:
        models = [
            QuantileRegressor(quantile=q, alpha=0).fit(x[train], y[train])
            for q in (0.05, 0.95, 0.5)
        ]
        oracle, model = ConformalizedQuantileRegressor(models, 0.9, prefit=True), models[2]
        more = {"symmetric_correction": True}

    def ours(rows):
        own = (
            {}
            if form == "spread"
            else {
                "quantiles": np.stack([m.predict(x[rows]) for m in models[:2]], 1),
                "levels": [0.05, 0.95],
            }
        )
        return forecasts(y[rows], model.predict(x[rows]), np.full(len(y[rows]), 0.7), **own)

    reach = regression.fit_guarantees(
        {"cal": ours(cal)}, Declared("spread", "spread"), SETTINGS
    ).intervals.half_width
    wanted = oracle.conformalize(x[cal], y[cal]).predict_interval(x[test], **more)[1][:, :, 0]
    np.testing.assert_allclose(
        np.stack(regression.conformal_interval(ours(test), 0.1, reach), 1), wanted
    )


def test_conformal_intervals_cover_at_their_level_whatever_the_forecast():
    def drawn(rows, role):
        spread = RANDOM.uniform(0.1, 0.3, rows)
        return forecasts(RANDOM.standard_t(3, rows), np.full(rows, 0.5), spread, role)

    found = [
        next(
            regression.guarantee_rows(
                {"cal": drawn(39, Role.CAL), "test": drawn(50, Role.TEST)},
                ["test"],
                SETTINGS,
                (),
                None,
            )
        )
        for _ in range(1000)
    ]
    assert np.mean([row.value for row in found]) == pytest.approx(0.9, abs=0.007)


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
    found = regression.quality(forecasts(targets, 0 * targets, 1 + 0 * targets, **form), SETTINGS)
    assert found["calibration_error"] < 0.002
    assert "raw_coverage" not in found
