"""The maths of groups, adaptive intervals, medians and the log scale, by oracle and simulation."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scoringrules import crps_lognormal

from uqbench.core.histograms import Variable
from uqbench.core.roles import Role
from uqbench.metrics.adaptive import adaptive_half_widths
from uqbench.metrics.classification import lac_sets
from uqbench.metrics.distributions import LogNormal, Mixture
from uqbench.metrics.outputs import ClassificationOutputs
from uqbench.metrics.settings import MetricSettings
from uqbench.metrics.subgroups import GroupReport, score_groups
from uqbench.runtime.bands import forecast_median

RANDOM = np.random.default_rng


def settings(conformal="marginal"):
    return MetricSettings(bins=10, alpha=0.1, risk=0.01, false_alarm_rate=0.05, conformal=conformal)


def outputs(count, random, overconfidence=2.5):
    """The model is too sure in the second group of the first column."""
    by = np.column_stack([random.random(count) < 0.2, random.integers(4, size=count)])
    logits = 2 * random.normal(size=count)
    labels = random.random(count) < stats.logistic.cdf(
        logits / np.where(by[:, 0], overconfidence, 1)
    )
    log_probs = stats.logistic.logcdf(np.column_stack([-logits, logits]))
    return ClassificationOutputs(
        Role.TEST, log_probs, labels.astype(int), np.arange(count), {}, by=by
    )


@pytest.mark.parametrize("conformal", ["marginal", "auto"])
def test_sets_cover_each_group_though_its_combinations_are_small(conformal):
    random, shares = RANDOM(0), []
    for _ in range(150):
        cal, test = outputs(500, random), outputs(1000, random)
        covered = lac_sets(test, cal, settings(conformal))[np.arange(1000), test.labels]
        shares.append(
            [covered[test.by[:, k] == g].mean() for k, g in ((0, 0), (0, 1), (1, 0), (1, 3))]
        )
    assert np.mean(shares, axis=0).min() > 0.895
    assert np.mean(shares, axis=0).max() < 0.94


def test_a_groups_interval_is_wilsons():
    split = outputs(400, RANDOM(0))
    group = score_groups(split, None, settings(), {"a": "xy", "b": "pqrs"}, []).groups[1]
    right = split.correct[split.by[:, 0] == 1]
    expected = stats.binomtest(right.sum(), len(right)).proportion_ci(method="wilson")
    assert group.metrics["accuracy"] == pytest.approx([right.mean(), *expected], abs=1e-4)


@pytest.mark.parametrize(("overconfidence", "low", "high"), [(1, 0, 0.06), (4, 0.9, 1)])
def test_a_weak_slice_is_confirmed_and_one_by_chance_is_not(overconfidence, low, high):
    random, confirmed = RANDOM(0), []
    for _ in range(120):
        cal, test = (outputs(count, random, overconfidence) for count in (5000, 2000))
        columns = [Variable("a", test.by[:, 0], ["x", "y"])]
        columns += [Variable(f"noise {k}", random.random(2000)) for k in range(10)]
        cal = replace(cal, by=None)
        weakest = score_groups(test, cal, settings(), {}, columns).weakest
        confirmed.append(
            weakest.is_confirmed and (overconfidence == 1 or weakest.slice == "a is y")
        )
    assert low <= np.mean(confirmed) <= high


def test_the_scores_of_groups_are_read_back_as_they_were_written():
    random = RANDOM(0)
    cal, test = outputs(400, random), outputs(400, random)
    columns = [Variable("a", test.by[:, 0], ["x", "y"])]
    scores = score_groups(test, cal, settings(), {"a": "xy", "b": "pqrs"}, columns)
    stored = json.loads(json.dumps(scores.to_dict()))
    assert len(scores.groups) == 6
    assert GroupReport.from_dict(stored) == scores
    del stored["weakest"]["column"]  # as in format 2
    assert GroupReport.from_dict(stored) == scores


def test_adaptive_thresholds_follow_a_trend_and_never_see_their_own_time():
    random, times = RANDOM(0), np.arange(6000) // 20
    earlier, scores = abs(random.normal(size=500)), abs(random.normal(size=6000)) * (1 + times / 60)
    half_widths = adaptive_half_widths(earlier, scores, times, 0.1, 500)
    assert np.mean(scores <= half_widths) == pytest.approx(0.9, abs=0.005)
    changed = adaptive_half_widths(earlier, np.where(times >= 100, 99, scores), times, 0.1, 500)
    assert (changed[times <= 100] == half_widths[times <= 100]).all()
    assert (changed[times == 101] > half_widths[times == 101]).all()


def test_a_shifted_log_normal_is_that_of_scipy_and_scoringrules():
    means, scales, targets = RANDOM(0).uniform(0.2, 2, (3, 50))
    ours, theirs = (
        LogNormal(means, scales, np.full(50, 0.3)),
        stats.lognorm(scales, -0.3, np.exp(means)),
    )
    np.testing.assert_allclose(ours.cdf(targets), theirs.cdf(targets))
    np.testing.assert_allclose(ours.quantile(0.2), theirs.ppf(0.2))
    np.testing.assert_allclose(ours.nll(targets), -theirs.logpdf(targets))
    np.testing.assert_allclose(ours.crps(targets), crps_lognormal(targets + 0.3, means, scales))


def test_the_forecast_median_a_mixture_halves_it():
    random = RANDOM(0)
    mixture = Mixture(*random.uniform(0.3, 4, (2, 200, 4)), random.dirichlet(np.ones(4), 200))
    np.testing.assert_allclose(mixture.cdf(forecast_median(vars(mixture))), 0.5, atol=1e-3)
