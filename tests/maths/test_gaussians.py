from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.covariance import LedoitWolf

from uqbench.maths.gaussians import ClassGaussians, MinimumLength, UnitLength

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("float64")]


def fitted(features, labels, jitter=0.0):
    density = ClassGaussians(jitter=jitter)
    return density, SimpleNamespace(**density.fit(features, labels))


def test_the_density_includes_the_priors_and_equals_scipys():
    labels = (torch.arange(200) >= 180).long()
    features, new = torch.randn(200, 3) + 2 * labels[:, None], 2 * torch.randn(9, 3)
    parts = [
        multivariate_normal(rows.mean(0), np.cov(rows.T)).logpdf(new) + np.log(len(rows) / 200)
        for rows in (features[:180].numpy(), features[180:].numpy())
    ]
    np.testing.assert_allclose(fitted(features, labels)[0](new), -logsumexp(parts, axis=0))


def test_an_affine_map_shifts_the_density_by_its_log_determinant():
    features, labels, matrix = torch.randn(60, 3), torch.arange(60) % 2, torch.randn(3, 3)
    mapped = features @ matrix + 5
    shift = fitted(mapped, labels)[0](mapped) - fitted(features, labels)[0](features)
    np.testing.assert_allclose(shift, matrix.slogdet().logabsdet)


@pytest.mark.parametrize("first_jitter", [0.0, 1e-6])
def test_singular_covariances_get_a_recorded_jitter(first_jitter):
    features = torch.randn(15, 64, dtype=torch.float32)
    features[:, 0] = 1
    density, jitter = fitted(features, torch.arange(15) % 3, first_jitter)
    assert jitter.jitter > 0
    assert jitter.relative_jitter >= first_jitter
    assert density(torch.randn(5, 64)).isfinite().all()


@pytest.mark.parametrize("count", [5, 400])
def test_automatic_shrinkage_is_ledoit_and_wolfs(count):
    features, new = torch.randn(count, 12) @ torch.randn(12, 12) + 3, torch.randn(6, 12)
    density = ClassGaussians(shrinkage="auto")
    used = density.fit(features, torch.zeros(count).long())
    oracle = LedoitWolf().fit(features)
    expected = multivariate_normal(oracle.location_, oracle.covariance_ * count / (count - 1))
    assert tuple(used.values()) == pytest.approx((0, 0, oracle.shrinkage_))
    np.testing.assert_allclose(density(new), -expected.logpdf(new))


def test_two_examples_of_a_class_still_give_a_well_conditioned_covariance():
    density = ClassGaussians(shrinkage="auto")
    density.fit(torch.randn(4, 30), torch.arange(4) % 2)
    assert torch.linalg.cond(density.whiteners).max() < 100


def test_a_normalised_density_sees_directions_alone():
    features, new, labels = torch.randn(60, 4) + 1, torch.randn(5, 4), torch.arange(60) % 2
    density = ClassGaussians(UnitLength())
    density.fit(features * torch.rand(60, 1), labels)
    plain, _ = fitted(features / features.norm(dim=1, keepdim=True), labels)
    np.testing.assert_allclose(density(7 * new), plain(new / new.norm(dim=1, keepdim=True)))


def test_without_class_priors_the_gaussians_are_summed():
    labels = (torch.arange(200) >= 180).long()
    features, new = torch.randn(200, 3) + 2 * labels[:, None], 2 * torch.randn(9, 3)
    groups = (features[labels == k] for k in (0, 1))
    expected = sum(multivariate_normal(rows.mean(0), np.cov(rows.T)).pdf(new) for rows in groups)
    density = ClassGaussians(class_priors=False)
    density.fit(features, labels)
    np.testing.assert_allclose(density(new), -np.log(expected))


def test_only_the_shortest_tenth_is_lengthened():
    scale = MinimumLength()
    scale.fit(torch.arange(100.0)[:, None] * torch.tensor([0.6, 0.8]))
    lengthened = scale(torch.tensor([[0.3, 0.4], [30, 40], [0, 0]]))
    np.testing.assert_allclose(lengthened, [[6, 8], [30, 40], [0, 0]])
