"""An image model from timm (Wightman), frozen or fine-tuned."""

import difflib
from dataclasses import dataclass
from importlib.metadata import distributions
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from uqbench.backbones.checkpoints import weights_file
from uqbench.backbones.normalisation import IMAGENET_MEAN, IMAGENET_STD
from uqbench.core.data import Task
from uqbench.core.network import Backbone, Network
from uqbench.core.options import Size
from uqbench.maths.exporting import chunks, is_exporting
from uqbench.system.errors import UserError, cause, import_extra
from uqbench.system.fingerprint import digest, digest_file

_IMAGES_AT_ONCE = {"cpu": 8, "cuda": 256, "mps": 64}  # small inputs come in large batches
_BELOW_BLACK = -0.5


@dataclass(frozen=True, kw_only=True)
class Pretrained(Backbone):
    unhashed = ("weights",)  # the name chooses the model, so here it counts

    frozen: bool
    size: Size | None
    standardised: bool
    weights: str | None
    crop: bool = False

    @property
    def has_stem(self) -> bool:
        return self.frozen

    @property
    def loads_weights(self) -> bool:
        return not self.frozen

    def stem(self, task: Task, with_weights: bool) -> nn.Module | None:
        return self._extractor(task, with_weights) if self.frozen else None

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        if self.frozen:
            return nn.Flatten(), task.input_shape[0]
        extractor = self._extractor(task, with_weights=False)
        model: Any = extractor.model
        return extractor, getattr(model, "head_hidden_size", model.num_features)

    def initialise(self, network: Network) -> None:
        if not self.frozen:
            weights = self._model(with_weights=True).state_dict()
            network.encoder.get_submodule("model").load_state_dict(weights)

    def fingerprint(self) -> str:
        timm_version = "".join(found.version for found in distributions(name="timm"))
        return digest(timm_version, self.weights and digest_file(weights_file(self.weights)))

    def _extractor(self, task: Task, with_weights: bool) -> "Extractor":
        shape, _ = self.as_images(task)
        if shape[0] not in (1, 3):
            raise UserError(
                f"{self.name} takes grey or colour images, but these have {shape[0]} channels. "
                "Use backbone=cnn."
            )
        model = self._model(with_weights)
        standardised = self.standardised or task.modality == "series"
        side = self.size or model.pretrained_cfg["input_size"][-1]
        share = model.pretrained_cfg.get("crop_pct", 1.0) if self.crop else 1.0
        return Extractor(model, side, standardised, self.frozen, share)

    def _model(self, with_weights: bool) -> Any:
        timm = import_extra("timm", "pretrained")
        # Only timm's own names: for a hub address, even restoring a run would need the network.
        known = timm.list_pretrained()
        if self.name not in {*known, *(name.partition(".")[0] for name in known)}:
            closest = difflib.get_close_matches(self.name.rpartition("/")[2], known, n=3)
            raise UserError(
                f"backbone.name={self.name} is not a pretrained model of timm. "
                f"Try {' or '.join(closest) or 'resnet18.a1_in1k'}."
            )
        settings, sized = timm.get_pretrained_cfg(self.name), {}
        if settings.fixed_input_size and self.size not in (None, settings.input_size[-1]):
            sized = {"img_size": self.size}  # timm then resamples the position embeddings
        local = {"file": str(weights_file(self.weights))} if self.weights and with_weights else None
        try:
            if not with_weights:
                return timm.create_model(self.name, num_classes=0, **sized)
            return timm.create_model(
                self.name, pretrained=True, num_classes=0, pretrained_cfg_overlay=local, **sized
            )
        except Exception as error:  # the hub's client and each file format have errors of their own
            if sized and isinstance(error, TypeError | AssertionError):
                raise UserError(
                    f"{self.name} cannot take {self.size} pixels ({cause(error)}). Set "
                    f"backbone.size={settings.input_size[-1]}."
                ) from error
            raise UserError(
                f"The weights of {self.name} cannot be loaded from {self.weights or 'the hub'} "
                f"({cause(error)}). Check the connection, or set backbone.weights to the model's "
                "file."
            ) from error


class Extractor(nn.Module):
    """Brings images to the size, colours and statistics that `model` was trained on."""

    def __init__(
        self, model: Any, side: int, standardised: bool, in_parts: bool, share: float = 1.0
    ) -> None:
        super().__init__()
        self.margin = max(0, round((side / share - side) / 2))  # that a centre crop cuts off
        self.model, self.side, self.standardised = model, side, standardised
        # Parts bound the memory, but a method may need a batch whole, as dropout's masks do.
        self.in_parts, self._has_trained = in_parts, False
        settings = model.pretrained_cfg
        mean, std = _per_channel(settings["mean"]), _per_channel(settings["std"])
        if standardised:  # photographs' statistics are alike, so ImageNet's stand in for the set's
            usual_mean, usual_std = _per_channel(IMAGENET_MEAN), _per_channel(IMAGENET_STD)
            mean, std = (mean - usual_mean) / usual_std, std / usual_std
        self.mean, self.std = nn.Buffer(mean), nn.Buffer(std)
        self.mode = "bicubic" if settings["interpolation"] == "bicubic" else "bilinear"

    def forward(self, images: Tensor) -> Tensor:
        # Looking makes the host wait for a GPU, so training looks at its first batch alone.
        looks, self._has_trained = not (self.training and self._has_trained), self.training
        looks = looks and not (self.standardised or is_exporting())
        if looks and images.min() < _BELOW_BLACK:
            raise UserError(
                "backbone=pretrained expects pixels from 0 to 1, but these images are standardised "
                "already, as CIFAR's are. Add backbone.standardised=true."
            )
        if not self.in_parts:
            return self._features(images)
        parts = chunks(images, _IMAGES_AT_ONCE[images.device.type])
        return torch.cat([self._features(part) for part in parts])

    def _features(self, images: Tensor) -> Tensor:
        images = images[:, None] if images.ndim == 3 else images  # a series
        images = (images - self.mean) / self.std  # which gives a grey image three channels
        whole, kept = self.side + 2 * self.margin, slice(self.margin, self.margin + self.side)
        if images.shape[2:] != (whole, whole):
            images = interpolate(images, (whole, whole), mode=self.mode, antialias=True)
        images = images[:, :, kept, kept]
        # BatchNorm on MPS needs the usual layout; see `place`.
        layout = torch.contiguous_format if images.is_mps else torch.channels_last
        return self.model(images.contiguous(memory_format=layout))


def _per_channel(values: tuple[float, ...]) -> Tensor:
    return torch.tensor(values).view(-1, 1, 1)
