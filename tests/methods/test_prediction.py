"""Predictions and forecasts as they are logged, calibrated and put into the target's units."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from uqbench import Forecast, Prediction
from uqbench.core.data import Target, Task
from uqbench.core.likelihoods import Categorical

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("float64")]


def test_new_probabilities_move_a_dirichlets_mean_and_keep_its_concentration():
    before, after = torch.tensor([[[8.0, 1.0, 1.0]], [[5.0, 3.0, 2.0]]])
    moved = Prediction.from_dirichlet(before).with_logits(after.log())
    np.testing.assert_allclose(moved.probs_std[0] ** 2, stats.dirichlet.var(after[0]), rtol=1e-4)
    np.testing.assert_allclose(moved.scores["entropy"], stats.entropy(after[0]))


def test_the_parts_of_the_entropy_keep_their_shares_when_it_changes():
    prediction = Prediction.from_samples(3 * torch.randn(10, 5, 3))
    share = prediction.scores["mutual_information"] / prediction.scores["entropy"]
    scores = prediction.with_logits(prediction.log_probs / 3).with_entropy_decomposed().scores
    assert_close(scores["mutual_information"], share * scores["entropy"], rtol=1e-4, atol=0)
    assert_close(scores["expected_entropy"] + scores["mutual_information"], scores["entropy"])


def test_a_certain_prediction_can_be_softened_and_sharpened_again():
    certain = Prediction.from_samples(torch.tensor([[[40.0, 0.0]], [[41.0, 0.0]]]))
    uncertain = Prediction.from_dirichlet(torch.ones(1, 2))
    for prediction, other in ((certain, uncertain), (uncertain, certain)):
        moved = prediction.with_logits(other.log_probs).with_entropy_decomposed()
        assert all(values.isfinite().all() for values in moved.arrays().values())
        assert 0 <= moved.scores["mutual_information"] <= moved.scores["entropy"]


def numeric_task(**target):
    return Task((1,), (), (), "vector", target=Target("y", 10.0, 2.0, 40, **target))


def test_the_mean_stays_between_the_targets_floor_and_ceiling():
    forecast = Forecast.from_gaussians(torch.tensor([[-9.0], [1.0], [9.0]]), torch.ones(1))
    bounded = forecast.in_units_of(numeric_task(floor=0, ceiling=20))
    assert bounded.parameters["mean"].tolist() == [0, 12, 20]


def test_a_forecast_of_the_logarithm_becomes_a_log_normal_that_cannot_run_away():
    shift, log_mean, log_std, largest_log = logs = (3.0, 1.0, 0.5, 4.0)
    task = numeric_task(logs=logs)
    forecast = Forecast.from_gaussians(torch.tensor([[2.0], [90.0]]), torch.ones(1))
    converted = forecast.in_units_of(task)
    oracle = stats.lognorm(log_std, loc=-shift, scale=math.exp(log_mean + 2 * log_std))
    ceiling = math.exp(largest_log + 1) - shift
    np.testing.assert_allclose(converted.parameters["mean"], [oracle.mean(), ceiling])
    assert converted.scores["spread"][0].item() == pytest.approx(oracle.std())

    normal_quantiles = torch.tensor(stats.norm.ppf(Forecast.levels, 2))[None]
    converted = Forecast.from_quantiles(normal_quantiles).in_units_of(task)
    np.testing.assert_allclose(converted.parameters["quantiles"][0], oracle.ppf(Forecast.levels))


def test_an_epochs_statistics_are_its_accuracy_and_its_nll():
    logits, labels = torch.tensor([[3.0, 1.0]] * 4).log(), torch.tensor([0, 0, 0, 1])
    statistics = Categorical(2).statistics(logits, labels, with_nll=True)
    expected = {"accuracy": 0.75, "nll": stats.entropy([3, 1])}
    assert {name: value.item() for name, value in statistics.items()} == pytest.approx(expected)
