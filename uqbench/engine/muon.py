"""Muon (Jordan et al., 2024): steps along the momentum, with its singular values made equal.

torch's own needs version 2.9, takes no filters of convolutions, and always rounds to bfloat16.
"""

import math

from torch import Tensor
from torch.linalg import vector_norm

# An iteration maps each singular value s to a s + b s^3 + c s^5, which lifts the small ones fast.
_A, _B, _C = 3.4445, -4.7750, 2.0315
_ITERATIONS = 3
_MOMENTUM = 0.6
_TINY = 1e-12


def muon_step(weight: Tensor, gradient: Tensor, momentum: Tensor, rate: float) -> None:
    """Turn a matrix or a bank of filters in place, by about `rate` radians. Its norm stays.

    Under BatchNorm only a filter's direction counts, and a growing norm would slow its turning.
    """
    momentum.lerp_(gradient, 1 - _MOMENTUM)
    nesterov = gradient.lerp(momentum, _MOMENTUM)
    step = orthogonalised(nesterov.flatten(1)).view(weight.shape)
    norm = vector_norm(weight)
    weight.addcmul_(step, norm, value=-rate / math.sqrt(min(step.flatten(1).shape)))
    weight.mul_(norm / vector_norm(weight).clamp(min=_TINY))


def orthogonalised(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular values moved towards 1, by Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:  # then the other Gram matrix is the smaller
        return orthogonalised(matrix.T).T.contiguous()
    matrix = matrix / vector_norm(matrix).clamp(min=_TINY)
    # Each iteration multiplies by a polynomial in the Gram matrix, which is small. So the large
    # matrix is multiplied only once, by the product of those polynomials.
    gram = matrix @ matrix.T
    product = factor = _polynomial(gram)
    for _ in range(_ITERATIONS - 1):
        gram = factor @ gram @ factor
        factor = _polynomial(gram)
        product = factor @ product
    return product @ matrix


def _polynomial(gram: Tensor) -> Tensor:
    """Return a I + b G + c G^2."""
    terms = gram.addmm(gram, gram, beta=_B, alpha=_C)
    terms.diagonal().add_(_A)
    return terms
