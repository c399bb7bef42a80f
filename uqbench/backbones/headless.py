"""Cut a user's network at the linear layer that gives its logits, without reading its code."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor, nn

_PROBE_ROWS = 3


class LinearShape(NamedTuple):
    """The arguments of an `nn.Linear`."""

    in_features: int
    out_features: int
    bias: bool


class _LastLayerReached(Exception):
    """The signal that ends a user's forward pass at its last layer, with that layer's inputs."""


class _Stop(nn.Module):
    """A stand-in for the last layer, which raises `_LastLayerReached` with its inputs."""

    def forward(self, features: Tensor) -> NoReturn:
        raise _LastLayerReached(features)


class Headless(nn.Module):
    """A module without its last layer, so that it returns that layer's inputs.

    It first normalises its inputs by any `mean` and `std`. With `adds_channel`, it then turns a
    series into one grey image.
    """

    def __init__(
        self,
        module: nn.Module,
        last_name: str,
        mean: Tensor | None,
        std: Tensor | None,
        adds_channel: bool,
    ) -> None:
        super().__init__()
        self.module = module
        self.adds_channel = adds_channel
        self.mean = None if mean is None else nn.Buffer(mean, persistent=False)
        self.std = None if std is None else nn.Buffer(std, persistent=False)
        self.last_path = f"module.{last_name}".rstrip(".")
        last = self.get_submodule(self.last_path)
        assert isinstance(last, nn.Linear)
        self.last_shape = LinearShape(last.in_features, last.out_features, last.bias is not None)
        self.set_submodule(self.last_path, _Stop())

    def forward(self, inputs: Tensor) -> Tensor:
        if self.mean is not None:
            inputs = inputs - self.mean
        if self.std is not None:
            inputs = inputs / self.std
        # The module may view or overwrite its inputs, so it gets a contiguous copy.
        inputs = inputs.clone(memory_format=torch.contiguous_format)
        try:
            self.module(inputs[:, None] if self.adds_channel else inputs)
        except _LastLayerReached as reached:
            return reached.args[0].reshape(len(inputs), -1)
        raise RuntimeError(f"The network did not reach {self.last_path} on these inputs.")

    def uncut_state(self) -> dict[str, Tensor]:
        """Return the state dict that the whole module would have, with a new last layer."""
        self.set_submodule(self.last_path, nn.Linear(*self.last_shape))
        state = self.module.state_dict()
        self.set_submodule(self.last_path, _Stop())
        return state

    def load_uncut(self, state: Mapping[str, Tensor]) -> nn.Linear:
        """Load a state dict of the whole module, and return its last layer."""
        last = nn.Linear(*self.last_shape)
        self.set_submodule(self.last_path, last)
        self.module.load_state_dict(state)
        self.set_submodule(self.last_path, _Stop())
        return last


@torch.no_grad()
def last_layers(module: nn.Module, shape: Sequence[int]) -> list[str]:
    """Name the linear layers whose outputs the module returns, as logits or probabilities.

    In one forward pass, each linear layer's output is replaced by a pattern of its own, which any
    other activation would change. The likeliest layer comes first.
    """
    names: dict[nn.Module, str] = {
        layer: name for name, layer in module.named_modules() if type(layer) is nn.Linear
    }
    calls: list[tuple[nn.Module, Tensor]] = []

    def replace_output(layer: nn.Module, _: object, output: Tensor) -> Tensor:
        frequency = 1 + len(calls) / 64
        wave = torch.linspace(-9, 11, output.numel()).mul(frequency).sin().mul(4)
        pattern = wave.view(output.shape)
        calls.append((layer, pattern))
        return pattern.clone()

    hooks = [layer.register_forward_hook(replace_output) for layer in names]
    try:
        output = module.eval()(torch.zeros(_PROBE_ROWS, *shape))
    finally:
        for hook in hooks:
            hook.remove()
        module.train()
    called = [layer for layer, _ in calls]
    called_once = [(layer, pattern) for layer, pattern in calls if called.count(layer) == 1]
    return [
        names[layer]
        for tensor in _returned_tensors(output)
        for layer, pattern in called_once
        if _is_made_from(tensor, pattern)
    ]


def _returned_tensors(output: object) -> Iterator[Tensor]:
    """Yield the tensors in what a network returned, or only its `logits` if it names them."""
    output = getattr(output, "logits", output)
    if isinstance(output, Mapping):
        output = [output["logits"]] if "logits" in output else list(output.values())
    if isinstance(output, Tensor):
        yield output
    elif isinstance(output, list | tuple):
        for part in output:
            yield from _returned_tensors(part)


def _is_made_from(output: Tensor, logits: Tensor) -> bool:
    """Return whether an output is these logits, their (log-)softmax, or a lone logit's sigmoid."""
    if not output.numel() == logits.numel() == _PROBE_ROWS * logits.shape[-1]:
        return False
    logits = logits.reshape(_PROBE_ROWS, -1)
    output = output.reshape(_PROBE_ROWS, -1).float()
    if logits.shape[1] == 1:
        candidates = [logits, logits.sigmoid()]
    else:
        candidates = [logits, logits.softmax(1), logits.log_softmax(1)]
    return any(torch.allclose(output, candidate, atol=1e-5) for candidate in candidates)
