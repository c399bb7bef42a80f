"""Find the layers that a batch passes through, and the shapes that they receive."""

import torch
from torch import Tensor, nn

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d


@torch.no_grad()
def input_shapes(
    module: nn.Module, batch_shape: tuple[int, ...]
) -> dict[nn.Linear | Convolution, tuple[int, ...]]:
    """Return the input shape of each linear and convolutional layer, in the order of their use."""
    shapes: dict[nn.Linear | Convolution, tuple[int, ...]] = {}

    def record(layer: nn.Linear | Convolution, inputs: tuple[Tensor, ...]) -> None:
        shapes[layer] = inputs[0].shape

    hooks = [
        layer.register_forward_pre_hook(record)
        for layer in module.modules()
        if isinstance(layer, nn.Linear | Convolution)
    ]
    dtype = next(module.parameters(), torch.empty(0)).dtype
    was_training = module.training
    module.eval()(torch.zeros(batch_shape, dtype=dtype))
    module.train(was_training)
    for hook in hooks:
        hook.remove()
    return shapes
