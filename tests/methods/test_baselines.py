"""The standard scores and the older baselines, against closed forms and scikit-learn."""

import math

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import entropy
from sklearn.covariance import EmpiricalCovariance, LedoitWolf
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from torch import nn
from torch.testing import assert_close

from tests.support import task
from uqbench.core.network import Network
from uqbench.core.prediction import Prediction
from uqbench.core.predictors import Average, ScoredNetwork
from uqbench.core.stage import Batch
from uqbench.methods.dropout import DropoutPredictor, DropoutStage
from uqbench.methods.duq import KernelHead, KernelStage
from uqbench.methods.sngp import RandomFeatureHead, SNGPPredictor
from uqbench.methods.swag import Moments
from uqbench.posthoc.knn import NeighbourDistance
from uqbench.posthoc.mahalanobis import MahalanobisScore
from uqbench.posthoc.temperature import TemperaturePrior, fit_temperature
from uqbench.posthoc.vim import VirtualLogit

pytestmark = pytest.mark.usefixtures("float64")
FLAT = TemperaturePrior(math.inf, math.inf)


def linear():
    return Network(nn.Identity(), nn.Linear(4, 3), 4)


@pytest.mark.quick
def test_logit_scores_and_how_they_follow_a_shift():
    logits = torch.tensor([[2.0, 0.0, -1.0], [60.0, 0.0, 0.0], [70.0, 0.0, -math.inf]])
    scores, shifted = (Prediction.from_logits(values).scores for values in (logits, logits + 5))
    np.testing.assert_allclose(scores["entropy"], entropy(logits.softmax(1), axis=1), atol=1e-15)
    np.testing.assert_allclose(scores["energy"], -logsumexp(logits, axis=1))
    assert scores["one_minus_max_prob"][1] > scores["one_minus_max_prob"][2] > 0
    assert_close(shifted["one_minus_max_prob"], scores["one_minus_max_prob"])
    assert_close(shifted["neg_max_logit"], torch.tensor([-7.0, -65.0, -75.0]))


@pytest.mark.quick
def test_samples_give_the_same_split_whole_or_in_chunks():
    logits = 3 * torch.randn(10, 5, 3)
    probs = logits.softmax(2).numpy()
    for prediction in (Prediction.from_samples(logits), Prediction.from_samples(logits.split(3))):
        np.testing.assert_allclose(prediction.log_probs.exp(), probs.mean(0))
        np.testing.assert_allclose(prediction.probs_std, probs.std(0))
        information = entropy(probs.mean(0), axis=1) - entropy(probs, axis=2).mean(0)
        np.testing.assert_allclose(prediction.scores["mutual_information"], information)


@pytest.mark.quick
def test_the_temperature_has_its_closed_form_and_stays_bounded():
    logits = torch.tensor([[4.0, 0.0]] * 4)
    assert fit_temperature(logits, torch.tensor([0, 0, 0, 1]), FLAT) == pytest.approx(
        4 / math.log(3), rel=1e-3
    )
    assert fit_temperature(2 * logits, torch.tensor([0, 0, 0, 1]), FLAT) == pytest.approx(
        8 / math.log(3), rel=1e-3
    )
    assert 0.05 <= fit_temperature(logits, torch.zeros(4).long(), FLAT) < 0.2
    assert fit_temperature(logits, torch.ones(4).long(), FLAT) == pytest.approx(20)


@torch.no_grad()
@pytest.mark.quick
def test_a_temperature_divides_the_logits():
    network, inputs = linear(), torch.randn(5, 4)
    wanted = (network(inputs) / 4).log_softmax(1)
    assert_close(ScoredNetwork(network, temperature=4.0)(inputs).log_probs, wanted)


