"""Het-Net against the covariance of its layers, and against quadrature."""

import numpy as np
import pytest
import torch
from scipy.special import expit, ndtr
from torch import nn
from torch.testing import assert_close

from tests.support import experiment, task
from uqbench.core.method import Blueprint
from uqbench.core.network import Network
from uqbench.core.stage import Batch
from uqbench.methods.hetnet import HetNetPredictor, NoisyStage

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("float64")]


def built(classes, temperature=1.0, efficient=False, train_samples=100):
    stage = NoisyStage(
        rank=2, efficient=efficient, temperature=temperature, train_samples=train_samples
    )
    return stage, stage.build(Network(nn.Identity(), nn.Identity(), 4), task(counts=(5,) * classes))


def moments(head, features):
    """Return the mean [N, C] and covariance [N, C, C] of the logits, from the head's layers."""
    scale = nn.functional.softplus(head.scale(features)) + 1e-3
    if head.shared_factors is None:
        factors = head.factors(features).view(len(features), 2, -1).mT
    else:
        factors = head.factors(features).diag_embed() @ head.shared_factors.T
    return head.mean(features), factors @ factors.mT + scale.square().diag_embed()


def predict(network, features):
    return HetNetPredictor(network, 4096).double()(features)


@torch.no_grad()
@pytest.mark.parametrize("efficient", [False, True])
def test_samples_have_the_low_rank_plus_diagonal_covariance(efficient):
    (_, network), features = built(3, efficient=efficient), torch.randn(1, 4)
    samples = network(features).sample(torch.randn(200_000, 5))[:, :, 0]
    _, covariance = moments(network.head, features)
    draws = torch.randn(3, 5)
    assert_close(network(features).sample(draws[:, :, None]), network(features).sample(draws))
    assert_close(samples.T.cov(), covariance[0], atol=0.02 * covariance.max().item(), rtol=0)
    assert_close(predict(network, features).scores["noise_variance"][0], covariance[0].trace())


@torch.no_grad()
@pytest.mark.parametrize("temperature", [1.5, 1e-3])
def test_two_classes_match_quadrature_and_its_probit_limit(temperature):
    (_, network), features = built(2, temperature), torch.randn(6, 4)
    mean, covariance = moments(network.head, features)
    contrast = torch.tensor([1.0, -1.0])
    gap, spread = (mean @ contrast).numpy(), (contrast @ covariance @ contrast).sqrt().numpy()
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    smooth = expit((gap[:, None] + spread[:, None] * nodes) / temperature) @ weights / weights.sum()
    wanted = smooth if temperature > 1 else ndtr(gap / spread)
    np.testing.assert_allclose(predict(network, features).log_probs[:, 0].exp(), wanted, atol=0.006)


@torch.no_grad()
def test_without_noise_it_is_a_tempered_softmax():
    (_, network), features = built(3, temperature=2.0), torch.randn(6, 4)
    for parameter in [*network.head.factors.parameters(), network.head.scale.weight]:
        parameter.zero_()
    network.head.scale.bias.fill_(-40)
    assert_close(
        predict(network, features).log_probs,
        (network.head.mean(features) / 2).log_softmax(1),
        atol=1e-5,
        rtol=0,
    )


def test_one_training_sample_still_gives_log_probabilities():
    stage, network = built(3, train_samples=1)
    _, log_probs = stage.loss(network, Batch(torch.randn(6, 4), torch.zeros(6).long()), None)
    assert_close(log_probs.exp().sum(1), torch.ones(6))


@torch.no_grad()
def test_the_loss_is_the_log_of_the_mean_probability():
    (stage, network), features = built(2, train_samples=100_000), torch.randn(6, 4)
    labels = torch.arange(6) % 2
    loss, _ = stage.loss(network, Batch(features, labels), None)
    mean, covariance = moments(network.head, features)
    contrast = torch.tensor([1.0, -1.0])
    gap = ((1 - 2 * labels) * (mean @ contrast)).numpy()
    spread = (contrast @ covariance @ contrast).sqrt().numpy()
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    probs = expit(gap[:, None] + spread[:, None] * nodes) @ weights / weights.sum()
    assert loss.item() == pytest.approx(-np.log(probs).mean(), abs=0.01)


@pytest.mark.parametrize(("samples", "shares_draws"), [(4, False), (100, True)])
def test_only_many_training_samples_are_shared_by_a_batch(samples, shares_draws):
    stage, network = built(3, train_samples=samples)
    twins = Batch(torch.randn(1, 4).repeat(2, 1), torch.zeros(2).long())
    _, log_probs = stage.loss(network, twins, None)
    assert torch.allclose(log_probs[0], log_probs[1]) == shares_draws


@torch.no_grad()
def test_the_noise_starts_at_a_scale_near_one():
    _, network = built(3)
    assert_close(network(torch.zeros(1, 4)).scale, torch.full((3, 1), 1.001))


@torch.no_grad()
@pytest.mark.parametrize(("backbone", "is_flat"), [("frozen", True), ("identity", False)])
def test_behind_a_frozen_encoder_it_starts_from_equal_logits(backbone, is_flat):
    hetnet = experiment("method=hetnet", f"backbone={backbone}")
    network = hetnet.method.rebuild(Blueprint(task(), hetnet.backbone, n_val=0)).network
    noise = network(torch.randn(50, 4))
    assert (noise.mean.std() == 0 and noise.scale.std() < 1e-9) == is_flat
    assert noise.factors.std() > 0


@pytest.mark.parametrize(("classes", "rank", "samples"), [(3, 3, 100), (100, 6, 32)])
def test_the_automatic_rank_and_samples_follow_the_classes(classes, rank, samples):
    hetnet = experiment("method=hetnet")
    blueprint = Blueprint(task(counts=(5,) * classes), hetnet.backbone, n_val=0)
    stage = hetnet.method.stage(blueprint)
    assert (blueprint.network(stage).head.rank, stage.train_samples) == (rank, samples)
