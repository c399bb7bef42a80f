"""Coverage over folds, with learners that are really fitted. `pytest -s` prints it."""

import os
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit, log_expit

from uqbench.reporting.measures import EVALUATED, Measure
from uqbench.reporting.metrics import ACCURACY, NLL
from uqbench.reporting.pooling import Pooling
from uqbench.reporting.statistics import difference, estimate

DRAWS = 200 * int(os.environ.get("UQBENCH_DRAWS", "1"))
ROWS, SPLITS = 300, 5


def ridge(x, y, tested):
    return 2.5 * tested @ np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)


def smoother(x, y, tested):
    weights = np.exp(tested @ x.T / 3 - (x * x).sum(axis=1) / 6)
    return 2.5 * weights @ y / weights.sum(axis=1)


def run_of(learner, x, y, rows, groups):
    margins = y[rows] * learner(np.delete(x, rows, axis=0), np.delete(y, rows), x[rows])
    terms = {NLL: -log_expit(margins), ACCURACY: (margins > 0).astype(float)}
    return SimpleNamespace(
        record=SimpleNamespace(seed=0),
        measures={
            metric: Measure(values.mean(), {EVALUATED: values}) for metric, values in terms.items()
        },
        ids={EVALUATED: rows},
        groups={EVALUATED: groups[rows]} if groups[1] == 0 else {},
        networks=frozenset(),
        test_share=1 / SPLITS,
    )


def intervals(random, columns, folds, group_size):
    """Yield the mean and interval of each learner's metrics, and of their differences."""
    groups = np.arange(ROWS) // group_size
    x = random.normal(size=(groups[-1] + 1, columns))
    y = 2.0 * (random.random(len(x)) < expit(0.8 * x[:, :4].sum(axis=1))) - 1
    tested = np.array_split(random.permutation(len(x)), SPLITS)
    if not folds:  # repeated random splits, whose test rows overlap
        tested = [random.permutation(len(x))[: len(fold)] for fold in tested]
    splits = [np.flatnonzero(np.isin(groups, units)) for units in tested]
    runs = [
        [[run_of(learner, x[groups], y[groups], rows, groups)] for rows in splits]
        for learner in (ridge, smoother)
    ]
    for metric in (NLL, ACCURACY):
        samples = [Pooling(runs[0]).sample(metric, row) for row in runs]
        estimates = [estimate(sample, metric.is_fraction) for sample in samples]
        for figure in (*estimates, difference(*samples)):
            yield figure.mean, *figure.interval


@pytest.mark.parametrize(
    ("columns", "folds", "group_size"),
    [(5, SPLITS, 1), (30, SPLITS, 1), (15, None, 1), (5, SPLITS, 5)],
)
def test_intervals_over_folds_and_splits_cover_the_mean_over_data_sets(columns, folds, group_size):
    random = np.random.default_rng(0)
    drawn = [list(intervals(random, columns, folds, group_size)) for _ in range(DRAWS)]
    means, lows, highs = np.moveaxis(drawn, 2, 0)
    coverage = ((lows <= means.mean(axis=0)) & (means.mean(axis=0) <= highs)).mean(axis=0)
    print(
        f"\nCoverage, {columns} columns, {folds} folds, groups of {group_size}:", coverage.round(3)
    )
    assert coverage.min() > 0.85
    assert 0.94 < coverage.mean() < 0.99


@pytest.mark.parametrize("period", [2, 4, 8])
def test_rows_that_take_turns_do_not_widen_an_interval_out_of_fold(period):
    losses = np.random.default_rng(0).exponential(0.1, 800) + (np.arange(800) % period == 0)
    run = SimpleNamespace(
        record=SimpleNamespace(seed=0, out_of_fold=["test"]),
        measures={NLL: Measure(losses.mean(), {EVALUATED: losses})},
        ids={EVALUATED: np.arange(800)},
        groups={},
        networks=frozenset(),
        is_fitted_elsewhere=False,
    )
    low, high = estimate(Pooling([[run]]).sample(NLL, [[run]]), is_fraction=False).interval
    assert 1 < (high - low) / (2 * 1.96 * losses.std() / np.sqrt(800)) < 2
