"""The user's own network, cut into an encoder and a linear head at its last layer."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present

from uqbench.backbones.weights import weights_file
from uqbench.core.data import Task
from uqbench.core.network import Backbone, Network
from uqbench.system.errors import UserError, cause, import_extra
from uqbench.system.fingerprint import digest_file

_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
_PROBES = 3


@dataclass(frozen=True, kw_only=True)
class Custom(Backbone):
    unhashed = (*Backbone.unhashed, "weights", "checkpoint")

    network: str  # imported only when it is built, so that a run's config is safe to read
    args: dict[str, Any]
    weights: str | None
    finetune: bool
    checkpoint: str | None = None  # tells sets of weights apart, as rows of one leaderboard

    @property
    def loads_weights(self) -> bool:
        return self.weights is not None

    @property
    def is_trained(self) -> bool:
        return self.weights is not None and not self.finetune

    def identity(self) -> dict[str, Any]:
        named = {"checkpoint": Path(self.checkpoint).as_posix()} if self.checkpoint else {}
        return self.cache_identity() | named

    def cache_identity(self) -> dict[str, Any]:
        return super().identity() | {"has_weights": self.weights is not None}

    def outside_code(self) -> list[Any]:
        factory = self._factory()
        defined = factory if hasattr(factory, "__name__") else type(factory)
        return [self.network.rpartition(".")[0], defined]

    def fingerprint(self) -> str:
        return digest_file(weights_file(self.weights)) if self.weights else ""

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        factory = self._factory()
        try:
            module = factory(**self.args)
        except Exception as error:
            raise UserError(
                f"{self.network} cannot be built ({cause(error)}). Give its arguments as "
                "+backbone.args.NAME=VALUE."
            ) from error
        if not isinstance(module, nn.Module):
            raise UserError(f"{self.network} gives a {type(module).__name__}, not an nn.Module.")
        name, last = self._last_layer(module, task)
        if last.out_features != task.n_classes and (last.out_features, task.n_classes) != (1, 2):
            raise UserError(
                f"The last layer of {self.network} has {last.out_features} outputs, but the data "
                f"has {task.n_classes} classes to train on. Give it one output per class."
            )
        return Headless(module, name, last), last.in_features

    @torch.no_grad()
    def initialise(self, network: Network) -> None:
        if self.weights is None:
            return
        encoder, head = network.encoder, network.head
        assert isinstance(encoder, Headless)
        assert isinstance(head, nn.Linear)
        state = self._state()
        try:
            last = encoder.load_whole(state)
        except RuntimeError as error:
            raise UserError(
                f"{self.weights} does not fit {self.network} ({cause(error)}). "
                "Check backbone.network and backbone.args."
            ) from error
        # One logit z becomes (0, z), whose softmax is the sigmoid of z.
        head.weight.zero_()[-last.out_features :] = last.weight
        head.bias.zero_()[-last.out_features :] = 0 if last.bias is None else last.bias

    def _factory(self) -> Callable[..., Any]:
        module, _, attribute = self.network.rpartition(".")
        try:
            return getattr(import_module(module), attribute)
        except Exception as error:
            raise UserError(
                f"backbone.network={self.network} cannot be imported ({cause(error)}). Write "
                "MODULE.NAME, with MODULE.py in the working directory or the --config-dir folder."
            ) from error

    @torch.no_grad()
    def _last_layer(self, module: nn.Module, task: Task) -> tuple[str, nn.Linear]:
        """The linear layer whose output the module returns untouched."""
        linear = {layer: name for name, layer in module.named_modules() if type(layer) is nn.Linear}
        called: list[nn.Linear] = []

        def mark(layer: Any, _: Any, output: Tensor) -> Tensor:
            called.append(layer)
            return _marks(output.shape)

        hooks = [layer.register_forward_hook(mark) for layer in linear]
        try:
            output = module.eval()(torch.zeros(_PROBES, *task.input_shape))
        except Exception as error:
            raise UserError(
                f"{self.network} fails on a batch of inputs of shape {task.input_shape} "
                f"({cause(error)}). Make its first layer fit them."
            ) from error
        for hook in hooks:
            hook.remove()
        module.train()
        if called and isinstance(output, Tensor) and called.count(last := called[-1]) == 1:
            expected = _marks((_PROBES * last.out_features,))
            if output.flatten().equal(expected):
                return linear[last], last
        raise UserError(
            f"{self.network} must return the output of a last nn.Linear layer, as one tensor of "
            "logits. Remove any softmax, sigmoid or other step after it."
        )

    def _state(self) -> dict[str, Any]:
        file = weights_file(self.weights)
        try:
            if file.suffix == ".safetensors":
                saved = import_extra("safetensors.torch", "pretrained").load_file(file)
            else:
                saved = torch.load(file, map_location="cpu", weights_only=True)
            nested = [saved[key] for key in _CHECKPOINT_KEYS if isinstance(saved.get(key), Mapping)]
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"{file} is not a state dict, and uqbench unpickles nothing else. "
                "Save it with torch.save(model.state_dict(), FILE)."
            ) from error
        return dict(nested[0] if nested else saved)


class Headless(nn.Module):
    """A module without its last layer, so that it returns that layer's inputs."""

    def __init__(self, module: nn.Module, last_name: str, last: nn.Linear) -> None:
        super().__init__()
        self.module = module
        self.last_path = f"module.{last_name}".rstrip(".")
        self.last_form = (last.in_features, last.out_features, last.bias is not None)
        self._put_last(nn.Identity())

    def forward(self, inputs: Tensor) -> Tensor:
        return self.module(inputs).reshape(len(inputs), -1)  # undoes the squeeze of one logit

    def load_whole(self, state: dict[str, Any]) -> nn.Linear:
        """Load the uncut module's weights, and return its last layer."""
        self._put_last(last := nn.Linear(*self.last_form))
        if state.keys().isdisjoint(self.module.state_dict()):
            for wrapper in ("module.", "_orig_mod.", "model."):  # DataParallel, compile, Lightning
                consume_prefix_in_state_dict_if_present(state, wrapper)
        self.module.load_state_dict(state)
        self._put_last(nn.Identity())
        return last

    def _put_last(self, layer: nn.Module) -> None:
        parent, _, name = self.last_path.rpartition(".")
        setattr(self.get_submodule(parent), name, layer)


def _marks(shape: tuple[int, ...]) -> Tensor:
    """Values that any activation would change."""
    return torch.linspace(-9, 11, math.prod(shape)).view(shape)
