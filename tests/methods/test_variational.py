"""Both variational Bayesian last layers for classes, against their authors' library."""

import pytest
import torch
import vbll
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from tests.support import experiment, task
from uqbench.core.method import Blueprint
from uqbench.core.network import Network
from uqbench.core.priors import LastLayerPrior
from uqbench.core.stage import Batch
from uqbench.maths.gaussians import gaussian_kl
from uqbench.methods.gvbll import GenerativeStage
from uqbench.methods.vbll import DiscriminativeStage, VBLLPredictor

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("float64")]
PRIOR = LastLayerPrior(scale=1.5, wishart_scale=0.7, dof=2.0)
ORACLE = {"regularization_weight": 1 / 60, "prior_scale": 1.5, "wishart_scale": 0.7, "dof": 2.0}


def built(stage):
    batch = Batch(torch.randn(9, 4), torch.arange(9) % 3)
    return stage.build(Network(nn.Identity(), nn.Identity(), 4), task()), batch


def generative(class_priors):
    return GenerativeStage(prior=PRIOR, class_priors=class_priors, start="random", noise=1.0)


def test_the_generative_loss_matches_vbll():
    stage = generative(class_priors=False)
    network, batch = built(stage)
    oracle = vbll.GenClassification(4, 3, parameterization="diagonal", **ORACLE)
    oracle.mu_mean, oracle.mu_logdiag = network.head.means, network.head.log_std
    oracle.noise_logdiag = network.head.log_noise_std
    assert_close(
        stage.loss(network, batch, None)[0], oracle(batch.inputs).train_loss_fn(batch.labels)
    )


def test_the_generative_density_includes_the_class_priors_once():
    network, batch = built(generative(class_priors=True))
    head = network.head
    deviations = ((2 * head.log_std).exp() + (2 * head.log_noise_std).exp()).sqrt()
    log_joint = Normal(head.means, deviations).log_prob(batch.inputs[:, None]).sum(2)
    log_joint += (torch.tensor([30, 20, 10]) / 60).log()
    prediction = head.predict(batch.inputs)
    assert_close(prediction.log_probs, log_joint.log_softmax(1))
    assert_close(prediction.scores["neg_log_density"], -log_joint.logsumexp(1))


def test_the_generative_bound_is_below_the_likelihood_and_tight_without_variance():
    network, (features, labels) = built(generative(class_priors=True))

    def gap():
        bound, log_joint = network.head.bound(features, labels)
        return log_joint.log_softmax(1)[range(9), labels] - bound

    assert (gap() > 0).all()
    network.head.log_std.data.fill_(-20)
    assert gap().abs().max() < 1e-9


def test_far_away_the_softmax_is_certain_while_the_density_falls_quadratically():
    network, _ = built(generative(class_priors=True))
    prediction = network.head.predict(torch.tensor([[1e3], [1e4]]) * torch.randn(4))
    assert prediction.scores["one_minus_max_prob"].max() < 1e-9
    near, far = prediction.scores["neg_log_density"].tolist()
    assert far / near == pytest.approx(100, rel=0.01)


def test_the_kl_is_the_true_one_plus_a_constant():
    means, deviations = torch.randn(12), torch.rand(12)
    exact = kl_divergence(Normal(means, deviations), Normal(0.0, 1.5**0.5)).sum()
    assert_close(
        gaussian_kl(means, deviations.square().sum(), 2 * deviations.log().sum(), 1.5) - 6, exact
    )


@pytest.mark.parametrize("covariance", ["diagonal", "dense"])
def test_the_discriminative_loss_and_prediction_match_vbll(covariance):
    stage = DiscriminativeStage(prior=PRIOR, covariance=covariance)
    network, batch = built(stage)
    head, oracle = (
        network.head,
        vbll.DiscClassification(4, 3, parameterization=covariance, **ORACLE),
    )
    oracle.W_mean, oracle.W_logdiag, oracle.noise_logdiag = (
        head.means,
        head.log_diagonal,
        head.log_noise_std,
    )
    if covariance == "dense":
        oracle.W_offdiag = head.lower = nn.Parameter(0.3 * torch.randn(3, 4, 4))
    assert_close(
        stage.loss(network, batch, None)[0], oracle(batch.inputs).train_loss_fn(batch.labels)
    )
    probs = VBLLPredictor(network, 4096)(batch.inputs).log_probs.exp()
    assert_close(probs, oracle.predictive(batch.inputs, 20_000), atol=0.015, rtol=0)


@pytest.mark.parametrize(
    ("backbone", "stops_early", "noise"),
    [
        ("mlp", False, 0.3),
        ("mlp", True, 1.0),
        ("identity", False, 2.0),
        ("identity", True, 2.0),
        ("frozen", True, 4.0),
    ],
)
def test_fixed_features_and_early_stopping_get_a_wider_start(backbone, stops_early, noise):
    gvbll = experiment("method=gvbll", f"backbone={backbone}")
    blueprint = Blueprint(task(), gvbll.backbone, n_val=0, stops_early=stops_early)
    head = gvbll.method.rebuild(blueprint).network.head
    assert head.log_noise_std.exp().mean().item() == pytest.approx(noise)
    assert (head.log_std < head.log_noise_std).all()


def test_a_random_start_scatters_around_the_given_noise():
    stage = GenerativeStage(prior=PRIOR, class_priors=True, start="random", noise=5.0)
    head = stage.build(Network(nn.Identity(), nn.Identity(), 2000), task()).head
    assert head.log_noise_std.mean().exp().item() == pytest.approx(5, rel=0.1)
