"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf)."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from uqbench.core.data import Augmentation, Data, Evaluated, Preprocessing, Split
from uqbench.core.options import Natural, Positive
from uqbench.data.builtin import archives
from uqbench.data.builtin.public_images import PublicImages
from uqbench.system.fingerprint import derive_seed

_N_NOISE_IMAGES = 2000
_BLEND_WEIGHT_RANGE = (0.2, 0.8)
_BLEND_IDS_PER_SPLIT = 10**9
_TO_UNIT_RANGE = Preprocessing(scale=(255.0,))
_DIGITS = tuple("0123456789")
_GARMENTS = (
    "T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class MNIST(PublicImages):
    """Handwritten digits of 28x28 pixels, with Fashion-MNIST and uniform noise as OOD sets."""

    crop_padding: Natural = 0

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        ood = {"fashion_mnist": archives.FASHION_MNIST}
        splits = self.read_splits(archives.MNIST, ood, data_dir, evaluate, with_val_ood=True)
        augmentation = Augmentation(self.crop_padding)
        return Data(_with_noise(splits, evaluate), _DIGITS, "image", _TO_UNIT_RANGE, augmentation)


@dataclass(frozen=True, kw_only=True)
class FashionMNIST(PublicImages):
    """Garments of 28x28 pixels, with MNIST and uniform noise as OOD sets."""

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        ood = {"mnist": archives.MNIST}
        splits = self.read_splits(
            archives.FASHION_MNIST, ood, data_dir, evaluate, with_val_ood=True
        )
        return Data(_with_noise(splits, evaluate), _GARMENTS, "image", _TO_UNIT_RANGE)


@dataclass(frozen=True, kw_only=True)
class AmbiguousMNIST(MNIST):
    """MNIST with known aleatoric uncertainty: each split gains blends of two of its own digits.

    A blend is w a + (1 - w) b. It has the label of a with the probability w, and else that of b.
    """

    blends: Positive  # the number of blends for each clean image

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        data = super().read(data_dir, evaluate)
        splits = dict(data.splits)
        for number, name in enumerate(("train", "val", "cal", "test"), start=1):
            if name in splits and len(splits[name]):
                random = np.random.default_rng(derive_seed(self.split_seed, "blends", name))
                first_id = number * _BLEND_IDS_PER_SPLIT
                splits[name] = self._with_blends(splits[name], random, first_id)
        return replace(data, splits=splits)

    def _with_blends(self, clean: Split, random: np.random.Generator, first_id: int) -> Split:
        """Return the clean images followed by their blends, all with their true probabilities."""
        n_blends = round(self.blends * len(clean))
        first, second = random.integers(len(clean), size=(2, n_blends))
        if len(np.unique(clean.labels)) > 1:
            while (is_same_class := clean.labels[first] == clean.labels[second]).any():
                second[is_same_class] = random.integers(len(clean), size=is_same_class.sum())
        weights = random.uniform(*_BLEND_WEIGHT_RANGE, n_blends).astype(np.float32)
        labels = clean.labels[np.where(random.random(n_blends) < weights, first, second)]
        one_hot = np.eye(len(_DIGITS), dtype=np.float32)[clean.labels]

        def blend(values: np.ndarray) -> np.ndarray:
            w = np.expand_dims(weights, tuple(range(1, values.ndim)))
            return w * values[first] + (1 - w) * values[second]

        blends = Split(
            inputs=blend(clean.inputs).round().astype(np.uint8),
            labels=labels,
            ids=first_id + np.arange(n_blends),
            soft_labels=blend(one_hot),
        )
        return replace(clean, soft_labels=one_hot).followed_by(blends)


def _with_noise(splits: dict[str, Split], evaluate: Evaluated) -> dict[str, Split]:
    """Add an OOD set of uniform noise. evaluate=val and evaluate=test get different draws."""
    random = np.random.default_rng(derive_seed("noise", evaluate))
    shape = (_N_NOISE_IMAGES, *splits["train"].inputs.shape[1:])
    noise = random.integers(256, size=shape, dtype=np.uint8)
    return splits | {"ood_noise": Split.unlabelled(noise)}
