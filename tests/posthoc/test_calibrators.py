import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from uqbench import Forecast, Prediction
from uqbench.posthoc.matrix import MatrixScaling, posterior_mode
from uqbench.posthoc.temperature import TemperatureScaling

pytestmark = pytest.mark.usefixtures("float64")


def drawn(count, classes, distort, sharpness=2.0):
    logits = sharpness * torch.randn(count, classes)
    labels = torch.distributions.Categorical(logits=logits).sample()
    return Prediction.from_logits(distort(logits)), labels, cross_entropy(logits, labels)


def nll_after(calibrator, *sample):
    """On fresh examples, with that of the true probabilities and of the given ones."""
    calibrator.fit(*drawn(*sample)[:2])
    given, labels, least = drawn(20_000, *sample[1:])
    return (*(cross_entropy(one.log_probs, labels) for one in (calibrator(given), given)), least)


def test_a_temperature_undoes_a_factor_and_only_a_matrix_undoes_biased_classes():
    for calibrator in (TemperatureScaling(), MatrixScaling(10)):
        after, before, least = nll_after(calibrator, 3000, 10, lambda logits: 3 * logits)
        assert after < least + 0.005 < before - 0.5
    factors, bias = torch.linspace(0.7, 1.5, 10), torch.randn(10)
    scaled, _, least = nll_after(
        TemperatureScaling(), 3000, 10, lambda logits: factors * logits + bias
    )
    assert scaled > least + 0.1
    mended, _, least = nll_after(
        MatrixScaling(10), 3000, 10, lambda logits: factors * logits + bias
    )
    assert mended < least + 0.03


@pytest.mark.parametrize(("count", "classes", "sharpness"), [(15, 3, 2), (20, 3, 12), (100, 30, 3)])
def test_a_small_or_error_free_split_does_little_harm(count, classes, sharpness):
    for make in (TemperatureScaling, lambda: MatrixScaling(classes)):
        found = [nll_after(make(), count, classes, lambda z: z, sharpness) for _ in range(8)]
        harms = [float(after / before) - 1 for after, before, _ in found]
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
