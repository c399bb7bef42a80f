"""Sets and intervals hold for new groups and later times, and no row states its own coverage."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.support import experiment
from uqbench.core.roles import Role
from uqbench.metrics import regression
from uqbench.metrics.conformal import conformal_quantile
from uqbench.metrics.dependence import Dependence, effective_size, split_into_periods
from uqbench.metrics.outputs import outputs_from_arrays
from uqbench.metrics.settings import DeclaredScores, MetricSettings
from uqbench.metrics.subgroups import score_groups
from uqbench.metrics.suites import metric_suite
from uqbench.pipeline.evaluate import evaluate
from uqbench.reporting.metrics import RMSE
from uqbench.reporting.runs import measure_result

SETTINGS = MetricSettings(bins=15, alpha=0.1, risk=0.01, false_alarm_rate=0.05)
DECLARED = DeclaredScores("spread", "spread")
FOREST = ("method=bag", "method.base=forest", "method.base.trees=10", "method.refit=true")
OUT_OF_FOLD = ("method.folds=4", "dataset.test=0", "dataset.val=0", "dataset.cal=0")


def forecasts(errors, **dependence):
    """Return standard Gaussians that miss their targets by these errors."""
    count = len(errors)
    form = {"means": np.zeros((count, 1)), "scales": np.ones((count, 1))}
    known = {"labels": errors, "ids": np.arange(count), "score_spread": np.ones(count)}
    return outputs_from_arrays(Role.CAL, {"mean": np.zeros(count)} | form | known | dependence)


def two_classes(shortfalls, **dependence):
    """Return probabilities that fall short of the true class by these amounts."""
    labels = np.arange(len(shortfalls)) % 2
    probs = np.where(np.eye(2)[labels], 1 - shortfalls[:, None], shortfalls[:, None])
    known = {"labels": labels, "ids": np.arange(len(labels))}
    return outputs_from_arrays(Role.CAL, {"log_probs": np.log(probs)} | known | dependence)


def saved_half_width(cal):
    return regression.fit_guarantees({"cal": cal}, DECLARED, SETTINGS).intervals.half_width


def is_covered(cal):
    """Return whether each row is covered, as a run states it for rows that are also its cal."""
    return metric_suite(cal).group_terms(cal, cal, SETTINGS)["coverage"]


def walks(seed, count=336):
    steps = np.random.default_rng(seed).normal(size=(count, 4))
    months = pd.period_range("1998-01", periods=count, freq="M").astype(str)
    return pd.DataFrame(steps.cumsum(0).round(3), columns=list("abct")).assign(month=months)


def machines(seed, count, rows=15):
    random = np.random.default_rng(seed)
    units = pd.DataFrame(random.normal(size=(count, 3)), columns=list("abc"))
    table = units.assign(t=units.a + 2 * random.normal(size=count)).loc[units.index.repeat(rows)]
    table += 0.1 * random.normal(size=table.shape)
    return table.round(4).assign(machine=[f"M{unit}" for unit in table.index])


def forests(tables, *overrides, **answer):
    """Yield the result of a bag of forests on each table, with all figures out of fold."""
    template = experiment(*FOREST, *OUT_OF_FOLD, *overrides, data=tables[0], **answer)
    for table in tables:
        yield evaluate(replace(template, dataset=replace(template.dataset, in_memory=table)))


def coverage_and_squared_error(result, rows):
    predicted = result.model.predict(rows)
    return rows.t.between(predicted.low, predicted.high).mean(), np.mean(
        (predicted.mean - rows.t) ** 2
    )


@pytest.mark.filterwarnings("ignore:Some values lie far outside")
def test_intervals_of_random_walks_cover_the_next_three_years():
    tables = [walks(seed) for seed in range(8)]
    results = forests([table[:300] for table in tables], "dataset.time=month", target="t")
    figures = [
        (*coverage_and_squared_error(result, table[300:]), result.metrics["rmse"] ** 2)
        for result, table in zip(results, tables, strict=True)
    ]
    coverage, later_error, stated_error = np.mean(figures, axis=0)
    assert coverage >= 0.85
    assert 1 / 1.5 < np.sqrt(stated_error / later_error) < 1.5


@pytest.mark.filterwarnings("ignore:Some values lie far outside")
def test_sets_of_drifting_classes_cover_later_rows():
    tables = [walks(seed) for seed in range(6)]
    for table in tables:
        table["y"] = np.where(np.sin(table.pop("t") / 2) > 0, "up", "down")
    results = forests([table[:300] for table in tables], "dataset.time=month", label="y")
    coverages = []
    for result, table in zip(results, tables, strict=True):
        predicted = result.model.predict(table[300:])
        is_true_class = np.array(predicted.class_names) == table.y[300:].to_numpy()[:, None]
        coverages.append(predicted.conformal_sets[is_true_class].mean())
    assert np.mean(coverages) >= 0.85


@pytest.mark.filterwarnings("ignore:Some values lie far outside")
@pytest.mark.parametrize("count", [8, 30])
def test_intervals_cover_new_machines(count):
    tables = [machines(seed, count) for seed in range(5)]
    coverages = [
        coverage_and_squared_error(result, machines(seed + 100, 200, rows=1))[0]
        for seed, result in enumerate(forests(tables, "dataset.group=machine", target="t"))
    ]
    assert np.mean(coverages) >= 0.85


def test_a_run_states_that_its_last_period_was_not_covered():
    random, days = np.random.default_rng(0), np.arange(1200)
    table = pd.DataFrame({"a": random.normal(size=1200), "day": days})
    table["t"] = table.a + random.normal(size=1200) * np.where(days < 1125, 1, 20)
    (result,) = forests([table], "dataset.time=day", target="t")
    assert result.metrics["coverage"] < 0.85
    measured = measure_result(result)
    assert RMSE in measured.measures
    assert len(np.unique(measured.groups["known"])) == 8  # the units of its intervals


@pytest.mark.parametrize("split", [forecasts, two_classes])
def test_a_period_is_scored_with_the_thresholds_of_earlier_ones(split):
    dates = np.random.default_rng(0).permutation(800)
    sizes = np.random.default_rng(1).uniform(0.5, 0.6, 800) + 0.3 * (dates >= 700)
    covered = is_covered(split(sizes, dates=dates))
    assert not covered[dates >= 700].any()
    assert covered[dates < 700].mean() > 0.85
    assert np.array_equal(is_covered(split(sizes + 0.05 * (dates >= 700), dates=dates)), covered)


@pytest.mark.parametrize("split", [forecasts, two_classes])
def test_a_group_is_scored_with_the_thresholds_of_the_others(split):
    groups = np.repeat(np.arange(40), np.where(np.arange(40) == 3, 400, 10))
    sizes = np.random.default_rng(0).uniform(0.5, 0.6, len(groups)) + 0.3 * (groups == 3)
    assert not is_covered(split(sizes, groups=groups))[groups == 3].any()


def test_the_stated_coverage_of_independent_rows_is_measured_and_near_its_level():
    random = np.random.default_rng(0)
    coverages = [is_covered(forecasts(random.normal(size=99))).mean() for _ in range(50)]
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.015)
    assert len(set(coverages)) > 2  # on its own rows, a threshold always covers 90 of 99


def test_another_file_with_the_same_ids_gets_the_thresholds_of_all_of_cal():
    cal = forecasts(np.arange(1.0, 100))
    other = replace(cal, labels=np.full(99, 90.0))
    assert regression.conformal_terms(other, cal, 0.1)["width"] == pytest.approx(np.full(99, 180))


def test_the_saved_threshold_covers_the_worst_period():
    errors, dates = np.random.default_rng(0).normal(size=8000), np.arange(8000)
    errors[3000:4000] *= 3
    covered = abs(errors[3000:4000]) <= saved_half_width(forecasts(errors, dates=dates))
    assert covered.mean() == pytest.approx(0.9 - np.sqrt(0.09 / 1000), abs=0.002)


@pytest.mark.parametrize(
    "dependence", [{"dates": np.arange(4000)}, {"groups": np.arange(4000) % 12}]
)
def test_times_and_groups_that_do_not_matter_cost_next_to_nothing(dependence):
    errors = np.random.default_rng(0).normal(size=4000)
    assert (
        1
        <= saved_half_width(forecasts(errors, **dependence)) / saved_half_width(forecasts(errors))
        < 1.05
    )


@pytest.mark.parametrize("count", [3, 5, 8, 12, 30])
@pytest.mark.parametrize("within", [0.05, 1.0])
def test_a_threshold_from_few_groups_covers_a_new_one(count, within):
    random, groups = np.random.default_rng(0), np.repeat(np.arange(count), 15)
    new = np.sort(abs(random.normal(size=10**4) * np.hypot(1, within)))
    half_widths = []
    for _ in range(300):
        errors = random.normal(size=count)[groups] + within * random.normal(size=len(groups))
        half_widths.append(conformal_quantile(abs(errors), 0.1, Dependence(groups)))
    assert 0.86 < np.searchsorted(new, half_widths).mean() / len(new) < 0.95


def test_copies_give_the_threshold_of_one_row_of_each():
    scores, groups = np.random.default_rng(0).random(49), np.repeat(np.arange(49), 7)
    assert effective_size(scores[groups], groups) == pytest.approx(49)
    assert conformal_quantile(scores[groups], 0.1, Dependence(groups)) == np.sort(scores)[44]


def test_groups_and_times_together_get_the_higher_threshold():
    random, groups = np.random.default_rng(0), np.arange(600) % 10
    scores, dates = abs(random.normal(size=10))[groups] + np.arange(600) / 200, np.arange(600)
    alone = [Dependence(groups), Dependence(dates=dates)]
    assert conformal_quantile(scores, 0.1, Dependence(groups, dates)) == max(
        conformal_quantile(scores, 0.1, dependence) for dependence in alone
    )


@pytest.mark.parametrize("times", [1, 2, 3, 50])
def test_rows_of_one_date_share_a_period_and_all_are_scored(times):
    days = np.random.default_rng(0).integers(times, size=400)
    dates = np.datetime64("2020-01-01", "s") + days * 86400
    assert pd.Series(split_into_periods(dates)).groupby(days).nunique().max() == 1
    covered = is_covered(forecasts(np.random.default_rng(1).normal(size=400), dates=dates))
    assert len(covered) == 400
    assert 0.85 < covered.mean() < 0.97


def test_rows_too_few_to_spare_any_state_no_coverage():
    cal = forecasts(np.arange(9.0))
    assert saved_half_width(cal) == 8
    assert not regression.conformal_terms(cal, cal, 0.1)


@pytest.mark.parametrize("split", [forecasts, two_classes])
def test_a_saved_model_covers_a_later_test_period_whose_figure_it_does_not_change(split):
    sizes, dates = np.random.default_rng(0).uniform(0.5, 0.6, 200), np.arange(200)
    cal, test = split(sizes, dates=dates), split(sizes + 0.3, dates=dates + 200)
    suite = metric_suite(cal)
    assert not suite.group_terms(test, cal, SETTINGS)["coverage"].any()

    def saved_threshold(cal):
        saved = suite.fit_guarantees({"cal": cal, "test": test}, DECLARED, SETTINGS)
        return saved.intervals.half_width if saved.intervals else saved.sets.threshold

    assert saved_threshold(cal) > 0.88
    assert saved_threshold(replace(cal, dates=dates + 400)) < 0.61  # as after calibrating afresh


def test_groups_of_metrics_by_are_scored_with_the_thresholds_of_other_rows():
    dates = np.arange(800)
    errors = np.random.default_rng(0).uniform(0.5, 0.6, 800) + dates // 100
    cal = forecasts(errors, dates=dates, by=(dates % 2)[:, None])
    groups = score_groups(cal, cal, SETTINGS, {"shift": ["day", "night"]}, ()).groups
    assert [group.metrics["coverage"].mean for group in groups] == [0.125, 0.125]
