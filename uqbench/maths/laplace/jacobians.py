"""Jacobians of the logits in factored form, far smaller than the Jacobians themselves."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, unfold

from uqbench.maths.laplace.posterior import covered_layers
from uqbench.maths.precision import precise

_VALUES_PER_CHUNK = 2**23


class Block(NamedTuple):
    """One weight matrix or bias: d logit_c / d W_oi = sum_t gradients[n, c, t, o] inputs[n, t, i].

    t runs over a convolution's positions. A bias has the input 1.
    """

    inputs: Tensor  # [N, T, I]
    gradients: Tensor  # [N, C, T, O]

    def jacobian(self) -> Tensor:
        """[N, C, O, I]"""
        return torch.einsum("ncto,nti->ncoi", self.gradients, self.inputs)

    def whitened(self, probs: Tensor) -> "Block":
        """The block whose J^T J is this one's J^T (diag p - p p^T) J."""
        probs = probs[:, :, None, None]
        centred = self.gradients - (probs * self.gradients).sum(1, keepdim=True)
        return Block(self.inputs, probs.sqrt() * centred)


def factored_jacobians(
    model: nn.Module, inputs: Tensor, extra_values: int = 0
) -> Iterator[tuple[Tensor, list[Block]]]:
    """Logits and blocks for chunks of the inputs, with room for `extra_values` more per logit."""
    logits, blocks = _linearise(model, inputs[:1])
    stored = sum(block.inputs.numel() + block.gradients.numel() for block in blocks)
    formed = [b.inputs.shape[2] * b.gradients.shape[3] for b in blocks if b.inputs.shape[1] > 1]
    positions = max(block.inputs.shape[1] for block in blocks)
    per_input = stored + logits.numel() * max([*formed, extra_values * positions])
    for chunk in inputs.split(max(1, _VALUES_PER_CHUNK // per_input)):
        yield _linearise(model, chunk)


def _linearise(model: nn.Module, inputs: Tensor) -> tuple[Tensor, list[Block]]:
    layers = list(covered_layers(model).values())
    calls: list[tuple[nn.Module, Tensor, Tensor]] = []  # layer, input, probe on its output
    hooks = [layer.register_forward_hook(partial(_probe, calls)) for layer in layers]
    try:
        with torch.enable_grad():
            logits = model(inputs)
            probes = [probe for _, _, probe in calls]
            by_class = [
                torch.autograd.grad(logit.sum(), probes, retain_graph=True, materialize_grads=True)
                for logit in logits.unbind(1)
            ]
    finally:
        for hook in hooks:
            hook.remove()

    blocks, (count, classes) = [], logits.shape
    for layer in layers:
        # A layer that is never called keeps one position of zeros; one called twice gets both.
        uses = [index for index, call in enumerate(calls) if call[0] is layer]
        patches = [_patches(layer, calls[index][1]) for index in uses]
        gradients = [torch.stack([_by_position(layer, g[i]) for g in by_class], 1) for i in uses]
        block = Block(
            precise(torch.cat(patches or [logits.new_zeros(count, 1, layer.weight[0].numel())], 1)),
            precise(
                torch.cat(gradients or [logits.new_zeros(count, classes, 1, len(layer.weight))], 2)
            ),
        )
        blocks.append(block)
        if layer.bias is not None:
            blocks.append(Block(torch.ones_like(block.inputs[..., :1]), block.gradients))
    return precise(logits.detach()), blocks


def _probe(calls: list, layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
    """Adding a zero keeps the gradient right even if an in-place activation follows."""
    probe = torch.zeros_like(output, requires_grad=True)
    calls.append((layer, arguments[0].detach(), probe))
    return output + probe


def _patches(layer: nn.Linear | nn.Conv2d, inputs: Tensor) -> Tensor:
    if isinstance(layer, nn.Linear):
        return _by_position(layer, inputs)
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    padded = pad(inputs, layer._reversed_padding_repeated_twice, mode)
    return unfold(padded, layer.kernel_size, layer.dilation, stride=layer.stride).mT


def _by_position(layer: nn.Linear | nn.Conv2d, values: Tensor) -> Tensor:
    if isinstance(layer, nn.Linear):
        return values.reshape(len(values), -1, values.shape[-1])
    return values.flatten(2).mT
