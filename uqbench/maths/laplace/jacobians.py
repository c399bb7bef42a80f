"""Jacobians of the logits in factored form, far smaller than the Jacobians themselves."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, unfold

from uqbench.maths.laplace.posterior import covered_layers
from uqbench.maths.precision import as_float64

_VALUES_PER_CHUNK = 2**23


class Block(NamedTuple):
    """The Jacobian by one weight matrix W [O, I] or one bias, in two factors.

    d logit_c / d W_oi = sum_t gradients[n, c, t, o] inputs[n, t, i], where t runs over the
    positions of a convolution. A bias has the input 1.
    """

    inputs: Tensor  # [N, T, I]
    gradients: Tensor  # [N, C, T, O]

    @property
    def n_positions(self) -> int:
        return self.inputs.shape[1]

    @property
    def n_weights(self) -> int:
        return self.inputs.shape[2] * self.gradients.shape[3]

    def jacobian(self) -> Tensor:
        """Return the whole Jacobian [N, C, O, I]."""
        return torch.einsum("ncto,nti->ncoi", self.gradients, self.inputs)

    def whitened(self, probs: Tensor) -> "Block":
        """Return the block whose J^T J is this one's J^T (diag p - p p^T) J."""
        probs = probs[:, :, None, None]
        centred = self.gradients - (probs * self.gradients).sum(1, keepdim=True)
        return Block(self.inputs, probs.sqrt() * centred)


class _Call(NamedTuple):
    """One use of a layer in a forward pass."""

    layer: nn.Module
    inputs: Tensor
    probe: Tensor  # zeros that were added to the output, so their gradient is the output's


def factored_jacobians(
    model: nn.Module, inputs: Tensor, extra_values: int = 0
) -> Iterator[tuple[Tensor, list[Block]]]:
    """Yield the logits and the blocks for consecutive chunks of the inputs.

    A chunk is small enough for the caller to form the whole Jacobian of any convolution, or
    `extra_values` values for each logit and position.
    """
    logits, blocks = _linearise(model, inputs[:1])
    stored = sum(block.inputs.numel() + block.gradients.numel() for block in blocks)
    convolution_sizes = [block.n_weights for block in blocks if block.n_positions > 1]
    positions = max(block.n_positions for block in blocks)
    per_input = stored + logits.numel() * max([*convolution_sizes, extra_values * positions])
    for chunk in inputs.split(max(1, _VALUES_PER_CHUNK // per_input)):
        yield _linearise(model, chunk)


def _linearise(model: nn.Module, inputs: Tensor) -> tuple[Tensor, list[Block]]:
    """Return the logits and all blocks, from one forward pass and a backward pass per class."""
    calls: list[_Call] = []

    def add_probe(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
        # Unlike the output itself, the probe survives an in-place activation.
        probe = torch.zeros_like(output, requires_grad=True)
        calls.append(_Call(layer, arguments[0].detach(), probe))
        return output + probe

    layers = list(covered_layers(model).values())
    hooks = [layer.register_forward_hook(add_probe) for layer in layers]
    try:
        with torch.enable_grad():
            logits = model(inputs)
            probes = [call.probe for call in calls]
            by_class = [
                torch.autograd.grad(logit.sum(), probes, retain_graph=True, materialize_grads=True)
                for logit in logits.unbind(1)
            ]
    finally:
        for hook in hooks:
            hook.remove()

    blocks = []
    for layer in layers:
        patches, gradients = [], []  # a layer that is called twice gets the positions of both calls
        for call, call_gradients in zip(calls, zip(*by_class, strict=True), strict=True):
            if call.layer is layer:
                patches.append(_patches(layer, call.inputs))
                gradients.append(torch.stack([_by_position(layer, g) for g in call_gradients], 1))
        if not patches:  # a layer that is never called gets one position of zeros
            patches.append(logits.new_zeros(len(logits), 1, layer.weight[0].numel()))
            gradients.append(logits.new_zeros(*logits.shape, 1, len(layer.weight)))
        block = Block(as_float64(torch.cat(patches, 1)), as_float64(torch.cat(gradients, 2)))
        blocks.append(block)
        if layer.bias is not None:
            blocks.append(Block(torch.ones_like(block.inputs[..., :1]), block.gradients))
    return as_float64(logits.detach()), blocks


def _patches(layer: nn.Linear | nn.Conv2d, inputs: Tensor) -> Tensor:
    """Return what the layer's weight matrix multiplies at each position, as [N, T, I]."""
    if isinstance(layer, nn.Linear):
        return _by_position(layer, inputs)
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    padded = pad(inputs, layer._reversed_padding_repeated_twice, mode)
    return unfold(padded, layer.kernel_size, layer.dilation, stride=layer.stride).mT


def _by_position(layer: nn.Linear | nn.Conv2d, values: Tensor) -> Tensor:
    """Reshape a layer's inputs or outputs to [N, T, channels]."""
    if isinstance(layer, nn.Linear):
        return values.reshape(len(values), -1, values.shape[-1])
    return values.flatten(2).mT
