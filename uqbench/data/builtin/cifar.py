"""CIFAR-10 and CIFAR-100 (Krizhevsky, Nair and Hinton), with SVHN and MNIST as far OOD sets."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from annotated_types import Le
from PIL import Image

from uqbench.core.data import Augmentation, Data, Evaluated, Preprocessing
from uqbench.core.options import Natural, Positive
from uqbench.data.builtin import archives, tiny_imagenet
from uqbench.data.builtin.archives import Archive
from uqbench.data.builtin.cifar_raters import NoisyLabels, with_noisy_labels, with_votes
from uqbench.data.builtin.public_images import PublicImages

_CIFAR10_CLASSES = (
    "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class CIFAR(PublicImages):
    """One of the two CIFAR sets, with the other one as its near OOD set."""

    unhashed = (*PublicImages.unhashed, "tiny_imagenet")

    crop_padding: Annotated[Natural, Le(32)]
    flip: bool
    # A paper's standard deviations of the channels, from 0 to 1, in place of the measured ones.
    deviations: tuple[Positive, Positive, Positive] | None = None
    tiny_imagenet: bool = False  # as a second near OOD set

    def _read(
        self,
        archive: Archive,
        other_cifar: Archive,
        tiny: Archive,
        class_names: tuple[str, ...],
        data_dir: Path,
        evaluate: Evaluated,
    ) -> Data:
        near = {other_cifar.name.lower(): other_cifar}
        if self.tiny_imagenet:
            near["tiny_imagenet"] = tiny
        far = {"svhn": archives.SVHN, "mnist": archives.MNIST}
        splits = self.read_splits(archive, near | far, data_dir, evaluate)
        # A group that lacks a member would not be the published one.
        ood_groups = {
            name: members
            for name, members in {"near": tuple(near), "far": tuple(far)}.items()
            if set(members).isdisjoint(self.skip_ood)
        }
        preprocessing = _standardise_channels(splits["train"].inputs)
        if self.deviations:
            scale = tuple(255 * deviation for deviation in self.deviations)
            preprocessing = replace(preprocessing, scale=scale)
        augmentation = Augmentation(self.crop_padding, self.flip)
        return Data(splits, class_names, "image", preprocessing, augmentation, ood_groups)


@dataclass(frozen=True, kw_only=True)
class CIFAR10(CIFAR):
    """60,000 colour images of 32x32 pixels in 10 classes."""

    labels: Literal["clean", NoisyLabels] = "clean"

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        near = archives.CIFAR100, tiny_imagenet.UNLIKE_CIFAR10
        data = self._read(archives.CIFAR10, *near, _CIFAR10_CLASSES, data_dir, evaluate)
        if self.labels != "clean":
            data = with_noisy_labels(data, self.labels, data_dir, self.download)
        return with_votes(data, data_dir, self.download)


@dataclass(frozen=True, kw_only=True)
class CIFAR100(CIFAR):
    """60,000 colour images of 32x32 pixels in 100 classes, which are named by their numbers."""

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        class_names = tuple(map(str, range(100)))
        near = archives.CIFAR10, tiny_imagenet.UNLIKE_CIFAR100
        return self._read(archives.CIFAR100, *near, class_names, data_dir, evaluate)


def _standardise_channels(images: np.ndarray) -> Preprocessing:
    """Measure each channel's mean and deviation, from histograms so that no float copy is made."""
    levels = np.arange(256)
    means, deviations = [], []
    for channel in range(images.shape[1]):
        counts = Image.fromarray(images[:, channel].reshape(len(images), -1)).histogram()
        mean = float(np.average(levels, weights=counts))
        variance = float(np.average((levels - mean) ** 2, weights=counts))
        means.append(mean)
        deviations.append(variance**0.5 or 1.0)
    return Preprocessing(tuple(means), tuple(deviations))
