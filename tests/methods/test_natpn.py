"""NatPN for classes and for a number, against closed forms, SciPy and sampling."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn.functional import softplus
from torch.testing import assert_close

from tests.support import codes, experiment, task
from uqbench.core.method import Blueprint
from uqbench.core.network import Network
from uqbench.core.stage import Batch
from uqbench.maths.dirichlet import bayesian_loss
from uqbench.methods.natpn import Architecture, FineTune, Joint, NatPNHead, WarmUp
from uqbench.methods.regression.natpn import NormalHead, NormalInverseGamma

RADIAL = Architecture(
    flow="radial", flow_layers=2, latent=2, batch_norm=False, budget="exp", prior=2.0
)
PHASE = {"architecture": RADIAL, "freezes_encoder": False, "length": 1, "lr_factor": 1}
MOONS = ("dataset=two_moons", "dataset.train=200", "dataset.val=40", "dataset.test=100")


def with_identity_flow(head):
    """Make the latent equal the features, and its density that of a standard normal."""
    head.project = nn.Identity()
    head.flow.b.data.copy_(head.flow.a)
    return head


def standard_log_density(points):
    return torch.tensor(stats.norm.logpdf(points).sum(1))


@torch.no_grad()
@pytest.mark.quick
@pytest.mark.parametrize(
    ("budget", "scale"),
    [("constant", 1), ("exp_half", math.e), ("exp", math.e**2), ("normal", 4 * math.pi)],
)
def test_the_posterior_is_the_prior_plus_the_evidence_times_the_shares(float64, budget, scale):
    head = with_identity_flow(NatPNHead(2, 3, replace(RADIAL, budget=budget)))
    features = torch.tensor([[0.0, 0.0], [1.0, -0.5], [30.0, 30.0]])
    log_density = standard_log_density(features)
    alpha = 2 + scale * log_density.exp()[:, None] * head.classify(features).softmax(1)
    prediction = head.predict(features)
    assert_close(prediction.log_probs.exp(), alpha / alpha.sum(1, keepdim=True))
    assert_close(prediction.scores["vacuity"], 6 / alpha.sum(1))
    assert_close(prediction.scores["neg_log_density"], -log_density)


@torch.no_grad()
@pytest.mark.quick
def test_a_kept_head_gives_the_first_shares_and_the_latent_corrects_them(float64):
    plain, features = nn.Linear(2, 3), torch.randn(5, 2)
    head = with_identity_flow(NatPNHead(2, 3, RADIAL, plain))

    def shares():
        evidence = head(features)[0] - RADIAL.prior
        return evidence / evidence.sum(1, keepdim=True)

    assert_close(shares(), plain(features).softmax(1))
    head.classify.weight.normal_()
    assert_close(shares(), (plain(features) + head.classify(features)).softmax(1))


@torch.no_grad()
@pytest.mark.quick
def test_the_flow_is_fitted_by_its_likelihood_and_the_whole_by_the_bayesian_loss(float64):
    head = with_identity_flow(NatPNHead(2, 3, RADIAL))
    network, batch = Network(nn.Identity(), head, 2), Batch(torch.randn(6, 2), torch.arange(6) % 3)
    for phase in (WarmUp, FineTune):
        loss, _ = phase(**PHASE).loss(network, batch, None)
        assert_close(loss, -standard_log_density(batch.inputs).mean())
    loss, _ = Joint(entropy_weight=0.3, **PHASE).loss(network, batch, None)
    assert_close(loss, bayesian_loss(head(batch.inputs)[0], batch.labels, 0.3))


@torch.no_grad()
@pytest.mark.quick
def test_the_flow_sees_noisy_latents_only_in_training(float64):
    network = Network(nn.Identity(), with_identity_flow(NatPNHead(2, 3, RADIAL)), 2)
    phase, batch = WarmUp(noise=0.5, **PHASE), Batch(torch.zeros(5000, 2), None)
    at_origin = math.log(2 * math.pi)
    assert phase.loss(network, batch, None)[0].item() == pytest.approx(at_origin + 0.25, abs=0.02)
    assert phase.loss(network.eval(), batch, None)[0].item() == pytest.approx(at_origin)


@pytest.mark.quick
def test_each_phase_freezes_what_it_must_not_move():
    head = NatPNHead(2, 3, RADIAL, plain=nn.Linear(2, 3))
    network = Network(nn.Linear(2, 2), head, 2)
    assert list(WarmUp(**PHASE).frozen(network)) == []
    frozen = WarmUp(**PHASE | {"freezes_encoder": True}).frozen(network)
    assert set(frozen) == {network.encoder, head.plain}
    frozen = FineTune(**PHASE).frozen(network)
    assert set(frozen) == {network.encoder, head.project, head.classify, head.plain}


@pytest.mark.quick
def test_the_automatic_options_follow_the_size_of_the_task():
    natpn = experiment("method=natpn")

    def first_phase(counts):
        return natpn.method._phases(Blueprint(task(counts=counts), natpn.backbone, 0))[0]

    few, many = first_phase((16, 16)), first_phase((32,) * 100)
    assert (few.architecture.latent, many.architecture.latent) == (64, 128)
    assert (few.noise, many.noise) == pytest.approx((0.4 / 2, 0.4 / 2 / 100**0.2))
    assert few.freezes_encoder
    assert few.architecture.keep_head


@pytest.mark.quick
def test_the_posterior_of_a_number_matches_samples_of_a_normal_inverse_gamma(float64):
    mean, variance, evidence, target = 0.7, 0.4, 30.0, 1.5
    ours = NormalInverseGamma.posterior(*torch.tensor([[mean], [variance], [evidence]]), 1.0)
    total, random = evidence + 1, np.random.default_rng(0)
    centre = evidence * mean / total
    beta = (evidence * (variance + mean**2) + 100 - total * centre**2) / 2  # by second moments
    noise = stats.invgamma(total / 2, scale=beta)
    noises = noise.rvs(400_000, random)
    means = random.normal(centre, np.sqrt(noises / total))
    log_densities = stats.norm.logpdf(target, means, np.sqrt(noises))
    expected_nll = ours.expected_nll(torch.tensor(target)).item()
    assert expected_nll == pytest.approx(-log_densities.mean(), abs=1e-3)
    entropy_of_means = np.log(2 * np.pi * np.e * noises / total).mean() / 2
    assert ours.entropy().item() == pytest.approx(noise.entropy() + entropy_of_means, abs=1e-3)
    student = {name: values.item() for name, values in ours.forecast().parameters.items()}
    density = stats.t.pdf(target, student["dof"], student["mean"], student["scale"])
    assert density == pytest.approx(np.exp(log_densities).mean(), rel=1e-3)


@pytest.mark.quick
def test_the_entropy_is_continuous_where_its_series_takes_over(float64):
    evidence = torch.tensor([2e6 - 1, 2e6 + 1])
    below, above = NormalInverseGamma(torch.zeros(2), torch.ones(2), evidence).entropy().tolist()
    assert below == pytest.approx(above, abs=1e-4)


@torch.no_grad()
@pytest.mark.quick
def test_the_loss_of_a_number_rewards_entropy_and_far_inputs_get_the_prior(float64):
    head = with_identity_flow(NormalHead(2, 2, RADIAL))
    features, targets = torch.tensor([[0.0, 0.0], [1.0, -0.5], [30.0, 30.0]]), torch.randn(3)
    log_density = standard_log_density(features)
    mean, raw_variance = head.classify(features).T
    evidence = (log_density + 2).exp()
    posterior = NormalInverseGamma.posterior(mean, softplus(raw_variance) + 1e-6, evidence, 2.0)
    expected = (posterior.expected_nll(targets) - 0.3 * posterior.entropy()).mean()
    assert_close(head.loss(features, targets, entropy_weight=0.3)[0], expected)
    forecast = head.predict(features)
    assert_close(forecast.scores["neg_log_density"], -log_density)
    assert forecast.parameters["mean"][2].item() == pytest.approx(0, abs=1e-9)
    assert forecast.scores["aleatoric"][2].item() == pytest.approx(10)


@pytest.mark.quick
def test_it_runs_its_phases_and_still_ranks_far_points(fit):
    small = ("backbone.width=16", "method.latent=4", "method.flow_layers=2", "trainer.epochs=15")
    fitted = fit("method=natpn", *MOONS, *small)
    far_points = np.array([[100, 100], [200, 200]], np.float32)
    far, farther = fitted.model.predict(far_points).scores["neg_log_density"]
    familiar = fitted.outputs["test"].scores["neg_log_density"]
    assert np.quantile(familiar, 0.99) < far < farther < np.inf
    phases = dict.fromkeys(epoch["phase"] for epoch in fitted.log.history)
    assert list(phases) == ["train", "warm_up", "joint", "fine_tune"]


def test_a_frozen_encoder_with_batch_norm_stays_bit_identical(fit):
    small = (
        "backbone=cnn",
        "trainer=smoke",
        "trainer.max_steps=3",
        "dataset.holdout=[4,5,6,7,8,9]",
    )
    plain, natpn = (
        fit(f"method={method}", *small).model.predictor.network.encoder.state_dict()
        for method in ("softmax", "natpn")
    )
    assert any("running_mean" in name for name in plain)
    assert_close(natpn, plain, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("backbone", "expected"), [("identity", ["encoder_not_trained"]), ("mlp", [])]
)
@pytest.mark.quick
def test_joint_training_says_so_if_there_is_no_encoder_to_train(fit, backbone, expected):
    small = (*MOONS, "trainer=smoke", "trainer.max_steps=1")
    fitted = fit("method=natpn", "method.encoder=joint", f"backbone={backbone}", *small)
    assert codes(fitted.log) == expected


@pytest.mark.quick
@pytest.mark.parametrize(("max_lr", "expected"), [(None, 0.03), (0.02, 0.02), (0.5, 0.03)])
def test_a_phase_multiplies_the_learning_rate_up_to_its_limit(max_lr, expected):
    phase = WarmUp(**PHASE | {"lr_factor": 3, "max_lr": max_lr})
    trainer = experiment("trainer.lr=0.01").trainer
    assert phase.schedule(trainer, task()).lr == pytest.approx(expected)
