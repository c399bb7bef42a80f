"""Normalising flows onto a standard normal, which are used only for their density."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from uqbench.maths.precision import as_float64

_MAX_LOG_SCALE = math.log(1000)


class RadialFlows(nn.Module):
    """`count` independent radial flows (Rezende and Mohamed, 2015), evaluated together.

    A layer maps z to z + beta (z - c) / (alpha + |z - c|), for a centre c. It is invertible because
    alpha = softplus(a) is positive, and beta = softplus(b) - alpha exceeds -alpha.
    """

    def __init__(self, size: int, layers: int, count: int = 1) -> None:
        super().__init__()

        def uniform(width: int) -> nn.Parameter:
            return nn.Parameter((2 * torch.rand(layers, count, 1, width) - 1) / math.sqrt(size))

        self.centres = uniform(size)
        self.a = uniform(1)
        self.b = uniform(1)

    def transform(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Map z [N, H] to its images [count, N, H] and log determinants [count, N]."""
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
        """Return the log densities [N, count] of z [N, H]."""
        return _log_density(*self.transform(z)).T


class MaskedAutoregressiveFlow(nn.Module):
    """The flow of Papamakarios et al. (2017), built from zuko's masked layers.

    A layer maps each z_i to z_i exp(s_i) + t_i, where a small network computes the log scale s_i
    and the shift t_i from the coordinates before z_i.
    """

    def __init__(self, size: int, layers: int, width: int) -> None:
        from zuko.flows import MAF

        super().__init__()
        self.layers = MAF(size, transforms=layers, hidden_features=[width]).transform

    def transform(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Map z [N, H] to its images [N, H] and log determinants [N].

        zuko's own pass gives the same, but is slower since it strides over the shifts and scales.
        """
        if z.shape[1] == 1:  # nothing to mask, so zuko has built no layers
            return self.layers().call_and_ladj(z)
        z = z.T.contiguous()  # [H, N]
        log_scales = []
        for layer in self.layers.transforms:
            first, _, second = layer.hyper
            outputs = _masked_linear(second, _masked_linear(first, z).relu_())
            shift, scale = outputs.unflatten(0, (-1, 2)).unbind(1)
            log_scales.append(scale / (1 + scale.abs() / _MAX_LOG_SCALE))
            z = shift.addcmul(z, log_scales[-1].exp())
        return z.T, torch.stack(log_scales).sum((0, 1))

    def forward(self, z: Tensor) -> Tensor:
        """Return the log densities [N, 1] of z [N, H]."""
        return _log_density(*self.transform(z))[:, None]


def _masked_linear(layer: nn.Linear, columns: Tensor) -> Tensor:
    """Apply one of zuko's masked layers to inputs that stand in columns."""
    mask = layer.get_buffer("mask").to(columns)
    return torch.addmm(layer.bias[:, None], layer.weight * mask, columns)


def _log_density(image: Tensor, log_det: Tensor) -> Tensor:
    """Apply the change of variables in float64, where the squares of far points do not overflow."""
    return as_float64(log_det) - (as_float64(image).square() + math.log(2 * math.pi)).sum(-1) / 2
