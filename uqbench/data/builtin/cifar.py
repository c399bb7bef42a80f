"""CIFAR-10 and CIFAR-100 (Krizhevsky, Nair and Hinton), with SVHN and MNIST as far OOD sets."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Le
from PIL import Image

from uqbench.core.data import Augmentation, Data, Evaluated, Preprocessing
from uqbench.core.options import Natural, Positive
from uqbench.data.builtin import archives
from uqbench.data.builtin.archives import Archive
from uqbench.data.builtin.public import PublicImages

_OBJECTS = (
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
)


@dataclass(frozen=True, kw_only=True)
class CIFAR(PublicImages):
    crop_padding: Annotated[Natural, Le(32)]
    flip: bool
    deviations: tuple[Positive, Positive, Positive] | None = None

    def against(
        self,
        known: Archive,
        near: Archive,
        names: tuple[str, ...],
        data_dir: Path,
        evaluate: Evaluated,
    ) -> Data:
        near_name = near.name.lower()
        ood = {near_name: near, "svhn": archives.SVHN, "mnist": archives.MNIST}
        splits = self.splits(known, ood, data_dir, evaluate)
        groups = {"near": (near_name,), "far": ("svhn", "mnist")}
        scaling = _standardisation(splits["train"].inputs)
        if self.deviations:
            scaling = replace(
                scaling, scale=tuple(255 * deviation for deviation in self.deviations)
            )
        return Data(
            splits,
            names,
            "image",
            scaling,
            Augmentation(self.crop_padding, self.flip),
            # A group that lacks a member would not be the published one.
            ood_groups={
                name: sets for name, sets in groups.items() if not {*sets} & {*self.skip_ood}
            },
        )


@dataclass(frozen=True, kw_only=True)
class CIFAR10(CIFAR):
    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        return self.against(archives.CIFAR10, archives.CIFAR100, _OBJECTS, data_dir, evaluate)


@dataclass(frozen=True, kw_only=True)
class CIFAR100(CIFAR):
    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        names = tuple(map(str, range(100)))
        return self.against(archives.CIFAR100, archives.CIFAR10, names, data_dir, evaluate)


def _standardisation(images: np.ndarray) -> Preprocessing:
    """Each channel's mean and deviation, from histograms so that no float copy is made."""
    means, deviations, levels = [], [], np.arange(256)
    for channel in range(images.shape[1]):
        counts = Image.fromarray(images[:, channel].reshape(len(images), -1)).histogram()
        means.append(float(np.average(levels, weights=counts)))
        deviations.append(
            float(np.average((levels - means[-1]) ** 2, weights=counts)) ** 0.5 or 1.0
        )
    return Preprocessing(tuple(means), tuple(deviations))
