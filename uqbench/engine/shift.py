"""Corrupted copies of a split, at five levels each. They depend on the data alone, not the seed."""

import math
from collections.abc import Callable, Iterator
from random import Random

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from uqbench.core.data import Data, Split
from uqbench.core.roles import Role, shift_split
from uqbench.engine.batches import as_tensor, prediction_batch_size
from uqbench.engine.text_shift import TEXT_SHIFTS
from uqbench.runtime.texts import with_texts
from uqbench.system.fingerprint import derive_seed

Corruption = Callable[[Tensor, float, torch.Generator], Tensor]


def rotate(images: Tensor, degrees: float, _: torch.Generator) -> Tensor:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    aspect = images.shape[2] / images.shape[3]
    matrix = torch.tensor([[[cos, -sin * aspect, 0], [sin / aspect, cos, 0]]])
    grid = functional.affine_grid(matrix, [1, *images.shape[1:]], align_corners=False)
    return functional.grid_sample(images, grid.expand(len(images), -1, -1, -1), align_corners=False)


def add_noise(inputs: Tensor, deviation: float, generator: torch.Generator) -> Tensor:
    return inputs + deviation * torch.randn(inputs.shape, generator=generator)


def blur(images: Tensor, share_of_side: float, _: torch.Generator) -> Tensor:
    deviation = share_of_side * min(images.shape[2:])
    radius = math.ceil(3 * deviation)
    weights = (-0.5 * (torch.arange(-radius, radius + 1) / deviation) ** 2).softmax(0)
    planes = functional.pad(images.flatten(0, 1)[:, None], [radius] * 4, mode="replicate")
    for kernel in (weights.view(1, 1, -1, 1), weights.view(1, 1, 1, -1)):
        planes = functional.conv2d(planes, kernel)
    return planes.reshape(images.shape)


def reduce_contrast(images: Tensor, factor: float, _: torch.Generator) -> Tensor:
    return images.mean((1, 2, 3), keepdim=True).lerp(images, factor)


IMAGE_SHIFTS: dict[str, tuple[Corruption, tuple[float, ...]]] = {
    "rotation": (rotate, (15, 30, 45, 60, 90)),
    "noise": (add_noise, (0.1, 0.2, 0.3, 0.45, 0.6)),
    "blur": (blur, (0.02, 0.04, 0.06, 0.08, 0.11)),
    "contrast": (reduce_contrast, (0.7, 0.5, 0.3, 0.2, 0.1)),
}
VECTOR_SHIFTS: dict[str, tuple[Corruption, tuple[float, ...]]] = {
    "noise": (add_noise, (0.1, 0.25, 0.5, 1.0, 2.0)),
}


def shifted_splits(split: Split, data: Data) -> Iterator[tuple[str, Split]]:
    """One at a time. Images are corrupted on the scale [0, 1], features in training deviations."""
    if data.modality == "text":
        yield from _shifted_texts(split)
        return
    is_image, train = data.modality == "image", data.splits["train"]
    if not is_image:
        low, unit = 0.0, torch.from_numpy(train.inputs.std(axis=0, dtype=np.float64)).float()
        unit = torch.where(unit > 0, unit, 1)
    elif split.inputs.dtype == np.uint8:
        low, unit = 0.0, torch.tensor(255.0)
    else:
        low = float(train.inputs.min())
        unit = torch.tensor(float(train.inputs.max()) - low or 1.0)
    batches = as_tensor(split.inputs).split(prediction_batch_size(split.inputs.shape[1:]))

    for name, (corrupt, strengths) in (IMAGE_SHIFTS if is_image else VECTOR_SHIFTS).items():
        for level, strength in enumerate(strengths, 1):
            generator = torch.Generator().manual_seed(derive_seed("shift", name, level))
            parts = []
            for batch in batches:
                part = corrupt((batch - low) / unit, strength, generator)
                part = (part.clamp(0, 1) if is_image else part) * unit + low
                parts.append(
                    part.round().clamp(0, 255).byte() if batch.dtype == torch.uint8 else part
                )
            shifted = Split(torch.cat(parts).numpy(), split.labels, split.ids, role=Role.SHIFT)
            yield shift_split(name, level), shifted


def _shifted_texts(split: Split) -> Iterator[tuple[str, Split]]:
    for name, (corrupt, shares) in TEXT_SHIFTS.items():
        for level, share in enumerate(shares, 1):
            random = Random(derive_seed("shift", name, level))
            texts = [corrupt(text, share, random) for text in split.inputs["text"]]
            inputs = with_texts(texts, split.inputs["columns"])
            yield shift_split(name, level), Split(inputs, split.labels, split.ids, role=Role.SHIFT)
