"""Float64 maths on any device. Apple's MPS has no float64, so there it runs on the CPU."""

from typing import TypeVar

import torch
from torch import Tensor, nn

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def precise(tensor: Tensor) -> Tensor:
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def place(module: ModuleT, device: torch.device) -> ModuleT:
    """Move a module to `device`, leaving its float64 tensors where `precise` will put inputs."""
    if device.type != "mps":
        return module.to(device)

    def moved(tensor: Tensor) -> Tensor:
        if tensor.dtype == torch.float64:
            return tensor
        # MPS has given BatchNorm wrong gradients in the channels-last layout (pytorch#175189).
        return tensor.clone(memory_format=torch.contiguous_format).to(device)

    return module._apply(moved)


def fitted_buffer() -> Tensor:
    """A placeholder for a tensor that fitting, or loading a saved model, gives its shape."""
    return nn.Buffer(torch.empty(0, dtype=torch.float64))
