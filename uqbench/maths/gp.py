"""Gaussian process regression with a Matern-5/2 kernel and a length scale for each input.

Rasmussen and Williams (2006). The posterior is the projected process of their section 8.3.4, which
is the exact one where every training point is an inducing point. Blurred inducing points lie among
the training points without being any of them, so that a model can leave without its data.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.linalg import cholesky, solve_triangular

from uqbench.maths.chunks import chunks
from uqbench.maths.precision import fitted_buffer, precise

_DRAWN_ROWS = 256, 400  # for a step on the marginal likelihood: the least, and the most
_LEARNING_RATE = 0.15
_LENGTH_DOUBT = 1.0  # of a log length scale, around their mean
_LEAST_NOISE = 1e-4  # of the signal's variance
_JITTER = 1e-8
_VARIANCE_POINTS = 400  # the variance costs their square for each input
_ROWS_AT_ONCE = 1024
_NEIGHBOURS = 5  # that a blurred point is the mean of
_MOST_BLURRED_ROWS = 20_000  # among which neighbours are sought
_POINTS_PER_ROW = 1.5  # blurred points explain less than the rows themselves, so there are more
_BLUR = 0.7  # of the distance from a row to the mean of its neighbours
_UNEXPLAINED_AS_NOISE = 0.5


class Kernel(NamedTuple):
    lengths: Tensor  # [D]
    signal: Tensor  # a variance
    noise: Tensor  # as a share of the signal


def matern(first: Tensor, second: Tensor) -> Tensor:
    """[N, M], of points that are divided by their length scales."""
    squares = first.square().sum(1, keepdim=True) + second.square().sum(1) - 2 * first @ second.T
    r = (5 * squares.clamp(min=1e-12)).sqrt()
    return (1 + r + r.square() / 3) * (-r).exp()


def best_kernel(points: Tensor, targets: Tensor, steps: int) -> Kernel:
    """By Adam on the marginal likelihood of random draws of rows. Targets [N, O] share it."""
    spread = math.log(points.var(0, correction=0).sum().item() or 1) / 2
    start = [spread, math.log(targets.square().mean().item() or 1), math.log(0.1)]
    shared = torch.tensor(start, requires_grad=True)  # the logs of length, signal and noise
    relative = torch.zeros(points.shape[1], requires_grad=True)
    optimiser = torch.optim.Adam([shared, relative], _LEARNING_RATE, betas=(0.8, 0.9))

    size = min(max(len(points) // 8, _DRAWN_ROWS[0]), _DRAWN_ROWS[1])

    def kernel() -> Kernel:
        return Kernel((shared[0] + relative).exp(), shared[1].exp(), shared[2].exp() + _LEAST_NOISE)

    for step in range(steps):
        rows, (lengths, signal, noise) = torch.randperm(len(points))[:size], kernel()
        drawn = points[rows] / lengths
        covariance = signal * (matern(drawn, drawn) + noise * torch.eye(len(rows)))
        with torch.no_grad():  # the NLL's gradient has a closed form, which is quicker
            inverse = torch.cholesky_inverse(cholesky(covariance.double()))
            weights = inverse @ targets[rows].double()
            slope = (targets.shape[1] * inverse - weights @ weights.T) / 2
        prior = relative.square().sum() / (2 * _LENGTH_DOUBT**2) * len(rows) / len(points)
        optimiser.zero_grad()
        ((covariance * slope.float()).sum() + prior).backward()
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min(2 * (1 - step / steps), 1)
        optimiser.step()
    with torch.no_grad():
        return Kernel(*(values.double() for values in kernel()))


def blurred_points(points: Tensor, most: int) -> Tensor:
    """Return at most so many points [M, D] that lie among these [N, D], and give none of them away.

    Each is the mean of a random point and its nearest neighbours, plus Gaussian noise. Copies count
    once, or their mean would be the point itself. Without the noise, overlapping means would be
    linear equations that could be solved for the points.
    """
    distinct = points[torch.randperm(len(points))[:_MOST_BLURRED_ROWS]].unique(dim=0)
    count = min(most, math.ceil(_POINTS_PER_ROW * len(distinct)))
    seeds = distinct[torch.randperm(len(distinct))[:count]]
    distances = torch.cdist(seeds.float(), distinct.float())
    nearest = distances.topk(min(_NEIGHBOURS, len(distinct)), largest=False).indices
    means = distinct[nearest].mean(1)
    # The noise takes its directions from all neighbourhoods, and only its size from its own.
    offsets = seeds - means
    noise = torch.randn(count, len(seeds), dtype=points.dtype) @ offsets
    sizes = offsets.norm(dim=1, keepdim=True) / (offsets.norm().item() or 1)
    seed_of = torch.arange(count) % len(seeds)
    return means[seed_of] + _BLUR * sizes[seed_of] * noise


class Posterior(nn.Module):
    """From points [N, D] to the means [N, O], and the function's variance [N, 1]."""

    def __init__(self) -> None:
        super().__init__()
        self.lengths, self.signal, self.noise = (fitted_buffer() for _ in Kernel._fields)
        self.inducing = fitted_buffer()  # [M, D], divided by the length scales
        self.weights = nn.Parameter(fitted_buffer(), requires_grad=False)  # [M, O]
        self.explaining = fitted_buffer()  # [R, R], the form that the prior's variance falls by

    def fit(
        self, points: Tensor, targets: Tensor, kernel: Kernel, inducing: int, blurs: bool = False
    ) -> "Posterior":
        """Fit with at most `inducing` points, which are training points unless it `blurs` them."""
        self.lengths, self.signal, self.noise = kernel
        points, targets = points.double() / kernel.lengths, targets.double()
        if blurs:
            self.inducing = blurred_points(points, inducing)
        else:
            self.inducing = points[torch.randperm(len(points))[:inducing]]
        eye = torch.eye(len(self.inducing), dtype=torch.float64)
        root = cholesky(matern(self.inducing, self.inducing) + _JITTER * eye)
        # A Bayesian linear model on the features inverse(root) @ k(inducing, x).
        precision, moments = kernel.noise * eye, targets.new_zeros(len(eye), targets.shape[1])
        for rows in torch.arange(len(points)).split(_ROWS_AT_ONCE):
            features = solve_triangular(root, matern(points[rows], self.inducing).T, upper=False)
            precision.addmm_(features, features.T)
            moments.addmm_(features, targets[rows])
        noise = kernel.noise
        if blurs:  # as in FITC, the prior variance that the features leave out is treated as noise
            explained_share = (precision.trace() - len(eye) * kernel.noise) / len(points)
            added = _UNEXPLAINED_AS_NOISE * (1 - explained_share).clamp(min=0)
            noise, precision = noise + added, precision + added * eye
        factor = cholesky(precision)
        mean = torch.cholesky_solve(moments, factor)
        self.weights.data = solve_triangular(root.T, mean, upper=True).contiguous()

        # The first features depend only on the first inducing points.
        first = (slice(_VARIANCE_POINTS),) * 2
        whitening = solve_triangular(root[first], eye[first], upper=False)
        explained = eye[first] - noise * torch.cholesky_inverse(factor[first])
        self.explaining = whitening.T @ explained @ whitening
        return self

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        means, explained = [], []
        for part in chunks(precise(points) / self.lengths, _ROWS_AT_ONCE):
            similar = matern(part, self.inducing)
            first = similar[:, : self.explaining.shape[0]]
            means.append(similar @ self.weights)
            explained.append((first @ self.explaining * first).sum(1, keepdim=True))
        return torch.cat(means), self.signal * (1 - torch.cat(explained)).clamp(min=0)
