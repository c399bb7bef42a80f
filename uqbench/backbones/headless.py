"""A user's network, cut at the linear layer that gives its logits."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

_PROBES = 3


class _ReachedError(Exception):
    """Ends the user's forward pass at its last layer, whatever would follow."""


class _Stop(nn.Module):
    def forward(self, features: Tensor) -> NoReturn:
        raise _ReachedError(features)


class Headless(nn.Module):
    """A module without its last layer, so that it returns that layer's inputs."""

    def __init__(
        self,
        module: nn.Module,
        last_name: str,
        mean: Tensor | None,
        std: Tensor | None,
        is_2d: bool,
    ) -> None:
        super().__init__()
        self.module, self.adds_channel = module, is_2d
        self.mean, self.std = (
            None if values is None else nn.Buffer(values, persistent=False)
            for values in (mean, std)
        )
        self.last_path = f"module.{last_name}".rstrip(".")
        last: Any = self.get_submodule(self.last_path)
        self.last_form = (last.in_features, last.out_features, last.bias is not None)
        self.set_submodule(self.last_path, _Stop())

    def forward(self, inputs: Tensor) -> Tensor:
        if self.mean is not None:
            inputs = inputs - self.mean
        if self.std is not None:
            inputs = inputs / self.std
        # A copy in the usual layout, which the module may view or overwrite.
        inputs = inputs.clone(memory_format=torch.contiguous_format)
        try:
            self.module(inputs[:, None] if self.adds_channel else inputs)
        except _ReachedError as reached:
            return reached.args[0].reshape(len(inputs), -1)
        raise RuntimeError(f"The network did not reach {self.last_path} on these inputs.")

    def whole_state(self) -> dict[str, Tensor]:
        """The uncut module's tensors, with a new last layer."""
        self.set_submodule(self.last_path, nn.Linear(*self.last_form))
        state = self.module.state_dict()
        self.set_submodule(self.last_path, _Stop())
        return state

    def load_whole(self, state: Mapping[str, Tensor]) -> nn.Linear:
        """Load the uncut module's weights, and return its last layer."""
        self.set_submodule(self.last_path, last := nn.Linear(*self.last_form))
        self.module.load_state_dict(state)
        self.set_submodule(self.last_path, _Stop())
        return last


@torch.no_grad()
def last_layers(module: nn.Module, shape: Sequence[int]) -> list[str]:
    """The linear layers whose outputs it returns as logits or probabilities, likeliest first."""
    names = {layer: name for name, layer in module.named_modules() if type(layer) is nn.Linear}
    calls: list[tuple[Any, Tensor]] = []

    def mark(layer: nn.Module, _: Any, output: Tensor) -> Tensor:
        """With values that any other activation would change, and that tell the layers apart."""
        marks = torch.linspace(-9, 11, output.numel()).mul(1 + len(calls) / 64).sin().mul(4)
        calls.append((layer, marks.view(output.shape)))
        return calls[-1][1].clone()

    hooks = [layer.register_forward_hook(mark) for layer in names]
    try:
        output = module.eval()(torch.zeros(_PROBES, *shape))
    finally:
        for hook in hooks:
            hook.remove()
        module.train()
    layers = [layer for layer, _ in calls]
    return [
        names[layer]
        for tensor in _tensors(output)
        for layer, marks in calls
        if layers.count(layer) == 1 and _is_ending(tensor, marks)
    ]


def _tensors(output: Any) -> Iterator[Tensor]:
    if hasattr(output, "logits"):
        output = output.logits
    if isinstance(output, Mapping):
        output = [output["logits"]] if "logits" in output else list(output.values())
    if isinstance(output, Tensor):
        yield output
    elif isinstance(output, list | tuple):
        for part in output:
            yield from _tensors(part)


def _is_ending(output: Tensor, marks: Tensor) -> bool:
    if not output.numel() == marks.numel() == _PROBES * marks.shape[-1]:
        return False
    logits, output = marks.reshape(_PROBES, -1), output.reshape(_PROBES, -1).float()
    is_one = logits.shape[1] == 1
    endings = [logits.sigmoid()] if is_one else [logits.softmax(1), logits.log_softmax(1)]
    return any(torch.allclose(output, ending, atol=1e-5) for ending in (logits, *endings))
