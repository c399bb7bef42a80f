"""The user's own network, cut into an encoder and a linear head at its last layer."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from uqbench.backbones.checkpoints import read_tensors, weights_file
from uqbench.backbones.headless import Headless, last_layers
from uqbench.backbones.matching import match_weights
from uqbench.backbones.normalisation import IMAGENET_MEAN, IMAGENET_STD, require_usual_inputs
from uqbench.core.data import Data, Task
from uqbench.core.network import Backbone, Network, Remarks
from uqbench.core.options import Positive
from uqbench.system.errors import UserError, cause
from uqbench.system.fingerprint import digest_file


@dataclass(frozen=True, kw_only=True)
class Custom(Backbone):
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
        encoder = self._headless(task)
        width, outputs, _ = encoder.last_form
        if not _suits(outputs, task):
            raise UserError(
                f"The last layer of {self.network} has {outputs} outputs, but the data has "
                f"{task.n_classes} classes to train on. Give it one output per class."
            )
        return encoder, width

    def initialise(self, network: Network) -> None:
        if self.weights is not None:
            self._load(network)

    def inspect(self, data: Data) -> Remarks:
        task = data.task
        if self.weights is None:
            return Remarks()
        outputs = self._headless(task).last_form[1] if "ood_holdout" in data.splits else 0
        if outputs > task.n_classes:
            raise UserError(
                f"{self.weights} was trained on {outputs} classes, so the network knows the class "
                "in dataset.holdout, which is then not out of distribution. Leave out "
                "dataset.holdout, and give inputs that are new to it as +dataset.ood.NAME=PATH."
            )
        notes, warnings = self._load(network := self.build(task))
        if self.finetune or self.mean is not None or self.std is not None:
            return Remarks(notes, warnings)
        if data.modality != "text":
            require_usual_inputs(network, data)
        doubt = _library_doubt(network)
        return Remarks(notes, (*warnings, doubt) if doubt else warnings)

    @torch.no_grad()
    def _load(self, network: Network) -> Remarks:
        encoder, head = network.encoder, network.head
        assert isinstance(encoder, Headless)
        tensors = read_tensors(weights_file(self.weights))
        state, remarks = match_weights(
            tensors, encoder.whole_state(), str(self.weights), self.network
        )
        last = encoder.load_whole(state)
        # One logit z becomes (0, z), whose softmax is the sigmoid of z.
        head.weight.zero_()[-last.out_features :] = last.weight
        head.bias.zero_()[-last.out_features :] = 0 if last.bias is None else last.bias
        return remarks

    def _factory(self) -> Callable[..., Any]:
        module, _, attribute = self.network.rpartition(".")
        try:
            return getattr(import_module(module), attribute)
        except Exception as error:
            raise UserError(
                f"backbone.network={self.network} cannot be imported ({cause(error)}). Write "
                "MODULE.NAME, with MODULE.py in the working directory or the --config-dir folder."
            ) from error

    def _headless(self, task: Task) -> Headless:
        factory = self._factory()
        try:
            module: Any = factory(**self.args)
        except Exception as error:
            raise UserError(
                f"{self.network} cannot be built ({cause(error)}). Give its arguments as "
                "+backbone.args.NAME=VALUE."
            ) from error
        if not isinstance(module, nn.Module):
            raise UserError(f"{self.network} gives a {type(module).__name__}, not an nn.Module.")
        names, as_image = self._last_layers(module, task)
        if not names:
            raise UserError(
                f"{self.network} must return the output of a last nn.Linear layer, alone or in a "
                "tuple or dict. Only a softmax or log-softmax may follow, or one logit's sigmoid."
            )
        name = max(
            names, key=lambda n: _suits(len(module.get_parameter(f"{n}.weight".lstrip("."))), task)
        )
        mean, std = (self._per_channel(option, task) for option in ("mean", "std"))
        return Headless(module, name, mean, std, as_image)

    def _last_layers(self, module: nn.Module, task: Task) -> tuple[list[str], bool]:
        """And whether it takes a series only as one grey image."""
        try:
            return last_layers(module, task.input_shape), False
        except Exception as error:
            if task.modality == "series":
                with suppress(Exception):
                    return last_layers(module, (1, *task.input_shape)), True
            raise UserError(
                f"{self.network} fails on a batch of inputs of shape {task.input_shape} "
                f"({cause(error)}). Make its first layer fit them."
            ) from error

    def _per_channel(self, option: str, task: Task) -> Tensor | None:
        if (given := getattr(self, option)) is None:
            return None
        values, (channels, *sides) = torch.tensor(given).flatten(), task.input_shape
        if len(values) not in (1, channels):
            raise UserError(
                f"backbone.{option} has {len(values)} values, but the inputs have the shape "
                f"{task.input_shape}. Give one value, or {channels}."
            )
        return values.view(-1, *[1] * len(sides))


def _suits(outputs: int, task: Task) -> bool:
    return outputs == task.n_classes or (outputs, task.n_classes) == (1, 2)


def _library_doubt(network: Network) -> str | None:
    homes = {type(part).__module__.partition(".")[0] for part in network.modules()}
    if not (libraries := homes & {"timm", "torchvision", "transformers"}):
        return None
    mean, std = (",".join(map(str, values)) for values in (IMAGENET_MEAN, IMAGENET_STD))
    return (
        f"Your network gets its inputs without normalisation, but those of {min(libraries)} are "
        f"mostly trained with ImageNet's: 'backbone.mean=[{mean}]' 'backbone.std=[{std}]'. If it "
        "was trained without, say so with backbone.mean=0."
    )
