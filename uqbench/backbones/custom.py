"""The user's own network, cut into an encoder and a linear head at its last layer."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from uqbench.backbones.checkpoints import match_weights, read_tensors, weights_file
from uqbench.backbones.headless import Headless, last_layers
from uqbench.backbones.normalisation import require_training_scale, unnormalised_library_warning
from uqbench.core.data import Data, Task
from uqbench.core.network import Backbone, Network, Remarks
from uqbench.core.options import Positive
from uqbench.system.code_hash import Code
from uqbench.system.errors import UserError, cause
from uqbench.system.fingerprint import digest_file


@dataclass(frozen=True, kw_only=True)
class Custom(Backbone):
    """The module that `network(**args)` returns, with fresh weights or those of a checkpoint.

    With `weights` and without `finetune`, it is a finished classifier that is not trained again.
    """

    unhashed = (*Backbone.unhashed, "weights", "checkpoint")

    network: str  # imported only when it is built, so that a run's config is safe to read
    args: dict[str, Any]
    weights: str | None
    finetune: bool
    checkpoint: str | None = None  # tells sets of weights apart, as rows of one leaderboard
    mean: float | tuple[float, ...] | None = None
    std: Positive | tuple[Positive, ...] | None = None

    @property
    def loads_weights(self) -> bool:
        return self.weights is not None

    @property
    def is_trained(self) -> bool:
        return self.weights is not None and not self.finetune

    def identity(self) -> dict[str, object]:
        identity = self.cache_identity()
        if self.checkpoint:
            identity["checkpoint"] = Path(self.checkpoint).as_posix()
        return identity

    def cache_identity(self) -> dict[str, object]:
        return super().identity() | {"has_weights": self.weights is not None}

    def outside_code(self) -> list[Code]:
        factory = self._factory()
        definition = factory if hasattr(factory, "__name__") else type(factory)
        return [self.network.rpartition(".")[0], definition]

    def fingerprint(self) -> str:
        return digest_file(weights_file(self.weights)) if self.weights else ""

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        encoder = self._headless(task)
        width, n_outputs, _ = encoder.last_shape
        if not _fits_classes(n_outputs, task):
            raise UserError(
                f"The last layer of {self.network} has {n_outputs} outputs, but the data has "
                f"{task.n_classes} classes to train on. Give it one output per class."
            )
        return encoder, width

    def initialise(self, network: Network) -> None:
        if self.weights is not None:
            self._load_weights(network)

    def inspect(self, data: Data) -> Remarks:
        if self.weights is None:
            return Remarks()
        if "ood_holdout" in data.splits:
            self._require_unknown_holdout(data.task)
        network = self.build(data.task)
        remarks = self._load_weights(network)
        if self.finetune or self.mean is not None or self.std is not None:
            return remarks
        if data.modality != "text":
            require_training_scale(network, data)
        if warning := unnormalised_library_warning(network):
            return Remarks(remarks.notes, (*remarks.warnings, warning))
        return remarks

    def _require_unknown_holdout(self, task: Task) -> None:
        n_outputs = self._headless(task).last_shape.out_features
        if n_outputs > task.n_classes:
            raise UserError(
                f"{self.weights} was trained on {n_outputs} classes, so the network knows the "
                "class in dataset.holdout, which is then not out of distribution. Leave out "
                "dataset.holdout, and give inputs that are new to it as +dataset.ood.NAME=PATH."
            )

    @torch.no_grad()
    def _load_weights(self, network: Network) -> Remarks:
        encoder, head = network.encoder, network.head
        assert isinstance(encoder, Headless)
        tensors = read_tensors(weights_file(self.weights))
        state, remarks = match_weights(
            tensors, encoder.uncut_state(), str(self.weights), self.network
        )
        last = encoder.load_uncut(state)
        # One logit z becomes (0, z), whose softmax is the sigmoid of z.
        head.weight.zero_()[-last.out_features :] = last.weight
        head.bias.zero_()
        if last.bias is not None:
            head.bias[-last.out_features :] = last.bias
        return remarks

    def _factory(self) -> Callable[..., object]:
        module, _, attribute = self.network.rpartition(".")
        try:
            return getattr(import_module(module), attribute)
        except Exception as error:  # the user's module can fail in any way
            raise UserError(
                f"backbone.network={self.network} cannot be imported ({cause(error)}). Write "
                "MODULE.NAME, with MODULE.py in the working directory or the --config-dir folder."
            ) from error

    def _new_module(self) -> nn.Module:
        factory = self._factory()
        try:
            module = factory(**self.args)
        except Exception as error:  # the user's constructor can fail in any way
            raise UserError(
                f"{self.network} cannot be built ({cause(error)}). Give its arguments as "
                "+backbone.args.NAME=VALUE."
            ) from error
        if not isinstance(module, nn.Module):
            raise UserError(f"{self.network} gives a {type(module).__name__}, not an nn.Module.")
        return module

    def _headless(self, task: Task) -> Headless:
        module = self._new_module()
        names, adds_channel = self._last_layers(module, task)
        if not names:
            raise UserError(
                f"{self.network} must return the output of a last nn.Linear layer, alone or in a "
                "tuple or dict. Only a softmax or log-softmax may follow, or one logit's sigmoid."
            )

        def fits_classes(name: str) -> bool:
            return _fits_classes(len(module.get_submodule(name).get_parameter("weight")), task)

        name = next(filter(fits_classes, names), names[0])
        mean, std = self._per_channel("mean", task), self._per_channel("std", task)
        return Headless(module, name, mean, std, adds_channel)

    def _last_layers(self, module: nn.Module, task: Task) -> tuple[list[str], bool]:
        """Return the module's last layers, and whether it takes a series only as one grey image."""
        shapes = [task.input_shape]
        if task.modality == "series":
            shapes.append((1, *task.input_shape))
        errors = []
        for shape in shapes:
            try:
                return last_layers(module, shape), shape != task.input_shape
            except Exception as error:  # the user's forward pass can fail in any way
                errors.append(error)
        raise UserError(
            f"{self.network} fails on a batch of inputs of shape {task.input_shape} "
            f"({cause(errors[0])}). Make its first layer fit them."
        ) from errors[0]

    def _per_channel(self, option: Literal["mean", "std"], task: Task) -> Tensor | None:
        """Return an option's values in a shape that broadcasts over each channel of an input."""
        setting = getattr(self, option)
        if setting is None:
            return None
        values = torch.tensor(setting).flatten()
        n_channels, *sides = task.input_shape
        if len(values) not in (1, n_channels):
            raise UserError(
                f"backbone.{option} has {len(values)} values, but the inputs have the shape "
                f"{task.input_shape}. Give one value, or {n_channels}."
            )
        return values.view((-1,) + (1,) * len(sides))


def _fits_classes(n_outputs: int, task: Task) -> bool:
    """Return whether there is an output for each class, or a single one for two classes."""
    return n_outputs == task.n_classes or (n_outputs == 1 and task.n_classes == 2)
