"""Functions that ONNX lacks, or that onnxruntime lacks in float64, written in those that it has."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_SHIFT = 8  # from here on, the asymptotic series below are exact to 1e-11


def digamma(x: Tensor) -> Tensor:
    """Return psi(x) for positive x, by its asymptotic series and psi(x) = psi(x + 1) - 1 / x."""
    shifted = x + _SHIFT
    z = 1 / (shifted * shifted)
    tail = z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z / 240)))
    return shifted.log() - 0.5 / shifted - tail - (1 / _shifts(x)).sum(-1)


def lgamma(x: Tensor) -> Tensor:
    """Return log Gamma(x) for positive x, by Stirling's series and Gamma(x + 1) = x Gamma(x)."""
    shifted = x + _SHIFT
    z = 1 / (shifted * shifted)
    tail = (1 / 12 - z * (1 / 360 - z * (1 / 1260 - z / 1680))) / shifted
    stirling = (shifted - 0.5) * shifted.log() - shifted + math.log(2 * math.pi) / 2 + tail
    return stirling - _shifts(x).log().sum(-1)


def logsumexp(x: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    largest = x.amax(dim, keepdim=True).clamp(min=torch.finfo(torch.float32).min)
    total = (x - largest).exp().sum(dim, keepdim=True).log() + largest
    return total if keepdim else total.squeeze(dim)


def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return a.maximum(b) + (1 + (-(a - b).abs()).exp()).log()


def softplus(x: Tensor) -> Tensor:
    return logaddexp(x, torch.zeros_like(x))


def cdist(a: Tensor, b: Tensor, p: float = 2, **_: object) -> Tensor:
    if p != 2:
        return (a[..., None, :] - b[..., None, :, :]).norm(p, dim=-1)
    squares = a.square().sum(-1)[..., None] + b.square().sum(-1)[..., None, :] - 2 * a @ b.mT
    return squares.clamp(min=0).sqrt()


def take(values: Tensor, indices: Tensor) -> Tensor:
    return values.flatten()[indices]


def _shifts(x: Tensor) -> Tensor:
    """Return x, x + 1 and so on along a new last axis, up to where the series take over."""
    return x[..., None] + torch.arange(_SHIFT).to(x)


_REPLACEMENTS: dict[str, Callable[..., Tensor]] = {
    function.__name__: function
    for function in (digamma, lgamma, logsumexp, logaddexp, softplus, cdist, take)
}


class PortableOperators(TorchFunctionMode):
    """A context in which the functions above replace torch's own of the same names."""

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        replacement = _REPLACEMENTS.get(getattr(func, "__name__", ""), func)
        if replacement is softplus and (len(args) > 1 or kwargs):
            replacement = func  # ours takes neither beta nor threshold
        return replacement(*args, **(kwargs or {}))
