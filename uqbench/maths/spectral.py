"""Soft spectral normalisation (Behrmann et al., 2019), which bounds each layer's operator norm.

A weight W becomes W / max(1, sigma / c), where c is the bound and sigma the norm. The power
iteration tracks the top singular vectors u and v, and so sigma = u^T W v.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import parametrize

from uqbench.maths.layers import input_shapes

_WARM_UP_ITERATIONS = 15


def bound_spectral_norms(
    module: nn.Module, coefficient: float, input_shape: tuple[int, ...]
) -> None:
    """Bound every linear and convolutional layer that an input of this shape passes through."""
    for layer, shape in input_shapes(module, (1, *input_shape)).items():
        weight = layer.weight
        # A 1x1 convolution is one matrix at every position, and so has that matrix's norm.
        if isinstance(layer, nn.Linear) or (weight[0, 0].numel() == 1 and layer.groups == 1):
            bound = SpectralBound(weight, coefficient, (weight.shape[1],))
        else:
            operator = partial(layer._conv_forward, bias=None)
            bound = SpectralBound(weight, coefficient, shape, operator)
        _register(layer, bound)


def bound_batch_norms(module: nn.Module, coefficient: float) -> None:
    """Bound BatchNorm's layers too, which would otherwise undo the bound of the layer before."""
    for layer in list(module.modules()):
        if isinstance(layer, _BatchNorm) and layer.affine and layer.track_running_stats:
            _register(layer, GainBound(layer, coefficient))


def was_bound_active(module: nn.Module) -> bool:
    """Return whether training ever had to scale down one of the module's layers."""
    bounds = (part for part in module.modules() if isinstance(part, SpectralBound | GainBound))
    return any(bound.was_active for bound in bounds)


class GainBound(nn.Module):
    """A parametrization of BatchNorm's weight, after van Amersfoort et al. (2021).

    The trained layer multiplies each channel by weight / sqrt(running variance + eps). Each weight
    is clipped on its own here, so that one faint channel does not scale down all the others.
    """

    def __init__(self, layer: _BatchNorm, coefficient: float) -> None:
        super().__init__()
        self._layers = [layer]  # in a list, so that the layer is not a child of its own child
        self.coefficient = coefficient
        self.was_active: Tensor = nn.Buffer(torch.tensor(False))

    def forward(self, weight: Tensor) -> Tensor:
        (layer,) = self._layers
        assert layer.running_var is not None
        limit = self.coefficient * (layer.running_var + layer.eps).sqrt()
        if self.training:
            self.was_active.logical_or_((weight.abs() > limit).any())
        return weight.clamp(-limit, limit)


class SpectralBound(nn.Module):
    """A parametrization of a weight, with one power iteration in each training step.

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
        self.coefficient = coefficient
        self.operator = operator
        self.v: Tensor = nn.Buffer(_random_unit_vector(input_shape, weight.dtype))
        output_shape = self._multiply(self.v, weight.detach()).shape
        self.u: Tensor = nn.Buffer(_random_unit_vector(output_shape, weight.dtype))
        self.was_active: Tensor = nn.Buffer(torch.tensor(False))
        for _ in range(_WARM_UP_ITERATIONS):
            self._power_iteration(weight.detach())

    def forward(self, weight: Tensor) -> Tensor:
        if self.training:
            with torch.autocast(weight.device.type, enabled=False):
                estimate = self._power_iteration(weight.detach())
            # On a CPU the test is free, and skips most of the cost while the bound is slack.
            if weight.is_cpu and estimate.item() <= self.coefficient:
                return weight
            self.was_active.logical_or_(estimate > self.coefficient)
            if self.operator is None:
                return _ScaledMatrix.apply(weight, self.u, self.v, estimate, self.coefficient)
        with torch.autocast(weight.device.type, enabled=False):
            sigma = (self.u * self._multiply(self.v, weight)).sum()
        return weight * (self.coefficient / sigma.clamp(min=self.coefficient))

    def _multiply(self, v: Tensor, weight: Tensor) -> Tensor:
        """Return W v."""
        return weight.flatten(1) @ v if self.operator is None else self.operator(v, weight)

    def _multiply_transposed(self, u: Tensor, weight: Tensor) -> Tensor:
        """Return W^T u."""
        if self.operator is None:
            return weight.flatten(1).T @ u
        with torch.enable_grad():  # the transposed convolution, for any stride and padding
            v = self.v.clone().requires_grad_()
            return torch.autograd.grad(self.operator(v, weight), v, u)[0]

    def _power_iteration(self, weight: Tensor) -> Tensor:
        """Update u and v, and return the estimate of sigma."""
        # New tensors, since an earlier forward pass may still need the old ones for its gradient.
        self.v, _ = _normalise(self._multiply_transposed(self.u, weight), fallback=self.v)
        self.u, sigma = _normalise(self._multiply(self.v, weight), fallback=self.u)
        return sigma


class _ScaledMatrix(torch.autograd.Function):
    """W / max(1, sigma / c) with its gradient, for which autograd passes over W twice as often."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, u: Tensor, v: Tensor, sigma: Tensor, c: float) -> Tensor:
        factor = c / sigma.clamp(min=c)
        slope = (sigma > c) * factor**2 / c  # -d factor / d sigma
        ctx.save_for_backward(weight, u, v, factor, slope)
        return weight * factor

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, u, v, factor, slope = ctx.saved_tensors
        by_sigma = slope * gradient.flatten().dot(weight.flatten())  # and d sigma / d W = u v^T
        by_weight = (gradient.flatten(1) * factor).addmm_(by_sigma * u[:, None], v[None], alpha=-1)
        return by_weight.view(weight.shape), None, None, None, None


def _random_unit_vector(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    vector = torch.randn(shape, dtype=dtype)
    return vector / vector_norm(vector)


def _normalise(vector: Tensor, fallback: Tensor) -> tuple[Tensor, Tensor]:
    """Return a vector's direction and length.

    A zero vector gets `fallback`, or a layer that starts at zero would never find a direction.
    """
    length = vector_norm(vector)
    return torch.where(length > 0, vector / length, fallback), length


def _register(layer: nn.Module, bound: nn.Module, unsafe: bool = False) -> None:
    """Parametrize a layer's weight, and let the layer be pickled, which torch would refuse."""
    was_plain = not parametrize.is_parametrized(layer)
    parametrize.register_parametrization(layer, "weight", bound, unsafe=unsafe)
    if was_plain:
        generated_class: Any = type(layer)  # torch has made it for this layer alone
        generated_class.__reduce__ = _reduce_layer


def _reduce_layer(layer: nn.Module) -> tuple[object, ...]:
    """Tell pickle to store the plain layer and its bound, which `_restore_layer` joins again."""
    parametrizations = layer.get_submodule("parametrizations.weight")
    (bound, *_) = parametrizations.children()
    state = dict(vars(layer))
    state["_parameters"] = {"weight": parametrizations.original, **state["_parameters"]}
    state["_modules"] = dict(state["_modules"])
    del state["_modules"]["parametrizations"]
    # A bound may refer back to its layer, so the layer has to exist before its state.
    plain_class = parametrize.type_before_parametrizations(layer)
    return object.__new__, (plain_class,), (state, bound), None, None, _restore_layer


def _restore_layer(layer: nn.Module, parts: tuple[dict[str, object], nn.Module]) -> None:
    state, bound = parts
    vars(layer).update(state)
    _register(layer, bound, unsafe=True)  # the check would take a step of the power iteration
