"""Batches from tensors that live on the device, with no Python per example."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from uqbench.core.data import Augmentation, Preprocessing, Split, Target
from uqbench.core.originals import Originals, link
from uqbench.core.stage import Batch

_VALUES_PER_BATCH = 2**19  # keeps a prediction batch's activations near the cache's size


class Scaling:
    """Turns stored inputs into a network's float32 inputs."""

    def __init__(
        self, preprocessing: Preprocessing, device: torch.device, target: Target | None = None
    ) -> None:
        self.device, self.target = device, target
        self.offset = torch.tensor(preprocessing.offset, device=device)
        self.factor = 1 / torch.tensor(preprocessing.scale, device=device)
        self.shifts = any(preprocessing.offset)
        self.scales = set(preprocessing.scale) != {1}

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.device).to(torch.float32, copy=self.shifts or self.scales)
        per_channel = (-1,) + (1,) * (inputs.ndim - 2)
        if self.shifts:
            inputs -= self.offset.view(per_channel)
        if self.scales:
            inputs *= self.factor.view(per_channel)
        return inputs

    def of_labels(self, labels: np.ndarray) -> Tensor:
        if self.target:
            labels = self.target.standardised(labels).astype(np.float32)
        return as_tensor(labels).to(self.device)


@dataclass(frozen=True, eq=False)
class Batches:
    inputs: Tensor
    labels: Tensor
    scaling: Scaling
    augmentation: Augmentation = field(default_factory=Augmentation)
    originals: Originals | None = None  # which `ordered` links to each batch

    @classmethod
    def of(
        cls, split: Split, scaling: Scaling, augmentation: Augmentation | None = None
    ) -> "Batches":
        device, inputs = scaling.device, as_tensor(split.inputs)
        if device.type != "cuda" or inputs.nbytes < torch.cuda.mem_get_info(device)[0] // 2:
            inputs = inputs.to(device)
        return cls(inputs, scaling.of_labels(split.labels), scaling, augmentation or Augmentation())

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray | Tensor) -> "Batches":
        originals = self.originals and self.originals.take(torch.as_tensor(rows).numpy(force=True))
        inputs, labels = self.inputs[rows], self.labels[rows]
        return replace(self, inputs=inputs, labels=labels, originals=originals)

    def ordered(self) -> Iterator[Batch]:
        size = prediction_batch_size(self.inputs.shape[1:], self.scaling.device)
        for start in range(0, len(self), size):
            rows = slice(start, start + size)
            originals = self.originals and self.originals.take(rows)
            yield Batch(link(self.scaling(self.inputs[rows]), originals), self.labels[rows])

    def shuffled(self, batch_size: int, steps: int) -> Iterator[Batch]:
        order = torch.randperm(len(self)).to(self.labels.device)
        for rows in order.tensor_split([batch_size * step for step in range(1, steps)]):
            inputs = self.inputs.index_select(0, rows.to(self.inputs.device))
            yield Batch(self.scaling(augment(inputs, self.augmentation)), self.labels[rows])


def as_tensor(array: np.ndarray) -> Tensor:
    """Shares the array's memory where torch can."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def prediction_batch_size(input_shape: tuple[int, ...], device: torch.device | None = None) -> int:
    least = 16 if device is None or device.type == "cpu" else 128  # or a GPU would idle
    return min(max(_VALUES_PER_BATCH // max(math.prod(input_shape), 1), least), 2048)


def augment(images: Tensor, augmentation: Augmentation) -> Tensor:
    """Give each image its own random crop and flip, in one gather."""
    margin = augmentation.crop_padding
    if not (margin or augmentation.flip):
        return images
    (count, _, height, width), device = images.shape, images.device
    top, left = torch.randint(2 * margin + 1, (2, count, 1), device=device)
    rows = top + torch.arange(height, device=device)  # [B, H]
    columns = left + torch.arange(width, device=device)  # [B, W]
    if augmentation.flip:
        columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    padded = pad(images, [margin] * 4).permute(0, 2, 3, 1)
    each = torch.arange(count, device=device)[:, None, None]
    return padded[each, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)
