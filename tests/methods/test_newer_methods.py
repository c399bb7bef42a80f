"""fDBD, GEN, ReAct, SCALE, BatchEnsemble and IVON, against their authors' code or pytorch-ood."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from tests.support import task
from uqbench.core.network import Network
from uqbench.core.sampled_networks import flat_weights
from uqbench.core.stage import Batch
from uqbench.methods.batch_ensemble import SharedLayer, SharedPredictor, SharedStage
from uqbench.methods.ivon import VariationalStage
from uqbench.posthoc.fdbd import BoundaryDistance
from uqbench.posthoc.gen import GeneralisedEntropy
from uqbench.posthoc.react import ClippedEnergy
from uqbench.posthoc.scale import ScaledEnergy

pytestmark = pytest.mark.usefixtures("float64")


def small():
    return Network(nn.Sequential(nn.Linear(4, 6), nn.Tanh()), nn.Linear(6, 3), 6)


@torch.no_grad()
def test_fdbd_matches_pytorch_ood():
    detectors = pytest.importorskip("pytorch_ood.detector")
    head, train, new = (
        nn.Linear(6, 4).float(),
        torch.randn(50, 6).float() + 1,
        torch.randn(9, 6).float(),
    )
    score = BoundaryDistance(head)
    score.fit(train, None)
    oracle = detectors.fDBD(nn.Identity(), head).fit_features(train)
    assert_close(score(new).float(), oracle.predict_features(new))


@torch.no_grad()
@pytest.mark.parametrize("classes", [2, 100])
def test_gen_matches_pytorch_ood_and_keeps_confident_inputs_apart(classes):
    detectors = pytest.importorskip("pytorch_ood.detector")
    score, logits = GeneralisedEntropy(nn.Identity(), 0.1, classes), 2 * torch.randn(9, 5)
    mean = detectors.GEN.score(logits, gamma=0.1, M=classes)
    assert_close(score(logits), min(classes, 5) * mean)
    margins = torch.tensor([60.0, 70.0])
    assert_close(score(torch.stack([margins, 0 * margins], 1)), 2 * (-0.1 * margins).exp())


@torch.no_grad()
def test_react_matches_pytorch_ood():
    detectors = pytest.importorskip("pytorch_ood.detector")
    head, train, new = nn.Linear(6, 4), torch.randn(50, 6), 3 * torch.randn(9, 6)
    score = ClippedEnergy(head, 0.8)
    score.fit(train, None)
    oracle = detectors.ReAct(nn.Identity(), head, percentile=0.8)
    oracle.fit_feature_maps(train, torch.zeros(50).long())
    assert_close(score(new), oracle.predict_feature_maps(new))


@torch.no_grad()
@pytest.mark.parametrize("quantile", [0.65, 0.85])
def test_scale_matches_pytorch_ood_and_stays_finite_on_signed_features(quantile):
    detectors = pytest.importorskip("pytorch_ood.detector")
    head, new = nn.Linear(30, 4), torch.randn(9, 30)
    score = ScaledEnergy(head, quantile)
    oracle = detectors.SCALE(nn.Identity(), lambda maps: head(maps.flatten(1)), quantile)
    assert_close(score(new.relu()), oracle.predict_feature_maps(new.relu()[:, :, None, None]))
    assert score(torch.cat([new, -new.abs(), 0 * new])).isfinite().all()


@torch.no_grad()
def test_a_shared_linear_layer_matches_tabm():
    tabm = pytest.importorskip("tabm")
    layer, inputs = SharedLayer(nn.Linear(4, 5), 3, 0.5), torch.randn(3, 7, 4)
    layer.b.normal_()
    oracle = tabm.LinearBatchEnsemble(4, 5, k=3, scaling_init="ones")
    oracle.load_state_dict(
        {"weight": layer.layer.weight, "r": layer.r, "s": layer.s, "bias": layer.b}
    )
    wanted = oracle(inputs.transpose(0, 1)).transpose(0, 1)
    assert_close(layer(inputs.flatten(0, 1)), wanted.flatten(0, 1))


@torch.no_grad()
def test_a_shared_convolution_has_each_members_rank_one_kernel():
    layer, images = SharedLayer(nn.Conv2d(2, 3, 3), 2, 0.5), torch.randn(2, 4, 2, 5, 5)
    kernels = layer.layer.weight * torch.einsum("ko,ki->koi", layer.s, layer.r)[..., None, None]
    wanted = [
        nn.functional.conv2d(*member) for member in zip(images, kernels, layer.b, strict=True)
    ]
    assert_close(layer(images.flatten(0, 1)), torch.cat(wanted))


@torch.no_grad()
def test_batch_ensemble_averages_losses_in_training_and_probabilities_after():
    stage, batch = SharedStage(members=3, spread=0.5), Batch(torch.randn(5, 4), torch.arange(5) % 3)
    network = stage.build(small(), task())

    def layer(shared, member, values):
        return (values * shared.r[member]) @ shared.layer.weight.T * shared.s[member] + shared.b[
            member
        ]

    logits = [
        layer(network.head, member, layer(network.encoder[0], member, batch.inputs).tanh())
        for member in range(3)
    ]
    losses = [cross_entropy(member, batch.labels) for member in logits]
    assert_close(stage.loss(network, batch, None)[0], sum(losses) / 3)
    probs = SharedPredictor(network)(batch.inputs).log_probs.exp()
    assert_close(probs, torch.stack(logits).softmax(2).mean(0))


def test_ivon_takes_the_steps_of_the_authors_optimiser():
    ivon = pytest.importorskip("ivon")
    stage = VariationalStage(
        lr=0.3, first_hessian=0.4, hessian_momentum=0.9, decay=0.01, sharpness=2
    )
    ours, batch = small(), Batch(torch.randn(8, 4), torch.arange(8) % 3)
    theirs = copy.deepcopy(ours)
    stage.build(ours, task())
    oracle = ivon.IVON(
        theirs.parameters(), 0.3, ess=120, hess_init=0.4, beta2=0.9, weight_decay=0.01
    )
    start = flat_weights(ours)
    for step in range(5):
        torch.manual_seed(step)
        stage.loss(ours, batch, None)[0].backward()
        with torch.no_grad():
            stage.before_step(ours, 0.3)
        torch.manual_seed(step)
        with oracle.sampled_params(train=True):
            oracle.zero_grad()
            cross_entropy(theirs(batch.inputs), batch.labels).backward()
        oracle.step()
    assert not np.allclose(flat_weights(ours), start, atol=0.01)
    assert_close(flat_weights(ours), flat_weights(theirs))
    assert_close(ours.head.posterior.hessian, oracle.param_groups[0]["hess"])
    assert all(parameter.grad is None for parameter in ours.parameters())
