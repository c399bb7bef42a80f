"""Helpers for code that is exported to ONNX, whose graphs cannot branch on the batch size."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Before 2.7, torch does not tell exporting from compiling.
is_exporting = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)


def chunks(values: Tensor, size: int) -> Sequence[Tensor]:
    """Split rows into chunks that bound the memory. An exported graph takes its batch whole."""
    if is_exporting():
        return [values]
    return values.split(max(1, size))
