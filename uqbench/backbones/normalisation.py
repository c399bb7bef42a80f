"""Whether a trained network seems to expect other inputs than it gets."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqbench.core.data import Data
from uqbench.core.network import Network

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MOST_VALUES, _MOST_IMAGES, _LEAST_IMAGES = 2**20, 256, 16
_CLEAR_ERRORS = 3


@torch.no_grad()
def better_normalisation(network: Network, data: Data) -> str | None:
    """A warning, if a usual normalisation clearly raises its accuracy on some training images."""
    train = data.splits["train"]
    count = min(max(_MOST_VALUES // math.prod(data.task.input_shape), _LEAST_IMAGES), _MOST_IMAGES)
    sample = train.take(np.random.default_rng(0).permutation(len(train))[:count])
    (offset,), (scale,) = data.preprocessing.offset[:1], data.preprocessing.scale[:1]
    images, labels = (torch.tensor(sample.inputs) - offset) / scale, torch.tensor(sample.labels)

    def hits(mean: Tensor, std: Tensor) -> Tensor:
        parts = ((images - mean.view(-1, 1, 1)) / std.view(-1, 1, 1)).float().split(_LEAST_IMAGES)
        return torch.cat([network.eval()(part) for part in parts]).argmax(1) == labels

    plain = hits(torch.zeros(1), torch.ones(1))
    if (~plain).sum() < _CLEAR_ERRORS**2:
        return None
    own = [each(images, (0, 2, 3)).tolist() for each in (torch.mean, torch.std)]
    usual: list[Any] = [own, ([0.5], [0.5]), ([0.0], [1 / 255])]
    usual += [(IMAGENET_MEAN, IMAGENET_STD)] * (images.shape[1] == 3)
    tried = [(hits(*map(torch.tensor, pair)), pair) for pair in usual]
    best, pair = max(tried, key=lambda trial: int(trial[0].sum()))
    gained, lost = int((best & ~plain).sum()), int((plain & ~best).sum())
    if gained - lost <= _CLEAR_ERRORS * math.sqrt(gained + lost):  # McNemar's test
        return None
    mean, std = (",".join(f"{value:.3g}" for value in values) for values in pair)
    return (
        f"Your network seems to expect normalised images. On {len(labels)} training images its "
        f"accuracy is {plain.float().mean():.2f} as they are, and {best.float().mean():.2f} with "
        f"'backbone.mean=[{mean}]' 'backbone.std=[{std}]'. Set both as in its training."
    )
