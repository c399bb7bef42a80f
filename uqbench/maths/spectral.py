"""Soft spectral normalisation: W / max(1, sigma / c), with sigma the layer's operator norm."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm
from torch.nn.utils import parametrize

from uqbench.maths.layers import input_shapes

_WARM_UP_ITERATIONS = 15


class SpectralBound(nn.Module):
    """A parametrization. One power iteration per training step; eval mode changes nothing.

    `operator(v, weight)` applies a convolution. Reshaping its kernel to a matrix instead would
    underestimate the norm, about threefold for a 3x3 kernel.
    """

    def __init__(
        self,
        weight: Tensor,
        coefficient: float,
        input_shape: tuple[int, ...],
        operator: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.coefficient, self.operator = coefficient, operator
        self.v: Tensor = nn.Buffer(_random_direction(input_shape, weight.dtype))
        output_shape = self._image(self.v, weight.detach()).shape
        self.u: Tensor = nn.Buffer(_random_direction(output_shape, weight.dtype))
        self.was_active: Tensor = nn.Buffer(torch.tensor(False))
        for _ in range(_WARM_UP_ITERATIONS):
            self._iterate(weight.detach())

    def forward(self, weight: Tensor) -> Tensor:
        if self.training:
            with torch.autocast(weight.device.type, enabled=False):
                estimate = self._iterate(weight.detach())
            # On a CPU the test is free, and skips most of the cost while the bound is slack.
            if weight.is_cpu and estimate.item() <= self.coefficient:
                return weight
            self.was_active.logical_or_(estimate > self.coefficient)
            if self.operator is None:
                return _ScaledMatrix.apply(weight, self.u, self.v, estimate, self.coefficient)
        with torch.autocast(weight.device.type, enabled=False):
            sigma = (self.u * self._image(self.v, weight)).sum()
        return weight * (self.coefficient / sigma.clamp(min=self.coefficient))

    def _image(self, v: Tensor, weight: Tensor) -> Tensor:
        return weight.flatten(1) @ v if self.operator is None else self.operator(v, weight)

    def _iterate(self, weight: Tensor) -> Tensor:
        if self.operator is None:
            back = weight.flatten(1).T @ self.u
        else:
            with torch.enable_grad():  # the transposed convolution, for any stride and padding
                v = self.v.clone().requires_grad_()
                (back,) = torch.autograd.grad(self.operator(v, weight), v, self.u)
        # New tensors, since an earlier forward pass may still need the old ones for its gradient.
        self.v, _ = _direction(back, fallback=self.v)
        self.u, sigma = _direction(self._image(self.v, weight), fallback=self.u)
        return sigma


class _ScaledMatrix(torch.autograd.Function):
    """W / max(1, sigma / c) for sigma = u^T W v. Autograd would pass over W twice as often."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, u: Tensor, v: Tensor, sigma: Tensor, c: float) -> Tensor:
        factor = c / sigma.clamp(min=c)
        ctx.save_for_backward(weight, u, v, factor, (sigma > c) * factor**2 / c)
        return weight * factor

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, u, v, factor, slope = ctx.saved_tensors
        pull = slope * gradient.flatten().dot(weight.flatten())
        scaled = (gradient.flatten(1) * factor).addmm_(pull * u[:, None], v[None], alpha=-1)
        return scaled.view(weight.shape), None, None, None, None


def bound_spectral_norms(
    module: nn.Module, coefficient: float, input_shape: tuple[int, ...]
) -> None:
    """Bound every linear and convolutional layer that an input of this shape passes through."""
    for layer, shape in input_shapes(module, (1, *input_shape)).items():
        weight = layer.weight
        if isinstance(layer, nn.Linear) or (weight[0, 0].numel() == 1 and layer.groups == 1):
            bound = SpectralBound(weight, coefficient, (weight.shape[1],))
        else:
            operator = partial(layer._conv_forward, bias=None)
            bound = SpectralBound(weight, coefficient, shape, operator)
        _register(layer, bound)


def _register(layer: nn.Module, bound: SpectralBound, unsafe: bool = False) -> None:
    """torch gives a parametrized layer a class of its own, which by itself refuses pickling."""
    was_plain = not parametrize.is_parametrized(layer)
    parametrize.register_parametrization(layer, "weight", bound, unsafe=unsafe)
    if was_plain:
        own_class: Any = type(layer)
        own_class.__reduce__ = _taken_apart


def _taken_apart(layer: Any) -> tuple[Any, ...]:
    weight, state = layer.parametrizations.weight, dict(vars(layer))
    state["_parameters"] = {"weight": weight.original, **state["_parameters"]}
    state["_modules"] = {k: v for k, v in state["_modules"].items() if k != "parametrizations"}
    # A convolution's bound refers back to its layer, so the layer has to exist before its state.
    plain_class = parametrize.type_before_parametrizations(layer)
    return object.__new__, (plain_class,), (state, weight[0]), None, None, _put_together


def _put_together(layer: nn.Module, parts: tuple[dict[str, Any], SpectralBound]) -> None:
    state, bound = parts
    vars(layer).update(state)
    _register(layer, bound, unsafe=True)  # the check would take a step of the power iteration


def was_bound_active(module: nn.Module) -> bool:
    return any(bound.was_active for bound in module.modules() if isinstance(bound, SpectralBound))


def _random_direction(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    vector = torch.randn(shape, dtype=dtype)
    return vector / vector_norm(vector)


def _direction(vector: Tensor, fallback: Tensor) -> tuple[Tensor, Tensor]:
    """And the length. A layer that starts at zero keeps `fallback`, or it would never find one."""
    length = vector_norm(vector)
    return torch.where(length > 0, vector / length, fallback), length
