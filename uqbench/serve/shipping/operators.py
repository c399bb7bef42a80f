"""Functions that ONNX lacks, or that onnxruntime lacks in float64, written in those that it has."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_SHIFT = 8  # from here on, the asymptotic series below are exact to 1e-11


def digamma(x: Tensor) -> Tensor:
    """For positive x, by psi(x) = psi(x + 1) - 1 / x."""
    shifted = x + _SHIFT
    square = 1 / (shifted * shifted)
    tail = square * (1 / 12 - square * (1 / 120 - square * (1 / 252 - square / 240)))
    return shifted.log() - 0.5 / shifted - tail - (1 / _steps(x)).sum(-1)


def lgamma(x: Tensor) -> Tensor:
    """For positive x, by Stirling's series."""
    shifted = x + _SHIFT
    square = 1 / (shifted * shifted)
    tail = (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / shifted
    stirling = (shifted - 0.5) * shifted.log() - shifted + math.log(2 * math.pi) / 2 + tail
    return stirling - _steps(x).log().sum(-1)


def logsumexp(x: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    top = x.amax(dim, keepdim=True).clamp(min=torch.finfo(torch.float32).min)
    total = (x - top).exp().sum(dim, keepdim=True).log() + top
    return total if keepdim else total.squeeze(dim)


def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return a.maximum(b) + (1 + (-(a - b).abs()).exp()).log()


def softplus(x: Tensor) -> Tensor:
    return logaddexp(x, torch.zeros_like(x))


def cdist(a: Tensor, b: Tensor, p: float = 2, **_: Any) -> Tensor:
    if p != 2:
        return (a[..., None, :] - b[..., None, :, :]).norm(p, dim=-1)
    squares = a.square().sum(-1)[..., None] + b.square().sum(-1)[..., None, :] - 2 * a @ b.mT
    return squares.clamp(min=0).sqrt()


def _steps(x: Tensor) -> Tensor:
    return x[..., None] + torch.arange(_SHIFT).to(x)


_STAND_INS: dict[str, Callable[..., Tensor]] = {
    **{f.__name__: f for f in (digamma, lgamma, logsumexp, logaddexp, softplus, cdist)},
    "take": lambda values, places: values.flatten()[places],
}


class Portable(TorchFunctionMode):
    """Within it, torch's functions and methods of these names are replaced."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        stand_in = _STAND_INS.get(getattr(func, "__name__", ""))
        is_plain = stand_in is not softplus or (len(args) == 1 and not kwargs)
        return (stand_in if stand_in and is_plain else func)(*args, **kwargs or {})
