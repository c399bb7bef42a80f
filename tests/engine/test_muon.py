"""Muon, against the singular value decomposition and against torch's own."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tests.support import experiment
from uqbench.engine.muon import muon_step, orthogonalised
from uqbench.engine.optimiser import Optimiser

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("float64")]


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
def test_only_the_singular_values_change(shape):
    matrix = torch.randn(shape)
    left, values, right = torch.linalg.svd(matrix / matrix.norm(), full_matrices=False)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert_close(orthogonalised(matrix), left * values @ right)
    assert_close(values, torch.ones(4), atol=0.35, rtol=0)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch 2.9")
def test_steps_match_those_of_torch_at_a_fixed_norm():
    filters = torch.randn(4, 2, 3, 3).to(memory_format=torch.channels_last)
    filters *= 2 / filters.norm()  # torch's rate is for a norm of the square root of the rows
    momentum, matrix = torch.zeros_like(filters), nn.Parameter(filters.flatten(1).clone())
    oracle = torch.optim.Muon([matrix], lr=0.3, weight_decay=0, momentum=0.6, ns_steps=3)
    for gradient in torch.randn(4, *filters.shape):
        muon_step(filters, gradient, momentum, 0.3)
        matrix.grad = gradient.flatten(1)
        oracle.step()
        matrix.data *= 2 / matrix.norm()
    assert_close(filters.flatten(1), matrix.data, atol=0.02, rtol=0)  # torch rounds to bfloat16


def test_adamw_takes_vectors_the_head_and_matrices_of_zeros():
    starts = [torch.randn(3, 3), torch.randn(3), torch.zeros(3, 3), torch.randn(3, 3)]
    gradients = list(map(torch.randn_like, starts))

    def stepped(name):
        parameters = [nn.Parameter(start.clone()) for start in starts]
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.clone()
        trainer = experiment(f"trainer.optimizer={name}").trainer
        Optimiser(parameters, [], trainer, encoder=parameters[:3]).step(0.01)
        return [parameter.data for parameter in parameters]

    turned, *others = stepped("muon")
    assert_close(others, stepped("adamw")[1:])
    assert_close(turned.norm(), starts[0].norm())
    assert 0.05 < (turned - starts[0]).norm() / turned.norm() < 0.12
