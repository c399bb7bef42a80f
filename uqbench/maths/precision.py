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
    return module._apply(lambda t: t if t.dtype == torch.float64 else t.to(device))


def fitted_buffer() -> Tensor:
    """A placeholder for a tensor that fitting, or loading a saved model, gives its shape."""
    return nn.Buffer(torch.empty(0, dtype=torch.float64))
