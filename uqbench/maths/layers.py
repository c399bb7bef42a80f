"""The layers that a batch passes through."""

import torch
from torch import nn

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d


@torch.no_grad()
def input_shapes(
    module: nn.Module, batch_shape: tuple[int, ...]
) -> dict[nn.Linear | Convolution, tuple[int, ...]]:
    """The shape of what each linear and convolutional layer receives."""
    shapes = {}
    hooks = [
        layer.register_forward_pre_hook(
            lambda layer, inputs: shapes.update({layer: inputs[0].shape})
        )
        for layer in module.modules()
        if isinstance(layer, nn.Linear | Convolution)
    ]
    was_training = module.training
    module.eval()(torch.zeros(batch_shape, dtype=next(module.parameters(), torch.empty(0)).dtype))
    module.train(was_training)
    for hook in hooks:
        hook.remove()
    return shapes
