"""The distance from a cloud of points, measured from small clusters so that no point is kept."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

MIN_ROWS_PER_MEAN = 3  # the mean of one or two rows gives them away
POINTS_PER_CLUSTER = 10  # k-means starts with one centre for this many points
_MIN_CLUSTER_SIZE = 5
_MAX_CLUSTERS = 256
_MAX_SPHERICAL_CLUSTERS = 1024
_MAX_COMPONENTS = 64
_K_MEANS_ITERATIONS = 8
_SHRINKAGE = 0.1
_MIN_RELATIVE_VARIANCE = 0.01  # a floor for clusters of equal points, as a share of the cloud's
_PRIOR_POINTS = 20  # the weight of the mean width in each cluster's width
_UNIT_QUANTILE = 0.95  # this share of the points gets a distance of at most 1


class Clusters(nn.Module):
    """The Mahalanobis distance to the nearest k-means centre, in units of that cluster's width.

    As in probabilistic PCA, all clusters share a covariance on R principal components, and a single
    variance in the remaining directions.
    """

    axes: Tensor
    whitening: Tensor
    centres: Tensor
    widths: Tensor
    other_variance: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.axes = nn.Buffer(torch.empty(0))  # [D, R], the principal components
        self.whitening = nn.Buffer(torch.empty(0))  # [R, R]
        self.centres = nn.Buffer(torch.empty(0))  # [K, R], whitened
        self.widths = nn.Buffer(torch.empty(0))  # [K], squared
        self.other_variance = nn.Buffer(torch.ones(()))

    def fit(self, points: Tensor) -> Self:
        """Fit to centred points [N, D], which come in a random order."""
        n_points, n_features = points.shape
        rank = min(_MAX_COMPONENTS, max(n_points // _MIN_CLUSTER_SIZE, 1))
        if n_features <= rank:
            self.axes = torch.eye(n_features)
        else:
            _, _, self.axes = torch.svd_lowrank(points, rank)
        projected = points @ self.axes
        centres = _k_means(_distinct(points) @ self.axes, _MAX_CLUSTERS)
        assignments = _nearest_centres(projected, centres)

        offsets = (projected - centres[assignments]).double()
        covariance = offsets.T @ offsets / n_points
        floor = _MIN_RELATIVE_VARIANCE * (projected.var(0, correction=0).mean().item() or 1)
        ridge = _SHRINKAGE * max(covariance.diagonal().mean().item(), floor)
        shrunk = (1 - _SHRINKAGE) * covariance + ridge * torch.eye(len(covariance))
        self.whitening = torch.linalg.cholesky(shrunk).inverse().T.float().contiguous()
        self.centres = centres @ self.whitening
        residuals = points - projected @ self.axes.T
        self.other_variance = residuals.square().sum(1).mean() / max(n_features - rank, 1) + ridge

        self.widths = torch.ones(len(centres))
        squares = self(points).square()
        sizes = torch.bincount(assignments, minlength=len(centres))
        totals = torch.zeros(len(centres)).index_add(0, assignments, squares)
        self.widths = (totals + _PRIOR_POINTS * squares.mean()) / (sizes + _PRIOR_POINTS)
        self._set_unit(points)
        return self

    def fit_spherical(self, points: Tensor) -> Self:
        """Fit spheres of one size, for embeddings whose Euclidean distances are meaningful."""
        self.axes = torch.eye(points.shape[1])
        self.whitening = torch.eye(points.shape[1])
        self.centres = cluster_means(points)
        self.widths = torch.ones(len(self.centres))
        self._set_unit(points)
        return self

    def _set_unit(self, points: Tensor) -> None:
        """Scale all widths so that nearly all of these points lie within a distance of 1."""
        self.widths *= self(points).quantile(_UNIT_QUANTILE).square()

    def forward(self, points: Tensor) -> Tensor:
        """Return the distances [N] of points [N, D]."""
        projected = points @ self.axes
        # The 1 keeps rounding from mattering where a point lies on its centre.
        residual = 1 + (points - projected @ self.axes.T).square().sum(1) / self.other_variance
        whitened = projected @ self.whitening
        # The expanded square is quick but loses digits, so it only picks the centre.
        expanded = -2 * whitened @ self.centres.T  # [N, K]
        expanded += self.centres.square().sum(1)
        expanded += (whitened.square().sum(1) + residual)[:, None]
        expanded /= self.widths
        nearest = _argmin(expanded)
        exact = (whitened - self.centres[nearest]).square().sum(1) + residual
        return (exact / self.widths[nearest]).sqrt()


def cluster_means(points: Tensor) -> Tensor:
    """Return the means of small clusters of points [N, D], which come in a random order."""
    return _k_means(_distinct(points), _MAX_SPHERICAL_CLUSTERS)


def _distinct(points: Tensor) -> Tensor:
    """Return each point once, in the given order. A cluster of copies would be the point itself."""
    rows = np.ascontiguousarray(points.numpy(force=True) + 0)  # which makes -0.0 equal 0.0
    as_bytes = rows.view(f"V{rows[0].nbytes}")[:, 0]  # these sort faster than rows of numbers
    _, first_indices = np.unique(as_bytes, return_index=True)
    return points[np.sort(first_indices)]


def _nearest_centres(points: Tensor, centres: Tensor) -> Tensor:
    return _argmin(torch.cdist(points, centres))


def _argmin(matrix: Tensor) -> Tensor:
    """Return the index of each row's least value. On the CPU, NumPy is five times as quick."""
    if matrix.is_cpu and not torch.compiler.is_compiling():
        return torch.from_numpy(matrix.numpy(force=True).argmin(1))
    return matrix.argmin(1)


def _k_means(points: Tensor, max_clusters: int) -> Tensor:
    """Return the centres that Lloyd's algorithm finds, dropping clusters of only a few points."""
    n_clusters = min(max(len(points) // POINTS_PER_CLUSTER, 1), max_clusters)
    centres = points[:n_clusters]
    for _ in range(_K_MEANS_ITERATIONS):
        assignments = _nearest_centres(points, centres)
        sizes = torch.bincount(assignments, minlength=len(centres))
        means = torch.zeros_like(centres).index_add(0, assignments, points) / sizes[:, None]
        min_size = sizes.max().clamp(max=_MIN_CLUSTER_SIZE)  # the largest cluster always stays
        centres = means[sizes >= min_size]
    return centres
