"""Training an encoder in bfloat16, where the hardware has it and the network is wide enough."""

from typing import Literal

import torch
from torch import Tensor, nn

from uqbench.core.method import Blueprint
from uqbench.engine.devices import random_stream

# With less, converting the values costs what the products gain.
_LEAST_SIDE, _LEAST_WEIGHTS, _LEAST_ON_A_GPU = 128, 150_000, 1_000_000


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Elsewhere torch emulates it, many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def quickest_precision(blueprint: Blueprint, device: torch.device) -> Literal["float32", "bf16"]:
    """A numeric target keeps float32, since it may need more than bfloat16's three digits."""
    if blueprint.task.target or not has_bfloat16(device):
        return "float32"
    with random_stream(0, device):
        encoder = blueprint.network().encoder
    sizes = [weights.shape for weights in encoder.parameters()]
    wide = sum(size.numel() for size in sizes if len(size) == 2 and min(size) >= _LEAST_SIDE)
    if device.type == "cuda":
        return "bf16" if sum(size.numel() for size in sizes) >= _LEAST_ON_A_GPU else "float32"
    return "bf16" if wide >= _LEAST_WEIGHTS else "float32"


class Autocast(nn.Module):
    """Only the encoder runs in bf16: heads, densities and losses keep full precision."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return self.encoder(inputs).float()
