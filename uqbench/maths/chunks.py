"""Work in parts that bound the memory. An exported graph takes its batch whole."""

from collections.abc import Sequence

import torch
from torch import Tensor


def chunks(values: Tensor, size: int) -> Sequence[Tensor]:
    return [values] if torch.compiler.is_exporting() else values.split(max(1, size))
