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
from uqbench.core.image_backbone import ImageBackbone, Weights
from uqbench.core.network import Network
from uqbench.core.options import Size
from uqbench.maths.exporting import chunks, is_exporting
from uqbench.system.errors import UserError, cause
from uqbench.system.fingerprint import digest, digest_file

# Small images come in large batches, which would not fit in memory once they are enlarged.
_IMAGES_PER_CHUNK = {"cpu": 8, "cuda": 256, "mps": 64}
_MIN_PIXEL = -0.5  # anything below shows that the images are standardised


@dataclass(frozen=True, kw_only=True)
class Pretrained(ImageBackbone):
    """The timm model `name`, as a stem if it is `frozen`, and otherwise as a trained encoder."""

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

    def stem_weights(self, task: Task) -> Weights:
        return self._extractor(task, with_weights=True).state_dict()

    def stem_weights_identity(self, task: Task) -> object:
        return self.cache_identity(), self.fingerprint(), task.modality

    def stem(self, task: Task, weights: Weights, dtype: torch.dtype = torch.float32) -> nn.Module:
        extractor = self._extractor(task, with_weights=False)
        extractor.load_state_dict(weights)
        return extractor

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        if self.frozen:
            return nn.Flatten(), task.input_shape[0]
        extractor = self._extractor(task, with_weights=False)
        model = extractor.model
        return extractor, getattr(model, "head_hidden_size", model.num_features)

    def initialise(self, network: Network) -> None:
        if not self.frozen:
            weights = self._model(with_weights=True).state_dict()
            network.encoder.get_submodule("model").load_state_dict(weights)

    def fingerprint(self) -> str:
        timm_version = "".join(package.version for package in distributions(name="timm"))
        weights = digest_file(weights_file(self.weights)) if self.weights else self.weights
        return digest(timm_version, weights)

    def _extractor(self, task: Task, with_weights: bool) -> "Extractor":
        shape, _ = self.as_images(task)
        require_grey_or_colour(self.name, shape[0])
        model = self._model(with_weights)
        standardised = self.standardised or task.modality == "series"
        side = self.size or model.pretrained_cfg["input_size"][-1]
        crop_share = model.pretrained_cfg.get("crop_pct", 1.0) if self.crop else 1.0
        return Extractor(model, (side, side), standardised, self.frozen, crop_share)

    def _model(self, with_weights: bool) -> Any:
        """Return timm's model without its classifier."""
        import timm

        settings = timm_settings(self.name, "backbone.name")
        resizing = {}
        if settings.fixed_input_size and self.size not in (None, settings.input_size[-1]):
            resizing = {"img_size": self.size}  # timm then resamples the position embeddings
        overlay = None
        if with_weights and self.weights:
            overlay = {"file": str(weights_file(self.weights))}
        try:
            if not with_weights:
                return timm.create_model(self.name, num_classes=0, **resizing)
            return timm.create_model(
                self.name,
                pretrained=True,
                num_classes=0,
                pretrained_cfg_overlay=overlay,
                **resizing,
            )
        except Exception as error:  # the hub's client and each file format have errors of their own
            if resizing and isinstance(error, TypeError | AssertionError):
                raise UserError(
                    f"{self.name} cannot take {self.size} pixels ({cause(error)}). Set "
                    f"backbone.size={settings.input_size[-1]}."
                ) from error
            raise UserError(
                f"The weights of {self.name} cannot be loaded from {self.weights or 'the hub'} "
                f"({cause(error)}). Check the connection, or set backbone.weights to the model's "
                "file."
            ) from error


def timm_settings(name: str, option: str) -> Any:
    """Return what timm knows of a pretrained model. `option` is where the user has named it."""
    import timm

    # Only timm's own names: for a hub address, even restoring a run would need the network.
    known = timm.list_pretrained()
    if name not in {*known, *(tagged.partition(".")[0] for tagged in known)}:
        closest = difflib.get_close_matches(name.rpartition("/")[2], known, n=3)
        raise UserError(
            f"{option}={name} is not a pretrained model of timm. "
            f"Try {' or '.join(closest) or 'resnet18.a1_in1k'}."
        )
    return timm.get_pretrained_cfg(name)


def require_grey_or_colour(name: str, n_channels: int) -> None:
    if n_channels not in (1, 3):
        raise UserError(
            f"{name} takes grey or colour images, but these have {n_channels} channels. "
            "Use backbone=cnn."
        )


class Extractor(nn.Module):
    """A timm model behind the resizing and the normalisation that it was trained with.

    The images end with these `sides`, after a centre crop that keeps `crop_share` of each side.
    `standardised` says that they come with a mean of 0 and a deviation of 1, not from 0 to 1.
    """

    def __init__(
        self,
        model: Any,
        sides: tuple[int, int],
        standardised: bool,
        is_chunked: bool,
        crop_share: float = 1.0,
    ) -> None:
        super().__init__()
        self.model = model
        self.sides = sides
        side = min(sides)
        self.margin = max(0, round((side / crop_share - side) / 2))
        self.standardised = standardised
        # Chunks bound the memory, but a method may need a batch whole, as dropout's masks do.
        self.is_chunked = is_chunked
        self._was_training = False
        settings = model.pretrained_cfg
        mean, std = _per_channel(settings["mean"]), _per_channel(settings["std"])
        if standardised:  # photographs' statistics are alike, so ImageNet's stand in for the set's
            mean = (mean - _per_channel(IMAGENET_MEAN)) / _per_channel(IMAGENET_STD)
            std = std / _per_channel(IMAGENET_STD)
        self.mean = nn.Buffer(mean)
        self.std = nn.Buffer(std)
        self.mode = "bicubic" if settings["interpolation"] == "bicubic" else "bilinear"

    def forward(self, images: Tensor) -> Tensor:
        self._check_range(images)
        if not self.is_chunked:
            return self._features(images)
        size = _IMAGES_PER_CHUNK[images.device.type]
        return torch.cat([self._features(chunk) for chunk in chunks(images, size)])

    def _check_range(self, images: Tensor) -> None:
        # The check makes the host wait for a GPU, so training makes it on its first batch alone.
        is_later_training_step = self.training and self._was_training
        self._was_training = self.training
        if is_later_training_step or self.standardised or is_exporting():
            return
        if images.min() < _MIN_PIXEL:
            raise UserError(
                "A pretrained encoder expects pixels from 0 to 1, but these images are "
                "standardised already, as CIFAR's are. Add backbone.standardised=true."
            )

    def _features(self, images: Tensor) -> Tensor:
        if images.ndim == 3:  # a series becomes a grey image
            images = images[:, None]
        images = (images - self.mean) / self.std  # which gives a grey image three channels
        height, width = self.sides
        margin = self.margin
        uncropped = height + 2 * margin, width + 2 * margin
        if images.shape[2:] != uncropped:
            images = interpolate(images, uncropped, mode=self.mode, antialias=True)
        images = images[:, :, margin : margin + height, margin : margin + width]
        # MPS has given BatchNorm wrong gradients in the channels-last layout.
        layout = torch.contiguous_format if images.is_mps else torch.channels_last
        return self.encode(images.contiguous(memory_format=layout))

    def encode(self, images: Tensor) -> Tensor:
        """Return the features of images that are resized and normalised."""
        return self.model(images)


def _per_channel(values: tuple[float, ...]) -> Tensor:
    return torch.tensor(values).view(-1, 1, 1)
