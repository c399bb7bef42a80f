"""Work in parts that bound the memory. An exported graph takes its batch whole."""

from collections.abc import Sequence

from torch import Tensor

from uqbench.maths.exporting import is_exporting


def chunks(values: Tensor, size: int) -> Sequence[Tensor]:
    return [values] if is_exporting() else values.split(max(1, size))
