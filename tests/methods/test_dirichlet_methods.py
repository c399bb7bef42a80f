"""Flows, the Dirichlet's closed forms, PostNet and EDL, against autograd, zuko and SciPy."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.distributions import Dirichlet, kl_divergence
from torch.testing import assert_close

from tests.support import task
from uqbench.core.network import Network
from uqbench.core.prediction import Prediction, dirichlet_entropy
from uqbench.core.stage import Batch, Progress
from uqbench.maths import dirichlet
from uqbench.maths.flows import MaskedAutoregressiveFlow, RadialFlows
from uqbench.methods.edl import EvidentialStage
from uqbench.methods.postnet import PostNetHead, PostNetStage

pytestmark = pytest.mark.quick

FLOWS = {
    "radial": lambda size: RadialFlows(size, 4, count=2),
    "maf": lambda size: MaskedAutoregressiveFlow(size, 2, 8),
}


@pytest.mark.parametrize("kind", FLOWS)
def test_log_determinants_match_autograd(float64, kind):
    flow, z = FLOWS[kind](3), torch.randn(3)
    jacobians = torch.autograd.functional.jacobian(
        lambda z: flow.transform(z[None])[0].reshape(-1, 3), z
    )
    assert_close(flow.transform(z[None])[1].flatten(), jacobians.slogdet().logabsdet)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_the_autoregressive_flow_gives_what_zuko_does(float64, size):
    flow, z = MaskedAutoregressiveFlow(size, 3, 8), 5 * torch.randn(7, size)
    assert_close(flow.transform(z), flow.layers().call_and_ladj(z))


@torch.no_grad()
@pytest.mark.parametrize("kind", FLOWS)
def test_each_flow_integrates_to_one(float64, kind):
    axis = torch.linspace(-12, 12, 201)
    mass = FLOWS[kind](2)(torch.cartesian_prod(axis, axis)).exp().sum(0) * 0.12**2
    assert_close(mass, torch.ones_like(mass), atol=2e-3, rtol=0)


def test_the_entropy_matches_scipy_even_at_huge_evidence(float64):
    alpha = torch.tensor([[0.5, 2.0, 7.0], [1.0, 1.0, 1.0]])
    np.testing.assert_allclose(
        dirichlet_entropy(alpha), [stats.dirichlet.entropy(a) for a in alpha.numpy()]
    )
    one_hot = torch.tensor([[1e8 + 1] + [1.0] * 9], dtype=torch.float32)
    assert Prediction.from_dirichlet(one_hot).scores["dirichlet_entropy"].item() == pytest.approx(
        -156.8, abs=0.05
    )


@pytest.mark.parametrize("total", [1e7, 1e13])
def test_the_entropy_approaches_a_gaussians(float64, total):
    shares = torch.tensor([0.2, 0.3, 0.5])
    covariance = (shares.diag() - shares.outer(shares))[:2, :2] / total
    wanted = (2 * math.pi * math.e * covariance).logdet() / 2
    assert_close(dirichlet_entropy(total * shares), wanted, atol=1e-5, rtol=0)


def test_closed_forms_match_sampling(float64):
    alpha, labels = torch.tensor([[1.5, 2.0, 7.0], [3.0, 1.0, 1.0]]), torch.tensor([2, 1])
    draws, truth = Dirichlet(alpha).sample((100_000,)), nn.functional.one_hot(labels, 3)
    close = {"atol": 0.01, "rtol": 0}
    assert_close(
        dirichlet.expected_nll(alpha, labels), -(draws.log() * truth).sum(2).mean(0), **close
    )
    assert_close(
        dirichlet.expected_squared_error(alpha, labels),
        (draws - truth).square().sum(2).mean(0),
        **close,
    )
    prediction = Prediction.from_dirichlet(alpha)
    assert_close(
        prediction.scores["expected_entropy"], torch.special.entr(draws).sum(2).mean(0), **close
    )
    assert_close(prediction.probs_std, draws.std(0), **close)


def bayesian_loss_by_scipy(alpha, labels, entropy_weight):
    """The marginal of p(label) is a beta distribution, whose mean log comes by quadrature."""
    return np.mean(
        [
            -stats.beta(row[label], row.sum() - row[label]).expect(np.log)
            - entropy_weight * stats.dirichlet.entropy(row)
            for row, label in zip(alpha.numpy(), labels, strict=True)
        ]
    )


def test_the_bayesian_loss_rewards_entropy(float64):
    alpha, labels = torch.tensor([[1.5, 2.0, 7.0], [30.0, 1.0, 4.0]]), torch.tensor([2, 1])
    assert dirichlet.bayesian_loss(alpha, labels, 0.5).item() == pytest.approx(
        bayesian_loss_by_scipy(alpha, labels, 0.5)
    )


def test_postnet_minimises_the_bayesian_loss_of_its_evidence(float64):
    evidence, labels = torch.tensor([[0.5, 1.0, 6.0], [29.0, 0.1, 3.0]]), torch.tensor([2, 1])
    stage = PostNetStage(latent=2, flow_layers=1, entropy_weight=0.1)
    loss, _ = stage.loss(nn.Identity(), Batch(evidence.log(), labels), None)
    assert loss.item() == pytest.approx(bayesian_loss_by_scipy(1 + evidence, labels, 0.1))


def test_vacuity_is_the_priors_share_of_the_concentration(float64):
    alpha = torch.tensor([[2.0, 2.0, 2.0], [2.0, 20.0, 2.0]])
    vacuity = Prediction.from_dirichlet(alpha, prior=2.0).scores["vacuity"]
    assert vacuity.tolist() == pytest.approx([1, 0.25])


def test_the_evidence_clamp_passes_its_gradient():
    log_evidence = torch.tensor([-50.0, 50.0], dtype=torch.float64, requires_grad=True)
    clamped = dirichlet.evidence(log_evidence).log()
    clamped.sum().backward()
    assert clamped.tolist() == pytest.approx([-30, 30])
    assert log_evidence.grad.tolist() == pytest.approx([1, 1])


@torch.no_grad()
def test_postnet_evidence_is_the_class_count_times_the_density(float64):
    head = PostNetHead(2, task(), latent=2, flow_layers=2)
    head.project = nn.Identity()
    head.flows.b.copy_(head.flows.a)
    prediction = head.predict(torch.tensor([[0.0, 0.0], [50.0, 0.0]]))
    alpha = 1 + torch.tensor([[30, 20, 10], [0, 0, 0]]) / (2 * math.pi)
    assert_close(prediction.log_probs.exp(), alpha / alpha.sum(1, keepdim=True))
    assert_close(
        prediction.scores["neg_log_density"], math.log(2 * math.pi) + torch.tensor([0, 1250.0])
    )


def test_the_evidential_kl_term_anneals_and_spares_the_true_class(float64):
    stage = EvidentialStage(evidence="relu", error="nll", kl_weight=1.0, annealing_epochs=10)
    network, batch = (
        Network(nn.Identity(), nn.Identity(), 3),
        Batch(torch.tensor([[4.0, 2.0, -1.0]]), torch.tensor([0])),
    )
    kl = kl_divergence(Dirichlet(torch.tensor([1.0, 3.0, 1.0])), Dirichlet(torch.ones(3)))
    for epoch, weight in ((0, 0), (5, 0.5), (30, 1)):
        assert_close(
            stage.loss(network, batch, Progress(epoch, 40, False))[0], math.log(9 / 5) + weight * kl
        )


def test_the_entropys_series_agrees_with_scipy_where_both_are_accurate(float64):
    alpha = torch.tensor([1.1e6, 1.1e6, 3.0, 0.5])
    expected = stats.dirichlet.entropy(alpha.numpy())
    assert dirichlet_entropy(alpha).item() == pytest.approx(expected, abs=1e-7)


@torch.no_grad()
def test_a_radial_flow_starts_around_zero_and_keeps_its_centre_in_place(float64):
    flow = RadialFlows(400, layers=1)
    centre = flow.centres.view(1, 400)
    assert centre.mean().abs() < centre.std() / 5
    assert_close(flow.transform(centre)[0][0], centre)
