"""A prediction's mean, its spread and the parts of its entropy describe one distribution."""

import numpy as np
import pytest
import torch

import uqbench
from tests.data.samples import loans
from tests.support import fewer
from uqbench.core.prediction import Prediction

TABLE = loans(300)
METHODS = {
    "a blend": ("method=blend",),
    "a bag": ("method=bag", "method.base=dropout"),
    "an ensemble with a temperature": ("method=ensemble", "calibrator=temperature"),
    "dropout with a matrix": ("method=dropout", "calibrator=matrix"),
    "a Dirichlet with a temperature": ("method=edl", "calibrator=temperature"),
    "Laplace with a link": ("method=laplace", "method.link=probit"),
}


@pytest.mark.parametrize("name", METHODS)
def test_a_stored_model_and_its_predictions_are_consistent(evaluated, name, tmp_path):
    options = METHODS[name]
    small = (*fewer(*options), "trainer=smoke", "backbone.width=16")
    result = evaluated(*options, *small, data=TABLE, label="lost")
    predictions = uqbench.load(result.model.save(tmp_path)).predict(TABLE)
    probs = predictions.probs
    assert predictions.probs_std.max() > 0
    assert (predictions.probs_std <= np.sqrt(probs * (1 - probs)) + 1e-9).all()
    for scores in (predictions.scores, result.predictions["test"].scores):
        parts = scores["expected_entropy"], scores["mutual_information"]
        assert sum(parts) == pytest.approx(scores["entropy"], abs=1e-9)
        assert np.min(parts) >= 0


@pytest.mark.parametrize("temperature", [0.3, 3.0])
def test_a_moved_dirichlet_has_the_spread_of_one_with_its_concentration(temperature):
    alpha = torch.tensor([[6.0, 3.0, 1.0], [0.5, 0.3, 0.2]], dtype=torch.float64)
    before = Prediction.from_dirichlet(alpha)
    after = before.with_logits(before.log_probs / temperature)
    moved = torch.distributions.Dirichlet(after.log_probs.exp() * alpha.sum(1, keepdim=True))
    torch.testing.assert_close(after.probs_std, moved.stddev, rtol=1e-3, atol=0)


@pytest.mark.parametrize("size", [1, 30, 1000])
@pytest.mark.parametrize("temperature", [0.05, 20.0])
def test_extreme_logits_and_temperatures_stay_within_the_bounds(size, temperature):
    logits = size * torch.randn(5, 200, 4, generator=torch.Generator().manual_seed(0))
    before = Prediction.from_samples(logits)
    after = before.with_logits(before.log_probs / temperature).with_entropy_decomposed()
    probs, scores = after.log_probs.exp(), after.scores
    assert (after.probs_std.square() <= probs * (1 - probs) + 1e-12).all()
    assert (scores["expected_entropy"] >= 0).all()
    assert (scores["expected_entropy"] <= scores["entropy"]).all()


def test_a_prediction_that_nothing_has_moved_keeps_its_parts():
    plain = Prediction.from_samples(
        torch.randn(5, 50, 3, generator=torch.Generator().manual_seed(0))
    )
    same = plain.with_logits(plain.log_probs).with_entropy_decomposed()
    torch.testing.assert_close(same.arrays(), plain.arrays())
