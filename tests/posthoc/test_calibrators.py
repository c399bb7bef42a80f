"""Temperature scaling and matrix scaling, on labels drawn from known probabilities."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from torch.nn.functional import cross_entropy

from uqbench import Forecast, Prediction
from uqbench.posthoc.matrix import MatrixScaling, posterior_mode
from uqbench.posthoc.temperature import TemperaturePrior, TemperatureScaling, fit_temperature

pytestmark = pytest.mark.usefixtures("float64")


def drawn(count, classes, distort, sharpness=2.0):
    """Return a distorted prediction, labels that follow the true logits, and those logits."""
    logits = sharpness * torch.randn(count, classes)
    labels = torch.distributions.Categorical(logits=logits).sample()
    return Prediction.from_logits(distort(logits)), labels, logits


def nll_after(calibrator, count, *distribution):
    """Fit it, and return the expected NLL of fresh examples after it, before it, and at best."""
    prediction, labels, _ = drawn(count, *distribution)
    calibrator.fit(prediction, labels)
    fresh, _, logits = drawn(2000, *distribution)
    candidates = (calibrator(fresh).log_probs, fresh.log_probs, logits)
    return [cross_entropy(candidate, logits.softmax(1)) for candidate in candidates]


def test_a_temperature_undoes_a_factor_and_only_a_matrix_undoes_biased_classes():
    for calibrator in (TemperatureScaling(), MatrixScaling(5)):
        after, before, least = nll_after(calibrator, 2000, 5, lambda logits: 3 * logits)
        assert after < least + 0.005 < before - 0.5
    factors, bias = torch.linspace(0.7, 1.5, 5), torch.linspace(-1.5, 1.5, 5)
    scaled, _, least = nll_after(
        TemperatureScaling(), 2000, 5, lambda logits: factors * logits + bias
    )
    assert scaled > least + 0.1
    mended, _, least = nll_after(MatrixScaling(5), 2000, 5, lambda logits: factors * logits + bias)
    assert mended < least + 0.03


@pytest.mark.parametrize(("count", "classes", "sharpness"), [(15, 3, 2), (20, 3, 12), (100, 30, 3)])
def test_a_small_or_error_free_split_does_little_harm(count, classes, sharpness):
    for make in (TemperatureScaling, lambda: MatrixScaling(classes)):
        nlls = [nll_after(make(), count, classes, lambda z: z, sharpness) for _ in range(8)]
        harms = [float(after / before) - 1 for after, before, _ in nlls]
        assert np.mean(harms) < 0.05
        assert max(harms) < 0.25


def test_the_matrix_is_the_mode_of_its_posterior():
    prediction, labels, _ = drawn(200, 4, lambda logits: logits.roll(1, 1) / 2 + logits)
    z = prediction.log_probs - prediction.log_probs.mean(1, keepdim=True)
    weight, bias = (values.requires_grad_() for values in posterior_mode(z, labels, 0.15))
    widths = 0.15 * (1 + torch.eye(4)) / 2 / z.square().mean().sqrt()
    prior = ((weight - torch.eye(4)) / widths).square().sum() + (bias / 0.15).square().sum()
    (cross_entropy(z @ weight + bias, labels, reduction="sum") + prior / 2).backward()
    assert max((widths * weight.grad).abs().max(), (0.15 * bias.grad).abs().max()) < 0.01
    assert (weight - torch.eye(4)).abs().max() > 0.05


@pytest.mark.parametrize("form", ["gaussians", "student", "quantiles"])
def test_a_temperature_gives_a_forecast_the_width_of_its_errors(form):
    mean, ones = torch.randn(1500), torch.ones(1500)
    steps = torch.special.ndtri(torch.tensor(Forecast.levels))
    forecast = {
        "gaussians": Forecast.from_gaussians(
            mean[:, None] + torch.tensor([-0.3, 0.3]), 0.91 * ones[:1]
        ),
        "student": Forecast.from_student_t(mean, ones, 1000 * ones),
        "quantiles": Forecast.from_quantiles(mean[:, None] + steps),
    }[form]
    (scaling := TemperatureScaling()).fit(forecast, mean + 3 * torch.randn(1500))
    widened = scaling(forecast)
    np.testing.assert_allclose(widened.scores["spread"], 3, rtol=0.06)
    np.testing.assert_allclose(widened.parameters["mean"], mean, atol=1e-9)


@pytest.mark.quick
@pytest.mark.parametrize("factor", [0.3, 3])
def test_the_temperature_is_the_mode_under_each_half_of_its_prior(factor):
    prediction, labels, _ = drawn(40, 3, lambda logits: factor * logits)
    prior = TemperaturePrior(sharpening_std=0.2, softening_std=0.6, pseudo_examples=2)

    def loss(temperature):
        log_probs = (prediction.log_probs / temperature).log_softmax(1)
        std = 0.2 if temperature < 1 else 0.6
        nll = -log_probs[range(40), labels].sum() - 2 * log_probs.mean()
        return nll.item() + np.log(temperature) ** 2 / (2 * std**2)

    expected = minimize_scalar(loss, bounds=(0.1, 10)).x
    assert (expected > 1) == (factor > 1)
    assert fit_temperature(prediction.log_probs, labels, prior) == pytest.approx(expected, rel=2e-3)


def test_smoothing_mixes_in_the_uniform_distribution_and_is_saved():
    prediction, labels, _ = drawn(19, 4, lambda logits: logits)
    plain, smoothed = TemperatureScaling(), TemperatureScaling(smoothing=2)
    assert plain.fit(prediction, labels) == smoothed.fit(prediction, labels)
    expected = 0.9 * plain(prediction).log_probs.exp() + 0.1 / 4
    torch.testing.assert_close(smoothed(prediction).log_probs.exp(), expected)
    assert list(plain.state_dict()) == ["temperature"]
    assert list(smoothed.state_dict()) == ["temperature", "even"]
