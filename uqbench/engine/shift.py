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
from uqbench.runtime.text_embedding import text_records
from uqbench.system.fingerprint import derive_seed

# A corruption takes the inputs, its strength and a source of randomness.
Corruption = Callable[[Tensor, float, torch.Generator], Tensor]
TextCorruption = Callable[[str, float, Random], str]
Strengths = tuple[float, ...]  # one for each level


def shifted_splits(split: Split, data: Data) -> Iterator[tuple[str, Split]]:
    """Yield the name and the content of each corrupted copy, one at a time to spare memory."""
    copies = _shifted_texts(split) if data.modality == "text" else _shifted_numbers(split, data)
    for name, inputs in copies:
        yield name, Split(inputs, split.labels, split.ids, role=Role.SHIFT, files=split.files)


def _shifted_numbers(split: Split, data: Data) -> Iterator[tuple[str, np.ndarray]]:
    is_image = data.modality == "image"
    origin, unit = _scale(split, data)
    batches = as_tensor(split.inputs).split(prediction_batch_size(split.inputs.shape[1:]))
    shifts = IMAGE_SHIFTS if is_image else VECTOR_SHIFTS
    for name, (corrupt, strengths) in shifts.items():
        for level, strength in enumerate(strengths, 1):
            generator = torch.Generator().manual_seed(derive_seed("shift", name, level))
            corrupted_batches = []
            for batch in batches:
                corrupted = corrupt((batch - origin) / unit, strength, generator)
                if is_image:
                    corrupted = corrupted.clamp(0, 1)
                corrupted = corrupted * unit + origin
                if batch.dtype == torch.uint8:
                    corrupted = corrupted.round().clamp(0, 255).byte()
                corrupted_batches.append(corrupted)
            yield shift_split(name, level), torch.cat(corrupted_batches).numpy()


def _scale(split: Split, data: Data) -> tuple[float, Tensor]:
    """Return the origin and unit that map pixels to [0, 1], or give features a deviation of 1."""
    train = data.splits["train"].inputs
    if data.modality != "image":
        deviations = torch.from_numpy(train.std(axis=0, dtype=np.float64)).float()
        return 0.0, torch.where(deviations > 0, deviations, 1)
    if split.inputs.dtype == np.uint8:
        return 0.0, torch.tensor(255.0)
    low, high = float(train.min()), float(train.max())
    return low, torch.tensor((high - low) or 1.0)


def _shifted_texts(split: Split) -> Iterator[tuple[str, np.ndarray]]:
    for name, (corrupt, shares) in TEXT_SHIFTS.items():
        for level, share in enumerate(shares, 1):
            random = Random(derive_seed("shift", name, level))
            texts = [corrupt(text, share, random) for text in split.inputs["text"]]
            yield shift_split(name, level), text_records(texts, split.inputs["columns"])


def rotate(images: Tensor, degrees: float, _: torch.Generator) -> Tensor:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    aspect = images.shape[2] / images.shape[3]
    matrix = torch.tensor([[[cos, -sin * aspect, 0], [sin / aspect, cos, 0]]])
    grid = functional.affine_grid(matrix, [1, *images.shape[1:]], align_corners=False)
    return functional.grid_sample(images, grid.expand(len(images), -1, -1, -1), align_corners=False)


def add_noise(inputs: Tensor, deviation: float, generator: torch.Generator) -> Tensor:
    return inputs + deviation * torch.randn(inputs.shape, generator=generator)


def blur(images: Tensor, share_of_side: float, _: torch.Generator) -> Tensor:
    """Apply a Gaussian filter whose deviation is this share of the images' shorter side."""
    deviation = share_of_side * min(images.shape[2:])
    radius = math.ceil(3 * deviation)
    weights = (-0.5 * (torch.arange(-radius, radius + 1) / deviation) ** 2).softmax(0)
    planes = functional.pad(images.flatten(0, 1)[:, None], [radius] * 4, mode="replicate")
    for kernel in (weights.view(1, 1, -1, 1), weights.view(1, 1, 1, -1)):
        planes = functional.conv2d(planes, kernel)
    return planes.reshape(images.shape)


def reduce_contrast(images: Tensor, factor: float, _: torch.Generator) -> Tensor:
    return images.mean((1, 2, 3), keepdim=True).lerp(images, factor)


def add_typos(text: str, share: float, random: Random) -> str:
    """Give about this share of the words a typo."""
    words = [_typo(word, random) if random.random() < share else word for word in text.split()]
    return " ".join(words)


def _typo(word: str, random: Random) -> str:
    """Double a letter of the word, leave it out, or swap it with the next."""
    index = random.randrange(max(len(word) - 1, 1))
    pair = word[index : index + 2]
    typos = [typo for typo in (pair[0] + pair, pair[1:], pair[::-1]) if typo and typo != pair]
    return word[:index] + random.choice(typos) + word[index + 2 :]


def drop_words(text: str, share: float, random: Random) -> str:
    """Leave out about this share of the words, but never all of them."""
    words = text.split()
    kept = [word for word in words if random.random() >= share]
    return " ".join(kept or words[:1])


IMAGE_SHIFTS: dict[str, tuple[Corruption, Strengths]] = {
    "rotation": (rotate, (15, 30, 45, 60, 90)),
    "noise": (add_noise, (0.1, 0.2, 0.3, 0.45, 0.6)),
    "blur": (blur, (0.02, 0.04, 0.06, 0.08, 0.11)),
    "contrast": (reduce_contrast, (0.7, 0.5, 0.3, 0.2, 0.1)),
}
VECTOR_SHIFTS: dict[str, tuple[Corruption, Strengths]] = {
    "noise": (add_noise, (0.1, 0.25, 0.5, 1.0, 2.0)),
}
TEXT_SHIFTS: dict[str, tuple[TextCorruption, Strengths]] = {
    "typos": (add_typos, (0.1, 0.2, 0.35, 0.5, 0.75)),
    "dropped_words": (drop_words, (0.1, 0.2, 0.3, 0.45, 0.6)),
}
