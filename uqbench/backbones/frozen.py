"""Frozen image encoders from timm (Wightman), with their features side by side."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import torch
from annotated_types import MinLen
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from uqbench.backbones.acceleration import accelerated
from uqbench.backbones.padding import Padding, without_padding
from uqbench.backbones.pretrained import Extractor, require_grey_or_colour, timm_settings
from uqbench.core.data import Task
from uqbench.core.image_backbone import ImageBackbone, Precision, Weights
from uqbench.core.network import Network
from uqbench.core.options import Size
from uqbench.system.errors import UserError, cause
from uqbench.system.terminal import say

_WEIGHTS_FILE = "model.safetensors"
_MIDDLE_DEPTHS = (0.5, 0.75)  # where tokens still show textures and colours
_INITIALISERS = {"kaiming_uniform_", "kaiming_normal_", "normal_", "uniform_"}
_INITIALISERS |= {"erfinv_", "mul_", "add_", "clamp_"}  # the further steps of a truncated normal


class MissingWeightsError(UserError):
    """An encoder's weights are not on this machine, and cannot be downloaded."""


@dataclass(frozen=True, kw_only=True)
class Frozen(ImageBackbone):
    """The timm models `encoders` as a stem. conf/backbone/frozen.yaml explains the options."""

    encoders: Annotated[tuple[str, ...], MinLen(1)]
    size: Size | tuple[Size, ...]
    standardised: bool
    precision: Precision
    padding: Padding = "keep"
    middle_layers: bool = False

    def __post_init__(self) -> None:
        if len(self.sizes) != len(self.encoders):
            raise UserError("backbone.size must be one number, or one for each of the encoders.")

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.size,) * len(self.encoders) if isinstance(self.size, int) else self.size

    @property
    def title(self) -> str:
        pairs = zip(self.encoders, self.sizes, strict=True)
        return " and ".join(f"{name} at {size} pixels" for name, size in pairs)

    @property
    def has_stem(self) -> bool:
        return True

    @property
    def stem_parts(self) -> list[Self]:
        pairs = zip(self.encoders, self.sizes, strict=True)
        return [replace(self, encoders=(name,), size=size) for name, size in pairs]

    @property
    def stem_precision(self) -> Precision:
        return self.precision

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        return UnitMeanSquare(), task.input_shape[0]

    def build(self, task: Task) -> Network:
        """Start the head at zero, since its training stops too early to forget random weights."""
        network = super().build(task)
        for parameter in network.head.parameters():
            nn.init.zeros_(parameter)
        return network

    def stem_weights(self, task: Task) -> Weights:
        self._image_sides(task)  # other inputs are refused before any download
        return {
            f"{name}/{key}": tensor
            for name in dict.fromkeys(self.encoders)
            for key, tensor in _published_weights(name).items()
        }

    def stem_weights_identity(self, task: Task) -> object:
        return self.encoders

    def stem(self, task: Task, weights: Weights, dtype: torch.dtype = torch.float32) -> nn.Module:
        height, width = self._image_sides(task)
        standardised = self.standardised or task.modality == "series"
        extractors = []
        for name, size in zip(self.encoders, self.sizes, strict=True):
            prefix = f"{name}/"
            own = {
                key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)
            }
            sides = _resized(height, width, size, _patch_side(name))
            model = accelerated(_build(name, own, sides), dtype)
            depths = _MIDDLE_DEPTHS if self.middle_layers else ()
            extractors.append(TokenExtractor(model, sides, standardised, depths))
        return SideBySide(extractors, self.padding if task.modality == "image" else "keep")

    def _image_sides(self, task: Task) -> tuple[int, int]:
        (channels, height, width), _ = self.as_images(task)
        require_grey_or_colour(self.encoders[0], channels)
        return height, width


class UnitMeanSquare(nn.Module):
    """A layer that scales features to a mean square of 1, which those of a text have too.

    The trainer's rate and the methods' priors then suit any encoder.
    """

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.normalize(features) * math.sqrt(features.shape[1])


