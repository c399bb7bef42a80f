"""Frozen image encoders ahead of the network, as a stored model runs them: in float32."""

from typing import TypedDict

import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.image_backbone import ImageBackbone, Weights
from uqbench.engine.cache import Cache
from uqbench.engine.devices import clock, random_stream
from uqbench.engine.encoder_file import EncoderFile
from uqbench.engine.keys import encoder_key
from uqbench.maths.precision import to_device
from uqbench.system.fingerprint import digest

_TIMED_IMAGES = {"cpu": 1, "cuda": 64, "mps": 16}


class StemSize(TypedDict):
    """What a run must know of a stem, and can keep in the cache to spare building it."""

    width: int
    block_widths: tuple[int, ...]
    n_weights: int
    seconds_per_image: float


class ImageStem(nn.Module):
    """Image encoders whose weights are in `file`, and so no part of the state dict.

    They are built when first called, since a run mostly finds their features in the cache.
    """

    def __init__(
        self, backbone: ImageBackbone, task: Task, file: EncoderFile, size: StemSize | None = None
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self._task = task
        self.file = file
        self._built: dict[torch.device, nn.Module] = {}
        self._size = size

    @classmethod
    def cached(
        cls, backbone: ImageBackbone, task: Task, cache: Cache, device: torch.device
    ) -> "ImageStem":
        """Return the backbone's stem, whose weights are fetched unless the cache has them."""
        key = encoder_key(backbone, backbone.stem_weights_identity(task))
        file = EncoderFile.cached(cache, key, lambda: {"weights": backbone.stem_weights(task)})

        def measure() -> StemSize:
            module = build_stem(backbone, task, backbone.stem_weights(task), device)
            return _measure(module, task, device)

        size_key = digest(key, backbone.cache_identity(), task.input_shape, device.type)
        size, _ = cache.get("stems", size_key, measure)
        return cls(backbone, task, file, size)

    @property
    def size(self) -> StemSize:
        if self._size is None:
            cpu = torch.device("cpu")
            self._size = _measure(self.module_on(cpu), self._task, cpu)
        return self._size

    @property
    def n_weights(self) -> int:
        return self.size["n_weights"]

    def forward(self, images: Tensor) -> Tensor:
        return self.module_on(images.device)(images)

    def module_on(self, device: torch.device) -> nn.Module:
        if device not in self._built:
            weights = self.file.read()["weights"]
            self._built[device] = build_stem(self.backbone, self._task, weights, device)
        return self._built[device]

    def __reduce__(self) -> tuple[type["ImageStem"], tuple[object, ...]]:
        return ImageStem, (self.backbone, self._task, self.file, self._size)


def _measure(stem: nn.Module, task: Task, device: torch.device) -> StemSize:
    images = torch.zeros(_TIMED_IMAGES[device.type], *task.input_shape, device=device)
    width = stem(images).shape[1]  # the first call also prepares the kernels
    started = clock(device)
    stem(images)
    return StemSize(
        seconds_per_image=(clock(device) - started) / len(images),
        width=width,
        block_widths=getattr(stem, "block_widths", (width,)),
        n_weights=sum(weights.numel() for weights in stem.parameters()),
    )


def build_stem(
    backbone: ImageBackbone,
    task: Task,
    weights: Weights,
    device: torch.device,
    dtype: torch.dtype = torch.float32,
) -> nn.Module:
    """Return a backbone's stem on the device, frozen for good."""
    with random_stream(0, torch.device("cpu")):
        module = backbone.stem(task, weights, dtype)
    return to_device(module, device).eval().requires_grad_(False)
