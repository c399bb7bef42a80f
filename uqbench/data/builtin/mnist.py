"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf)."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from uqbench.core.data import Augmentation, Data, Evaluated, Preprocessing, Split
from uqbench.core.options import Natural, Positive
from uqbench.data.builtin import archives
from uqbench.data.builtin.public import PublicImages
from uqbench.system.fingerprint import derive_seed

_NOISE_IMAGES = 2000
_BLEND_WEIGHTS = (0.2, 0.8)
_BLEND_IDS = 10**9
_UNIT_RANGE = Preprocessing(scale=(255.0,))
_GARMENTS = (
    "T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class MNIST(PublicImages):
    crop_padding: Natural = 0

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        ood = {"fashion_mnist": archives.FASHION_MNIST}
        splits = self.splits(archives.MNIST, ood, data_dir, evaluate, with_val_ood=True)
        splits, shifts = _with_noise(splits, evaluate), Augmentation(self.crop_padding)
        return Data(splits, tuple("0123456789"), "image", _UNIT_RANGE, shifts)


@dataclass(frozen=True, kw_only=True)
class FashionMNIST(PublicImages):
    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        ood = {"mnist": archives.MNIST}
        splits = self.splits(archives.FASHION_MNIST, ood, data_dir, evaluate, with_val_ood=True)
        return Data(_with_noise(splits, evaluate), _GARMENTS, "image", _UNIT_RANGE)


@dataclass(frozen=True, kw_only=True)
class AmbiguousMNIST(MNIST):
    """Adds to each split blends of two of its own digits, labelled by a draw with their weights."""

    blends: Positive

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        data = super().read(data_dir, evaluate)
        splits = dict(data.splits)
        for index, name in enumerate(("train", "val", "cal", "test"), 1):
            if len(splits.get(name, ())):
                generator = np.random.default_rng(derive_seed(self.split_seed, "blends", name))
                splits[name] = self._with_blends(splits[name], generator, index * _BLEND_IDS)
        return replace(data, splits=splits)

    def _with_blends(self, clean: Split, generator: np.random.Generator, first_id: int) -> Split:
        first, second = generator.integers(len(clean), size=(2, round(self.blends * len(clean))))
        if len(np.unique(clean.labels)) > 1:
            while (alike := clean.labels[first] == clean.labels[second]).any():
                second[alike] = generator.integers(len(clean), size=alike.sum())
        weight = generator.uniform(*_BLEND_WEIGHTS, len(first)).astype(np.float32)
        labels = clean.labels[np.where(generator.random(len(first)) < weight, first, second)]
        one_hot = np.eye(10, dtype=np.float32)[clean.labels]

        def blend(values: np.ndarray) -> np.ndarray:
            share = weight.reshape(-1, *[1] * (values.ndim - 1))
            return share * values[first] + (1 - share) * values[second]

        return Split(
            np.concatenate([clean.inputs, blend(clean.inputs).round().astype(np.uint8)]),
            np.concatenate([clean.labels, labels]),
            np.concatenate([clean.ids, first_id + np.arange(len(first))]),
            np.concatenate([one_hot, blend(one_hot)]),
        )


def _with_noise(splits: dict[str, Split], evaluate: Evaluated) -> dict[str, Split]:
    generator = np.random.default_rng(derive_seed("noise", evaluate))
    shape = (_NOISE_IMAGES, *splits["train"].inputs.shape[1:])
    return splits | {
        "ood_noise": Split.unlabelled(generator.integers(256, size=shape, dtype=np.uint8))
    }
