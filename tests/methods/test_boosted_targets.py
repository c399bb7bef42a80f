"""Boosting on targets that are far from Gaussian."""

import numpy as np
import pandas as pd
import pytest
import torch

import uqbench
from tests.support import experiment
from uqbench.core.learner import Examples
from uqbench.core.splitting import Fold
from uqbench.methods.regression.boosting import BoostedGaussian


def amounts(seed, count=1000):
    """Return a table whose target t is zero in four rows of five."""
    frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(count, 3)), columns=list("abc"))
    return frame.assign(t=np.where(frame.a > 0.85, np.exp(5 + frame.b), 0))


@pytest.fixture(scope="module")
def learner():
    return experiment("method=boosting", "dataset=sine").method.learner


def learn(learner, inputs, targets):
    fold = Fold(*np.split(np.arange(len(inputs)), [len(inputs) * 5 // 6]))
    return learner.learn(Examples(inputs.astype("f"), targets.astype("f")), [fold], None, 0)


def test_mostly_zeros_get_a_sharp_forecast_on_every_draw(learner):
    from scoringrules import crps_normal

    new, scores = amounts(99, 4000), []
    for seed in range(8):
        inputs, targets = np.hsplit(amounts(seed, 700).to_numpy(), [3])
        predictor = BoostedGaussian(learn(learner, inputs, targets[:, 0] / 150).states[0])
        forecast = predictor(torch.tensor(new[list("abc")].to_numpy("f")))
        mean, spread = forecast.parameters["mean"].numpy(), forecast.scores["spread"].numpy()
        scores.append(crps_normal(new.t.to_numpy(), 150 * mean, 150 * spread).mean())
    # Always saying zero scores about 49, and a sum of trees about 18.
    assert max(scores) < 20
    assert np.mean(scores) < 11


def test_effects_that_add_or_a_lone_amount_keep_the_sum(learner):
    inputs = np.random.default_rng(0).normal(size=(600, 3))
    for targets in (inputs[:, 0] * inputs[:, 1] + inputs[:, 2], np.arange(600) == 0):
        assert not learn(learner, inputs, targets).found["multiplies"]


def test_a_product_is_saved_and_stays_within_the_training_targets(evaluated, tmp_path):
    frame = amounts(0)
    result = evaluated("method=boosting", data=frame, target="t")
    assert result.record.fitted["multiplies"]
    mean = uqbench.load(result.model.save(tmp_path / "model")).predict(frame).mean
    test = result.predictions["test"]
    assert mean[test.ids] == pytest.approx(test.arrays()["mean"], abs=1e-3)
    assert -1e-3 < mean.min() < mean.max() < frame.t.max() + 1e-3
