"""Train an encoder in bfloat16, where the hardware has it and the network is wide enough.

With its rounding simulated, bfloat16 changed no core method's NLL or AUROC on MNIST beyond the
noise of five seeds.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from uqbench.core.method import Blueprint
from uqbench.engine.devices import random_stream

# In a smaller encoder, converting the values costs what the products gain.
_MIN_GPU_WEIGHTS = 1_000_000
_MIN_CPU_WEIGHTS = 150_000  # counting only wide matrices, or only wide convolutions
_MIN_WIDE_SIDE = 128
_MIN_WIDE_CHANNELS = 32  # a filter is used at many positions, so it gains sooner than a matrix


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware has bfloat16. Emulated, it is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def quickest_precision(blueprint: Blueprint, device: torch.device) -> Literal["float32", "bf16"]:
    """Return the precision that trainer.precision=auto stands for."""
    # A numeric target may need more than the three digits of bfloat16.
    if blueprint.task.target or not has_bfloat16(device):
        return "float32"
    with random_stream(0, device):
        encoder = blueprint.network().encoder
    shapes = [weights.shape for weights in encoder.parameters()]
    if device.type == "cuda":
        is_faster = sum(shape.numel() for shape in shapes) >= _MIN_GPU_WEIGHTS
    else:
        wide = [shape for shape in shapes if len(shape) == 2 and min(shape) >= _MIN_WIDE_SIDE]
        is_faster = sum(shape.numel() for shape in wide) >= _MIN_CPU_WEIGHTS
    return "bf16" if is_faster or has_wide_convolutions(encoder) else "float32"


def has_wide_convolutions(encoder: nn.Module) -> bool:
    """Return whether an encoder has convolutions that run faster in bfloat16."""
    filters = [weights for weights in encoder.parameters() if weights.ndim > 2]
    wide = [weights for weights in filters if min(weights.shape[:2]) >= _MIN_WIDE_CHANNELS]
    return sum(weights.numel() for weights in wide) >= _MIN_CPU_WEIGHTS


class Autocast(nn.Module):
    """An encoder that runs in bfloat16, while heads, densities and losses keep full precision."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return self.encoder(inputs).float()