@torch.no_grad()
def test_an_ensemble_beats_its_mean_member_and_twins_add_nothing():
    members, inputs = [ScoredNetwork(linear()) for _ in range(3)], 3 * torch.randn(20, 4)
    log_probs = torch.stack([member(inputs).log_probs for member in members])
    assert_close(Average(members)(inputs).log_probs.exp(), log_probs.exp().mean(0))
    # By Jensen's inequality, whichever class is the true one.
    assert (Average(members)(inputs).log_probs > log_probs.mean(0)).all()
    assert Average(members[:1] * 3)(inputs).scores["mutual_information"].max() < 1e-12


@torch.no_grad()
def test_dropout_has_the_variance_of_its_masks_and_leaves_batch_norm_alone():
    inputs = torch.rand(6, 4) + 1
    for rate in (0.0, 0.3):
        network = Network(
            nn.Sequential(nn.BatchNorm1d(4, eps=1e-12), nn.ReLU()), nn.Linear(4, 2), 4
        )
        network.head.weight *= 0.02  # so that the softmax is linear
        plain = network.eval()(inputs).softmax(1)
        predictor = DropoutPredictor(DropoutStage(rate=rate).build(network, task()), 2000).eval()
        prediction = predictor(inputs)
        gap_variance = (
            (inputs * network.head.weight.diff(dim=0)).square().sum(1) * rate / (1 - rate)
        )
        assert_close(prediction.log_probs.exp(), plain, atol=1e-3 * rate + 1e-12, rtol=0)
        assert_close(
            prediction.probs_std[:, 0], plain.prod(1) * gap_variance.sqrt(), rtol=0.08, atol=1e-7
        )
        assert not network.encoder[0].running_mean.any()


def test_random_features_approach_the_rbf_kernel():
    points = torch.randn(5, 4)
    phi = RandomFeatureHead(4, 2, 100_000, length_scale=2.0).expand(points)
    assert_close(phi @ phi.T, (-torch.cdist(points, points).square() / 8).exp(), atol=0.02, rtol=0)


@torch.no_grad()
def test_the_sngp_variance_is_a_gaussian_process_posterior():
    head, train, new = RandomFeatureHead(4, 3, 24, 2.0), torch.randn(40, 4), torch.randn(6, 4)
    predictor = SNGPPredictor(Network(nn.Identity(), head, 4), mean_field=2.0)
    predictor.fit(train, ridge=0.3)
    process = GaussianProcessRegressor(DotProduct(0, "fixed"), alpha=0.3).fit(
        head.expand(train), np.zeros(40)
    )
    variance = torch.tensor(process.predict(head.expand(new), return_std=True)[1] ** 2)
    prediction, logits = predictor(new), head(new) / (1 + 2 * variance[:, None]).sqrt()
    assert_close(prediction.scores["gp_variance"], variance)
    assert_close(prediction.scores["dempster_shafer"], 3 / (3 + logits.exp().sum(1)))


@torch.no_grad()
def test_duq_centroids_are_a_ratio_of_moving_averages():
    head, features, targets = KernelHead(4, 3, 5, 0.1), torch.randn(6, 4), torch.eye(3).repeat(2, 1)
    _, embeddings = head(features)
    sums = torch.stack([embeddings[k::3, k].sum(0) for k in range(3)])
    wanted = (0.9 * 13 * head.centroids + 0.1 * sums) / (0.9 * 13 + 0.1 * 2)
    head.move_centroids(embeddings, targets, momentum=0.9)
    assert_close(head.centroids, wanted)
    head.move_centroids(embeddings[:1], targets[:1], momentum=0.0)
    assert head.predict(features[:1]).scores["neg_log_kernel"].item() == pytest.approx(0, abs=1e-12)
    assert_close(head.centroids[1:], wanted[1:])


def test_the_duq_loss_is_binary_cross_entropy_plus_a_two_sided_penalty():
    stage = KernelStage(embedding=5, length_scale=0.5, momentum=0.9, gradient_penalty=0.5)
    network, batch = stage.build(linear(), task()), Batch(torch.randn(6, 4), torch.arange(6) % 3)
    error = nn.functional.binary_cross_entropy(
        network(batch.inputs)[0].exp(), torch.eye(3)[batch.labels]
    )
    steps = 1e-6 * torch.eye(4)
    slopes = torch.stack(
        [
            (network(batch.inputs + s)[0].exp() - network(batch.inputs - s)[0].exp()).sum(1) / 2e-6
            for s in steps
        ]
    )
    assert_close(
        stage.loss(network, batch, None)[0], error + 0.5 * (slopes.norm(dim=0) - 1).square().mean()
    )


