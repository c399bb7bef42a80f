"""Float64 maths on any device. Apple's MPS has no float64, so there it runs on the CPU."""

from typing import TypeVar

import torch
from torch import Tensor, nn

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def as_float64(tensor: Tensor) -> Tensor:
    """Return a tensor in float64: on its own device, or on the CPU if that device is MPS."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def to_device(module: ModuleT, device: torch.device) -> ModuleT:
    """Move a module to `device`. On MPS, its float64 tensors stay on the CPU."""
    if device.type != "mps":
        return module.to(device)

    def move(tensor: Tensor) -> Tensor:
        if tensor.dtype == torch.float64:
            return tensor
        # MPS has given BatchNorm wrong gradients in the channels-last layout (pytorch#175189).
        return tensor.clone(memory_format=torch.contiguous_format).to(device)

    return module._apply(move)


def fitted_buffer() -> Tensor:
    """Return an empty float64 buffer, which gets its shape from fitting or from a saved model."""
    return nn.Buffer(torch.empty(0, dtype=torch.float64))
