"""Batches from tensors that live on the device, with no Python per example."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from uqbench.core.data import Augmentation, Preprocessing, Split, Target
from uqbench.core.originals import Originals, link_originals
from uqbench.core.stage import Batch

_VALUES_PER_BATCH = 2**19  # keeps a prediction batch's activations near the CPU cache's size
_MAX_BATCH_SIZE = 2048
_MIN_CPU_BATCH_SIZE = 16
_MIN_GPU_BATCH_SIZE = 128  # with less, a GPU would idle


class Scaling:
    """The step from stored inputs and labels to the tensors on a device that a network takes."""

    def __init__(
        self, preprocessing: Preprocessing, device: torch.device, target: Target | None = None
    ) -> None:
        self.device = device
        self.target = target
        self.offset = torch.tensor(preprocessing.offset, device=device)
        self.factor = 1 / torch.tensor(preprocessing.scale, device=device)
        self.has_offset = any(preprocessing.offset)
        self.has_scale = set(preprocessing.scale) != {1}

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.device).to(torch.float32, copy=self.has_offset or self.has_scale)
        per_channel = (-1,) + (1,) * (inputs.ndim - 2)
        if self.has_offset:
            inputs -= self.offset.view(per_channel)
        if self.has_scale:
            inputs *= self.factor.view(per_channel)
        return inputs

    def scale_labels(self, labels: np.ndarray) -> Tensor:
        """Return class indices as they are, and a numeric target standardised."""
        if self.target:
            labels = self.target.standardised(labels).astype(np.float32)
        return as_tensor(labels).to(self.device)


@dataclass(frozen=True, eq=False)
class Batches:
    """A split as tensors. Its inputs stay as they are stored, and are scaled batch by batch."""

    inputs: Tensor
    labels: Tensor
    scaling: Scaling
    augmentation: Augmentation = field(default_factory=Augmentation)
    originals: Originals | None = None  # which `ordered` links to each batch

    @classmethod
    def of(
        cls, split: Split, scaling: Scaling, augmentation: Augmentation | None = None
    ) -> "Batches":
        """Return a split's batches. Inputs that would fill half of a GPU stay on the host."""
        device = scaling.device
        inputs = as_tensor(split.inputs)
        if device.type != "cuda" or inputs.nbytes < torch.cuda.mem_get_info(device)[0] // 2:
            inputs = inputs.to(device)
        return cls(
            inputs, scaling.scale_labels(split.labels), scaling, augmentation or Augmentation()
        )

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray | Tensor) -> "Batches":
        originals = self.originals
        if originals is not None:
            originals = originals.take(torch.as_tensor(rows).numpy(force=True))
        return replace(
            self, inputs=self.inputs[rows], labels=self.labels[rows], originals=originals
        )

    def ordered(self) -> Iterator[Batch]:
        """Yield all rows in their order and without augmentation, in batches for predicting."""
        size = prediction_batch_size(self.inputs.shape[1:], self.scaling.device)
        for start in range(0, len(self), size):
            rows = slice(start, start + size)
            originals = None if self.originals is None else self.originals.take(rows)
            yield Batch(
                link_originals(self.scaling(self.inputs[rows]), originals), self.labels[rows]
            )

    def shuffled(
        self, batch_size: int, steps: int, flip_turn: int | None = None
    ) -> Iterator[Batch]:
        """Yield an epoch of `steps` augmented batches, the last of which takes all that remain.

        With a `flip_turn`, flips are not random: even and odd rows take turns. Two epochs then show
        each image both ways, where chance would show half of them the same way twice.
        """
        order = torch.randperm(len(self)).to(self.labels.device)
        for rows in order.tensor_split([batch_size * step for step in range(1, steps)]):
            indices = rows.to(self.inputs.device)
            is_flipped = None if flip_turn is None else (indices + flip_turn) % 2 == 1
            inputs = augment(self.inputs.index_select(0, indices), self.augmentation, is_flipped)
            yield Batch(self.scaling(inputs), self.labels[rows])


def as_tensor(array: np.ndarray) -> Tensor:
    """Return an array as a tensor, which shares its memory if it is contiguous and writable."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def prediction_batch_size(input_shape: tuple[int, ...], device: torch.device | None = None) -> int:
    """Return how many inputs of this shape are best predicted at once."""
    is_cpu = device is None or device.type == "cpu"
    min_size = _MIN_CPU_BATCH_SIZE if is_cpu else _MIN_GPU_BATCH_SIZE
    size = _VALUES_PER_BATCH // max(math.prod(input_shape), 1)
    return min(max(size, min_size), _MAX_BATCH_SIZE)


def augment(images: Tensor, augmentation: Augmentation, is_flipped: Tensor | None = None) -> Tensor:
    """Give each image its own random crop and flip, in one gather. `is_flipped` fixes the flips."""
    margin = augmentation.crop_padding
    if not (margin or augmentation.flip):
        return images
    count, _, height, width = images.shape
    device = images.device
    top, left = torch.randint(2 * margin + 1, (2, count, 1), device=device)
    rows = top + torch.arange(height, device=device)  # [B, H]
    columns = left + torch.arange(width, device=device)  # [B, W]
    if augmentation.flip:
        if is_flipped is None:
            is_flipped = torch.rand(count, device=device) < 0.5
        columns = torch.where(is_flipped[:, None], columns.flip(1), columns)
    padded = pad(images, [margin] * 4).permute(0, 2, 3, 1)
    indices = torch.arange(count, device=device)[:, None, None]
    return padded[indices, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)
