"""A wrapped model's correction, whose gradients are written out, against torch's autograd."""

from dataclasses import replace

import pytest
import torch

from tests.support import task
from uqbench.core.data import Target
from uqbench.methods.wrapped import Corrected

pytestmark = pytest.mark.quick

N_ROWS = 300


def too_sure_classifier():
    logits = torch.randn(N_ROWS, 3)
    labels = torch.distributions.Categorical(logits=logits).sample()
    return task(), (3 * logits + torch.tensor([1.0, 0, 0])).log_softmax(1), labels


def biased_regressor():
    means = torch.randn(N_ROWS)
    targets = means + (means / 2).exp() * torch.randn(N_ROWS) / 3
    regression = replace(task(counts=()), target=Target("t", 0.0, 1.0, N_ROWS))
    return regression, (means / 2 + 0.5)[:, None], targets


@pytest.mark.parametrize("case", [too_sure_classifier, biased_regressor])
def test_the_fit_maximises_the_posterior_of_what_the_module_predicts(float64, case):
    its_task, outputs, labels = case()
    uncorrected = Corrected(its_task).fit(outputs, labels, with_correction=False)
    corrected = Corrected(its_task).fit(outputs, labels, with_correction=True)

    params = corrected.terms.requires_grad_()
    prior_stds = torch.tensor([1, 5, 3, *[0.7] * outputs.shape[1]])
    nll = corrected.with_nll(outputs, labels).scores["nll"].mean()
    (nll + (params / prior_stds).square().sum() / 2 / N_ROWS).backward()

    assert params.grad.abs().max() < 1e-4
    assert nll < uncorrected.with_nll(outputs, labels).scores["nll"].mean() - 0.2
