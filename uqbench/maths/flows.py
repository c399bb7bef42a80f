"""Normalising flows, used only for their density."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from uqbench.maths.precision import precise

_MOST_LOG_SCALE = math.log(1000)


class RadialFlows(nn.Module):
    """`count` independent radial flows (Rezende and Mohamed, 2015), evaluated together."""

    def __init__(self, size: int, layers: int, count: int = 1) -> None:
        super().__init__()

        def uniform(width: int) -> nn.Parameter:
            return nn.Parameter((2 * torch.rand(layers, count, 1, width) - 1) / math.sqrt(size))

        self.centres, self.a, self.b = uniform(size), uniform(1), uniform(1)

    def transform(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """From z [N, H] to its images [count, N, H] and log determinants [count, N]."""
        alphas = softplus(self.a)
        betas = softplus(self.b) - alphas
        gains = []
        for centre, alpha, beta in zip(self.centres, alphas, betas, strict=True):
            offset = z - centre
            gains.append(1 / (alpha + offset.norm(dim=-1, keepdim=True)))
            z = z + beta * gains[-1] * offset
        gain = torch.stack(gains)  # [layers, count, N, 1]
        log_dets = (z.shape[-1] - 1) * (betas * gain).log1p() + (alphas * betas * gain**2).log1p()
        return z, log_dets.sum(0)[..., 0]

    def forward(self, z: Tensor) -> Tensor:
        """Log densities [N, count]."""
        return _log_density(*self.transform(z)).T


class MaskedAutoregressiveFlow(nn.Module):
    """Papamakarios et al. (2017), with zuko's masked layers."""

    def __init__(self, size: int, layers: int, width: int) -> None:
        from zuko.flows import MAF

        super().__init__()
        self.layers = MAF(size, transforms=layers, hidden_features=[width]).transform

    def transform(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """zuko's own pass is slower, since it strides over the shifts and scales."""
        if z.shape[1] == 1:  # nothing to mask, so zuko has built no layers
            return self.layers().call_and_ladj(z)
        z, log_scales = z.T.contiguous(), []  # [H, N]
        for layer in self.layers.transforms:
            first, _, second = layer.hyper
            outputs = _masked(second, _masked(first, z).relu_())
            shift, scale = outputs.unflatten(0, (-1, 2)).unbind(1)
            log_scales.append(scale / (1 + scale.abs() / _MOST_LOG_SCALE))
            z = shift.addcmul(z, log_scales[-1].exp())
        return z.T, torch.stack(log_scales).sum((0, 1))

    def forward(self, z: Tensor) -> Tensor:
        """Log densities [N, 1]."""
        return _log_density(*self.transform(z))[:, None]


def _masked(layer: Any, columns: Tensor) -> Tensor:
    return torch.addmm(layer.bias[:, None], layer.weight * layer.mask.to(columns), columns)


def _log_density(image: Tensor, log_det: Tensor) -> Tensor:
    """In float64, where the squares of far points do not overflow."""
    return precise(log_det) - (precise(image).square() + math.log(2 * math.pi)).sum(-1) / 2