def test_swag_samples_have_the_diagonal_plus_low_rank_covariance():
    snapshots, moments = torch.randn(6, 3), Moments(3, rank=4)
    for weights in snapshots:
        moments.add(weights)
    deviations = (snapshots - snapshots.cumsum(0) / torch.arange(1, 7)[:, None])[-4:]
    wanted = (snapshots.var(0, correction=0).diag() + deviations.T @ deviations / 3) / 2
    samples = torch.stack([moments.sample() for _ in range(5000)])
    assert_close(samples.mean(0), snapshots.mean(0), atol=0.05, rtol=0)
    assert_close(samples.T.cov(), wanted, atol=0.05 * wanted.max().item(), rtol=0)


@pytest.mark.parametrize("relative", [False, True])
def test_mahalanobis_matches_scikit_learn(relative):
    labels = torch.arange(90) % 3
    features, new = torch.randn(90, 4) @ torch.randn(4, 4) + labels[:, None], torch.randn(7, 4)
    means = torch.stack([features[labels == k].mean(0) for k in range(3)])
    pooled = EmpiricalCovariance(assume_centered=True).fit(features - means[labels])
    wanted = np.min([pooled.mahalanobis(new - mean) for mean in means], axis=0)
    wanted -= relative * EmpiricalCovariance().fit(features).mahalanobis(new)
    score = MahalanobisScore(relative)
    score.fit(features, labels)
    np.testing.assert_allclose(score(new), wanted, rtol=1e-7)


def test_normalised_mahalanobis_with_shrinkage_matches_scikit_learn():
    labels, new = torch.arange(30) % 3, torch.randn(7, 20)
    features = torch.randn(30, 20) @ torch.randn(20, 20) + labels[:, None]
    units = normalize(features)
    means = np.stack([units[labels == k].mean(0) for k in range(3)])
    pooled = LedoitWolf(assume_centered=True).fit(units - means[labels])
    score = MahalanobisScore(relative=False, normalise=True, shrinkage="auto")
    score.fit(features, labels)
    wanted = np.min([pooled.mahalanobis(normalize(new) - mean) for mean in means], axis=0)
    np.testing.assert_allclose(score(new), wanted, rtol=1e-7)


@pytest.mark.parametrize(("count", "k"), [(30, 30), (1013, 1), (1013, 7)])
def test_knn_matches_scikit_learn_even_with_zero_features(count, k):
    features, new = torch.randn(count, 6), torch.randn(40, 6)
    features[3] = new[0] = 0
    distances, _ = (
        NearestNeighbors(n_neighbors=k).fit(normalize(features)).kneighbors(normalize(new))
    )
    (score := NeighbourDistance(k)).fit(features, None)
    np.testing.assert_allclose(score(new), distances[:, -1], atol=1e-7)


@torch.no_grad()
def test_vim_matches_a_singular_value_decomposition():
    head, features, new = (
        nn.Linear(6, 3),
        torch.randn(50, 6) * torch.arange(1, 7),
        torch.randn(7, 6),
    )
    origin = np.linalg.lstsq(head.weight.numpy(), -head.bias.numpy())[0]
    minor = np.linalg.svd(features.numpy() - origin)[2][3:]
    train, residuals = (
        np.linalg.norm((x.numpy() - origin) @ minor.T, axis=1) for x in (features, new)
    )
    wanted = head(features).numpy().max(1).mean() / train.mean() * residuals - logsumexp(
        head(new), axis=1
    )
    score = VirtualLogit(head, principal_share=0.5)
    score.fit(features, None)
    np.testing.assert_allclose(score(new), wanted)
