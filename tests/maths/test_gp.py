import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from tests.engine.simulated_gpu import DEVICE, Calls, side_of, simulated
from uqbench.maths.gp import Kernel, Posterior, fit_kernel
from uqbench.maths.precision import to_device
from uqbench.methods.gp import GaussianProcess

LENGTHS, SIGNAL, NOISE = np.array([0.7, 3.0]), 2.0, 0.05


def wave(count):
    torch.manual_seed(count)
    points = 2 * torch.randn(count, 2)
    return points, (2 * points[:, :1]).sin() + 0.1 * torch.randn(count, 1)


def posterior(points, targets, inducing, blur=False):
    kernel = Kernel(*(torch.tensor(np.float64(value)) for value in (LENGTHS, SIGNAL, NOISE)))
    return Posterior().fit(points, targets, kernel, inducing, blur)


def exact(points, targets, new):
    oracle = GaussianProcessRegressor(
        SIGNAL * Matern(LENGTHS, nu=2.5), alpha=SIGNAL * NOISE, optimizer=None
    )
    mean, deviation = oracle.fit(points.numpy(), targets.numpy()).predict(new.numpy(), True)
    return mean, deviation**2


@pytest.mark.quick
def test_with_every_point_inducing_it_is_scikit_learns():
    (points, targets), (new, _) = wave(120), wave(30)
    predicted = posterior(points, targets, inducing=500)(new)
    for ours, theirs in zip(predicted, exact(points, targets, new), strict=True):
        np.testing.assert_allclose(ours[:, 0], theirs, atol=1e-4)


def test_with_fewer_it_is_near_that_and_far_away_it_is_the_prior():
    (points, targets), (new, _) = wave(1200), wave(50)
    fitted = posterior(points, targets, inducing=300)
    assert np.median(abs(fitted(new)[0][:, 0].numpy() - exact(points, targets, new)[0])) < 0.02
    mean, variance = fitted(torch.full((1, 2), 99.0))
    assert (mean.item(), variance.item()) == pytest.approx((0, SIGNAL))


def test_blurred_points_give_nearly_the_exact_posterior():
    (points, targets), (new, _) = wave(300), wave(50)
    blurred = posterior(points, targets, inducing=500, blur=True)(new)
    for ours, theirs in zip(blurred, exact(points, targets, new), strict=True):
        assert np.median(abs(ours[:, 0].numpy() - theirs)) < 0.01


def test_the_kernel_finds_the_noise_and_the_input_that_matters():
    lengths, signal, noise = fit_kernel(*wave(250), steps=60)
    assert lengths[1] > 5 * lengths[0]
    assert (signal * noise).sqrt().item() == pytest.approx(0.1, rel=0.3)


def test_on_mps_no_tensor_is_moved_and_widened_in_one_step(monkeypatch):
    """There, torch answers that with an error or with garbage."""
    (points, targets), process = wave(40), GaussianProcess("rows")
    process.points.fit(points.numpy())
    process.prior, process.posterior = targets.mean(0), posterior(points, targets, inducing=40)
    expected, move = process(points), Calls.moved

    def checked(calls, tensor, *where, **options):
        moved = move(calls, tensor, *where, **options)
        assert not (side_of(tensor) == DEVICE and moved.dtype == torch.float64)
        return moved

    monkeypatch.setattr(Calls, "moved", checked)
    with simulated("mps") as gpu:
        outputs = to_device(process, gpu.device)(points.to(gpu.device))
    torch.testing.assert_close(outputs, expected)
