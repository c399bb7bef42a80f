"""Muon (Jordan et al., 2024): steps along the momentum, with its singular values made equal.

torch's own needs version 2.9, takes no filters of convolutions, and always rounds to bfloat16.
"""

import math

import torch
from torch import Tensor
from torch.linalg import vector_norm

# An iteration maps each singular value s to a s + b s^3 + c s^5, which lifts the small ones fast.
_A, _B, _C = 3.4445, -4.7750, 2.0315
_ITERATIONS = 3
_MOMENTUM = 0.6
_TINY = 1e-12


def muon_step(
    weight: Tensor, gradient: Tensor, momentum: Tensor, rate: float, dtype: torch.dtype
) -> None:
    """Turn a matrix or a bank of filters in place, by about `rate` radians. Its norm stays.

    Under BatchNorm only a filter's direction counts, and a growing norm would slow its turning.
    `dtype` is the precision in which the step is orthogonalised.
    """
    momentum.lerp_(gradient, 1 - _MOMENTUM)
    nesterov = gradient.lerp(momentum, _MOMENTUM)
    step = orthogonalised(nesterov.flatten(1).to(dtype)).view(weight.shape)
    norm = vector_norm(weight)
    weight.addcmul_(step, norm, value=-rate / math.sqrt(min(step.flatten(1).shape)))
    weight.mul_(norm / vector_norm(weight).clamp(min=_TINY))


def orthogonalised(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular values moved towards 1, by Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:  # then the other Gram matrix is the smaller
        return orthogonalised(matrix.T).T.contiguous()
    matrix = matrix / vector_norm(matrix).clamp(min=_TINY)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=_B, alpha=_C), matrix, beta=_A)
    return matrix
