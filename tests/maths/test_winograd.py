"""Winograd's convolution against torch's direct one."""

import pytest
import torch
from torch.nn.functional import conv2d, max_pool2d

from uqbench.maths import winograd
from uqbench.maths.winograd import winograd_conv

SIZES = [(2, 2), (3, 3), (7, 7), (8, 5), (15, 15), (11, 23), (31, 31)]


def direct(images, filters, pooled):
    outputs = conv2d(images, filters, padding=1)
    return max_pool2d(outputs, 2) if pooled else outputs


@pytest.mark.parametrize(
    ("size", "pooled"), [((1, 4), False), *((size, on) for size in SIZES for on in (False, True))]
)
def test_outputs_and_gradients_are_the_direct_convolutions(float64, monkeypatch, size, pooled):
    monkeypatch.setattr(winograd, "_VALUES_AT_ONCE", 4000)  # from one part to one for each image
    images = torch.randn(5, 3, *size, requires_grad=True)
    filters = torch.randn(4, 3, 3, 3, requires_grad=True)
    ours, expected = winograd_conv(images, filters, pooled), direct(images, filters, pooled)
    torch.testing.assert_close(ours, expected)
    slopes = torch.randn_like(expected)
    torch.testing.assert_close(
        torch.autograd.grad(ours, (images, filters), slopes),
        torch.autograd.grad(expected, (images, filters), slopes),
    )


def test_the_longest_tile_keeps_nearly_five_digits_in_float32():
    images, filters = torch.randn(4, 128, 7, 7), torch.randn(16, 128, 3, 3)
    expected = direct(images.double(), filters.double(), pooled=False)
    error = winograd_conv(images, filters, pooled=False) - expected
    assert error.norm() < 3e-5 * expected.norm()
