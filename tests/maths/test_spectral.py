import pytest
import torch
from torch import nn
from torch.testing import assert_close

from uqbench.engine.cache import snapshot
from uqbench.maths.spectral import bound_batch_norms, bound_spectral_norms, was_bound_active

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("float64")]
LAYERS = {
    "linear": (lambda: nn.Linear(6, 5), (6,)),
    "conv": (lambda: nn.Conv2d(2, 3, 3, padding=1), (2, 4, 4)),
    "strided": (lambda: nn.Conv2d(2, 3, 3, stride=2, padding=1), (2, 6, 6)),
    "pointwise": (lambda: nn.Conv2d(2, 3, 1), (2, 3, 3)),
    "grouped": (lambda: nn.Conv2d(2, 4, 1, groups=2), (2, 3, 3)),
}


def operator_norm(layer, shape):
    jacobian = torch.autograd.functional.jacobian(layer.eval(), torch.zeros(1, *shape))
    return torch.linalg.matrix_norm(jacobian.reshape(-1, torch.Size(shape).numel()), 2).item()


@pytest.mark.parametrize("coefficient", [0.2, 50.0])
@pytest.mark.parametrize("kind", LAYERS)
def test_the_operator_norm_is_bounded_and_never_raised(kind, coefficient):
    make, shape = LAYERS[kind]
    layer = make()
    free = operator_norm(layer, shape)
    bound_spectral_norms(layer.train(), coefficient, shape)
    for _ in range(200):
        layer(torch.zeros(1, *shape))
    assert operator_norm(layer, shape) == pytest.approx(min(free, coefficient), rel=1e-3)
    assert was_bound_active(layer) == (free > coefficient)


@pytest.mark.parametrize("bounds_batch_norm", [False, True])
def test_batch_norm_undoes_a_bound_unless_it_is_bounded_too(bounds_batch_norm):
    layers, inputs = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), torch.randn(500, 2)
    layers[0].weight.data = torch.diag(torch.tensor([1.0, 0.5]))
    inputs *= torch.tensor([0.1, 4]) / inputs.std(0)
    bound_spectral_norms(layers, 3.0, (2,))
    if bounds_batch_norm:
        bound_batch_norms(layers, 3.0)
    for _ in range(200):
        layers(inputs)
    gains = torch.autograd.functional.jacobian(layers.eval(), inputs[:1])[0, :, 0].diagonal()
    assert gains.tolist() == pytest.approx([3 if bounds_batch_norm else 10, 0.25], rel=1e-3)
    assert was_bound_active(layers) == bounds_batch_norm


def test_a_kernel_of_ones_does_not_amplify_an_image_of_ones():
    layer, image = nn.Conv2d(1, 1, 3, padding=1, bias=False), torch.ones(1, 1, 28, 28)
    nn.init.ones_(layer.weight)
    bound_spectral_norms(layer, 1.0, (1, 28, 28))
    assert 0.9 < layer.eval()(image).norm() / image.norm() < 1.05


@pytest.mark.parametrize("kind", LAYERS)
def test_the_gradient_flows_through_the_norm(kind):
    make, shape = LAYERS[kind]
    layer, inputs = make(), torch.randn(3, *shape)
    bound_spectral_norms(layer, 0.1, shape)
    raw = layer.parametrizations.weight.original
    (in_training,) = torch.autograd.grad(layer.train()(inputs).square().sum(), raw)
    (by_autograd,) = torch.autograd.grad(layer.eval()(inputs).square().sum(), raw)
    assert_close(in_training, by_autograd)
    assert in_training.norm() > 0
    assert (in_training * raw).sum().abs() < 1e-12  # the output ignores the raw weight's scale


def test_eval_mode_changes_nothing():
    layer, inputs = nn.Conv2d(2, 3, 3), torch.randn(1, 2, 5, 5)
    bound_spectral_norms(layer, 0.1, (2, 5, 5))
    before = snapshot(layer.eval())
    assert torch.equal(layer(inputs), layer(inputs))
    assert_close(snapshot(layer), before, atol=0, rtol=0)


def test_a_layer_that_starts_at_zero_is_bounded_once_it_grows():
    layer = nn.Linear(3, 3)
    nn.init.zeros_(layer.weight)
    bound_spectral_norms(layer, 1.0, (3,))
    layer.parametrizations.weight.original.data = 5 * torch.eye(3)
    assert_close(layer.weight, torch.eye(3))
