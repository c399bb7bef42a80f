"""Gaussian process regression with a Matern-5/2 kernel and a length scale for each input.

Rasmussen and Williams (2006). The posterior is the projected process of their section 8.3.4, which
is the exact one where every training point is an inducing point. Blurred inducing points lie among
the training points without being any of them, so that a model can be shipped without its data.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.linalg import cholesky, solve_triangular

from uqbench.maths.exporting import chunks
from uqbench.maths.precision import as_float64, fitted_buffer

# Fitting the kernel
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 256, 400
_LEARNING_RATE = 0.15
_LOG_LENGTH_PRIOR_STD = 1.0  # around the mean of the log length scales
_MIN_NOISE = 1e-4  # as a share of the signal's variance

# Blurring the inducing points
_NEIGHBOURS = 5  # a blurred point starts as the mean of this many rows
_MAX_NEIGHBOUR_CANDIDATES = 20_000
_POINTS_PER_ROW = 1.5  # blurred points explain less than the rows themselves, so there are more
_BLUR = 0.7  # the noise, as a share of the distance from a row to the mean of its neighbours
_UNEXPLAINED_AS_NOISE = 0.5  # the share of the unexplained prior variance that counts as noise

# The posterior
_JITTER = 1e-8
_VARIANCE_POINTS = 400  # the variance costs the square of this for each input
_ROWS_PER_CHUNK = 1024


class Kernel(NamedTuple):
    """The covariance signal * (matern(x / lengths, x' / lengths) + noise * [x = x'])."""

    lengths: Tensor  # [D]
    signal: Tensor
    noise: Tensor


def matern(first: Tensor, second: Tensor) -> Tensor:
    """Return the correlations [N, M] of two sets of points, in units of their length scales."""
    squares = first.square().sum(1, keepdim=True) + second.square().sum(1) - 2 * first @ second.T
    r = (5 * squares.clamp(min=1e-12)).sqrt()
    return (1 + r + r.square() / 3) * (-r).exp()


def fit_kernel(points: Tensor, targets: Tensor, steps: int) -> Kernel:
    """Maximise the marginal likelihood of random batches by Adam. Targets [N, O] share a kernel."""
    initial_logs = [
        math.log(points.var(0, correction=0).sum().item() or 1) / 2,
        math.log(targets.square().mean().item() or 1),
        math.log(0.1),
    ]
    logs = torch.tensor(initial_logs, requires_grad=True)  # of the mean length, signal and noise
    log_length_offsets = torch.zeros(points.shape[1], requires_grad=True)
    optimiser = torch.optim.Adam([logs, log_length_offsets], _LEARNING_RATE, betas=(0.8, 0.9))
    batch_size = min(max(len(points) // 8, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)

    def kernel() -> Kernel:
        log_length, log_signal, log_noise = logs
        lengths = (log_length + log_length_offsets).exp()
        return Kernel(lengths, log_signal.exp(), log_noise.exp() + _MIN_NOISE)

    for step in range(steps):
        rows = torch.randperm(len(points))[:batch_size]
        lengths, signal, noise = kernel()
        scaled = points[rows] / lengths
        covariance = signal * (matern(scaled, scaled) + noise * torch.eye(len(rows)))
        with torch.no_grad():  # the NLL's gradient by the covariance has a quicker closed form
            inverse = torch.cholesky_inverse(cholesky(covariance.double()))
            weights = inverse @ targets[rows].double()
            gradient = (targets.shape[1] * inverse - weights @ weights.T) / 2
        penalty = log_length_offsets.square().sum() / (2 * _LOG_LENGTH_PRIOR_STD**2)
        optimiser.zero_grad()
        ((covariance * gradient.float()).sum() + penalty * len(rows) / len(points)).backward()
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min(2 * (1 - step / steps), 1)
        optimiser.step()
    with torch.no_grad():
        return Kernel(*(values.double() for values in kernel()))


def blurred_points(points: Tensor, max_points: int) -> Tensor:
    """Return points [M, D] that lie among these [N, D], and give none of them away.

    Each is the mean of a random point and its nearest neighbours, plus Gaussian noise. Copies count
    once, or their mean would be the point itself. Without the noise, overlapping means would be
    linear equations that could be solved for the points.
    """
    distinct = points[torch.randperm(len(points))[:_MAX_NEIGHBOUR_CANDIDATES]].unique(dim=0)
    n_blurred = min(max_points, math.ceil(_POINTS_PER_ROW * len(distinct)))
    anchors = distinct[torch.randperm(len(distinct))[:n_blurred]]
    distances = torch.cdist(anchors.float(), distinct.float())
    nearest = distances.topk(min(_NEIGHBOURS, len(distinct)), largest=False).indices
    means = distinct[nearest].mean(1)
    # The noise takes its directions from all neighbourhoods, and only its size from its own.
    offsets = anchors - means
    noise = torch.randn(n_blurred, len(anchors), dtype=points.dtype) @ offsets
    sizes = offsets.norm(dim=1, keepdim=True) / (offsets.norm().item() or 1)
    anchor_indices = torch.arange(n_blurred) % len(anchors)
    return means[anchor_indices] + _BLUR * sizes[anchor_indices] * noise


class Posterior(nn.Module):
    """The posterior of the noise-free function, given its values at M inducing points.

    With k the correlations of an input with those points, the mean is k^T weights, and the variance
    is signal * (1 - k^T explaining k). The stored matrix `explaining` is
    K_mm^-1 - noise (noise K_mm + K_mn K_nm)^-1, but it is taken over only the first R points.
    """

    def __init__(self) -> None:
        super().__init__()
        self.lengths = fitted_buffer()
        self.signal = fitted_buffer()
        self.noise = fitted_buffer()
        self.inducing = fitted_buffer()  # [M, D], divided by the length scales
        self.weights = nn.Parameter(fitted_buffer(), requires_grad=False)  # [M, O]
        self.explaining = fitted_buffer()  # [R, R]

    def fit(
        self, points: Tensor, targets: Tensor, kernel: Kernel, max_inducing: int, blur: bool = False
    ) -> Self:
        """Fit with inducing points that are training points, or with `blur` lie among them."""
        self.lengths, self.signal, self.noise = kernel
        points = points.double() / kernel.lengths
        targets = targets.double()
        if blur:
            self.inducing = blurred_points(points, max_inducing)
        else:
            self.inducing = points[torch.randperm(len(points))[:max_inducing]]
        eye = torch.eye(len(self.inducing), dtype=torch.float64)
        root = cholesky(matern(self.inducing, self.inducing) + _JITTER * eye)

        # This is a Bayesian linear model on the features inverse(root) @ k.
        precision = kernel.noise * eye
        projected_targets = targets.new_zeros(len(eye), targets.shape[1])
        for rows in torch.arange(len(points)).split(_ROWS_PER_CHUNK):
            features = solve_triangular(root, matern(points[rows], self.inducing).T, upper=False)
            precision.addmm_(features, features.T)
            projected_targets.addmm_(features, targets[rows])
        noise = kernel.noise
        if blur:  # as in FITC, the prior variance that the features leave out is treated as noise
            explained_share = (precision.trace() - len(eye) * kernel.noise) / len(points)
            extra_noise = _UNEXPLAINED_AS_NOISE * (1 - explained_share).clamp(min=0)
            noise = noise + extra_noise
            precision = precision + extra_noise * eye
        factor = cholesky(precision)
        mean = torch.cholesky_solve(projected_targets, factor)
        self.weights.data = solve_triangular(root.T, mean, upper=True).contiguous()

        # Since `root` is triangular, the first features depend only on the first inducing points.
        first_block = slice(_VARIANCE_POINTS), slice(_VARIANCE_POINTS)
        whitening = solve_triangular(root[first_block], eye[first_block], upper=False)
        explained = eye[first_block] - noise * torch.cholesky_inverse(factor[first_block])
        self.explaining = whitening.T @ explained @ whitening
        return self

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the means [N, O] at points [N, D], and the variance [N, 1] that they share."""
        means, explained = [], []
        for chunk in chunks(as_float64(points) / self.lengths, _ROWS_PER_CHUNK):
            correlations = matern(chunk, self.inducing)
            leading = correlations[:, : self.explaining.shape[0]]
            means.append(correlations @ self.weights)
            explained.append((leading @ self.explaining * leading).sum(1, keepdim=True))
        return torch.cat(means), self.signal * (1 - torch.cat(explained)).clamp(min=0)
