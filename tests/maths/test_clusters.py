import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from uqbench.maths.clusters import Clusters

pytestmark = pytest.mark.quick


def test_one_cluster_gives_the_mahalanobis_distance_up_to_its_unit():
    torch.manual_seed(0)
    points = torch.randn(14, 2) @ torch.tensor([[1.0, 0.8], [0, 0.3]])
    new = 3 * torch.randn(50, 2)
    covariance = np.cov(points.T, bias=True)
    shrunk = 0.9 * covariance + 0.1 * np.trace(covariance) / 2 * np.eye(2)
    expected = cdist(new, points.mean(0)[None], "mahalanobis", VI=np.linalg.inv(shrunk))[:, 0]
    ratios = Clusters().fit(points)(new).numpy() / np.sqrt(1 + expected**2)
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)


def test_the_hole_of_a_ring_and_what_lies_off_its_plane_are_far():
    torch.manual_seed(0)
    angles = 2 * torch.pi * torch.rand(3000)
    axes = torch.linalg.qr(torch.randn(100, 3))[0].T
    ring = 5 * torch.stack([angles.cos(), angles.sin()], 1) @ axes[:2]
    ring += 0.02 * torch.randn(3000, 100)
    distance = Clusters().fit(ring[:2000])
    assert (distance(ring[:2000]) <= 1).float().mean() == pytest.approx(0.95, abs=0.002)
    hole, off_plane = torch.zeros(100), ring[0] + axes[2]
    assert distance(torch.stack([hole, off_plane])).min() > distance(ring[2000:]).max()
