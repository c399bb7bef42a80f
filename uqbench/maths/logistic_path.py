"""Multinomial logistic regression on several sets of rows at once, under ever weaker priors.

Each fit minimises the summed cross-entropy of its rows plus penalty / 2 |W|^2. All fits share two
matrix products per step of nonlinear conjugate gradients. On the points' principal axes the Hessian
is nearly diagonal, so that about ten steps are enough.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from uqbench.maths.embeddings import row_space

_BIAS_PENALTY = 0.01  # so that a class without rows keeps a finite bias
_MAX_STEPS = 100
_MAX_LOGIT_CHANGE = 3.0  # in one step, since the curvature holds only nearby
_TINY = 1e-30


class LinearFits(NamedTuple):
    """F linear models from D inputs to C logits."""

    weights: Tensor  # [F, C, D]
    biases: Tensor  # [F, C]


def logistic_path(
    points: Tensor,
    labels: Tensor,
    n_classes: int,
    training_rows: Sequence[Tensor],
    penalties: Sequence[float],
    tolerance: float = 1e-4,
) -> Iterator[LinearFits]:
    """Yield a model for each set of `training_rows`, under each of the penalties in turn.

    The points [N, D] should be centred. A fit ends when a Newton step would lower its mean loss by
    about `tolerance` or less, and the next starts from it.
    """
    axes = _principal_axes(points)
    design = torch.cat([points @ axes, points.new_ones(len(points), 1)], 1)  # [N, R + 1]
    is_trained = points.new_zeros(len(training_rows), 1, len(points))
    for index, rows in enumerate(training_rows):
        is_trained[index, 0, rows] = 1
    targets = one_hot(labels, n_classes).T.to(points)  # [C, N]
    weights = points.new_zeros(len(training_rows), n_classes, design.shape[1])
    for penalty in penalties:
        by_column = points.new_tensor([penalty] * axes.shape[1] + [_BIAS_PENALTY])
        weights = _descend(design, targets, is_trained, by_column, weights, tolerance)
        yield LinearFits(weights[..., :-1] @ axes.T, weights[..., -1])


def _principal_axes(points: Tensor) -> Tensor:
    basis = row_space(points)
    coordinates = points @ basis
    return basis @ torch.linalg.eigh((coordinates.T @ coordinates).double()).eigenvectors.to(points)


def _descend(
    design: Tensor,
    targets: Tensor,
    is_trained: Tensor,
    penalties: Tensor,
    weights: Tensor,
    tolerance: float,
) -> Tensor:
    """Return the best weights [F, C, R + 1], by Polak and Ribière's steps from these."""
    column_squares = design.square().sum(0)
    logits = weights @ design.T  # [F, C, N]
    direction, last_gradient = torch.zeros_like(weights), torch.zeros_like(weights)
    last_gain = _total(torch.ones_like(weights))
    for _ in range(_MAX_STEPS):
        probs = logits.softmax(1)
        gradient = (is_trained * (probs - targets)) @ design + penalties * weights
        variance = (is_trained * probs * (1 - probs)).mean((1, 2), keepdim=True)
        newton_step = gradient / (variance * column_squares + penalties)
        gain = _total(gradient * newton_step)
        if gain.max() < tolerance * len(design):
            break
        momentum = _total((gradient - last_gradient) * newton_step) / last_gain.clamp(min=_TINY)
        direction = momentum.clamp(min=0) * direction - newton_step
        last_gradient, last_gain = gradient, gain

        # The step's length is Newton's, along the direction.
        change = direction @ design.T
        spread = probs * (change - (probs * change).sum(1, keepdim=True)).square()
        curvature = _total(is_trained * spread) + _total(penalties * direction.square())
        length = -_total(gradient * direction) / curvature.clamp(min=_TINY)
        longest = _MAX_LOGIT_CHANGE / change.abs().amax((1, 2), keepdim=True)
        length = length.clamp(-longest, longest)
        weights = weights + length * direction
        logits = logits + length * change
    return weights


def _total(values: Tensor) -> Tensor:
    """Return each fit's sum, as [F, 1, 1]."""
    return values.sum((1, 2), keepdim=True)
