import numpy as np
import pytest
from scipy import stats

from uqbench.core.one_standard_error import (
    beats_by_one_standard_error,
    standard_error,
    within_one_standard_error,
)

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("ddof", [0, 1])
def test_the_standard_error_is_scipys(ddof):
    values = np.random.default_rng(0).normal(size=30)
    assert standard_error(values, ddof) == pytest.approx(stats.sem(values, ddof=ddof))


def test_a_model_wins_where_the_paired_t_statistic_exceeds_one():
    losses = np.random.default_rng(0).normal(size=(200, 2, 12))
    wins = [beats_by_one_standard_error(ours, baseline, ddof=1) for ours, baseline in losses]
    statistics = stats.ttest_rel(losses[:, 1], losses[:, 0], axis=1).statistic
    assert wins == (statistics > 1).tolist()
    assert 0 < sum(wins) < len(wins)


def test_the_models_near_the_best_are_those_that_it_does_not_beat():
    losses = np.random.default_rng(0).normal(size=(40, 25))
    best = losses[losses.mean(axis=1).argmin()]
    is_near = within_one_standard_error(losses)
    assert is_near.tolist() == [not beats_by_one_standard_error(best, row) for row in losses]
    assert 1 < is_near.sum() < len(losses)
