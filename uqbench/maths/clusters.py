"""Distance from a cloud of points, which is summarised by small clusters and keeps none of them."""

import numpy as np
import torch
from torch import Tensor, nn

ROWS_OF_A_MEAN = 3  # at least, since the mean of one or two rows gives them away
_MOST_AXES = 64
USUAL_SIZE = 10  # of a cluster
_MOST_CLUSTERS, _LEAST_SIZE = 256, 5
_MOST_ROUND_CLUSTERS = 1024
_ROUNDS = 8
_SHRINKAGE = 0.1
_LEAST_VARIANCE = 0.01  # of the whole cloud's, for clusters of equal points
_PRIOR_POINTS = 20  # that pull a cluster's own width towards the usual one
_USUAL = 0.95  # the share of the points whose distance is at most 1


class Clusters(nn.Module):
    """The Mahalanobis distance to the nearest k-means centre, in units of that cluster's width.

    All clusters share a covariance on the main axes, and one variance beside those.
    """

    axes: Tensor
    whitening: Tensor
    centres: Tensor
    widths: Tensor
    other_variance: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.axes = nn.Buffer(torch.empty(0))  # [D, R]
        self.whitening = nn.Buffer(torch.empty(0))  # [R, R]
        self.centres = nn.Buffer(torch.empty(0))  # [K, R], whitened
        self.widths = nn.Buffer(torch.empty(0))  # [K], squared
        self.other_variance = nn.Buffer(torch.ones(()))

    def fit(self, points: Tensor) -> "Clusters":
        """To points [N, D] around the origin, in a random order."""
        count, width = points.shape
        rank = min(_MOST_AXES, max(count // _LEAST_SIZE, 1))
        self.axes = torch.eye(width) if width <= rank else torch.svd_lowrank(points, rank)[2]
        main = points @ self.axes
        centres = _k_means(_distinct(points) @ self.axes, _MOST_CLUSTERS)
        homes = torch.cdist(main, centres).argmin(1)
        covariance = (offsets := (main - centres[homes]).double()).T @ offsets / count
        least = _LEAST_VARIANCE * (main.var(0, correction=0).mean().item() or 1)
        ridge = _SHRINKAGE * max(covariance.diagonal().mean().item(), least)
        shrunk = (1 - _SHRINKAGE) * covariance + ridge * torch.eye(len(covariance))
        self.whitening = torch.linalg.cholesky(shrunk).inverse().T.float().contiguous()
        self.centres = centres @ self.whitening
        others = (points - main @ self.axes.T).square().sum(1).mean() / max(width - rank, 1)
        self.other_variance = others + ridge

        self.widths = torch.ones(len(centres))
        squares, sizes = self(points).square(), torch.bincount(homes, minlength=len(centres))
        totals = torch.zeros(len(centres)).index_add(0, homes, squares)
        self.widths = (totals + _PRIOR_POINTS * squares.mean()) / (sizes + _PRIOR_POINTS)
        self.widths *= self(points).quantile(_USUAL).square()
        return self

    def fit_round(self, points: Tensor) -> "Clusters":
        """With every direction and cluster alike, for embeddings whose distances mean something."""
        self.axes, self.whitening = torch.eye(points.shape[1]), torch.eye(points.shape[1])
        self.centres = cluster_means(points)
        self.widths = torch.ones(len(self.centres))
        self.widths *= self(points).quantile(_USUAL).square()
        return self

    def forward(self, points: Tensor) -> Tensor:
        main = points @ self.axes
        # The 1 keeps rounding from mattering where a point lies on its centre.
        rest = 1 + (points - main @ self.axes.T).square().sum(1) / self.other_variance
        main = main @ self.whitening
        rough = self.centres.square().sum(1) - 2 * main @ self.centres.T
        rough = rough + (main.square().sum(1) + rest)[:, None]
        nearest = (rough / self.widths).argmin(1)
        exact = (main - self.centres[nearest]).square().sum(1) + rest
        return (exact / self.widths[nearest]).sqrt()


def cluster_means(points: Tensor) -> Tensor:
    """Return the means of small clusters of points [N, D], which come in a random order."""
    return _k_means(_distinct(points), _MOST_ROUND_CLUSTERS)


def _distinct(points: Tensor) -> Tensor:
    """Return each point once, in the given order. A cluster of copies would be the point itself."""
    _, firsts = np.unique(points.numpy(force=True), axis=0, return_index=True)
    return points[np.sort(firsts)]


def _k_means(points: Tensor, most: int) -> Tensor:
    """Return the centres, each of which is the mean of several points."""
    centres = points[: min(max(len(points) // USUAL_SIZE, 1), most)]
    for _ in range(_ROUNDS):
        homes = torch.cdist(points, centres).argmin(1)
        sizes = torch.bincount(homes, minlength=len(centres))
        means = torch.zeros_like(centres).index_add(0, homes, points) / sizes[:, None]
        centres = means[sizes >= sizes.max().clamp(max=_LEAST_SIZE)]
    return centres