class TokenExtractor(Extractor):
    """An extractor that adds the mean of the patch tokens to a vision transformer's class token.

    That mean is also taken at each of `depths`, which are shares of the transformer's blocks.
    """

    def __init__(
        self, model: Any, sides: tuple[int, int], standardised: bool, depths: Sequence[float]
    ) -> None:
        super().__init__(model, sides, standardised, is_chunked=True)
        self.depths = depths

    @property
    def has_tokens(self) -> bool:
        return getattr(self.model, "has_class_token", False)

    @property
    def block_widths(self) -> tuple[int, ...]:
        if self.has_tokens:
            return (self.model.num_features,) * (2 + len(self.depths))
        return (getattr(self.model, "head_hidden_size", self.model.num_features),)

    def encode(self, images: Tensor) -> Tensor:
        model = self.model
        images = images.to(next(model.parameters()).dtype)
        if not self.has_tokens:
            return model(images).float()
        if self.depths:
            blocks = [round(depth * len(model.blocks)) - 1 for depth in self.depths]
            tokens, middle = model.forward_intermediates(
                images, blocks, norm=True, output_fmt="NLC"
            )
        else:
            tokens, middle = model.forward_features(images), []
        patches = [tokens[:, model.num_prefix_tokens :], *middle]  # each [N, patches, D]
        return torch.cat([tokens[:, 0].float(), *(part.float().mean(1) for part in patches)], dim=1)


class SideBySide(nn.Module):
    """Several extractors of the same images, whose features are joined."""

    def __init__(self, extractors: Sequence[TokenExtractor], padding: Padding) -> None:
        super().__init__()
        self.padding = padding
        self.extractors = nn.ModuleList(extractors)
        self.block_widths = tuple(width for part in extractors for width in part.block_widths)

    def forward(self, images: Tensor) -> Tensor:
        images = without_padding(images, self.padding)
        return torch.cat([extractor(images) for extractor in self.extractors], dim=1)


def _published_weights(name: str) -> dict[str, Tensor]:
    """Return a model's weights from the hub's cache, and use the network only if they lack."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from safetensors.torch import load_file

    settings = timm_settings(name, "backbone.encoders")
    repository = settings.hf_hub_id
    if not repository:
        raise UserError(f"{name} is not on the Hugging Face hub. Use backbone=pretrained for it.")
    try:
        file = try_to_load_from_cache(repository, _WEIGHTS_FILE)
        if not isinstance(file, str):
            say(f"Downloading {name}.")
            file = hf_hub_download(repository, _WEIGHTS_FILE)
        weights = load_file(file)
    except Exception as error:  # the hub's client and the file format have errors of their own
        raise MissingWeightsError(
            f"The weights of {name} cannot be had ({cause(error)}). Fetch them with `hf download "
            f"{repository} {_WEIGHTS_FILE}`, if need be on another machine, and copy its "
            "~/.cache/huggingface here."
        ) from error
    classifier = f"{settings.classifier}."  # which may be a third of the file
    return {key: tensor for key, tensor in weights.items() if not key.startswith(classifier)}


def _patch_side(name: str) -> int:
    """Return the side of a transformer's patches, which timm's names give, and else 1."""
    match = re.search(r"_patch(\d+)", name)
    return int(match[1]) if match else 1


def _resized(height: int, width: int, size: int, patch: int) -> tuple[int, int]:
    """Return the sides, in whole patches, that keep the proportions and have `size`² pixels."""
    patches_per_pixel = size / math.sqrt(height * width) / patch
    rows, columns = (max(round(side * patches_per_pixel), 1) for side in (height, width))
    return rows * patch, columns * patch


def _build(name: str, weights: dict[str, Tensor], sides: tuple[int, int]) -> Any:
    """Return timm's model without its classifier, for images with these sides."""
    import timm

    # timm then resamples the position embeddings.
    is_fixed = timm_settings(name, "backbone.encoders").fixed_input_size
    resizing = {"img_size": sides} if is_fixed else {}
    try:
        with _WithoutRandomWeights():
            overlay = {"state_dict": weights}
            return timm.create_model(
                name, pretrained=True, num_classes=0, pretrained_cfg_overlay=overlay, **resizing
            )
    except (TypeError, AssertionError) as error:
        raise UserError(
            f"{name} cannot take {sides[1]}x{sides[0]} pixels ({cause(error)}). Use "
            "backbone=pretrained for it."
        ) from error


class _WithoutRandomWeights(TorchFunctionMode):
    """A context that skips drawing initial weights, which takes longer than loading real ones."""

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        tensor = args[0] if args else kwargs.get("tensor")
        if isinstance(tensor, nn.Parameter) and getattr(func, "__name__", "") in _INITIALISERS:
            return tensor
        return func(*args, **kwargs)
